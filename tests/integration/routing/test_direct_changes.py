"""A change that is made directly on the server holds for every statement that begins 2 s after it."""

import time

import pytest

from tests.support import wait_until
from tests.support.modes import ON_STANDBY, ROLES

PROMISE = 2.0
SETUP = f"""{ROLES}
CREATE TABLE t AS SELECT 1 AS a; CREATE TABLE log (a int); CREATE TABLE secret AS SELECT 1 AS a;
CREATE ROLE DATABASE_readers; GRANT DATABASE_readers TO ann;
CREATE TABLE shared AS SELECT 1 AS a; GRANT SELECT ON shared TO DATABASE_readers;
CREATE TABLE guarded AS SELECT 1 AS a; CREATE TABLE renamed AS SELECT 1 AS a;
CREATE FUNCTION f() RETURNS int IMMUTABLE LANGUAGE sql RETURN 1;
CREATE FUNCTION g() RETURNS int STABLE LANGUAGE sql RETURN 1;
CREATE FUNCTION h() RETURNS int STABLE LANGUAGE sql RETURN 1;
GRANT ALL ON t, log, secret, guarded, renamed TO ann;
"""
CHANGES = """
CREATE OR REPLACE FUNCTION f() RETURNS int IMMUTABLE LANGUAGE sql RETURN 2;
CREATE OR REPLACE FUNCTION g() RETURNS int LANGUAGE sql RETURN pg_try_advisory_lock(7)::int;
CREATE OR REPLACE FUNCTION h() RETURNS int LANGUAGE sql RETURN length(set_config('app.seen', 'yes', false));
REVOKE ALL ON secret FROM ann; REVOKE DATABASE_readers FROM ann;
ALTER TABLE guarded ENABLE ROW LEVEL SECURITY; ALTER TABLE renamed RENAME a TO b;
CREATE RULE r AS ON INSERT TO t DO ALSO INSERT INTO log VALUES (1);
"""
READS = ["SELECT f()", "SELECT g()", "SELECT h() FROM t", "TABLE secret", "TABLE shared", "TABLE guarded", "TABLE log"]


def let_the_promise_fall_due():
    time.sleep(PROMISE)  # the span being tested


@pytest.fixture
def prepared(cluster, make_database, connect):
    database = make_database()
    direct = connect(cluster.primary, database)
    direct.query(SETUP.replace("DATABASE", database))
    return database, direct


def test_each_kind_of_change_is_noticed(cluster, proxy, prepared, connect):
    database, direct = prepared
    instance = proxy(pool_mode="transaction", default_pool_size=2, memory_cache_enabled=True, backend_weight0=0)
    client, waiting, other = (connect(instance, database, "ann") for _ in range(3))
    for sql in ["INSERT INTO t VALUES (1)", *READS, "SELECT a FROM renamed"] * 2:
        client.query(sql)
    waiting.query("BEGIN READ WRITE")
    direct.query(CHANGES.replace("DATABASE", database))
    let_the_promise_fall_due()
    waiting.query("SELECT h() FROM t")  # inside a transaction, where the catalog cannot be asked
    waiting.query("COMMIT")
    assert [each.value("SELECT current_setting('app.seen', true)") for each in (other, waiting)] == [None, "yes"]
    assert (client.value("SELECT f()"), client.query("TABLE guarded"), client.query("TABLE log")) == ("2", [], [])
    assert [client.error(f"SELECT a FROM {name}") for name in ("secret", "shared", "renamed")] == [
        "42501",
        "42501",
        "42703",
    ]
    assert [client.error(f"TABLE {name}") for name in ("secret", "shared")] == ["42501", "42501"]
    client.query("INSERT INTO t VALUES (1)")
    assert client.query("TABLE log") == [("1",)]
    assert (client.value("SELECT g()"), direct.value("SELECT pg_try_advisory_lock(7)")) == ("1", "f")


def test_the_cache_outlives_what_changes_no_fact(proxy, prepared, connect):
    database, direct = prepared
    client = connect(proxy(memory_cache_enabled=True, memqcache_max_staleness=0, load_balance_mode=False), database)
    client.query("TABLE t")
    direct.query("CREATE TEMP TABLE scratch (a serial PRIMARY KEY); TRUNCATE log; ANALYZE; UPDATE t SET a = 2")
    let_the_promise_fall_due()
    assert client.query("TABLE t") == [("1",)]


def test_reads_go_on_while_the_primarys_pool_is_full(cluster, proxy, prepared, connect, where):
    database, _ = prepared
    instance = proxy(pool_mode="transaction", default_pool_size=1, worker_processes=1, **ON_STANDBY)
    reader, holder, read = connect(instance, database), connect(instance, database), "SELECT inet_server_port() FROM t"
    wait_until(lambda: where(reader, read) == "standby", "the standby to answer")
    holder.query("BEGIN READ WRITE")
    let_the_promise_fall_due()
    assert where(reader, read) == "standby"
