"""Entries on several clusters: finding the primary, taking turns, and moving on a reload."""

import socket
import threading
from contextlib import ExitStack
from urllib.request import urlopen

import pytest

from greenpool.lab.servers.postgres import PostgresCluster
from tests.integration.databases.entries import clusters, name_of, place, pools_conf, reload, serve
from tests.support import free_port, messages, wait_until
from tests.support.client import Client, rows_of
from tests.support.marks import long
from tests.support.modes import SPREAD, both_pool_modes
from tests.support.observe import backends, client_on, in_parallel, port_of, waiting_clients, workers
from tests.support.pki import TLS, TLS_FILES


@pytest.fixture(scope="module")
def elsewhere():
    """A server that has nothing in common with the shared cluster."""
    with PostgresCluster(0, {}, [], "/tmp") as other:
        other.primary.psql("CREATE TABLE padding ()")  # so that later oids differ too
        yield other.primary


def on(*servers, **keys):
    return {"servers": servers, "dbname": "postgres", **keys}


def test_the_primary_is_found_and_a_promotion_followed(proxy, make_cluster):
    old, new = make_cluster().servers
    http_port = free_port()
    instance = serve(
        proxy, {"shop": on(new, old)}, standby_wait_timeout=1000, http_port=http_port, statement_level_load_balance=True
    )
    with Client(instance, "shop") as client:
        assert place(client) == (old.port, "postgres")
        wait_until(lambda: port_of(client) == new.port, "a read on the standby")
        old.stop()
        new.promote()
        wait_until(lambda: client.error("SELECT txid_current()") is None, "writes to go on")
        assert place(client) == (new.port, "postgres")
        old.start()  # as a second primary, on the old timeline
        assert instance.command("restart", "--online").returncode == 0
        wait_until(lambda: "old primary" in clusters(instance)[name_of(new, old)]["nodes"][1]["note"], "a verdict")
        assert {port_of(client) for _ in range(20)} == {new.port}
    metrics = urlopen(f"http://127.0.0.1:{http_port}/metrics").read().decode()
    assert f'greenpool_cluster_up{{cluster="{name_of(new, old)}"}} 1.0' in metrics
    assert (
        f'cluster_node_primary{{cluster="{name_of(new, old)}",host="{new.host}",node="0",port="{new.port}"}} 1'
        in metrics
    )
    assert "Databases:  shop" in instance.command("status").stdout


@long
@pytest.mark.parametrize("command", [("reload",), ("restart", "--online")])
def test_a_cluster_that_comes_back_is_asked_before_it_is_written_to(proxy, make_cluster, elsewhere, command):
    old, new = make_cluster().servers
    instance = serve(proxy, {"shop": on(old, new)})
    with Client(instance, "shop") as client:
        assert place(client)[0] == old.port
        reload(instance, {"shop": on(elsewhere)})
        new.promote()  # the old primary runs on

        def write():
            while (port := place(client)[0]) == elsewhere.port:
                pass
            return port

        instance.write("pools.conf", pools_conf({"shop": on(old, new)}))
        assert list(in_parallel(lambda job: job(), [write, lambda: instance.command(*command).returncode])) == [
            new.port,
            0,
        ]


def test_hosts_take_turns_within_one_pool_size(proxy, cluster, database, elsewhere):
    elsewhere.psql(f"CREATE DATABASE {database}")
    hosts = cluster.primary, elsewhere
    entries = {"turns": on(*hosts, load_balance_hosts="round-robin", dbname=database, pool_size=3)}
    entries["first"] = on(*hosts, load_balance_hosts="disable")
    instance = serve(proxy, entries, worker_processes=1)
    with ExitStack() as stack:
        turns, first = ([stack.enter_context(Client(instance, name)) for _ in range(6)] for name in entries)
        assert [place(client)[0] for client in turns] == [host.port for host in hosts] * 3
        assert {place(client)[0] for client in first} == {cluster.primary.port}
        for client in turns[:3]:
            client.query("BEGIN")
        for client in turns[3:]:
            client.begin("SELECT 1")
        admin = stack.enter_context(Client(instance, "pgbouncer"))
        wait_until(lambda: waiting_clients(admin) == 3, "the others to wait")
        assert sum(len(backends(host, database)) for host in hosts) == 3
        turns[0].query("COMMIT")
        assert [client.finish() for client in turns[3:]] == [[("1",)]] * 3


