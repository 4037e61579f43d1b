"""What clients see of a node's loss."""

import pytest

from tests.integration.cluster.helpers import (
    BUILTIN,
    CHECKS,
    await_checks,
    await_log,
    await_primary,
    await_serving,
    await_states,
    await_synchronous,
    states,
)
from tests.support import messages, wait_until
from tests.support.client import Client, ServerError, checked, rows_of, sqlstates
from tests.support.modes import both_pool_modes, session_mode_when_long
from tests.support.observe import await_sleeper, backends, port_of

WRITE = "INSERT INTO t VALUES (0) RETURNING current_setting('port')"


@pytest.fixture
def pair(make_cluster):
    cluster = make_cluster()
    cluster.primary.psql("CREATE TABLE t (i int); CREATE ROLE ann")
    cluster.catch_up()
    return cluster


def stored(server):
    return server.psql("SELECT string_agg(i::text, ' ' ORDER BY i) FROM t WHERE i > 0")


@both_pool_modes
def test_each_kind_of_session_at_the_primarys_death(pair, proxy, connect, pool_mode, tmp_path):
    old, new = pair.servers
    instance = proxy(pair, **BUILTIN, pool_mode=pool_mode, fence_command=f"test -e {tmp_path}/go")
    idle, waiter, begun, ending, busy, committing, alone, pinned = (connect(instance) for _ in range(8))
    idle.query("SET TimeZone = 'Asia/Tokyo'; SET app.tenant = '7'; SET ROLE ann")
    checked(idle.exchange(messages.parse("SELECT current_user, current_setting('app.tenant')", "who"), messages.SYNC))
    pinned.query("CREATE TEMP TABLE mine ()")
    for number, client in enumerate((begun, ending, busy, committing), 1):
        client.query(f"BEGIN; SET work_mem = '9MB'; INSERT INTO t VALUES ({number})")
    busy.begin("SELECT pg_sleep(60)")
    await_sleeper(old, "postgres")
    old.configure(synchronous_standby_names="nobody")
    wait_until(lambda: commit_waits(old), "commits to wait for a standby")
    committing.begin("COMMIT")
    alone.begin("INSERT INTO t VALUES (5)")
    wait_until(lambda: len(backends(old, "postgres", "wait_event = 'SyncRep'")) == 2)
    wait_until(lambda: stored(new) == "4 5")
    old.kill()

    assert (sqlstates(alone.until()), alone.status) == (["08007"], "I")
    assert (sqlstates(busy.until()), busy.status) == (["40001"], "E")
    await_states(instance, "down", "up")
    waiter.begin("INSERT INTO t VALUES (6)")
    assert not waiter.has_input(0.2)
    (tmp_path / "go").touch()
    waiter.finish()
    assert (sqlstates(committing.until()), committing.status) == ([], "I")
    assert sqlstates(committing.until()) == ["08006"]  # its SET was committed, and could not be read back

    assert (begun.error("INSERT INTO t VALUES (7)"), begun.status) == ("40001", "E")
    assert begun.error("SELECT 1") == "25P02"
    assert (ending.error("COMMIT"), ending.status) == ("40001", "I")
    assert busy.exchange(messages.query("COMMIT"))[-2].body == b"ROLLBACK\0"
    begun.query("ROLLBACK")
    for client in (begun, ending, busy):
        assert client.value("SHOW work_mem") == "4MB"
    for client in (begun, ending, busy, alone):
        assert port_of(client, WRITE) == new.port
    assert rows_of(idle.exchange(messages.run("who"), messages.SYNC)) == [("ann", "7")]
    assert idle.value("SHOW TimeZone") == "Asia/Tokyo"
    with pytest.raises((ServerError, ConnectionError)):
        pinned.query("SELECT FROM mine")
    assert stored(new) == "4 5 6"


def commit_waits(server):
    """The checkpointer is the one to tell backends that there is a synchronous standby to wait for."""
    with Client(server) as client:
        client.begin("INSERT INTO t VALUES (0)")
        if client.has_input(0.2):
            return False
        client.cancel()
        client.until()
    return True


