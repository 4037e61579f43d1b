"""SHOW STATEMENTS counts what clients ran, by whichever protocol and however it ended."""

import os
import signal
from collections import Counter

import psycopg
import pytest

from tests.integration.runtime.helpers import settled
from tests.support import messages as m
from tests.support import wait_until
from tests.support.client import Client, checked, sqlstates
from tests.support.marks import long, needs_extension
from tests.support.modes import ON_STANDBY, ROLES, SPREAD
from tests.support.observe import await_sleeper, client_on, tool, waiting_clients, workers

SETUP = f"""{ROLES}
CREATE TABLE t AS SELECT generate_series(1, 10) AS n;
CREATE TABLE deferred (n int UNIQUE DEFERRABLE INITIALLY DEFERRED);
"""
ON_PRIMARY = {"pool_mode": "transaction", "load_balance_mode": False, "default_pool_size": 1}


def shown(instance, database):
    with Client(instance, "pgbouncer") as admin:
        return {row["statement"]: row for row in admin.table("SHOW STATEMENTS") if row["database"] == database}


def counts(instance, database):
    """Calls, rows and errors."""
    rows = shown(instance, database).items()
    return {text: (int(row["calls"]), int(row["rows"]), int(row["errors"])) for text, row in rows}


@pytest.fixture
def database(make_database):
    return make_database(SETUP)


@pytest.mark.parametrize("parameters", [ON_PRIMARY, pytest.param({"pool_mode": "session", **ON_STANDBY}, marks=long)])
def test_every_way_to_run_a_statement_counts_once(shared_proxy, connect, database, parameters):
    instance = shared_proxy(**parameters)
    client, select = connect(instance, database), "SELECT n FROM t WHERE n <= "
    client.query(select + "1 /* one */")
    client.query(select + "$1", 2)
    checked(client.exchange(m.parse(select + "$1", "s"), m.describe_statement("s"), m.SYNC))
    checked(client.exchange(m.run("s", 3), m.run("s", 4), m.extended("UPDATE t SET n = n WHERE n = $1", 1), m.SYNC))
    client.send(m.query(select + "1"), m.query(select + "1"), m.run("s", 1), m.SYNC)
    checked(client.until(count=3))
    client.query(f"PREPARE p AS {select}$1")
    client.query("EXECUTE p(5)")
    checked(client.exchange(m.run("s", 1) * 600, m.SYNC))
    client.query("SELECT 1; INSERT INTO t VALUES (11), (12)")
    checked(client.exchange(m.query("COPY t FROM STDIN"), m.copy_data("13\n14\n15\n"), m.COPY_DONE))
    checked(client.exchange(m.extended("SET work_mem = '2MB'"), m.SYNC))
    client.query("SHOW POOL_VERSION")
    assert counts(instance, database) == {
        select + "?": (608, 618, 0),
        "UPDATE t SET n = n WHERE n = ?": (1, 1, 0),
        f"PREPARE p AS {select}?": (1, 0, 0),
        "SELECT ?; INSERT INTO t VALUES (?)": (1, 3, 0),
        "COPY t FROM stdin": (1, 3, 0),
        "SET work_mem = ?": (1, 0, 0),
    }


def test_a_portal_is_one_call_however_it_is_fetched(shared_proxy, connect, database):
    instance = shared_proxy(**ON_PRIMARY)
    client = connect(instance, database)
    client.query("BEGIN")
    checked(client.exchange(m.parse("TABLE t"), m.bind(portal="a"), m.parse("VALUES (1)"), m.bind(portal="b"), m.SYNC))
    checked(client.exchange(m.execute("a", 4), m.execute("b"), m.SYNC))
    client.send(m.execute("a", 4), m.FLUSH)
    client.until("s")
    checked(client.exchange(m.execute("a", 4), m.close_portal("a"), m.SYNC))
    client.query("COMMIT")
    checked(client.exchange(m.parse("TABLE t LIMIT 5"), m.bind(), m.execute(rows=1), m.SYNC))
    expected = {"TABLE t": (1, 10, 0), "VALUES (?)": (1, 1, 0), "TABLE t LIMIT ?": (1, 1, 0)}
    assert counts(instance, database) == {**expected, "BEGIN": (1, 0, 0), "COMMIT": (1, 0, 0)}


def test_an_error_counts_for_the_statement_that_met_it(shared_proxy, connect, database):
    instance = shared_proxy(**ON_PRIMARY)
    client = connect(instance, database)
    assert client.error("SELECT 1 / 0") == "22012"
    assert client.error("SELECT 'O'Brien secret'") == "42601"
    for failing in (m.extended("SELECT 1 / $1", 0), m.extended("TABLE missing"), m.parse("TABLE missing", "s")):
        assert sqlstates(client.exchange(m.extended("TABLE t"), failing, m.extended("VALUES (1)"), m.SYNC))
    assert sqlstates(client.exchange(m.extended("INSERT INTO deferred VALUES (1), (1)"), m.SYNC)) == ["23505"]
    assert counts(instance, database) == {
        "SELECT ? / ?": (2, 0, 2),
        "SELECT (not parsed)": (1, 0, 1),
        "TABLE missing": (2, 0, 2),
        "TABLE t": (3, 30, 0),
        "INSERT INTO deferred VALUES (?)": (1, 2, 1),
    }


