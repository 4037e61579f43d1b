"""Instances that know each other by fleet_peers, with and without HAProxy before them."""

import itertools
import signal
import socket
import socketserver
import threading
import urllib.error
import urllib.request

import pytest

from greenpool.lab.servers import host as machine
from greenpool.lab.servers.host import free_port, wait_until
from tests.support.client import sqlstates
from tests.support.fleet import KEY, SLEEP, control_of, in_touch, start_all, status
from tests.support.marks import long
from tests.support.modes import SPREAD


@pytest.fixture
def peers(proxy, cluster):
    def make(*own, **common):
        ports = [free_port() for _ in own]
        common |= {"fleet_peers": ",".join(f"127.0.0.1:{port}" for port in ports), "pool_mode": "transaction"}
        own = [{"fleet_port": port, "wd_authkey": KEY, **each} for port, each in zip(ports, own, strict=True)]
        return start_all(proxy, cluster, own, **common)

    return make


def health(instance):
    url = f"http://127.0.0.1:{instance.parameters['http_port']}/health"
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as reply:
            return reply.status, reply.read().decode().strip()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode().strip()


def test_a_cancel_finds_its_query_from_any_instance_but_not_with_a_wrong_key(peers, connect):
    instances = peers(SPREAD, {}, {"wd_authkey": "another"})
    ours, stranger = instances[:2], instances[2]
    wait_until(lambda: all(any(peer["in_touch"] for peer in status(each)["fleet"]["peers"]) for each in ours))
    for here, there in itertools.product(ours, repeat=2):
        client = connect(here)
        client.begin(SLEEP)
        client.until("N")
        connect(there, login=False).cancel(client.key[:-1] + bytes([client.key[-1] ^ 1]))
        connect(stranger, login=False).cancel(client.key)
        assert not client.has_input(0.1)
        connect(there, login=False).cancel(client.key)
        assert sqlstates(client.until()) == ["57014"] and client.value("SELECT 1") == "1"
    assert "it has another wd_authkey" in ours[0].log() and KEY not in ours[0].log()
    assert "out of touch" in stranger.command("status").stdout


def test_junk_and_idle_sockets_on_the_fleet_port_keep_no_instance_out(peers):
    first, second = instances = peers({}, {})
    place = ("127.0.0.1", first.parameters["fleet_port"])
    idle = [socket.create_connection(place) for _ in range(100)]
    for sock, junk in zip(
        idle[-3:], (b"GET / HTTP/1.0\r\n\r\n", b"GPFL\2" + b"\xff" * 99, b"GPFL\1" + bytes(99)), strict=True
    ):
        sock.sendall(junk)
    second.stop()
    second.start()
    in_touch(instances)
    for sock in idle:
        sock.close()


