"""A write through the proxy reaches every result that it can change, before the writer hears of its commit."""

import signal

import pytest

from greenpool.lab.servers import host
from greenpool.lab.servers.host import wait_until
from tests.integration.querycache.helpers import CACHE, ON_STANDBY, READ, TABLE, Watch, one_on_each_worker
from tests.support import messages
from tests.support.client import Client, checked
from tests.support.marks import long
from tests.support.messages import SYNC
from tests.support.observe import backends, replay_paused, worker_of

SCHEMA = """
CREATE SCHEMA app;
CREATE TABLE app.t (id int, v int); INSERT INTO app.t VALUES (1, 0);
CREATE TABLE quiet AS SELECT 1 AS v;
CREATE VIEW safe_view AS SELECT * FROM app.t;
CREATE TABLE whole (id int, v int) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF whole DEFAULT;
CREATE TABLE elder (v int); CREATE TABLE heir () INHERITS (elder);
CREATE TABLE owner (id int PRIMARY KEY); CREATE TABLE owned (v int REFERENCES owner ON DELETE CASCADE);
INSERT INTO owner SELECT generate_series(1, 9); INSERT INTO owned TABLE owner;
CREATE TABLE ruled (v int); CREATE RULE r AS ON INSERT TO ruled DO ALSO UPDATE app.t SET v = v + 1;
CREATE FUNCTION bump() RETURNS int LANGUAGE sql AS 'UPDATE app.t SET v = v + 1 RETURNING v';
CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE app.t SET v = v + 1; RETURN NEW; END';
CREATE TABLE triggered (v int); CREATE TRIGGER g AFTER INSERT ON triggered FOR EACH ROW EXECUTE FUNCTION fire();
CREATE TABLE deferred (v int);
CREATE CONSTRAINT TRIGGER g AFTER INSERT ON deferred INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fire();
CREATE FUNCTION dynamic() RETURNS void LANGUAGE plpgsql AS $$BEGIN EXECUTE 'UPD' || 'ATE app.t SET v = v + 1'; END$$;
CREATE PROCEDURE work() LANGUAGE plpgsql AS 'BEGIN UPDATE app.t SET v = v + 1; COMMIT; END';
CREATE MATERIALIZED VIEW kept AS TABLE app.t;
"""
# The proxy cancels a statement that nobody waits for any more. This one goes on regardless.
STUBBORN = """CREATE FUNCTION wait() RETURNS int LANGUAGE plpgsql AS $$BEGIN LOOP BEGIN
PERFORM pg_advisory_xact_lock(1); RETURN 1; EXCEPTION WHEN query_canceled THEN END; END LOOP; END$$"""
BUMP = "UPDATE app.t SET v = v + 1"
SUM = "SELECT sum(v) FROM app.t"
# What is read; then the requests that change it. Until the last of them, the result stands.
WRITES = {
    "autocommit": (SUM, BUMP),
    "transaction": (SUM, "BEGIN", BUMP, "COMMIT"),
    "chained": (SUM, "BEGIN", BUMP, "COMMIT AND CHAIN"),
    "after a rollback": (SUM, "BEGIN", f"ROLLBACK; {BUMP}"),
    "prepared": (SUM, messages.parse(BUMP, "w") + SYNC, messages.run("w") + SYNC),
    "PREPARE": (SUM, f"PREPARE p AS {BUMP}", "EXECUTE p"),
    "pipeline": (SUM, b"".join(map(messages.extended, ["BEGIN", BUMP, "COMMIT", "SELECT 1"])) + SYNC),
    "a portal for COMMIT": (
        *(SUM, "BEGIN", BUMP, messages.parse("COMMIT") + messages.bind(portal="c") + SYNC),
        messages.execute("c") + SYNC,
    ),
    "MERGE": (SUM, "MERGE INTO app.t USING quiet ON true WHEN MATCHED THEN UPDATE SET v = t.v + 1"),
    "COPY": (SUM, messages.query("COPY app.t FROM STDIN") + messages.copy_data("2\t5\n") + messages.COPY_DONE),
    "several statements": (SUM, f"SELECT 1; {BUMP}; SELECT 2"),
    "commit before an error": (SUM, f"{BUMP}; COMMIT; SELECT 1 / 0"),
    "WITH": (SUM, f"WITH w AS ({BUMP} RETURNING v) SELECT count(*) FROM w"),
    "EXPLAIN ANALYZE": (SUM, f"EXPLAIN ANALYZE {BUMP}"),
    "through a view": (SUM, "UPDATE safe_view SET v = v + 1"),
    "behind a view": ("SELECT sum(v) FROM safe_view", BUMP),
    "a partition": ("SELECT count(*) FROM whole", "INSERT INTO part VALUES (1, 1)"),
    "into a partition": ("SELECT count(*) FROM part", "INSERT INTO whole VALUES (1, 1)"),
    "an heir": ("SELECT count(*) FROM elder", "INSERT INTO heir VALUES (1)"),
    "through its parent": ("SELECT count(*) FROM heir", "DELETE FROM elder"),
    "cascade": ("SELECT count(*) FROM owned", "DELETE FROM owner WHERE id = 1"),
    "TRUNCATE CASCADE": ("SELECT count(*) FROM owned", "TRUNCATE owner CASCADE"),
    "rule": (SUM, "INSERT INTO ruled VALUES (1)"),
    "trigger": (SUM, "INSERT INTO triggered VALUES (1)"),
    "deferred trigger": (SUM, "BEGIN", "INSERT INTO deferred VALUES (1)", "COMMIT"),
    "function": (SUM, "SELECT bump()"),
    "dynamic SQL": (SUM, "SELECT dynamic()"),
    "DO": (SUM, f"DO 'BEGIN {BUMP}; END'"),
    "CALL": (SUM, "CALL work()"),
    "REFRESH": ("SELECT sum(v) FROM kept", "REFRESH MATERIALIZED VIEW kept"),
    "ALTER TABLE": ("SELECT * FROM app.t ORDER BY id", "ALTER TABLE app.t ADD w int DEFAULT 7"),
    "too large to read": (SUM, BUMP + " -- " + "x" * 1_100_000),
}


