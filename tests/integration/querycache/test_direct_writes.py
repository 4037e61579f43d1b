"""Writes that bypass the proxy reach the cache, as a user without privileges can see them."""

import signal
import time

import pytest

from greenpool.lab.servers import host
from greenpool.lab.servers.host import wait_until
from greenpool.querycache.table_statistics import MAX_TABLES, QUERIES, changed_tables, read_statistics
from tests.integration.querycache.helpers import CACHE, ON_STANDBY, READ, TABLE, Watch
from tests.support.marks import long
from tests.support.modes import ROLES

HOUR = {"memqcache_max_staleness": "1h"}  # so that only the statistics can explain a fresh answer
QUIET = "SELECT count(*) FROM quiet"
SETUP = f"{ROLES} {TABLE} CREATE TABLE quiet (v int); GRANT SELECT ON t, quiet TO ann;"
KINDS = """
CREATE TABLE inserted (v int); CREATE TABLE deleted AS SELECT 1 AS v; CREATE TABLE truncated AS SELECT 1 AS v;
CREATE TABLE whole (v int) PARTITION BY LIST (v);
CREATE TABLE middle PARTITION OF whole DEFAULT PARTITION BY LIST (v); CREATE TABLE leaf PARTITION OF middle DEFAULT;
CREATE TABLE elder (v int); CREATE TABLE heir () INHERITS (elder);
CREATE TABLE behind (v int); CREATE VIEW safe_view AS TABLE behind; CREATE MATERIALIZED VIEW kept AS TABLE behind;
CREATE TABLE two_phase (v int);
GRANT SELECT ON ALL TABLES IN SCHEMA public TO ann;
"""
WRITES = {
    "t": "UPDATE t SET v = 1",
    "inserted": "INSERT INTO inserted VALUES (1)",
    "deleted": "DELETE FROM deleted",
    "truncated": "TRUNCATE truncated",
    "whole": "INSERT INTO leaf VALUES (1)",
    "leaf": "INSERT INTO whole VALUES (2)",
    "elder": "INSERT INTO heir VALUES (1)",
    "safe_view": "INSERT INTO behind VALUES (1)",
    "kept": "REFRESH MATERIALIZED VIEW kept",
    "two_phase": "BEGIN; INSERT INTO two_phase VALUES (1); PREPARE TRANSACTION 'x'",
}


@pytest.fixture
def private(make_cluster):
    cluster = make_cluster(0, max_prepared_transactions=1, wal_level="logical", autovacuum=False)
    cluster.primary.psql(SETUP)
    return cluster


def statistics(client):
    return read_statistics(
        [[[value and value.encode() for value in row] for row in client.query(sql)] for sql in QUERIES]
    )


def test_each_kind_of_write_is_noticed_and_other_tables_keep_their_results(cached_proxy, private, connect, stack):
    primary = private.primary
    primary.psql(KINDS)
    instance = cached_proxy(private, **HOUR)
    client, watch, direct = connect(instance, user="ann"), stack.enter_context(Watch(instance)), connect(primary)
    reads = [f"SELECT sum(v) FROM {table}" for table in WRITES]
    before = [watch.rows(client, sql) for sql in reads]
    watch.cached(client, QUIET)
    for sql in [*WRITES.values(), "COMMIT PREPARED 'x'"]:
        primary.psql(sql)  # whose backend flushes its counts as it ends
    for sql, old in zip(reads, before, strict=True):
        new = direct.query(sql)
        assert new != old
        wait_until(lambda sql=sql, new=new: client.query(sql) == new, f"a fresh answer to {sql}")
    assert watch.hits(client, QUIET)


def test_zero_turns_the_check_off_and_a_reload_turns_it_on(cached_proxy, cluster, make_database, connect):
    database, instance = make_database(SETUP), cached_proxy(memqcache_max_staleness=0)
    client = connect(instance, database)
    with Watch(instance) as watch:
        watch.cached(client, READ)
        cluster.primary.psql("UPDATE t SET v = 1", database)
        time.sleep(2)  # in which the catalog is due for a check
        client.query(QUIET)
        assert watch.rows(client, READ) == [("0",)]
        instance.reload(**HOUR)
        wait_until(lambda: client.value(READ) == "1", "the write to show")