def test_an_instance_of_an_older_release_is_named_and_no_cached_result_outlasts_its_writes(
    proxy, cluster, make_database, connect
):
    database = make_database("CREATE TABLE t AS SELECT 0 AS n")
    ours, theirs = free_port(), free_port()
    fleet = {"fleet_peers": f"127.0.0.1:{ours},127.0.0.1:{theirs}", "fleet_port": ours, "wd_authkey": KEY}
    (instance,) = start_all(
        proxy, cluster, [fleet], memory_cache_enabled=True, memqcache_max_staleness=0, load_balance_mode=False
    )
    wait_until(lambda: "Connection refused" in instance.log())

    class OlderRelease(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(b"GPFL\1" + bytes(32))
            self.request.recv(5)

    with socketserver.TCPServer(("127.0.0.1", theirs), OlderRelease) as older:
        threading.Thread(target=older.serve_forever, args=[0.05]).start()
        try:
            wait_until(lambda: f"{theirs} is out of touch: it speaks version 1 of the protocol" in instance.log())
            wait_until(lambda: not status(instance)["fleet"]["hears_everyone"])
            reader = connect(instance, database)
            for value in ("1", "2"):
                reader.query("SELECT n FROM t")
                cluster.primary.psql(f"UPDATE t SET n = {value}", database)
                wait_until(lambda value=value: reader.value("SELECT n FROM t") == value, "the untold write to show")
        finally:
            older.shutdown()


def test_writes_and_ddl_reach_the_other_caches_even_from_an_instance_that_falls_silent(
    peers, cluster, make_database, connect
):
    database = make_database("CREATE TABLE t (n int); INSERT INTO t VALUES (0); CREATE TABLE quiet AS SELECT 1 AS n")
    first, second = instances = peers(
        {}, {}, memory_cache_enabled=True, memqcache_max_staleness=0, read_your_writes="all", load_balance_mode=False
    )
    in_touch(instances)
    writer, reader = connect(first, database), connect(second, database)

    def cached(table):
        """Whether a change behind greenpool's back goes unseen."""
        before = reader.query(f"SELECT * FROM {table}")
        cluster.primary.psql(f"UPDATE {table} SET n = n + 1", database)
        return reader.query(f"SELECT * FROM {table}") == before

    def spares_other_tables():
        assert wait_until(lambda: cached("t") and cached("quiet"), "results to be cached")
        quiet, value = reader.value("SELECT * FROM quiet"), writer.value("UPDATE t SET n = n + 1 RETURNING n")
        wait_until(lambda: reader.value("SELECT * FROM t") == value, "the write to show")
        return reader.value("SELECT * FROM quiet") == quiet

    wait_until(spares_other_tables)  # on a busy machine a late ping empties the whole cache now and then
    writer.query("ALTER TABLE t ADD m int DEFAULT 7")
    wait_until(lambda: reader.query("SELECT * FROM t")[0][1:] == ("7",), "the DDL to show")

    wait_until(lambda: cached("t"))
    control = control_of(first)
    machine.send_signal([control], signal.SIGSTOP)
    try:
        for value in ("-1", "-2"):
            writer.query(f"UPDATE t SET n = {value}")
            wait_until(lambda value=value: reader.query("SELECT * FROM t")[0][0] == value, "the untold write to show")
        assert not status(second)["fleet"]["hears_everyone"]
    finally:
        machine.send_signal([control], signal.SIGCONT)
    in_touch(instances)


def test_read_your_writes_all_keeps_another_instances_readers_off_a_standby_that_lags(
    peers, cluster, make_database, connect
):
    database = make_database("CREATE TABLE t (n int); INSERT INTO t VALUES (0)")
    first, second = instances = peers({}, {}, read_your_writes="all", backend_weight0=0)
    in_touch(instances)
    standby, reader, look = cluster.servers[1], connect(second, database), "SELECT n, inet_server_port() FROM t"
    wait_until(lambda: reader.query(look) == [("0", str(standby.port))], "a read on the standby")
    standby.psql("SELECT pg_wal_replay_pause()")
    try:
        wait_until(lambda: standby.psql("SELECT pg_get_wal_replay_pause_state()") == "paused")
        connect(first, database).query("UPDATE t SET n = 1")
        wait_until(lambda: reader.query(look) == [("1", str(cluster.primary.port))], "the read to move")
    finally:
        standby.psql("SELECT pg_wal_replay_resume()")


def test_listed_instances_split_the_budget_evenly(peers, connect):
    first, _ = peers(
        {}, {}, max_db_connections=5, fleet_share_connections=True, query_wait_timeout=0.3, load_balance_mode=False
    )
    clients = [connect(first) for _ in range(3)]
    errors = [client.error("BEGIN; SELECT txid_current()") for client in clients]
    assert errors[:2] == [None, None] and errors[2]
    first.reload(max_db_connections=6)
    assert connect(first).error("BEGIN; SELECT txid_current()") is None


@long
def test_a_drained_instance_says_so_and_serves_on_until_its_clients_are_idle(proxy, connect):
    instance = proxy(http_port=free_port(), http_listen_addresses="127.0.0.1", pool_mode="transaction")
    idle, busy = connect(instance), connect(instance)
    busy.query("BEGIN; SELECT txid_current()")
    assert health(instance) == (200, "ok")
    assert "still connected: 2" in instance.command("drain").stdout
    assert health(instance) == (503, "drained") and idle.value("SELECT 1") == "1"

    machine.send_signal([control_of(instance)], signal.SIGKILL)
    assert status(instance)["drained"] and health(instance) == (503, "drained")

    done = instance.command("drain", "--close-idle=0", "--wait=0.5")
    assert (done.returncode, done.stdout) == (1, "This instance is drained. Clients still connected: 1.\n")
    assert sqlstates(idle.until()) == ["57P01"]
    busy.query("COMMIT")
    assert instance.command("drain", "--close-idle=0", "--wait=30").returncode == 0
    assert instance.command("undrain").returncode == 0 and health(instance) == (200, "ok")

    instance.command("drain")
    instance.stop()
    assert health(instance.start()) == (200, "ok"), "a restart ends the drain"
