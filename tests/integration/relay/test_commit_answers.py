"""Under synchronous replication, a client hears of success only if the standby has its commit."""

import itertools
import shutil
import signal
from contextlib import contextmanager

import pytest

from greenpool.lab.servers import host
from greenpool.lab.servers.postgres import PostgresCluster, run
from tests.support import wait_until
from tests.support.client import END, kinds, sqlstates
from tests.support.forked import ForkedInstance
from tests.support.marks import LACKS, long
from tests.support.messages import FLUSH, SYNC, extended, query
from tests.support.observe import await_sleeper, backends, stopped

SETUP = """
CREATE TABLE t (i int);
CREATE PROCEDURE twice(n int) LANGUAGE plpgsql AS $$ BEGIN INSERT INTO t VALUES (n); COMMIT; PERFORM 1; END $$;
CREATE FUNCTION hush(n int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN EXECUTE 'SET LOCAL client_min' || '_messages = error'; INSERT INTO t VALUES (n); END $$;
CREATE ROLE plain LOGIN; CREATE ROLE hushed LOGIN; ALTER ROLE hushed SET client_min_messages = error;
GRANT ALL ON t TO PUBLIC;
"""
POOLED = {"pool_mode": "transaction", "worker_processes": 1, "load_balance_mode": False}
INSERT = "INSERT INTO t VALUES ({})"
# What the client runs first, the request that commits, and whether the session outlives the error.
COMMITS = {
    "autocommit": ("", lambda n: query(INSERT.format(n)), True),
    "autocommit, extended": ("", lambda n: extended(INSERT.format(n) + " RETURNING i") + SYNC, True),
    "commit": ("BEGIN; " + INSERT, lambda n: query("COMMIT"), True),
    "commit, extended": ("BEGIN; " + INSERT, lambda n: extended("COMMIT") + SYNC, True),
    "procedure": ("", lambda n: query(f"CALL twice({n})"), True),
    "procedure, extended": ("", lambda n: extended(f"CALL twice({n})") + SYNC, True),
    "commit without a sync": ("BEGIN; " + INSERT, lambda n: extended("COMMIT") + FLUSH, False),
    "procedure, without a sync": ("", lambda n: extended(f"CALL twice({n})") + FLUSH, False),
    "commit and chain": ("BEGIN; " + INSERT, lambda n: query("COMMIT AND CHAIN"), False),
    "commit and more": ("", lambda n: query(f"BEGIN; {INSERT.format(n)}; COMMIT; SELECT 1"), False),
}
# The start-up parameters, and the statement, by which a session hides warnings.
QUIET = {
    "at login": ({"user": "plain", "client_min_messages": "error"}, ""),
    "by SET": ({"user": "plain"}, "SET client_min_messages = 'ERROR';"),
    "by its role": ({"user": "hushed"}, ""),
    "by SET LOCAL": ({"user": "plain"}, "BEGIN; SET LOCAL client_min_messages = error;"),
}

_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def pair():
    with PostgresCluster(1) as cluster:
        cluster.primary.psql(SETUP)
        cluster.primary.configure(synchronous_standby_names="node1")
        yield cluster


@pytest.fixture(scope="module")
def instance(pair):
    with ForkedInstance([pair.primary], POOLED).start() as running:
        yield running
        assert "internal error" not in running.log()


@contextmanager
def stalled(pair):
    with stopped([int(pair.standby.psql("SELECT pid FROM pg_stat_wal_receiver"))]):
        yield


def await_waiter(server, where="true"):
    return wait_until(lambda: backends(server, "postgres", f"wait_event = 'SyncRep' AND {where}"), "a commit to wait")[
        0
    ]


def begin_commit(client, pair, how):
    """Returns the number that it inserts, and the backend that waits."""
    first, request, _ = COMMITS[how]
    number, earlier = next(_numbers), pair.primary.psql("SELECT now()")
    if first:
        client.query(first.format(number))
    client.send(request(number))
    return number, await_waiter(pair.primary, f"query_start > '{earlier}'")


def cancel_once(client, pid):
    """PostgreSQL signals a backend twice. If that runs between the two, the second cancels what follows the commit."""
    with stopped([pid]):
        client.cancel()


def count(server, number):
    return int(server.psql(f"SELECT count(*) FROM t WHERE i = {number}"))


def assert_unknown(client, survives):
    replies = client.until()
    assert sqlstates(replies) == ["08007"]
    assert b"COMMIT\0" not in [reply.body for reply in replies]
    assert replies[-1].kind == ("Z" if survives else END)
    assert not survives or (client.value("SELECT 1"), client.status) == ("1", "I")


@pytest.mark.parametrize("how", COMMITS)
def test_a_cancelled_wait_is_no_success(pair, instance, connect, how):
    client = connect(instance)
    with stalled(pair):
        number, pid = begin_commit(client, pair, how)
        cancel_once(client, pid)
        assert_unknown(client, COMMITS[how][2])
        assert (count(pair.primary, number), count(pair.standby, number)) == (1, 0)