def test_a_reset_of_the_statistics_hides_no_write(cached_proxy, private, connect, stack):
    primary, instance = private.primary, cached_proxy(private, **HOUR)
    client, watch, direct = connect(instance, user="ann"), stack.enter_context(Watch(instance)), connect(primary)
    watch.cached(client, READ)
    for value, reset in enumerate(["reset()", "reset_single_table_counters('t'::regclass)", "reset()"], start=1):
        direct.query(f"SELECT pg_stat_{reset}")
        direct.query(f"UPDATE t SET v = {value}; SELECT pg_stat_force_next_flush()")  # the same counts each time
        wait_until(lambda value=value: client.value(READ) == str(value), "the write to show")
        watch.cached(client, READ)


def test_a_write_while_track_counts_was_briefly_off_is_noticed(cached_proxy, private, connect, stack):
    primary, instance = private.primary, cached_proxy(private, **HOUR)
    client = connect(instance, user="ann")
    stack.enter_context(Watch(instance)).cached(client, READ)
    primary.configure(track_counts=False)
    primary.psql("UPDATE t SET v = 1")
    primary.configure(track_counts=True)
    wait_until(lambda: client.value(READ) == "1", "the write to show")


@pytest.mark.parametrize(
    ("obstacle", "reason"),
    [
        ("ALTER DATABASE DB SET track_counts = off", "track_counts is off"),
        pytest.param("ALTER ROLE postgres IN DATABASE DB SET track_counts = off", "track_counts is off", marks=long),
        ("REVOKE EXECUTE ON FUNCTION pg_lock_status FROM PUBLIC", "permission denied for function pg_lock_status"),
        pytest.param(
            f"SELECT format('CREATE TABLE t%s ()', n) FROM generate_series(1, {MAX_TABLES}) n",
            f"more than {MAX_TABLES} tables",
            marks=long,
        ),
    ],
    ids=["not counted", "not counted for the writer", "refused", "too many tables"],
)
def test_without_statistics_the_bound_still_holds_and_the_log_says_why(
    cached_proxy, cluster, make_database, connect, stack, obstacle, reason
):
    database = make_database(SETUP)
    admin = connect(cluster.primary, database)
    for (sql,) in admin.query(obstacle.replace("DB", database)):
        admin.query(sql)
    instance = cached_proxy(memqcache_max_staleness=3)
    client = connect(instance, database, "ann")
    stack.enter_context(Watch(instance)).cached(client, READ)
    cluster.primary.psql("UPDATE t SET v = 1", database)
    time.sleep(3)  # the span being tested
    assert client.value(READ) == "1"
    wait_until(lambda: reason in instance.log(), "the warning")
    assert instance.log().count("cannot tell which tables") == 1


def test_the_bound_holds_when_only_a_standby_is_asked(cached_proxy, cluster, make_database, connect, stack):
    database = make_database(SETUP)
    instance = cached_proxy(**ON_STANDBY, relcache_query_target="load_balance_node", memqcache_max_staleness=3)
    client = connect(instance, database, "ann")
    stack.enter_context(Watch(instance)).cached(client, READ)
    cluster.primary.psql("UPDATE t SET v = 1", database)
    cluster.catch_up()
    time.sleep(3)  # the span being tested
    assert client.value(READ) == "1"


def test_nothing_is_asked_until_something_can_be_cached(proxy, private, connect):
    primary = private.primary
    primary.configure(log_statement="all")
    client = connect(proxy(private, **{**CACHE, **HOUR}))

    def asked(what):
        client.query("UPDATE t SET v = v + 1")
        return primary.log().count(f"/* greenpool {what} */")

    before = asked("fingerprint")
    wait_until(lambda: asked("fingerprint") >= before + 2, "two more checks of the catalog")
    assert asked("counters") == 1
    client.query(READ)
    wait_until(lambda: asked("counters") > 1, "the statistics to be read")


