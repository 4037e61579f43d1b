"""PAUSE ends in good time, says whom it waits for, and lets PostgreSQL be restarted unnoticed."""

import time

import pytest

from tests.integration.cluster.helpers import BUILTIN, await_checks, node, states, status
from tests.support import wait_until
from tests.support.client import sqlstates
from tests.support.marks import long
from tests.support.messages import SYNC, extended
from tests.support.observe import backends, waiting_clients

POOLED = {"pool_mode": "transaction", "load_balance_mode": False}


@pytest.fixture
def instance(shared_proxy):
    return shared_proxy(**POOLED, pause_timeout=0.3)


@pytest.fixture
def listener(instance, database, connect):
    client = connect(instance, database, application_name="deaf")
    client.query("LISTEN news; SELECT pg_advisory_lock_shared(1)")
    return client


def error_of(replies):
    (error,) = [reply.fields for reply in replies if reply.kind == "E"]
    return error


def test_a_pause_that_times_out_names_its_blockers_and_is_undone(instance, listener, database, connect):
    console, idler, held = connect(instance, "pgbouncer"), connect(instance, database), connect(instance, database)
    idler.query("BEGIN; SELECT txid_current()")
    console.begin("PAUSE")
    error = error_of(console.until())
    assert (error["C"], "0.3 s" in error["M"]) == ("55006", True)
    _, *blockers = error["D"].splitlines()
    assert len(blockers) == 2
    (pinned,) = [line for line in blockers if f"client {int.from_bytes(listener.key[:4])} " in line]
    assert 'application "deaf"' in pinned and pinned.endswith("pinned by advisory locks, LISTEN")
    assert "idle in a transaction" in error["D"]
    assert held.value("SELECT 1") == "1"
    assert listener.value("SELECT pg_listening_channels()") == "news"


def test_a_waiting_pause_tells_of_its_blockers_and_can_be_cancelled(instance, listener, database, connect):
    console, held = connect(instance, "pgbouncer"), connect(instance, database)
    console.send(extended(f"PAUSE {database} TIMEOUT '5min'"), SYNC)
    assert "pinned by advisory locks, LISTEN" in console.until("N")[-1].fields["D"]
    held.begin("SELECT 1")
    wait_until(lambda: waiting_clients(connect(instance, "pgbouncer")), "the client to wait")
    console.cancel()
    error = error_of(console.until())
    assert (error["C"], "deaf" in error["D"]) == ("57014", True)
    assert held.finish() == [("1",)]


@pytest.mark.parametrize("ending", ["resume", "departure"])
def test_a_waiting_pause_ends_with(instance, listener, database, connect, ending):
    console = connect(instance, "pgbouncer")
    console.begin("PAUSE TIMEOUT 0")
    wait_until(lambda: "paused" in status(instance)["writes"]["reason"], "the pause")
    if ending == "resume":
        connect(instance, "pgbouncer").query("RESUME")
        assert sqlstates(console.until()) == ["57014"]
    else:
        console.vanish()
    assert connect(instance, database).value("SELECT 1") == "1"


def test_a_failed_pause_leaves_an_earlier_one_in_force(instance, listener, connect):
    console = connect(instance, "pgbouncer")
    console.query("PAUSE other TIMEOUT 20")
    assert console.error("PAUSE") == "55006"
    assert status(instance)["writes"]["reason"] == 'a PAUSE holds "other"'
    assert instance.command("resume", "other").returncode == 0
    assert status(instance)["writes"]["state"] == "served"


@pytest.mark.parametrize(
    ("command", "sqlstate"),
    [("PAUSE TIMEOUT soon", "22023"), ("PAUSE a TIMEOUT -1", "22023"), ("PAUSE a TIMEOUT", "42601")],
)
def test_a_bad_timeout_pauses_nothing(instance, connect, command, sqlstate):
    client = connect(instance)
    assert client.error(command) == sqlstate
    assert client.value("SELECT 1") == "1"


def test_a_restart_of_a_lone_proxy_ends_its_pause(proxy):
    instance = proxy(worker_processes=1)
    instance.psql("PAUSE")
    instance.stop()
    assert instance.start().psql("SELECT 1") == "1"


@pytest.mark.parametrize(
    ("method", "seconds"),
    [("builtin", 0), pytest.param("builtin", 12, marks=long), pytest.param("command", 12, marks=long)],
)
def test_postgresql_is_restarted_unnoticed(make_cluster, proxy, connect, method, seconds):
    cluster = make_cluster()
    instance = proxy(cluster, **POOLED, **{**BUILTIN, "failover_method": method}, failover_wait_timeout=1)
    console, client = connect(instance, "pgbouncer"), connect(instance)
    client.query("SET work_mem = '7MB'; CREATE TABLE t (v text)")
    console.query("PAUSE")
    cluster.primary.stop()
    until = time.monotonic() + seconds
    client.begin("INSERT INTO t VALUES (current_setting('work_mem')) RETURNING v")
    await_checks(instance, 0, 3)
    wait_until(lambda: time.monotonic() > until, "the maintenance to end")
    late = connect(instance)
    late.begin("INSERT INTO t VALUES ('late') RETURNING v")
    assert not node(instance, 0)["serving"]
    cluster.primary.start()
    console.query("RESUME")
    assert (client.finish(), late.finish()) == ([("7MB",)], [("late",)])
    await_checks(instance, 0, 1)
    assert (status(instance)["primary"], states(instance)) == (0, ["up", "up"])
    assert cluster.standby.psql("SELECT pg_is_in_recovery()") == "t"


@pytest.mark.parametrize("database", ["pgbouncer", "postgres"])
@pytest.mark.parametrize("group", ["scram_users", "password_users", None])
def test_an_administrator_can_log_in_for_the_first_time_during_a_pause(instance, cluster, connect, group, database):
    user = f"boss_{group}_{database}".lower()
    cluster.primary.psql(f"CREATE ROLE {user} SUPERUSER LOGIN PASSWORD 'key'" + (f" IN ROLE {group}" if group else ""))
    cluster.catch_up()
    if group == "scram_users":
        instance.write("pool_passwd", f"{user}:TEXTkey\n")
        instance.reload()
    connect(instance, "pgbouncer").query("PAUSE TIMEOUT 20")
    admin = connect(instance, database, user, password="key")
    wait_until(lambda: not backends(cluster.primary, "postgres", f"usename = '{user}'"), "the login's check to end")
    admin.query("RESUME")
    assert instance.psql("SELECT 1") == "1"


def test_an_administrator_can_resume_while_every_server_is_down(make_cluster, proxy, connect):
    cluster = make_cluster(0)
    instance = proxy(cluster, worker_processes=1)
    (earlier := connect(instance, "template1")).query("PAUSE")
    cluster.primary.stop()
    connect(instance, "pgbouncer").query("RESUME; ")
    earlier.query("PAUSE")
    assert instance.command("resume").stdout == "No database is paused.\n"
    assert "paused" not in status(instance)["writes"]["reason"]