@pytest.mark.parametrize("level", ["notice", "error"])
@pytest.mark.parametrize("pin", ["", "LISTEN news"])
def test_a_terminated_wait_is_no_success(pair, instance, connect, level, pin):
    client = connect(instance, client_min_messages=level)
    client.query(pin)
    with stalled(pair):
        _, pid = begin_commit(client, pair, "commit")
        host.send_signal([pid], signal.SIGTERM)
        assert_unknown(client, not pin)


def test_a_wait_cancelled_from_elsewhere_costs_the_session_nothing(pair, instance, connect):
    client = connect(instance)
    client.query("LISTEN news")
    with stalled(pair):
        _, pid = begin_commit(client, pair, "autocommit")
        pair.primary.psql(f"SELECT pg_cancel_backend({pid})")
        assert_unknown(client, True)
    assert client.value("SELECT pg_listening_channels()") == "news"


@pytest.mark.parametrize("way", QUIET)
def test_a_session_that_hides_warnings_waits_on_for_the_standby(pair, instance, connect, way):
    startup, setting = QUIET[way]
    client = connect(instance, **startup)
    client.query(setting)
    with stalled(pair):
        _, pid = begin_commit(client, pair, "commit" if client.status == "T" else "autocommit")
        pair.primary.psql(f"SELECT pg_cancel_backend({pid})")
        await_waiter(pair.primary, "query LIKE '%pg_logical_emit_message%'")
        assert not client.has_input()
    assert kinds(client.until()) == "CZ"
    assert client.value("SHOW client_min_messages") == ("notice" if "LOCAL" in way else "error")


@pytest.mark.parametrize("how", [pytest.param(how, marks=long) if "," in how else how for how in COMMITS])
def test_a_session_that_hides_warnings_can_still_cancel(pair, instance, connect, how):
    client = connect(instance, user="hushed")
    with stalled(pair):
        cancel_once(client, begin_commit(client, pair, how)[1])
        assert_unknown(client, COMMITS[how][2])


def test_a_cancel_is_not_hidden_by_dynamic_sql(pair, instance, connect):
    client = connect(instance)
    with stalled(pair):
        client.begin("SELECT hush(0)")
        await_waiter(pair.primary, "query LIKE '%hush%'")
        client.cancel()
        assert_unknown(client, True)


@pytest.mark.parametrize("how", COMMITS)
def test_a_session_that_hides_warnings_gets_the_servers_own_replies(pair, instance, connect, how):
    first, request, _ = COMMITS[how]
    transcripts = []
    for client in connect(pair.primary, user="hushed"), connect(instance, user="hushed"):
        client.query(first.format(0))
        client.send(request(0))
        transcripts.append(client.until("C" if "without" in how else "Z") + client.exchange(query("SELECT 1")))
    assert transcripts[0] == transcripts[1]


def test_a_failure_needs_no_standby(pair, instance, connect):
    client = connect(instance, user="hushed")
    with stalled(pair):
        assert client.error("INSERT INTO t SELECT 1 / 0") == "22012"
        client.query("BEGIN; INSERT INTO t VALUES (0); ROLLBACK")
        client.begin("INSERT INTO t SELECT 0 FROM pg_sleep(60)")
        await_sleeper(pair.primary, "postgres")
        client.cancel()
        assert sqlstates(client.until()) == ["57014"]


@pytest.mark.parametrize(("timeout", "sqlstate"), [("query_timeout", "57014"), ("transaction_timeout", "25P04")])
def test_a_timeout_says_cancelled_only_of_what_was(pair, proxy, connect, timeout, sqlstate):
    limited = proxy([pair.primary], **POOLED, **{timeout: 2})
    waiting = [connect(limited, client_min_messages=level) for level in ("notice", "error")]
    slow, number = connect(limited), next(_numbers)
    with stalled(pair):
        slow.begin(f"INSERT INTO t SELECT {number} FROM pg_sleep(60)")
        waiting[0].begin(INSERT.format(0))
        waiting[1].send(extended("CALL twice(0)"), SYNC)
        for client in waiting:
            assert_unknown(client, False)
        assert sqlstates(slow.until()) == [sqlstate]
    assert count(pair.primary, number) == 0


def test_a_fast_stop_does_not_deny_a_commit(pair, proxy, connect):
    stopping = proxy([pair.primary], **POOLED)
    client, idle = connect(stopping), connect(stopping)
    with stalled(pair):
        begin_commit(client, pair, "commit")
        stopping.stop("fast")
        assert_unknown(client, False)
        assert sqlstates(idle.until()) == ["57P01"]


@long
@pytest.mark.skipif(not shutil.which("localedef"), reason="needs localedef")
def test_the_servers_language_does_not_matter(make_cluster, proxy, connect, monkeypatch):
    locales = host.scratch_directory("locales", host.unprivileged_user())
    run(["localedef", "-i", "de_DE", "-f", "UTF-8", locales / "de_DE.UTF-8"])
    monkeypatch.setenv("LOCPATH", f"{locales}:/usr/lib/locale")
    server = make_cluster(0, lc_messages="de_DE.UTF-8").primary
    server.configure(synchronous_standby_names="absent")
    client = connect(proxy([server], **POOLED))
    client.begin("CREATE TABLE t ()")
    await_waiter(server)
    client.cancel()
    assert_unknown(client, True)
    if "WARNUNG" not in server.log():
        pytest.skip(LACKS["translations"])
