"""Listeners beside the server's own limits and statistics, and beside other clients' troubles."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.listen.helpers import POOLED, pins, shared_connections
from tests.support import messages as m
from tests.support import wait_until
from tests.support.listeners import payloads
from tests.support.marks import needs_extension
from tests.support.modes import ROLES
from tests.support.observe import backends


@needs_extension("pg_stat_statements")
def test_markers_do_not_fill_pg_stat_statements(make_cluster, proxy, connect):
    server = make_cluster(0, shared_preload_libraries="pg_stat_statements").primary
    server.psql("CREATE EXTENSION pg_stat_statements")
    listener, direct, counts = connect(proxy([server], **POOLED)), connect(server), []
    listener.query("LISTEN a")
    for _ in range(2):
        for _ in range(5):
            listener.query("NOTIFY b")
        counts.append(direct.value("SELECT count(*) FROM pg_stat_statements WHERE query ~* 'notify'"))
    assert counts[0] == counts[1]


def test_a_commit_that_waits_for_a_standby_does_not_end_the_listeners(make_cluster, proxy, connect):
    """It holds the lock that every NOTIFY needs, and RECONNECT has the shared connection send one."""
    server = make_cluster(0, synchronous_standby_names="absent", synchronous_commit="local").primary
    instance = proxy([server], **POOLED, listen_timeout=2)
    listener, sender, console = connect(instance), connect(server), connect(instance, "pgbouncer")
    listener.query("LISTEN a")
    with ThreadPoolExecutor() as threads:
        threads.submit(sender.query, "SET synchronous_commit = on; CREATE TABLE t (); NOTIFY a, 'slow'")
        (waiting,) = wait_until(lambda: backends(server, "postgres", "wait_event = 'SyncRep'"), "the commit to wait")
        try:
            console.query("RECONNECT")
            wait_until(lambda: "the listening connection" in instance.log(), "the replacement to be given up")
        finally:
            server.psql(f"SELECT pg_cancel_backend({waiting})")
    assert payloads([listener.receive()]) == ["slow"]


def test_a_role_keeps_its_only_connection(shared_proxy, cluster, database, connect, stack):
    owner, role = connect(cluster.primary, database), f"{database}_single"
    owner.query(f"CREATE ROLE {role} LOGIN CONNECTION LIMIT 1")
    stack.callback(owner.query, f"DROP ROLE {role}")
    instance = shared_proxy(**POOLED, worker_processes=1, listen_timeout=2)
    listener, console = connect(instance, database, role), connect(instance, "pgbouncer")
    listener.query("LISTEN a")
    assert payloads(listener.exchange(m.query("NOTIFY a, 'mine'"))) == ["mine"]
    assert pins(console, database) == ["LISTEN"]
    connect(instance, database).query("LISTEN a")
    wait_until(lambda: not pins(console, database), "it to share another role's connection")


def test_a_role_that_may_not_call_pg_notify_is_pinned(shared_proxy, make_database, connect):
    database = make_database(ROLES + "; REVOKE EXECUTE ON FUNCTION pg_notify FROM PUBLIC")
    instance = shared_proxy(**POOLED, worker_processes=1, listen_timeout=2)
    listener = connect(instance, database, "ann")
    listener.query("LISTEN a")
    assert payloads(listener.exchange(m.query("NOTIFY a, 'mine'"))) == ["mine"]
    assert pins(connect(instance, "pgbouncer"), database) == ["LISTEN"]


def test_the_shared_connection_is_not_counted_against_a_class(proxy, cluster, database, connect):
    classes = f"[class small]\ndatabases = {database}\nmax_connections = 1\n"
    listener = connect(proxy(files={"pools.conf": classes}, **POOLED), database)
    listener.query("LISTEN a")
    wait_until(lambda: shared_connections(cluster.primary, database), "the shared connection")
    assert payloads(listener.exchange(m.query("NOTIFY a, 'mine'"))) == ["mine"]


@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_a_pipeline_that_begins_as_a_read_may_go_on_to_unlisten(shared_proxy, cluster, database, connect, mode):
    listener = connect(shared_proxy(**POOLED | {"pool_mode": mode}), database)
    listener.query("LISTEN a; LISTEN b")
    listener.send(m.extended("SELECT 1") + m.FLUSH)
    listener.until("C")
    listener.exchange(m.extended("UNLISTEN a") + m.SYNC)
    connect(cluster.primary, database).query("NOTIFY a, 'dropped'; NOTIFY b, 'kept'")
    assert payloads(listener.exchange(m.query(""))) == ["kept"]