def test_time_goes_to_the_statement_and_the_wait_apart(shared_proxy, connect, database):
    instance = shared_proxy(**ON_PRIMARY)
    holder, waiter, admin = connect(instance, database), connect(instance, database), connect(instance, "pgbouncer")
    checked(holder.exchange(m.extended("BEGIN"), m.extended("SELECT pg_sleep($1)", 0.1), m.SYNC))
    waiter.begin("TABLE t")
    wait_until(lambda: waiting_clients(admin), "the client to wait")
    holder.query("SELECT pg_sleep(0.3)")
    holder.query("COMMIT")
    waiter.finish()
    rows = shown(instance, database)
    sleep, victim = rows["SELECT pg_sleep(?)"], rows["TABLE t"]
    assert float(sleep["total_ms"]) >= 400
    assert 100 <= float(sleep["median_ms"]) <= float(sleep["p99_ms"]) <= float(sleep["max_ms"])
    assert float(victim["wait_ms"]) >= 300
    assert float(rows["BEGIN"]["total_ms"]) == 0


def test_a_statement_that_is_never_answered_is_a_failed_call(shared_proxy, connect, database, cluster):
    instance = shared_proxy(**ON_PRIMARY)
    sleeper, cancelled, impatient = (connect(instance, database) for _ in range(3))
    admin = connect(instance, "pgbouncer")
    sleeper.begin("SELECT pg_sleep(60)")
    await_sleeper(cluster.primary, database)
    cancelled.begin("TABLE t")
    impatient.begin("SELECT 1")
    wait_until(lambda: waiting_clients(admin) == 2, "both to wait")
    cancelled.cancel()
    assert sqlstates(cancelled.until()) == ["57014"]
    impatient.vanish()
    wait_until(lambda: not waiting_clients(admin), "the client to be missed")
    sleeper.vanish()
    wait_until(lambda: len(counts(instance, database)) == 3, "the last call to be counted")
    assert counts(instance, database) == dict.fromkeys(("SELECT pg_sleep(?)", "TABLE t", "SELECT ?"), (1, 0, 1))


def test_a_blocked_statement_fails_without_making_it_look_quick(shared_proxy, connect, database):
    instance = shared_proxy(**ON_PRIMARY)
    client, admin = connect(instance, database), connect(instance, "pgbouncer")
    client.query("SELECT pg_sleep(0.02) AS blocked")
    (before,) = shown(instance, database).values()
    admin.query(f"PGPOOL BLOCK STATEMENT '{before['id']}'")
    assert client.error("SELECT pg_sleep(1) AS blocked") == "42501"
    assert sqlstates(client.exchange(m.extended("SELECT pg_sleep($1) AS blocked", 1), m.SYNC)) == ["42501"]
    (after,) = shown(instance, database).values()
    assert (after["calls"], after["errors"], after["median_ms"]) == ("3", "2", before["median_ms"])


def test_a_statement_whose_server_is_lost_counts_once(proxy, make_cluster, connect):
    cluster = make_cluster(0)
    instance = proxy(cluster, pool_mode="transaction")
    client, admin = connect(instance), connect(instance, "pgbouncer")
    client.query("CREATE TABLE t ()")
    client.query("BEGIN")
    client.begin("INSERT INTO t SELECT FROM pg_sleep(60)")
    await_sleeper(cluster.primary, "postgres")
    cluster.primary.kill()
    assert sqlstates(client.until())
    (row,) = [row for row in admin.table("SHOW STATEMENTS") if row["statement"].startswith("INSERT")]
    assert (row["calls"], row["errors"]) == ("1", "1")


def test_standbys_the_cache_and_second_tries(proxy, connect, database, cluster):
    instance = proxy(pool_mode="transaction", memory_cache_enabled=True, **ON_STANDBY)
    client, reads = connect(instance, database), Counter()

    def is_cached():
        client.query("SELECT n FROM t WHERE n <= $1", 3)
        reads["all"] += 1
        return float(shown(instance, database)["SELECT n FROM t WHERE n <= ?"]["cache_share"])

    wait_until(is_cached, "the cache to answer")
    row = shown(instance, database)["SELECT n FROM t WHERE n <= ?"]
    assert (int(row["calls"]), int(row["rows"])) == (reads["all"], 3 * reads["all"])
    assert float(row["cache_share"]) == pytest.approx(1 / reads["all"], abs=0.001)
    assert float(row["standby_share"]) > 0

    admin = connect(instance, "pgbouncer")
    admin.query("RESET STATEMENTS")
    errors = lambda: sum(int(node["error_cnt"]) for node in admin.table("SHOW POOL_BACKEND_STATS"))  # noqa: E731
    before = errors()
    assert sqlstates(client.exchange(m.extended("TABLE t"), m.extended("SELECT n / 0 FROM t"), m.SYNC)) == ["22012"]
    assert errors() == before + 2, "the standby and the primary should both have run it"
    assert counts(instance, database) == {"TABLE t": (1, 10, 0), "SELECT n / ? FROM t": (1, 0, 1)}
    assert {row["standby_share"] for row in shown(instance, database).values()} == {"0.000"}