def test_a_host_that_is_down_loses_its_turn_and_its_clients(proxy, make_cluster, elsewhere):
    mortal = make_cluster(0).primary
    instance = serve(proxy, {"app": on(mortal, elsewhere, load_balance_hosts="round-robin")}, worker_processes=1)
    with Client(instance, "app") as early:
        early.query("SET work_mem = '7MB'")
        assert place(early)[0] == mortal.port
        mortal.stop()
        for _ in range(2):
            with Client(instance, "app") as client:
                assert place(client)[0] == elsewhere.port
        assert (place(early)[0], early.value("SHOW work_mem")) == (elsewhere.port, "7MB")
    mortal.start()
    wait_until(lambda: instance.psql("SHOW port", "app") == str(mortal.port), "it to get its turn again")


def test_without_balancing_all_workers_and_clients_keep_to_one_host(proxy, make_cluster, elsewhere):
    mortal = make_cluster(0).primary
    instance = serve(proxy, {"app": on(mortal, elsewhere, load_balance_hosts="disable")}, **SPREAD)
    pids = workers(instance)
    busy, idle = (client_on(instance, pid, pids, "app") for pid in pids)
    with busy, idle:
        assert place(busy)[0] == place(idle)[0] == mortal.port
        mortal.stop()
        wait_until(lambda: busy.error("SELECT txid_current()") is None, "writes to go on")
        mortal.start()
        wait_until(lambda: clusters(instance)[name_of(mortal)]["nodes"][0]["serving"], "the first host to answer")
        with client_on(instance, pids[1], pids, "app") as late:
            assert [place(each)[0] for each in (busy, idle, late)] == [elsewhere.port] * 3


def test_a_cluster_that_hangs_delays_no_other(proxy, cluster):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        silent = {"host": "127.0.0.1,127.0.0.1", "port": f"{one.getsockname()[1]},{two.getsockname()[1]}"}
        instance = serve(proxy, {"silent": silent, "sound": on(cluster.primary)}, failover_wait_timeout=600)
        with Client(instance, "silent", login=False) as waiting, Client(instance, "sound") as client:
            waiting.send(messages.startup(waiting.startup))
            instance.reload()
            assert place(client) == (cluster.primary.port, "postgres")
            assert not waiting.has_input()
            reload(instance, {"silent": on(cluster.primary), "sound": on(cluster.primary)})
            waiting.finish_login()
            assert place(waiting) == (cluster.primary.port, "postgres")
    assert list(clusters(instance)) == [name_of(cluster.primary)]


