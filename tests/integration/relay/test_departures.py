"""What a client has sent before it goes is committed, or not, as PostgreSQL would have it."""

import pytest

from tests.support import wait_until
from tests.support.messages import COPY_DONE, SYNC, copy_data, extended, query
from tests.support.modes import both_pool_modes
from tests.support.observe import await_sleeper, backends

SETUP = """
CREATE TABLE t (i int);
CREATE FUNCTION held() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN LOCK gate; RETURN NULL; END $$;
CREATE TABLE gate ();
CREATE CONSTRAINT TRIGGER held AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION held();
"""
INSERT = "INSERT INTO t VALUES (1)"
# What the client runs first, and what it sends before it goes.
WRITES = {
    "autocommit": ("", query(INSERT)),
    "extended": ("", extended(INSERT) + SYNC),
    "commit": (f"BEGIN; {INSERT}", query("COMMIT")),
    "whole transaction": ("", query("BEGIN") + query(INSERT) + query("COMMIT")),
    "copy": ("", query("COPY t FROM STDIN") + copy_data("1\n") + COPY_DONE),
    "with state": ("", query(f"SET work_mem = '9MB'; CREATE TEMP TABLE mine (); {INSERT}")),
    "before half a message": ("", query(INSERT) + query("SELECT 1")[:7]),
}


@pytest.fixture
def one_connection(shared_proxy, pool_mode):
    return shared_proxy(pool_mode=pool_mode, max_db_connections=1, default_pool_size=1, load_balance_mode=False)


def await_blocked(server, database):
    wait_until(lambda: backends(server, database, "wait_event_type = 'Lock'"), "the write to reach its commit")


@both_pool_modes
def test_a_write_is_finished_and_its_connection_cleaned(one_connection, cluster, make_database, connect):
    database = make_database(SETUP)
    gate = connect(cluster.primary, database)
    for stored, (name, (first, last)) in enumerate(WRITES.items(), start=1):
        gate.query("BEGIN; LOCK gate")
        client = connect(one_connection, database)
        client.query(first)
        client.send(last)
        if stored % 2:  # the others go before their request has left the proxy
            await_blocked(cluster.primary, database)
        client.vanish()
        await_blocked(cluster.primary, database)
        assert not gate.has_input(0.1)  # time for a cancel request, if one were sent
        gate.query("COMMIT")
        successor = connect(one_connection, database)
        seen = successor.query("SELECT count(*), current_setting('work_mem'), to_regclass('mine') FROM t")
        assert seen == [(str(stored), "4MB", None)], name
        successor.close()


@pytest.mark.parametrize(
    "last",
    [
        query("SELECT pg_sleep(600)"),
        query("BEGIN; INSERT INTO t SELECT 1 FROM pg_sleep(600)"),
        query("DO $$ BEGIN LOOP RAISE NOTICE '%', repeat('x', 9000); PERFORM pg_sleep(0.05); END LOOP; END $$"),
    ],
    ids=["read", "open transaction", "endless output"],
)
def test_the_rest_is_cancelled(shared_proxy, cluster, make_database, connect, last):
    database = make_database(SETUP)
    client = connect(shared_proxy(pool_mode="transaction", load_balance_mode=False), database)
    client.send(last)
    await_sleeper(cluster.primary, database)
    client.vanish()
    wait_until(lambda: not backends(cluster.primary, database, "state <> 'idle'"), "the statement to end")
    assert cluster.primary.psql("SELECT count(*) FROM t", database) == "0"


def test_a_finished_write_reaches_the_cache(proxy, cluster, make_database, connect):
    database = make_database("CREATE TABLE t (i int)")
    instance = proxy(pool_mode="transaction", memory_cache_enabled=True)
    reader, writer, gate = connect(instance, database), connect(instance, database), connect(cluster.primary, database)
    gate.query("BEGIN; LOCK t IN SHARE MODE")
    writer.begin(INSERT)
    await_blocked(cluster.primary, database)
    writer.vanish()
    assert [reader.value("SELECT count(*) FROM t") for _ in range(3)] == ["0"] * 3
    gate.query("COMMIT")
    wait_until(lambda: len(reader.table("SHOW CLIENTS")) == 1, "the write to finish")
    assert reader.value("SELECT count(*) FROM t") == "1"
