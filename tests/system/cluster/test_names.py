"""Host names that move, and a resolver that fails. greenpool is given a name server of the test's own."""

import random
import socket
import struct
import threading
from contextlib import suppress

import pytest

from greenpool.lab.servers.postgres import PostgresServer
from tests.integration.cluster.helpers import CHECKS, await_checks, await_log, await_serving, needs_namespaces, states
from tests.support import wait_until

pytestmark = needs_namespaces("mount")

WRITE = "INSERT INTO t VALUES (1) RETURNING host(inet_server_addr())"


class NameServer:
    """Gives `address` for every name; "fail" and "silence" do as they say."""

    def __init__(self, folder):
        self.address, self.ignored = "127.0.0.1", 0
        own = ".".join(map(str, [127, *random.sample(range(2, 250), 3)]))
        self.sock = socket.socket(type=socket.SOCK_DGRAM)
        self.sock.bind((own, 53))
        (folder / "resolv.conf").write_text(f"nameserver {own}\noptions timeout:30 attempts:1\n")
        (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: dns\n")
        mounts = 'for f in resolv.conf nsswitch.conf; do mount --bind "$0/$f" /etc/$f || exit; done; exec "$@"'
        self.prefix = ["unshare", "--mount", "sh", "-c", mounts, str(folder)]
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with suppress(OSError):
            while True:
                query, client = self.sock.recvfrom(512)
                address, question = self.address, query[12 : query.index(0, 12) + 5]
                if address == "silence":
                    self.ignored += 1
                    continue
                found = address != "fail" and question[-4:-2] == b"\0\1"
                header = query[:2] + struct.pack("!5H", 0x8182 if address == "fail" else 0x8180, 1, found, 0, 0)
                answer = struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(address) if found else b""
                self.sock.sendto(header + question + answer, client)


@pytest.fixture
def names(tmp_path):
    server = NameServer(tmp_path)
    yield server
    server.sock.close()


def test_connections_follow_a_name_and_a_slow_resolver_delays_nobody(make_cluster, proxy, connect, names):
    old = make_cluster(0).primary
    old.psql("CREATE TABLE t (i int)")
    with PostgresServer(host="127.0.0.2", port=old.port) as new:
        new.standby_of(old).start()
        instance = proxy([old], prefix=names.prefix, backend_hostname0="db.test", worker_processes=1)
        client = connect(instance)
        assert client.value(WRITE) == "127.0.0.1"
        new.promote()
        old.configure(default_transaction_read_only=True)
        names.address = "127.0.0.2"
        await_log(instance, "has moved from 127.0.0.1 to 127.0.0.2")
        assert client.value(WRITE) == "127.0.0.2"

        names.address = "silence"
        wait_until(lambda: names.ignored)
        for each in (client, connect(instance), connect(instance)):
            each.sock.settimeout(15)  # half of what the resolver takes
            assert each.value(WRITE) == "127.0.0.2"


def test_a_failed_look_up_is_no_failure(cluster, proxy, names):
    """Not even at a start, when there is no earlier address to use."""
    instance = proxy(prefix=names.prefix, **CHECKS, backend_hostname0="db.test")
    names.address = "fail"
    await_log(instance, 'could not look up "db.test"')
    await_checks(instance, count=1)
    instance.stop()
    instance.start()
    await_log(instance, "has a host name that cannot be looked up")
    await_checks(instance)
    assert states(instance) == ["up", "up"]
    names.address = "127.0.0.1"
    await_serving(instance, 0, 1)
