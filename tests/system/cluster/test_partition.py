import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from greenpool.lab.servers.host import launcher
from greenpool.lab.servers.postgres import PostgresServer, run
from tests.integration.cluster.helpers import (
    CHECKS,
    await_states,
    needs_namespaces,
    node,
)
from tests.integration.cluster.test_clients import WRITE
from tests.support import wait_until
from tests.support.observe import port_of


@pytest.fixture
def island():
    """A primary and a standby in a network of their own, and the words that run a command there."""
    with ExitStack() as stack:
        command = [*launcher(death_signal="KILL"), "unshare", "--net", "sh", "-c", "ip link set lo up; echo; exec cat"]
        holder = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        holder.stdout.readline()
        prefix = ["nsenter", "--net", "-t", str(holder.pid)]
        primary, standby = (stack.enter_context(PostgresServer(name=f"node{n}", prefix=prefix)) for n in range(2))
        primary.initdb().start().psql("CREATE TABLE t (i int)")
        yield [primary, standby.standby_of(primary).start()], prefix


@needs_namespaces("nft", "ip", "nsenter")
@pytest.mark.parametrize(("pool_mode", "flag"), [("session", "ALLOW"), ("transaction", "DISALLOW")])
def test_a_standbys_loss_is_invisible(island, proxy, connect, pool_mode, flag):
    servers, prefix = island
    standby = servers[1]
    instance = proxy(
        servers,
        prefix=prefix,
        **CHECKS,
        pool_mode=pool_mode,
        connect_timeout=1000,
        backend_weight0=0,
        backend_flag1=f"{flag}_TO_FAILOVER",
        auto_failback=True,
        auto_failback_interval=0,
        failover_command="exec sleep 10",
    )
    ports, running = [], [True]

    def read(extended):
        client = connect(instance, host=str(instance.directory))
        client.query("SET work_mem = '9MB'")
        while running:
            sql = "SELECT current_setting('port'), current_setting('work_mem'), count(*) FROM t WHERE i = "
            (row,) = client.query(f"{sql} $1", 1) if extended else client.query(f"{sql} 1")
            assert row[1:] == ("9MB", "0")
            ports.append(int(row[0]))
            client.has_input(0.005)

    def await_reads_on(server):
        ports.clear()
        wait_until(lambda: ports[-20:] == [server.port] * 20 or any(each.done() for each in readers))

    chain = "add table inet lab; add chain inet lab input { type filter hook input priority 0; };"
    drop = f"{chain} add rule inet lab input tcp dport {standby.port} drop"
    outages = [
        (standby.stop, standby.start),
        (lambda: run([*prefix, "nft", drop]), lambda: run([*prefix, "nft", "delete table inet lab"])),
    ]
    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(read, extended) for extended in (False, True)]
        try:
            for begin, end in outages:
                await_reads_on(standby)
                begin()
                wait_until(lambda: not node(instance, 1)["serving"])
                assert port_of(connect(instance, host=str(instance.directory)), WRITE) == servers[0].port
                await_reads_on(servers[0])
                await_states(instance, "up", "down" if flag == "ALLOW" else "up")
                end()
            await_reads_on(standby)
        finally:
            running.clear()
        for reader in readers:
            reader.result()
