"""Timeouts, and what an operator can see and do while clients are connected."""

from pathlib import Path

import pytest

from tests.support import wait_until
from tests.support.client import END, checked, rows_of
from tests.support.messages import FLUSH, SYNC, bind, execute, parse, run
from tests.support.modes import ROLES, SPREAD
from tests.support.observe import backends, client_on, stopped, waiting_clients, workers

POOLED = {"pool_mode": "transaction", "load_balance_mode": False}
PID = "SELECT pg_backend_pid()"


@pytest.mark.parametrize("timeout", ["server_lifetime", "server_idle_timeout"])
def test_an_old_connection_closes_and_the_session_goes_on(proxy, cluster, database, connect, timeout):
    client = connect(proxy(**POOLED, **{timeout: 1}), database)
    client.query("SET work_mem = '5MB'")
    client.query("BEGIN; SELECT pg_sleep(1.2); COMMIT")  # never while it is in use
    wait_until(lambda: not backends(cluster.primary, database), "the connection to close")
    assert client.value("SHOW work_mem") == "5MB"


@pytest.mark.parametrize(
    ("timeout", "sql"),
    [
        ("client_idle_timeout", "SELECT 1"),
        ("idle_transaction_timeout", "BEGIN; LOCK t"),
        ("transaction_timeout", "BEGIN; LOCK t"),
        ("query_timeout", "BEGIN; LOCK t; SELECT pg_sleep(600)"),
    ],
)
def test_a_timeout_is_named_and_frees_the_locks(proxy, cluster, make_database, connect, timeout, sql):
    database = make_database("CREATE TABLE t ()")
    client = connect(proxy(**POOLED, **{timeout: 1}), database)
    client.begin(sql)
    error = client.until("E")[-1]
    assert timeout in str(error.fields)
    assert client.receive().kind == (END if error.fields["S"] == "FATAL" else "Z")
    cluster.primary.psql("SET lock_timeout = '20s'; TRUNCATE t", database)


def test_a_pipeline_left_without_its_sync_is_an_idle_transaction(proxy, cluster, make_database, connect):
    database = make_database("CREATE TABLE t ()")
    client = connect(proxy(**POOLED, idle_transaction_timeout=1), database)
    client.send(parse("INSERT INTO t DEFAULT VALUES"), bind(), execute(), FLUSH)
    assert client.until("E")[-1].fields["C"] == "25P03"
    assert cluster.primary.psql("SET lock_timeout = '20s'; BEGIN; LOCK t; SELECT count(*) FROM t", database)[-1] == "0"


def test_both_sides_have_tcp_keepalives(proxy, database, connect):
    instance = proxy(**POOLED)
    client = connect(instance, database)
    to_server = int(client.value("SELECT inet_client_port() WHERE random() < 2"))

    def ports_with_keepalive():
        rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
        return {int(row[1][-4:], 16) for row in rows if row[5].startswith("02:")}

    wait_until(lambda: {instance.port, to_server} <= ports_with_keepalive(), "keepalive timers")


def test_show_commands_add_up_all_workers(proxy, cluster, database, connect):
    instance = proxy(**POOLED, default_pool_size=2, **SPREAD)
    pids = workers(instance)
    admin = connect(instance)
    *holders, waiter = (client_on(instance, worker, pids, database) for worker in [*pids, pids[0]])
    for holder in holders:
        for _ in range(10):
            holder.query("SELECT 1")
    held = {holder.value(f"BEGIN; {PID}") for holder in holders}
    waiter.begin("SELECT 1")
    wait_until(lambda: waiting_clients(admin), "the client to wait")

    def rows(what):
        return [row for row in admin.table(f"SHOW {what}") if row["database"] == database]

    (pool,) = rows("POOLS")
    assert [pool[name] for name in ("cl_active", "cl_waiting", "sv_active", "sv_idle")] == ["2", "1", "2", "0"]
    assert sorted(row["state"] for row in rows("CLIENTS")) == ["active", "active", "waiting"]
    assert {row["remote_pid"] for row in rows("SERVERS")} == held
    assert {row["link"] for row in rows("SERVERS")} < {row["ptr"] for row in rows("CLIENTS")}
    assert {row["pool_backendpid"] for row in rows("POOL_POOLS")} >= held
    assert {int(row["pool_pid"]) for row in rows("POOL_PROCESSES")} == set(pids)
    wait_until(lambda: [row["total_query_count"] for row in rows("STATS")] in (["22"], ["23"]), "22 queries to count")


