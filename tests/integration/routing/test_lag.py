"""A standby that is behind answers nothing that would show it, and is used again once it has caught up."""

import pytest

from tests.support import wait_until
from tests.support.client import Client, rows_of
from tests.support.marks import long
from tests.support.messages import SYNC, extended, query
from tests.support.modes import ON_STANDBY, session_mode_when_long
from tests.support.observe import await_sleeper, port_of, replay_paused

SETUP = """
CREATE TABLE t (i int); CREATE VIEW v AS TABLE t; CREATE TABLE untouched AS SELECT 1 AS i; CREATE TABLE source (i int);
CREATE FUNCTION add(int) RETURNS void LANGUAGE sql AS 'INSERT INTO t VALUES ($1)';
CREATE FUNCTION total() RETURNS bigint STABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM t); END';
CREATE FUNCTION pass_on() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO t VALUES (1); RETURN NEW; END';
CREATE TRIGGER pass_on AFTER INSERT ON source FOR EACH ROW EXECUTE FUNCTION pass_on();
"""
COUNT = "SELECT inet_server_port(), count(*) FROM t"
WRITES = [
    ["INSERT INTO t VALUES (1)"],
    ["BEGIN", "INSERT INTO t VALUES (1)", "COMMIT"],
    ["SELECT add(1)"],
    ["INSERT INTO v VALUES (1)"],
    ["INSERT INTO source VALUES (1)"],
    ["DO 'BEGIN INSERT INTO t VALUES (1); END'"],
    ["BEGIN READ WRITE", "ROLLBACK; INSERT INTO t VALUES (1)"],
    ["SET synchronous_commit = off", "INSERT INTO t VALUES (1)"],
]
MUCH_WAL = "SELECT pg_logical_emit_message(true, 'filler', repeat('x', 300000))"


@session_mode_when_long
@pytest.mark.parametrize("policy", ["session", "all"])
def test_a_write_is_read_back_while_replay_is_paused(proxy, cluster, make_database, connect, where, pool_mode, policy):
    database = make_database(SETUP)
    instance = proxy(pool_mode=pool_mode, backend_weight0=0, read_your_writes=policy)
    writer = connect(instance, database)
    reader = writer if policy == "session" else connect(instance, database)
    for rows, statements in enumerate(WRITES, 1):
        wait_until(lambda: where(reader, COUNT) == "standby", "reads to go to the standby")
        assert reader.value("SELECT count(*) FROM t") == str(rows - 1)
        with replay_paused(cluster.standby):
            for sql in statements:
                writer.query(sql)
            for sql in ("SELECT count(*) FROM t", "SELECT count(*) FROM v", "SELECT total()"):
                assert reader.value(sql) == str(rows), (statements, sql)
            if policy == "all":
                assert instance.psql("SELECT count(*) FROM t", database) == str(rows)


@pytest.mark.parametrize(("policy", "own", "others"), [("off", "0", "0"), ("session", "1", "0"), ("all", "1", "1")])
def test_a_policy_costs_no_more_than_it_promises(proxy, cluster, make_database, connect, where, policy, own, others):
    database = make_database(SETUP)
    instance = proxy(backend_weight0=0, read_your_writes=policy)
    writer, other = connect(instance, database), connect(instance, database)
    with replay_paused(cluster.standby):
        writer.query("INSERT INTO t VALUES (1)")
        assert [client.value("SELECT count(*) FROM t") for client in (writer, other)] == [own, others]
        assert where(other, "SELECT inet_server_port() FROM untouched") == "standby"
        other.query("BEGIN READ ONLY")
        assert [other.value(f"SELECT count(*) FROM {table}") for table in ("untouched", "t")] == ["1", others]


def test_no_stale_read_behind_an_apply_delay(proxy, make_cluster, connect):
    cluster = make_cluster()
    cluster.primary.psql(SETUP)
    cluster.catch_up()
    cluster.standby.configure(recovery_min_apply_delay="300ms")
    client = connect(proxy(cluster, backend_weight0=0))
    for n in range(200):
        client.query("INSERT INTO t VALUES ($1)", n)
        assert client.value("SELECT count(*) FROM t") == str(n + 1)
    wait_until(lambda: client.query(COUNT) == [(str(cluster.standby.port), "200")], "reads to return to the standby")


def await_reads_from(client, server, primary=None):
    """Wait until the client reads from `server`, all the while writing to `primary` if one is given."""

    def arrived():
        if primary:
            primary.psql(MUCH_WAL)
        return port_of(client) == server.port

    wait_until(arrived, f"reads to go to {server.name}")


@pytest.mark.parametrize("threshold", [{"delay_threshold": 100_000}, {"delay_threshold_by_time": "500ms"}], ids=str)
def test_sessions_leave_a_standby_past_the_threshold(proxy, make_cluster, connect, threshold):
    cluster = make_cluster()
    primary, standby = cluster.servers
    client = connect(proxy(cluster, backend_weight0=0, sr_check_period=1, **threshold))
    await_reads_from(client, standby)
    with replay_paused(standby):
        await_reads_from(client, primary, primary)
    await_reads_from(client, standby)

    standby.psql("ALTER SYSTEM SET primary_conninfo = ''")  # it has replayed all it has, and gets no more
    standby.configure()
    await_reads_from(client, primary, primary)


@long
def test_prefer_lower_delay_standby(proxy, make_cluster, connect):
    cluster = make_cluster(standbys=2)
    parameters = {"backend_weight0": 0, "sr_check_period": 1, "delay_threshold": 2_000_000}
    client = connect(proxy(cluster, **parameters, prefer_lower_delay_standby=True))
    drawn = port_of(client)
    first, second = sorted(cluster.standbys, key=lambda standby: standby.port != drawn)
    with replay_paused(first):
        await_reads_from(client, second, cluster.primary)
        with replay_paused(second):
            await_reads_from(client, cluster.primary, cluster.primary)


@session_mode_when_long
def test_a_read_cancelled_by_a_recovery_conflict_is_answered_by_the_primary(proxy, make_cluster, pool_mode):
    cluster = make_cluster(max_standby_streaming_delay=0)
    cluster.primary.psql(
        "CREATE TABLE t AS SELECT 1 AS i; CREATE FUNCTION slow_on_standby() RETURNS int STABLE LANGUAGE plpgsql AS "
        f"'BEGIN PERFORM pg_sleep(60) WHERE inet_server_port() = {cluster.standby.port}; "
        "RETURN inet_server_port(); END'"
    )
    cluster.catch_up()
    instance = proxy(cluster, pool_mode=pool_mode, **ON_STANDBY, write_function_list="nextval")
    sql = "SELECT slow_on_standby() FROM t"
    for opening, request in (("", query(sql)), ("", extended(sql) + SYNC), ("BEGIN", query(sql))):
        with Client(instance) as client:
            client.query(opening)
            client.send(request)
            await_sleeper(cluster.standby, "postgres")
            cluster.primary.psql("BEGIN; LOCK t; UPDATE t SET i = i; COMMIT")
            assert rows_of(client.until()) == [(str(cluster.primary.port),)]
            assert client.status == ("T" if opening else "I")
        cluster.catch_up()