def test_any_user_sees_who_is_in_a_transaction_and_what_it_writes(cluster, make_database, connect):
    database = make_database(SETUP + KINDS)
    observer, writer = connect(cluster.primary, database, "ann"), connect(cluster.primary, database)
    connect(cluster.primary).query("BEGIN")  # in another database
    pid, root = map(int, writer.query("SELECT pg_backend_pid(), 'whole'::regclass::oid")[0])
    assert pid not in statistics(observer).transactions
    writer.query("BEGIN; INSERT INTO leaf VALUES (1)")
    first = statistics(observer)
    assert {each: tables for each, (_, tables) in first.transactions.items()} == {pid: (root,)}
    writer.query("COMMIT AND CHAIN")
    assert statistics(observer).transactions[pid][0] != first.transactions[pid][0]
    assert root not in changed_tables(first.counters, statistics(observer).counters)
    writer.query("SELECT pg_stat_force_next_flush(); COMMIT")
    assert root in changed_tables(first.counters, statistics(observer).counters)


def test_a_crash_begins_a_new_epoch_of_the_counters(private, connect):
    primary = private.primary
    before, victim = statistics(connect(primary, user="ann")), connect(primary)
    host.send_signal([int(victim.value("SELECT pg_backend_pid()"))], signal.SIGKILL)
    wait_until(lambda: primary.log().count("ready to accept connections") > 1, "the recovery")
    assert statistics(connect(primary, user="ann")).epoch != before.epoch


GRANTS = {
    "table": ("GRANT SELECT ON t TO ann", "REVOKE SELECT ON t FROM ann"),
    "column": ("GRANT SELECT (id, v) ON t TO ann", "REVOKE SELECT (v) ON t FROM ann"),
    "schema": ("GRANT SELECT ON t TO ann", "REVOKE USAGE ON SCHEMA public FROM PUBLIC"),
    "table's owner": ("ALTER TABLE t OWNER TO ann", "ALTER TABLE t OWNER TO postgres"),
    "database's owner": (
        "GRANT SELECT ON t TO pg_database_owner; ALTER DATABASE DB OWNER TO ann",
        "ALTER DATABASE DB OWNER TO postgres",
    ),
    "membership": ("CREATE ROLE DB_r ROLE ann; GRANT SELECT ON t TO DB_r", "REVOKE DB_r FROM ann"),
}


@pytest.mark.parametrize("kind", [each if "database" in each else pytest.param(each, marks=long) for each in GRANTS])
def test_a_lost_privilege_counts_within_two_seconds(instance, watch, cluster, make_database, connect, kind):
    database = make_database(ROLES + TABLE)
    grant, revoke = (sql.replace("DB", database) for sql in GRANTS[kind])
    cluster.primary.psql(grant, database)
    client, read = connect(instance, database, "ann"), "SELECT v FROM public.t WHERE id = 1"
    watch.cached(client, read)
    cluster.primary.psql(revoke, database)
    time.sleep(2)  # the span being tested
    assert client.error(read) == "42501"


LOOP = "DO $$BEGIN UPDATE t SET v = 1; LOOP COMMIT; PERFORM pg_sleep(0.05); END LOOP; END$$"