def test_waiters_give_up_at_failover_wait_timeout_while_reads_go_on(pair, proxy, connect):
    hung = {"failover_command": "exec sleep 20", "failover_command_timeout": 20, "failover_wait_timeout": 1}
    instance = proxy(pair, **CHECKS, **hung, pool_mode="transaction", read_your_writes="all")
    client = connect(instance)
    client.query("SELECT count(*) FROM t")
    await_serving(instance, 1)
    pair.primary.kill()
    await_states(instance, "down", "up")
    with pytest.raises(ServerError, match="a failover is under way") as failure:
        client.query(WRITE)
    assert failure.value.fields["S"] == "ERROR"
    assert client.value("SELECT count(*) FROM t") == "0"
    assert connect(instance).value("SELECT count(*) FROM t") == "0"
    pair.standby.promote()
    await_primary(instance, 1)
    assert port_of(client, WRITE) == pair.standby.port


def test_statements_on_a_hung_primary_are_released(pair, proxy, connect):
    instance = proxy(pair, **BUILTIN, health_check_timeout0=2, pool_mode="session", load_balance_mode=False)
    reader, writer, newcomer = (connect(instance) for _ in range(3))
    for client in (reader, writer):
        client.query("SELECT count(*) FROM t")
        client.query("INSERT INTO t VALUES (0)")
    pair.catch_up()
    connect(pair.primary).query("BEGIN; LOCK t")  # so that both statements are there before it hangs
    reader.begin("SELECT count(*) FROM t")
    writer.begin("INSERT INTO t VALUES (0)")
    wait_until(lambda: pair.primary.psql("SELECT count(*) FROM pg_locks WHERE NOT granted") == "2")
    pair.primary.freeze()
    newcomer.begin(WRITE)
    assert sqlstates(writer.until()) == ["08007"]
    assert sqlstates(reader.until()) in ([], ["40001"])
    assert newcomer.finish() == [(str(pair.standby.port),)]
    assert reader.value("SELECT count(*) FROM t") == "3"


@session_mode_when_long
def test_a_terminated_backend_is_no_failure(cluster, make_database, proxy, connect, pool_mode):
    database = make_database("CREATE TABLE t (i int)")
    instance = proxy(**CHECKS, pool_mode=pool_mode, failover_on_backend_shutdown=True)
    idle, busy = connect(instance, database), connect(instance, database)
    busy.query(f"BEGIN; {WRITE}")
    idle.query(WRITE)
    busy.begin("SELECT pg_sleep(60)")
    await_sleeper(cluster.primary, database)
    cluster.primary.psql(f"SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname = '{database}'")
    assert sqlstates(busy.until()) == ["57P01"]
    if pool_mode == "session":  # that backend was its own, and it ends as a direct session would
        assert idle.error(WRITE) == "57P01"
        idle = connect(instance, database)
    assert port_of(idle, WRITE) == cluster.primary.port
    await_checks(instance, count=1)
    assert states(instance) == ["up", "up"]


def test_without_health_checks_the_failover_on_parameters_decide(pair, proxy, connect):
    unchecked = {"sr_check_period": 0, "failover_on_backend_error": False, "worker_processes": 1}
    instance = proxy(pair, failover_method="builtin", synchronous_mode="off", **unchecked)
    client = connect(instance)
    client.query(WRITE)
    pair.primary.stop()
    client.begin(WRITE)
    await_log(instance, "stays attached until it is back")
    pair.primary.start()
    assert client.finish() == [(str(pair.primary.port),)]
    instance.reload(failover_on_backend_shutdown=True)
    pair.primary.stop()
    assert port_of(client, WRITE) == pair.standby.port


def test_a_statement_that_waits_for_a_dead_primary_starts_the_failover(pair, proxy, connect):
    instance = proxy(pair, failover_method="builtin", sr_check_period=1, worker_processes=1)
    await_synchronous(instance, 1)
    pair.primary.kill()
    await_log(instance, "stays attached until it is back")
    assert port_of(connect(instance), WRITE) == pair.standby.port


def test_in_raw_mode_the_next_node_takes_over(make_cluster, proxy, connect):
    servers = [make_cluster(0).primary for _ in range(2)]
    client = connect(proxy(servers, **CHECKS, backend_clustering_mode="raw"))
    client.query("SET work_mem = '9MB'")
    assert port_of(client) == servers[0].port
    servers[0].kill()
    assert client.query("SELECT current_setting('port'), current_setting('work_mem')") == [
        (str(servers[1].port), "9MB")
    ]