@pytest.fixture(scope="module", params=["shmem", "memcached"])
def store(request):
    """Each store invalidates in a way of its own, so both are always tried."""
    return request.param


def test_every_worker_sees_each_kind_of_write_at_once(instance, watch, cluster, make_database, stack):
    database = make_database(SCHEMA)
    readers = one_on_each_worker(instance, stack, database)
    oracle = stack.enter_context(Client(cluster.primary, database))
    for name, (read, *requests) in WRITES.items():
        with Client(instance, database) as writer:
            for request in requests:
                before = watch.rows(readers[0], read)
                assert watch.rows(readers[1], read) == before == oracle.query(read), name
                writer.exchange(messages.query(request) if isinstance(request, str) else request)
            assert readers[0].query(read) == readers[1].query(read) == oracle.query(read) != before, name


def test_a_write_leaves_other_tables_and_databases_alone(instance, watch, make_database, connect):
    here, there = (connect(instance, make_database(TABLE + "CREATE TABLE quiet AS SELECT 1")) for _ in range(2))
    here.query("UPDATE t SET v = 1")
    watch.cached(here, "TABLE quiet")
    watch.cached(there, READ)
    here.query("UPDATE t SET v = 2")
    wait_until(lambda: watch.hits(here, "TABLE quiet"))
    here.query("UPDATE t SET v = 3")
    assert watch.hits(here, "TABLE quiet")
    here.query("DO 'BEGIN END'")
    assert not watch.hits(here, "TABLE quiet") and watch.hits(there, READ)


