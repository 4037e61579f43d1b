import socket
import subprocess

import pytest

from greenpool.lab.fleet.services import Balancer, missing
from greenpool.lab.servers.host import free_port, wait_until
from greenpool.lab.servers.postgres import program
from tests.support.client import Client, ServerError
from tests.support.pki import TLS, TLS_FILES


@pytest.mark.parametrize("header", ["send-proxy", "send-proxy-v2"])
def test_behind_haproxy_the_client_is_known_by_its_own_address(proxy, tmp_path, header):
    if reason := missing("haproxy"):
        pytest.skip(reason)
    rules = "host all all 127.0.0.7/32 trust\nhost all all all reject\nlocal all all trust\n"
    instance = proxy(
        files={"pool_hba.conf": rules, **TLS_FILES},
        **TLS,
        enable_pool_hba=True,
        log_connections=True,
        proxy_protocol_from="127.0.0.1",
        http_port=free_port(),
        http_listen_addresses="127.0.0.1",
    )
    front = Balancer(tmp_path / "haproxy")
    front.host, front.port = "127.0.0.1", free_port()
    front.configure(
        front.host, front.port, {"one": (instance.host, instance.port, instance.parameters["http_port"])}, header
    )

    def client(target, source):
        class From(Client):
            def _connect(self):
                return socket.create_connection(self.address, 30, (source, 0))

        return From(target)

    def is_up():
        with socket.socket() as sock:
            return sock.connect_ex((front.host, front.port)) == 0

    front.start()
    try:
        wait_until(is_up, "HAProxy")
        with client(front, "127.0.0.7") as allowed:
            assert "127.0.0.7" in str(allowed.query("SHOW CLIENTS")) and "127.0.0.7" in instance.log()
        with pytest.raises(ServerError, match=r"127\.0\.0\.8"):
            client(front, "127.0.0.8")
        secure = [program("psql"), f"host=127.0.0.1 port={front.port} user=postgres sslmode=require", "-c", ""]
        assert 'host "127.0.0.1"' in subprocess.run(secure, capture_output=True, text=True).stderr, "TLS follows it"
    finally:
        front.stop()
    client(instance, "127.0.0.7").close()  # an address that is not listed needs no header
    with pytest.raises(ServerError, match="does not begin with a PROXY header"):
        client(instance, "127.0.0.1")
    with socket.create_connection((instance.host, instance.port), 30, ("127.0.0.8", 0)) as forger:
        forger.sendall(b"PROXY TCP4 127.0.0.7 127.0.0.1 1 1\r\n")
        assert b"invalid length of startup packet" in forger.recv(1000)
