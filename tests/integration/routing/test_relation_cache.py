"""Facts from the catalog are fetched once, and forgotten when they may have changed."""

import pytest

from tests.support import wait_until
from tests.support.modes import SPREAD, session_mode_when_long
from tests.support.observe import client_on, port_of, replay_paused, workers

SETUP = "CREATE TABLE t AS SELECT 1 AS i; CREATE TABLE u AS SELECT 1 AS i; CREATE VIEW v AS SELECT 1.0::float8 AS x"
READ_VIEW = "SELECT inet_server_port() FROM v"
MAKE_VOLATILE = "CREATE OR REPLACE VIEW v AS SELECT random() AS x"
STANDBY = {"backend_weight0": 0, "read_your_writes": "off"}


@pytest.mark.parametrize(("shared", "expected"), [(True, [1, 0]), (False, [1, 1])])
def test_one_look_up_serves_every_worker(proxy, cluster, make_database, shared, expected):
    database = make_database(SETUP)
    cluster.primary.psql(f"ALTER DATABASE {database} SET log_statement = 'all'")
    instance = proxy(**STANDBY, enable_shared_relcache=shared, **SPREAD)
    pids = workers(instance)

    def look_ups():
        name = b"far_apart".hex()
        # The reads run on the standby, so only a look-up brings this name into the primary's log.
        return sum(f"@{database} " in line and name in line for line in cluster.primary.log().splitlines())

    cluster.primary.psql("SET log_statement = none; ALTER TABLE u RENAME TO far_apart", database)
    cluster.catch_up()
    counts = []
    for worker in pids:
        with client_on(instance, worker, pids, database) as client:
            before = look_ups()
            for n in range(3):
                assert client.value(f"SELECT count(*) AS name_{n} FROM t, far_apart, v") == "1"
            counts.append(look_ups() - before)
    assert counts == expected


def test_ddl_reaches_every_worker_at_commit(proxy, make_database, where):
    database = make_database(SETUP)
    instance = proxy(**STANDBY, pool_mode="transaction", **SPREAD)
    pids = workers(instance)
    author, reader = (client_on(instance, worker, pids, database) for worker in pids)
    read_function = "SELECT inet_server_port(), f()"
    author.query("CREATE FUNCTION f() RETURNS int STABLE LANGUAGE sql AS 'SELECT 1'")
    wait_until(lambda: where(reader, read_function) == "standby", "the standby to have the function")
    assert where(reader, READ_VIEW) == "standby"

    author.query("BEGIN")
    author.query("ALTER FUNCTION f VOLATILE")
    assert where(reader, read_function) == "standby"  # and what it learns now must not outlive the commit
    author.query(MAKE_VOLATILE)
    author.query("COMMIT")
    for client in (reader, author):
        assert [where(client, read_function), where(client, READ_VIEW)] == ["primary", "primary"]


def test_a_block_without_ddl_keeps_the_facts(proxy, cluster, make_database, connect):
    database = make_database(SETUP)
    cluster.primary.psql(f"ALTER DATABASE {database} SET log_statement = 'all'")
    client = connect(proxy(pool_mode="transaction", load_balance_mode=False), database)

    def look_ups_after(block):
        before = cluster.primary.log().count("greenpool catalog")
        client.query(f"DO $$ BEGIN {block}; END $$")
        client.query("UPDATE t SET i = 1")
        return cluster.primary.log().count("greenpool catalog") - before

    assert look_ups_after("NULL") == 1
    assert look_ups_after("NULL") == 0
    assert look_ups_after("ALTER TABLE t ADD j int") > 0


def test_relcache_expire_covers_ddl_made_elsewhere(proxy, cluster, make_database, connect, where):
    database = make_database(SETUP)
    client = connect(proxy(**STANDBY, relcache_expire=1), database)
    assert where(client, READ_VIEW) == "standby"
    cluster.primary.psql(MAKE_VOLATILE, database)
    wait_until(lambda: where(client, READ_VIEW) == "primary", "the facts to expire")


def test_a_look_up_needs_no_second_connection(proxy, make_database, connect):
    database = make_database(SETUP)
    instance = proxy(**STANDBY, pool_mode="transaction", default_pool_size=1, max_db_connections=1)
    client = connect(instance, database)
    for opening, table in (("BEGIN", "t"), ("BEGIN; UPDATE t SET i = 1", "u"), ("LISTEN news; BEGIN", "v")):
        client.query(opening)
        assert client.value(f"SELECT count(*) FROM {table}") == "1"
        client.query("COMMIT")


@session_mode_when_long
def test_a_read_only_session_never_waits_for_the_primary(proxy, make_cluster, connect, pool_mode):
    cluster = make_cluster()
    cluster.primary.psql(SETUP)
    cluster.catch_up()
    instance = proxy(cluster, pool_mode=pool_mode, backend_weight0=0, relcache_query_target="load_balance_node")
    cluster.primary.freeze()
    client = connect(instance, application_name="reader")
    client.query("SET work_mem = '5MB'")
    for sql in (READ_VIEW, "BEGIN", "SELECT inet_server_port() FROM t", "COMMIT"):
        assert client.query(sql) in ([], [(str(cluster.standby.port),)])
    assert port_of(client) == cluster.standby.port


@pytest.mark.parametrize("made", ["through the proxy", "behind its back"])
def test_a_table_too_new_for_the_standby_is_found(proxy, cluster, database, connect, made):
    instance = proxy(backend_weight0=0, relcache_query_target="load_balance_node")
    client = connect(instance, database)
    with replay_paused(cluster.standby):
        assert client.error("SELECT i FROM fresh") == "42P01"
        target = instance if made == "through the proxy" else cluster.primary
        target.psql("CREATE TABLE fresh AS SELECT 1 AS i", database)
        assert client.value("SELECT i FROM fresh") == "1"