def test_a_prepared_transaction_counts_when_it_commits(cached_proxy, make_cluster, connect, stack):
    instance = cached_proxy(make_cluster(0, max_prepared_transactions=2))
    reader, writer, watch = connect(instance), connect(instance), stack.enter_context(Watch(instance))
    writer.query(TABLE)
    for sql in ("BEGIN", "UPDATE t SET v = 1", "PREPARE TRANSACTION 'x'"):
        writer.query(sql)
    assert watch.rows(reader, READ) == [("0",)]
    connect(instance).query("COMMIT PREPARED 'x'")
    assert reader.value(READ) == "1"


def test_a_read_that_raced_with_a_write_is_not_stored(instance, watch, cluster, make_database, connect):
    hold = "CREATE FUNCTION hold(int8) RETURNS void IMMUTABLE LANGUAGE internal AS 'pg_advisory_xact_lock_int8';"
    database = make_database(TABLE + hold)
    read, slow, writer = (
        "/*FORCE QUERY CACHE*/ SELECT v FROM t WHERE hold(id + v - v)::text = ''",
        *(connect(instance, database) for _ in "12"),
    )
    assert watch.rows(slow, read) == [("0",)]
    writer.query("UPDATE t SET v = 1")
    keeper = connect(cluster.primary, database)
    keeper.query("SELECT pg_advisory_lock(1)")
    slow.begin(read)
    wait_until(lambda: backends(cluster.primary, database, "wait_event = 'advisory'"))
    writer.query("UPDATE t SET v = 2")
    keeper.close()
    assert slow.finish() == [("1",)]
    assert slow.query(read) == [("2",)]


def blocked(cluster, database, writer, keeper, sql):
    """Have `writer` run `sql`, which waits for advisory lock 1."""
    keeper.query("SELECT pg_advisory_lock(1)")
    writer.begin(sql)
    wait_until(lambda: backends(cluster.primary, database, "wait_event = 'advisory'"))


def test_a_commit_counts_before_its_reply_arrives(instance, watch, cluster, make_database, connect):
    database = make_database(TABLE)
    reader, writer, keeper = (
        connect(instance, database),
        connect(instance, database),
        connect(cluster.primary, database),
    )
    assert watch.rows(reader, READ) == [("0",)]
    blocked(cluster, database, writer, keeper, "UPDATE t SET v = 1; COMMIT; SELECT pg_advisory_xact_lock(1)")
    assert reader.value(READ) == "1"
    keeper.close()
    writer.finish()
    assert watch.rows(reader, READ) == [("1",)]


def test_a_write_that_waited_for_a_new_trigger_reaches_what_that_writes(
    instance, watch, cluster, make_database, connect
):
    database = make_database(SCHEMA)
    reader, writer, keeper = (
        connect(instance, database),
        connect(instance, database),
        connect(cluster.primary, database),
    )
    write = "SELECT pg_advisory_xact_lock(1); INSERT INTO quiet VALUES (1)"
    writer.query(write)
    writer.query("BEGIN")
    blocked(cluster, database, writer, keeper, write)
    reader.query("CREATE TRIGGER g AFTER INSERT ON quiet FOR EACH ROW EXECUTE FUNCTION fire()")
    keeper.close()
    writer.finish()
    assert watch.rows(reader, SUM) == [("0",)]
    writer.query("COMMIT")
    assert reader.value(SUM) == "1"


def test_a_write_that_commits_after_its_worker_was_killed_is_not_missed(cached_proxy, cluster, make_database, stack):
    database, instance = make_database(TABLE + STUBBORN), cached_proxy()
    reader, writer = one_on_each_worker(instance, stack, database)
    keeper, worker = stack.enter_context(Client(cluster.primary, database)), worker_of(instance, writer)
    with Watch(instance) as watch:
        assert watch.rows(reader, READ) == [("0",)]
    blocked(cluster, database, writer, keeper, "UPDATE t SET v = wait()")
    host.send_signal([worker], signal.SIGKILL)
    wait_until(lambda: worker not in instance.processes() and len(instance.processes()) == 4, "a new worker")
    watch = stack.enter_context(Watch(instance))
    assert watch.never_hits(reader, READ)
    keeper.query("SELECT pg_advisory_unlock(1)")
    wait_until(lambda: keeper.value(READ) == "1")
    assert reader.value(READ) == "1" and watch.rows(reader, READ) == [("1",)]