def test_a_user_sees_only_its_own_and_cannot_reset(shared_proxy, connect, database):
    instance = shared_proxy(**ON_PRIMARY)
    ann, ben = connect(instance, database, "ann", application_name="web"), connect(instance, database, "ben")
    ann.query("SELECT 1")
    ann.query("SET application_name = jobs")
    ann.query("SELECT 2")
    ben.query("SELECT 3")
    connect(instance, "postgres", "ann").query("SELECT 4")
    rows = [(row["user"], row["application"], row["statement"]) for row in ann.table("SHOW STATEMENTS")]
    assert sorted(rows) == [
        ("ann", "jobs", "SELECT ?"),
        ("ann", "web", "SELECT ?"),
        ("ann", "web", "SET application_name = ?"),
    ]
    assert ann.error("RESET STATEMENTS") == "42501"
    with psycopg.connect(host=instance.host, port=instance.port, dbname=database, user="postgres") as admin:
        admin.autocommit = True
        typed = admin.execute("SHOW STATEMENTS", binary=True).fetchone()
        assert [type(value) for value in typed[3:6]] == [str, int, float]
        admin.execute("reset statements;")
    assert ann.table("SHOW STATEMENTS") == []


def test_counts_cover_all_workers_and_outlive_them(proxy, database):
    instance = proxy(pool_mode="transaction", application_name_add_host=True, **SPREAD)
    pids = workers(settled(instance))
    for worker in pids:
        with client_on(instance, worker, pids, database, application_name="web") as client:
            client.query("TABLE t")
    assert instance.command("restart", "--online").returncode == 0
    with Client(instance, database, application_name="web") as client:
        client.query("TABLE t")
    assert counts(instance, database) == {"TABLE t": (3, 30, 0)}
    assert shown(instance, database)["TABLE t"]["application"] == "web"


@long
def test_counts_outlive_a_worker_that_is_killed(proxy, database):
    instance = proxy(**SPREAD)
    pids = workers(settled(instance))
    with client_on(instance, pids[0], pids, database) as client:
        client.query("TABLE t")
        os.kill(pids[0], signal.SIGKILL)
    wait_until(lambda: pids[0] not in instance.processes(), "the worker to end")
    assert counts(instance, database) == {"TABLE t": (1, 10, 0)}


def test_slow_statements_are_logged_without_values_even_with_statistics_off(proxy, connect, database):
    instance = proxy(statement_statistics=False, log_min_duration_statement="200ms")
    client = connect(instance, database, application_name="web")
    client.query("SELECT 'secret', pg_sleep($1) /* secret */", 0.2)
    wait_until(lambda: "slow statement" in instance.log(), "the line")
    (line,) = [line for line in instance.log().splitlines() if "slow statement" in line]
    assert line.endswith(": SELECT ?, pg_sleep(?)")
    assert f"rows=1 source={'standby' if 'standby' in line else 'primary'} database={database} user=postgres" in line
    assert "secret" not in instance.log()
    assert counts(instance, database) == {}
    instance.reload(statement_statistics=True)
    wait_until(lambda: client.query("TABLE t") and counts(instance, database), "counting to begin")


@needs_extension("pg_stat_statements")
def test_counts_agree_with_pg_stat_statements(make_cluster, proxy):
    cluster = make_cluster(0, shared_preload_libraries="pg_stat_statements")
    tool("pgbench", cluster.primary, "-iq", "-I", "dtGp", "postgres")
    cluster.primary.psql("CREATE EXTENSION pg_stat_statements; SELECT pg_stat_statements_reset()")
    instance = proxy(cluster, pool_mode="transaction", default_pool_size=3, **SPREAD)
    for protocol in ("simple", "extended", "prepared"):
        tool("pgbench", instance, "-n", "-c", 5, "-t", 20, "-M", protocol, "postgres")
    theirs = {}
    with Client(cluster.primary) as direct:
        sql = r"""SELECT substring(query FROM '^\w+'), substring(query FROM 'pgbench_\w+'), sum(calls), sum(rows)
            FROM pg_stat_statements WHERE query ~ '^(UPDATE|INSERT|SELECT abalance)' GROUP BY 1, 2"""
        for command, table, calls, rows in direct.query(sql):
            theirs[command, table] = int(calls), int(rows), 0
    ours = counts(instance, "postgres")
    assert len(theirs) == 5
    for (command, table), expected in theirs.items():
        assert [each for text, each in ours.items() if text.startswith(command) and table in text] == [expected]
    assert ours["BEGIN"] == ours["END"] == (300, 0, 0)
