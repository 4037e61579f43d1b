"""The minimum and the reserve of a pool, statement mode, and limits and timeouts for single users and databases."""

import os
import socket

import pytest

from tests.support import messages, wait_until
from tests.support.client import END, Client, ServerError, sqlstates
from tests.support.forked import ForkedInstance
from tests.support.modes import ROLES, SPREAD
from tests.support.observe import backends, client_on, waiting_clients, workers

HOLD = "BEGIN; SELECT txid_current()"
PARAMETERS = {**SPREAD, "pool_mode": "transaction", "load_balance_mode": False}


@pytest.fixture(scope="module")
def running(cluster):
    cluster.primary.psql(ROLES)
    with ForkedInstance(cluster.servers, PARAMETERS) as instance:
        yield instance.start()
        assert "internal error" not in instance.log()


@pytest.fixture
def pooler(running):
    """pooler(the text of pools.conf, **parameters): the module's instance, with these until the test ends."""
    changed = set()

    def configure(pools="", **parameters):
        changed.update(parameters)
        running.write("pools.conf", pools)
        running.reload(**parameters)
        return running

    yield configure
    configure(**{name: PARAMETERS.get(name) for name in changed})
    running.psql("RECONNECT")
    wait_until(lambda: running.psql("SHOW SERVERS").count("|ann|") == 0, "the test's connections to close")


def refusal(*arguments, **startup):
    with pytest.raises(ServerError) as refused:
        Client(*arguments, **startup)
    return refused.value


def admitted(connect, *arguments):
    """A client that has left is counted out a moment later."""

    def attempt():
        try:
            return connect(*arguments)
        except ServerError:
            return None

    return wait_until(attempt, "a place to come free")


def test_a_pool_with_a_client_keeps_its_minimum(pooler, cluster, database, connect):
    instance = pooler(f"[{database}]\nmin_pool_size = 3\nserver_idle_timeout = 0.1")
    pids = workers(instance)
    clients = [client_on(instance, pids[n % 2], pids, database) for n in range(5)]

    def await_three():
        return wait_until(lambda: len(found := backends(cluster.primary, database)) == 3 and found, "3 connections")

    before = await_three()
    cluster.primary.psql(f"SELECT pg_terminate_backend({before[0]})")
    wait_until(lambda: before[0] not in backends(cluster.primary, database))
    assert set(before[1:]) < set(await_three())  # they have outlasted server_idle_timeout
    for client in clients:
        client.query(HOLD)
    for client in clients:
        client.query("COMMIT")
    await_three()
    assert backends(cluster.standby, database) == []
    pooler(f"[{database}]\nserver_idle_timeout = 0.1")
    wait_until(lambda: not backends(cluster.primary, database), "the minimum to end")
    for client in clients:
        client.close()


@pytest.mark.parametrize("mode", ["transaction", "session"])
def test_the_reserve_serves_only_those_who_have_waited(pooler, cluster, database, connect, mode):
    section = f"[{database}]\npool_mode = {mode}\npool_size = 1\nreserve_pool_size = 1\nquery_wait_timeout = 0.6\n"
    instance = pooler(section + "reserve_pool_timeout = 1h")
    first, second, third = (connect(instance, database) for _ in range(3))
    first.query(HOLD)
    with pytest.raises(ServerError, match="All 1 connections that pool_size allows"):
        second.query(HOLD)
    pooler(section + "reserve_pool_timeout = 0.05")
    second.query(HOLD)
    with pytest.raises(ServerError, match="All 2 connections that pool_size with reserve_pool_size allows"):
        third.query(HOLD)
    second.close()
    wait_until(lambda: len(backends(cluster.primary, database)) == 1, "the unused reserve to close")


@pytest.mark.parametrize(
    "begin",
    [
        messages.query("BEGIN; INSERT INTO t VALUES (0)"),
        messages.query("BEGIN; INSERT INTO t VALUES (0)") + messages.query("COMMIT"),
        messages.extended("BEGIN") + messages.SYNC,
    ],
    ids=["simple", "with its commit behind it", "extended"],
)
def test_statement_mode_ends_a_client_that_opens_a_transaction(pooler, make_database, connect, begin):
    database = make_database("CREATE TABLE t (i int)")
    instance = pooler(f"[{database}]\npool_mode = statement\npool_size = 1")
    client, other = connect(instance, database), connect(instance, database)
    client.query("SET work_mem = '7MB'")
    client.query("BEGIN; INSERT INTO t VALUES (1); COMMIT")
    assert client.error("SELECT 1 / 0") == "22012"
    assert (other.value("SHOW work_mem"), client.value("SHOW work_mem")) == ("4MB", "7MB")
    replies = client.exchange(begin)
    assert (sqlstates(replies), replies[-1].kind) == (["08P01"], END)
    assert (other.query("SELECT i FROM t"), other.status) == ([("1",)], "I")


def test_application_name_add_host(pooler, connect):
    instance = pooler(application_name_add_host=True)
    named, unnamed = connect(instance, application_name="shop"), connect(instance, host=str(instance.directory))
    seen = "SELECT application_name FROM pg_stat_activity WHERE pid = pg_backend_pid()"
    assert (
        named.value(seen) == named.parameters["application_name"] == f"shop - 127.0.0.1:{named.sock.getsockname()[1]}"
    )
    assert unnamed.value(seen) == f"app - unix({os.getpid()}@{socket.gethostname()}):{instance.port}"[:63]
    named.query("SET application_name = later")
    assert named.value(seen) == "later"