def test_a_write_that_commits_after_its_client_has_gone_is_not_missed(instance, watch, cluster, make_database, connect):
    database = make_database(TABLE + STUBBORN)
    reader, writer, keeper = (
        connect(instance, database),
        connect(instance, database),
        connect(cluster.primary, database),
    )
    blocked(cluster, database, writer, keeper, "UPDATE t SET v = wait()")
    writer.vanish()
    assert watch.never_hits(reader, READ)
    keeper.query("SELECT pg_advisory_unlock(1)")
    wait_until(lambda: keeper.value(READ) == "1")
    assert reader.value(READ) == "1" and watch.rows(reader, READ) == [("1",)]


@pytest.mark.parametrize("read_your_writes", [pytest.param("off", marks=long), "all"])
def test_a_standby_that_lags_fills_nothing(cached_proxy, make_cluster, stack, read_your_writes):
    cluster = make_cluster()
    cluster.primary.psql(SCHEMA)
    cluster.catch_up()
    instance = cached_proxy(cluster, **ON_STANDBY, read_your_writes=read_your_writes)
    reader, writer, oracle = (stack.enter_context(Client(target)) for target in (instance, instance, cluster.primary))
    watch = stack.enter_context(Watch(instance))
    for read, write in (WRITES["trigger"], WRITES["cascade"]):
        old = watch.rows(reader, read)
        with replay_paused(cluster.standby):
            checked(writer.exchange(messages.query(write)))
            if read_your_writes == "off":  # the standby's own old answer, each time
                assert reader.query(read) == old and watch.never_hits(reader, read)
            else:
                assert reader.query(read) == watch.rows(reader, read) == oracle.query(read) != old
        assert watch.rows(reader, read) == oracle.query(read) != old


def test_a_failover_empties_the_cache(cached_proxy, make_cluster, connect, stack):
    cluster = make_cluster()
    cluster.primary.psql(TABLE)
    cluster.catch_up()
    cluster.standby.psql("ALTER SYSTEM SET primary_conninfo = ''")
    cluster.standby.psql("SELECT pg_reload_conf()")
    wait_until(lambda: cluster.primary.psql("SELECT count(*) FROM pg_stat_replication") == "0", "replication to stop")
    instance = cached_proxy(
        cluster, failover_method="builtin", synchronous_mode="off", health_check_period=1, health_check_max_retries=0
    )
    client, watch = connect(instance), stack.enter_context(Watch(instance))
    client.query("UPDATE t SET v = 1")  # which the failover loses
    assert watch.rows(client, READ) == [("1",)]
    cluster.primary.kill()
    wait_until(lambda: cluster.standby.psql("SELECT pg_is_in_recovery()") == "f", "the promotion")
    assert client.value("/*NO LOAD BALANCE*/ SHOW port") == str(cluster.standby.port)
    assert client.value(READ) == "0"


def test_a_primary_that_crashes_takes_its_lost_rows_out_of_the_cache(proxy, make_cluster, connect):
    cluster = make_cluster(0)
    cluster.primary.psql("CREATE UNLOGGED TABLE safe_rows AS SELECT 1")
    instance = proxy(cluster, **CACHE, failover_on_backend_error=False)
    client, count = connect(instance), "SELECT count(*) FROM safe_rows"
    with Watch(instance) as watch:
        assert watch.rows(client, count) == [("1",)]
    cluster.primary.kill()
    cluster.primary.start()
    assert client.value(count) == "0"