def test_a_client_that_fetches_from_a_portal_is_not_idle(proxy, database, connect):
    client = connect(proxy(**POOLED, client_idle_timeout=2), database)
    client.send(parse("SELECT pg_sleep(0.4) FROM generate_series(1, 100)"), bind())
    for _ in range(4):
        client.send(execute(rows=1), FLUSH)
        checked(client.until("sE"))
        assert not client.has_input(0.3)
    checked(client.exchange(SYNC))


def test_pause_restart_and_resume_give_clients_no_error(proxy, make_cluster, connect):
    cluster = make_cluster(standbys=0)
    instance = proxy(cluster, **POOLED, **SPREAD)
    pids = workers(instance)
    admin, busy, idle = connect(instance), *(client_on(instance, worker, pids, "template1") for worker in pids)
    idle.query("SET work_mem = '5MB'")
    checked(idle.exchange(parse("SELECT current_setting('work_mem')", "s0"), SYNC))
    busy.query("BEGIN; CREATE TABLE t AS SELECT 'committed'")

    admin.begin("PAUSE")
    assert busy.value("SELECT 1") == "1"
    assert not admin.has_input(0.2), "PAUSE answered while a transaction was open"
    busy.query("COMMIT")
    admin.finish()
    wait_until(lambda: not backends(cluster.primary, "template1"), "the connections to close")
    idle.send(run("s0"), SYNC)
    wait_until(lambda: waiting_clients(admin), "the client to wait")
    cluster.primary.restart()
    assert not idle.has_input() or idle.receive().kind == "N"
    admin.query("RESUME")

    assert rows_of(idle.until()) == [("5MB",)]
    assert busy.value("TABLE t") == "committed"


@pytest.fixture
def instance(shared_proxy):
    return shared_proxy(**POOLED)


def test_pause_of_one_database_leaves_the_others_alone(instance, database, connect):
    admin, client = connect(instance), connect(instance, database)
    admin.query(f"PAUSE {database}")
    client.begin("SELECT 'resumed'")
    wait_until(lambda: waiting_clients(admin), "the client to wait")
    assert admin.value("SELECT 1") == "1"
    admin.query(f"RESUME {database}")
    assert client.finish() == [("resumed",)]


def test_reconnect_replaces_connections_as_they_come_free(instance, database, connect):
    client = connect(instance, database)
    before = client.value(f"BEGIN; {PID}")
    connect(instance).query("RECONNECT")
    assert client.value(f"{PID}; COMMIT") == before
    assert client.value(PID) != before


@pytest.mark.parametrize("command", ["PAUSE", "RESUME", "RELOAD", "RECONNECT"])
def test_commands_are_for_admins_only(instance, cluster, connect, command):
    cluster.primary.psql(ROLES)
    client = connect(instance, user="ann")
    assert client.error(command) == "42501"
    assert client.value("SELECT 1") == "1"


def test_reload_enlarges_the_pool_for_those_who_wait(proxy, database, connect):
    instance = proxy(**POOLED, default_pool_size=1)
    admin, holder, waiter = connect(instance), connect(instance, database), connect(instance, database)
    holder.query(f"BEGIN; {PID}")
    waiter.begin("SELECT 'served'")
    wait_until(lambda: waiting_clients(admin), "the client to wait")
    instance.configure(default_pool_size=2)
    admin.query("RELOAD")
    assert waiter.finish() == [("served",)]


def test_a_connection_that_ends_just_as_a_statement_arrives_is_not_lent(proxy, cluster, make_database, connect):
    database = make_database("CREATE TABLE t (i int)")
    instance = proxy(
        [cluster.primary], pool_mode="transaction", default_pool_size=1, **SPREAD | {"worker_processes": 1}
    )
    client, write = connect(instance, database), "INSERT INTO t VALUES (1) RETURNING pg_backend_pid()"
    client.query(write)
    backend = client.value(write)
    with stopped(workers(instance, 1)):  # so that one turn of its loop finds both, the statement first
        client.begin(write)
        assert cluster.primary.psql(f"SELECT pg_terminate_backend({backend}, 20000)") == "t"
    assert client.finish() != [(backend,)]
    assert client.value("SELECT count(*) FROM t") == "3"