@long
def test_writers_that_flush_late_or_never_count_within_the_default_bound(cached_proxy, private, connect, stack):
    primary, names = private.primary, ["idle", "chained", "looping", "subscribed"]
    for name in names:
        primary.psql(f"CREATE DATABASE {name} TEMPLATE postgres", "template1")
    primary.psql("CREATE PUBLICATION p FOR TABLE t")
    primary.psql("SELECT pg_create_logical_replication_slot('s', 'pgoutput')")
    source = f"host={primary.host} port={primary.port} user=postgres dbname=postgres"
    options = "create_slot = false, copy_data = false"
    primary.psql(f"CREATE SUBSCRIPTION s CONNECTION '{source}' PUBLICATION p WITH ({options})", "subscribed")
    instance = cached_proxy(private, memqcache_max_staleness=None)
    watch, publisher = stack.enter_context(Watch(instance)), connect(primary)
    readers = {name: connect(instance, name, "ann") for name in names}
    writers = {name: connect(primary, name) for name in names}
    for reader in readers.values():
        watch.cached(reader, READ)
        watch.cached(reader, QUIET)
    for writer in (writers["idle"], publisher):  # a flush, which puts off the next
        writer.query("INSERT INTO t VALUES (2, 0); SELECT pg_stat_force_next_flush()")
        writer.query("BEGIN")
    wait_until(lambda: writers["subscribed"].value("SELECT count(*) FROM t") == "2", "the subscription")
    publisher.query("INSERT INTO t VALUES (3, 0); COMMIT; UPDATE t SET v = 1")
    writers["idle"].query("UPDATE t SET v = 1; COMMIT")
    writers["chained"].query("BEGIN; UPDATE t SET v = 1; COMMIT AND CHAIN")
    writers["looping"].begin(LOOP)
    for name in names:
        witness = connect(primary, name)
        wait_until(lambda witness=witness: witness.value(READ) == "1", "the commit")
    deadline = time.monotonic() + 15

    def past_the_bound():
        late = time.monotonic() > deadline
        publisher.query("INSERT INTO quiet VALUES (1)")  # which keeps the subscription's worker from resting
        stale = [name for name, reader in readers.items() if reader.value(READ) != "1"]
        assert not (late and stale)
        return late

    wait_until(past_the_bound, "the bound", timeout=120)
    writers["looping"].cancel()


@long
def test_results_outlive_the_bound_beside_writes_and_our_own_long_transactions(proxy, private, connect, stack):
    instance = proxy(private, **{**CACHE, "memqcache_max_staleness": None})
    client, watch = connect(instance, user="ann"), stack.enter_context(Watch(instance))
    writer, slow = connect(instance), connect(instance)
    slow.query("SELECT pg_sleep(0.25)")  # first seen inside a transaction, it would count as writing anything
    watch.cached(client, QUIET)
    end = time.monotonic() + 30
    while time.monotonic() < end:
        writer.query("UPDATE t SET v = v + 1")
        slow.query("BEGIN READ WRITE")
        for _ in range(12):
            slow.query("SELECT pg_sleep(0.25)")
            assert watch.hits(client, QUIET)
        slow.query("COMMIT")


@long
def test_an_instance_does_not_serve_what_an_idle_one_stored_before_the_write(
    proxy, memcached, cluster, make_database, connect, stack
):
    database = make_database(TABLE)
    one, other = (proxy(**{**CACHE, **HOUR, **memcached.parameters}) for _ in range(2))
    storing, reading = connect(one, database), connect(other, database)
    watch_one, watch_other = stack.enter_context(Watch(one)), stack.enter_context(Watch(other))
    fresh = (f"{READ} AND {number} > 0" for number in range(1, 1000))

    def shared():
        sql = next(fresh)
        return watch_one.cached(storing, sql) and watch_other.hits(reading, sql) and sql

    sql = wait_until(shared, "one to use the other's result")
    cluster.primary.psql("UPDATE t SET v = 1", database)
    wait_until(lambda: reading.value(sql) == "1", "the write to show")


def test_the_first_result_of_a_database_is_stored(proxy, make_database, connect):
    database, instance = make_database(TABLE), proxy(**{**CACHE, **HOUR})
    with Watch(instance) as watch:
        watch.cached(connect(instance), "SELECT 1")
        client = connect(instance, database)
        stores = watch.usage()["num_cache_entries"]
        client.query(READ)
        assert watch.usage()["num_cache_entries"] == stores + 1