def test_limits_on_clients_hold_over_all_workers(pooler, database, connect, stack):
    instance = pooler(f"[{database}]\nmax_db_client_connections = 3\n[*]\n[[ann]]\nmax_user_client_connections = 2")
    pids = workers(instance)
    anns = [stack.enter_context(client_on(instance, pid, pids, database, "ann")) for pid in pids]
    error = refusal(instance, "postgres", "ann")
    assert error.sqlstate == "53300" and 'max_user_client_connections of the user "ann" is 2' in str(error)
    connect(instance, database, "ben")
    assert f'max_db_client_connections of the database "{database}" is 3' in str(refusal(instance, database, "ben"))
    connect(instance, "pgbouncer", "ann")
    anns[0].close()
    admitted(connect, instance, database, "ann")


def test_one_user_cannot_take_all_of_num_init_children(proxy, running, connect):
    instance = proxy(num_init_children=3, max_spare_children=3, min_spare_children=1, max_user_client_connections=2)
    for _ in range(2):
        connect(instance, user="ann")
    assert refusal(instance, user="ann").sqlstate == "53300"
    assert connect(instance, user="ben").value("SELECT 1") == "1"


def test_session_mode_can_be_limited_as_in_pgbouncer(pooler, database, connect):
    instance = pooler(pool_mode="session", session_mode_limits="pgbouncer", default_pool_size=1, max_client_conn=40)
    clients = [admitted(connect, instance, database) for _ in range(40)]  # more than num_init_children
    assert "max_client_conn is 40" in str(refusal(instance, database))
    clients[0].query("SELECT 1")
    clients[1].begin("SELECT 2")
    console = connect(instance, "pgbouncer")
    wait_until(lambda: waiting_clients(console) == 1)
    clients[0].close()
    assert clients[1].finish() == [("2",)]


def test_max_user_connections_counts_every_database(pooler, cluster, make_database, connect, stack):
    one, two = make_database(), make_database()
    instance = pooler("[*]\n[[ann]]\nmax_user_connections = 2\nquery_wait_timeout = 2")
    pids = workers(instance)
    first, second = (stack.enter_context(client_on(instance, pids[0], pids, one, "ann")) for _ in range(2))
    third = stack.enter_context(client_on(instance, pids[1], pids, two, "ann"))
    first.query(HOLD)
    second.query(HOLD)
    connect(instance, two, "ben").query(HOLD)
    with pytest.raises(ServerError, match='All 2 connections that max_user_connections allows the user "ann"'):
        third.query(HOLD)
    third.begin(HOLD)
    first.query("COMMIT")
    third.finish()
    assert [len(backends(cluster.primary, name, "usename = 'ann'")) for name in (one, two)] == [1, 1]


@pytest.mark.parametrize(
    ("timeout", "sql", "sqlstate"),
    [
        ("client_idle_timeout", "SELECT 1", "57P05"),
        ("idle_transaction_timeout", HOLD, "25P03"),
        ("transaction_timeout", HOLD, "25P04"),
        ("query_timeout", "SELECT pg_sleep(20)", "57014"),
    ],
)
def test_a_timeout_can_be_a_databases_and_a_user_overrides_it(pooler, database, connect, timeout, sql, sqlstate):
    instance = pooler(f"[{database}]\n{timeout} = 0.4\n[[ben]]\n{timeout} = 0")
    spared = [connect(instance, database, "ben"), connect(instance, "postgres", "ann")]
    for client in spared:
        client.begin(sql.replace("20", "1"))
    client = connect(instance, database, "ann")
    client.begin(sql)
    assert sqlstates(client.until(END)) == [sqlstate]
    for client in spared:
        client.finish()
        assert client.value("SELECT 1") == "1"


def test_a_shorter_server_lifetime_holds_for_open_connections(pooler, cluster, database, connect):
    connect(pooler(), database).query("SELECT 1")
    assert backends(cluster.primary, database)
    pooler(f"[{database}]\nserver_lifetime = 0.2")
    wait_until(lambda: not backends(cluster.primary, database), "the connection to expire")


def test_an_entry_that_forces_a_user_keeps_its_minimum_without_a_client(pooler, cluster, database):
    pooler(f"[warm]\ndbname = {database}\nuser = ann\nmin_pool_size = 2")
    wait_until(lambda: len(backends(cluster.primary, database, "usename = 'ann'")) == 2, "2 connections")


def test_an_idle_client_does_not_fill_the_pool_that_its_entry_has_left(pooler, cluster, make_database, connect):
    old, new = make_database(), make_database()
    instance = pooler(f"[moves]\ndbname = {old}\nmin_pool_size = 2")
    connect(instance, "moves", "ann").query("SELECT 1")
    wait_until(lambda: len(backends(cluster.primary, old)) == 2, "2 connections")
    forced = f"[warm]\ndbname = {new}\nuser = ann\nmin_pool_size = "
    for size in range(1, 4):  # each takes a round of filling
        pooler(f"[moves]\ndbname = postgres\nmin_pool_size = 2\n{forced}{size}")
        wait_until(lambda size=size: len(backends(cluster.primary, new)) >= size, "another pool to be filled")
    assert not backends(cluster.primary, old)


def test_each_alias_has_its_own_limit_and_pause(pooler, cluster, database, connect):
    instance = pooler("".join(f"[{name}]\ndbname = {database}\nmax_db_connections = 1\n" for name in ("one", "two")))
    one, two, console = (
        connect(instance, name, "ann" if name != "pgbouncer" else "postgres") for name in ("one", "two", "pgbouncer")
    )
    one.query(HOLD)
    two.query(HOLD)
    one.query("COMMIT")
    console.query("PAUSE one")  # it does not wait for the other's transaction
    one.begin("SELECT 1")
    wait_until(lambda: waiting_clients(console) == 1)
    console.query("RESUME one")
    assert (one.finish(), two.status, len(backends(cluster.primary, database))) == ([("1",)], "T", 2)