@both_pool_modes
def test_pause_reload_and_resume_move_a_database_with_no_client_error(proxy, cluster, database, elsewhere, pool_mode):
    table = f"moved_{pool_mode}"
    cluster.primary.psql(f"CREATE TABLE {table} (n int)", database)
    elsewhere.psql(f"CREATE TABLE {table} (n int)")
    there, staying = {"app": on(elsewhere)}, {"admin": on(cluster.primary)}
    entries = {"app": on(cluster.primary, dbname=database), **staying}
    instance = serve(proxy, entries, pool_mode=pool_mode, files=TLS_FILES, memory_cache_enabled=True, **SPREAD, **TLS)
    stop, seen = threading.Event(), [set() for _ in range(4)]

    def work(number):
        with Client(instance, "app", tls=number % 2 == 1) as client:
            client.query("SET work_mem = '9MB'")
            insert = f"INSERT INTO {table} VALUES (1) RETURNING current_setting('port'), current_setting('work_mem')"
            client.exchange(messages.parse(insert, "add"), messages.SYNC)
            count = 0
            while not stop.is_set():
                if number > 1:
                    client.query("BEGIN")
                seen[number].update(rows_of(client.exchange(messages.bind("add"), messages.execute(), messages.SYNC)))
                client.query(f"SELECT count(*) FROM {table}" + "; COMMIT" * (number > 1))
                count += 1
            return count

    def move():
        try:
            with Client(instance, "pgbouncer") as admin:
                wait_until(lambda: all(seen), "every client to write")
                admin.query("PAUSE app")
                wait_until(lambda: waiting_clients(admin) == 4, "every client to wait")
                reload(instance, there | staying)
                admin.query("RESUME app")
                wait_until(lambda: all(len(each) > 1 for each in seen), "every client to write again")
        finally:
            stop.set()
        return 0

    written = sum(in_parallel(lambda job: move() if job is None else work(job), [*range(4), None]))
    assert seen == [{(str(cluster.primary.port), "9MB"), (str(elsewhere.port), "9MB")}] * 4
    count = f"SELECT count(*) FROM {table}"
    assert int(cluster.primary.psql(count, database)) + int(elsewhere.psql(count)) == written
    assert instance.psql(count, "app") == elsewhere.psql(count)


def test_a_transaction_and_a_pinned_session_stay_until_they_can_move(proxy, cluster, elsewhere):
    instance = serve(proxy, {"app": on(cluster.primary)})
    with Client(instance, "app") as busy, Client(instance, "app") as pinned, Client(instance, "app") as idle:
        busy.query("BEGIN")
        pinned.query("SELECT pg_advisory_lock(1901)")
        reload(instance, {"app": on(elsewhere)})
        instance.reload()
        assert [place(each)[0] for each in (busy, pinned, idle)] == [cluster.primary.port] * 2 + [elsewhere.port]
        busy.query("COMMIT")
        pinned.query("SELECT pg_advisory_unlock(1901)")
        assert [place(each)[0] for each in (busy, pinned)] == [elsewhere.port] * 2
        reload(instance, {"app": on(cluster.primary)})
        assert place(idle)[0] == cluster.primary.port


def test_a_transaction_that_has_read_from_a_standby_writes_to_the_same_database(proxy, cluster, elsewhere):
    weights = {"backend_weight0": 0, "standby_wait_timeout": 1000}
    instance = serve(proxy, {"app": on()}, cluster, **weights)
    with Client(instance, "app") as client:

        def begin_on_a_standby():
            client.query("ROLLBACK")
            client.query("BEGIN")
            return port_of(client) != cluster.primary.port

        wait_until(begin_on_a_standby, "a transaction on a standby")
        reload(instance, {"app": on(elsewhere)})
        assert place(client)[0] == cluster.primary.port
        client.query("COMMIT")
        assert place(client)[0] == elsewhere.port


@long
@pytest.mark.parametrize("tls", [False, True])
def test_an_online_restart_takes_up_changed_entries(proxy, cluster, elsewhere, tls):
    instance = serve(proxy, {"moves": on(cluster.primary), "stays": on(*cluster.servers)}, files=TLS_FILES, **TLS)
    with Client(instance, "moves", tls=tls) as moves, Client(instance, "stays", tls=tls) as stays:
        assert place(moves) == place(stays)
        instance.write("pools.conf", pools_conf({"moves": on(elsewhere), "stays": on(*cluster.servers)}))
        assert instance.command("restart", "--online").returncode == 0
        wait_until(lambda: place(moves)[0] == elsewhere.port, "the session to move")
        assert place(stays)[0] == cluster.primary.port


def test_a_graceful_detach_leaves_the_clients_of_other_clusters_alone(proxy, cluster, elsewhere):
    instance = serve(proxy, {"app": on(elsewhere)}, cluster, client_idle_limit_in_recovery=-1)
    with Client(instance, "app") as client:
        assert instance.command("detach", "--gracefully", "1").returncode == 0
        assert place(client)[0] == elsewhere.port
