"""PgBouncer's commands in the admin database: its reports, its users, and the commands that end clients."""

import socket
import subprocess
import sys
import urllib.request
from contextlib import suppress

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import free_port, messages, wait_until
from tests.support.client import END, Client, ServerError, sqlstates
from tests.support.forked import ForkedInstance
from tests.support.marks import long
from tests.support.modes import ROLES, SPREAD
from tests.support.observe import await_sleeper, backends, client_on, stopped, waiting_clients, worker_of, workers

HOLD = "BEGIN; SELECT txid_current()"
PARAMETERS = {
    **SPREAD,
    "pool_mode": "transaction",
    "load_balance_mode": False,
    "max_client_conn": 321,
    "max_user_connections": 50,
    "admin_users": "keeper",
    "stats_users": "monitor, ben",
}
PASSWORDS = {"pool_passwd": "keeper:TEXTtulip42\nmonitor:TEXTmarmot7\nstranger:TEXTheron9\n"}  # none is a role


@pytest.fixture(scope="module")
def running(cluster):
    cluster.primary.psql(ROLES)
    with ForkedInstance(cluster.servers, PARAMETERS, PASSWORDS) as instance:
        yield instance.start()
        assert "internal error" not in instance.log()


@pytest.fixture
def console(running, connect):
    client = connect(running, "pgbouncer", "keeper", password="tulip42")
    yield client
    running.write("pools.conf", "")
    client.query("RESUME")
    client.query("RELOAD")


def row_of(console, command, **wanted):
    (found,) = (row for row in console.table(command) if wanted.items() <= row.items())
    return found


def refusal(*arguments, **startup):
    with pytest.raises(ServerError) as refused:
        Client(*arguments, **startup)
    return refused.value.sqlstate


def last_words(client):
    return sqlstates(client.until(END))


def test_databases_users_and_lists_count_over_all_workers(running, console, cluster, database, stack):
    sections = f"[{database}]\npool_size = 4\nreserve_pool_size = 2\nmax_db_client_connections = 9\n"
    running.write("pools.conf", sections + "[*]\n[[ann]]\npool_mode = session\nmax_user_connections = 7")
    console.query("RELOAD")
    pids = workers(running)
    for pid in pids:
        stack.enter_context(client_on(running, pid, pids, database, "ann")).query(HOLD)
    assert row_of(console, "SHOW DATABASES", name=database) == {
        "name": database,
        "host": cluster.primary.host,
        "port": str(cluster.primary.port),
        "database": database,
        "force_user": None,
        "pool_size": "4",
        "min_pool_size": "0",
        "reserve_pool_size": "2",
        "server_lifetime": "3600",
        "pool_mode": None,
        "load_balance_hosts": None,
        "max_connections": "0",
        "current_connections": "2",
        "max_client_connections": "9",
        "current_client_connections": "2",
        "paused": "0",
        "disabled": "0",
    }
    assert list(row_of(console, "SHOW USERS", name="ann").values()) == ["ann", "", "", "session", "7", "2", "0", "2"]
    assert row_of(console, "SHOW USERS", name="stranger")["max_user_connections"] == "50"
    assert row_of(console, "SHOW POOLS", database="pgbouncer", user="pgbouncer")["pool_mode"] == "statement"
    lists = dict(console.query("SHOW LISTS"))
    counted = {"databases": "DATABASES", "users": "USERS", "pools": "POOLS", "used_servers": "SERVERS"}
    assert all(int(lists[name]) == len(console.query(f"SHOW {report}")) for name, report in counted.items())
    states = [row["state"] for row in console.table("SHOW SOCKETS") if row["database"] == database]
    assert states == ["cl_active", "cl_active", "sv_active", "sv_active"]
    assert [row["database"] for row in console.table("SHOW ACTIVE_SOCKETS")] == ["pgbouncer"]
    assert [int(row["memtotal"]) > 2**20 for row in console.table("SHOW MEM")] == [True, True]


def test_the_variants_of_stats_agree(running, console, database, connect):
    client = connect(running, database)
    for _ in range(3):
        client.query("SELECT $1::int", 1)
    whole, half = (row_of(console, f"SHOW {name}", database=database) for name in ("STATS", "STATS_TOTALS"))
    assert (half["query_count"], half["bind_count"]) == ("3", "3")
    assert list(half.values()) == list(whole.values())[: len(half)]
    totals = dict(console.query("SHOW TOTALS"))
    assert int(totals["total_ps_bind_count"]) == sum(
        int(row["total_bind_count"]) for row in console.table("SHOW STATS")
    )


def test_the_new_commands_are_postgresqls_outside_the_admin_database(running, connect):
    client = connect(running)
    assert [client.error(sql) for sql in ("SHOW VERSION", "SHUTDOWN", "KILL postgres")] == ["42704", "42601", "42601"]


def test_stats_users_see_everything_and_change_nothing(running, connect):
    for monitor in (connect(running, "pgbouncer", "monitor", password="marmot7"), connect(running, "pgbouncer", "ben")):
        for report in ("CLIENTS", "CONFIG", "DATABASES", "USERS", "POOL_PROCESSES"):
            assert monitor.error(f"SHOW {report}") is None
        for command in ("PAUSE", "KILL", "KILL_CLIENT 1", "DISABLE a", "ENABLE a", "WAIT_CLOSE", "SHUTDOWN", "RELOAD"):
            assert monitor.error(command) == "42501"
        assert monitor.error("SET stats_users = ann") == "42501"
    guest = connect(running, "pgbouncer", "ann")
    assert {guest.error(f"SHOW {report}") for report in ("CONFIG", "DATABASES", "USERS", "SOCKETS")} == {"42501"}


def test_a_user_of_the_console_alone_needs_its_password_and_gets_no_further(running):
    assert refusal(running, "pgbouncer", "keeper", password="wrong") == "28P01"
    assert refusal(running, "postgres", "keeper", password="tulip42") == "28000"
    assert refusal(running, "pgbouncer", "stranger", password="heron9") == "28000"


def test_a_user_of_the_console_alone_needs_no_server_and_no_trust_rule_admits_it(proxy, connect):
    files = {**PASSWORDS, "pool_hba.conf": "host all all all trust\n"}
    nowhere = {"backend_hostname0": "127.0.0.1", "backend_port0": free_port(), "search_primary_node_timeout": 1}
    instance = proxy([], files, **PARAMETERS, **nowhere, enable_pool_hba=True)
    assert refusal(instance, "pgbouncer", "keeper") == "28P01"
    console = connect(instance, "pgbouncer", "keeper", password="tulip42")
    assert console.value("SHOW VERSION").startswith(f"PgBouncer {console.parameters['server_version'][:6]} ")
    assert console.error("RELOAD") is None


def test_with_an_auth_type_only_the_lists_count_and_only_in_the_admin_database(proxy, connect):
    files = {"pool_passwd": "postgres:TEXTa\nann:TEXTb\nben:TEXTc\n"}
    instance = proxy(files=files, auth_type="trust", admin_users="ann", stats_users="ben")
    admin, monitor = (connect(instance, "pgbouncer", user) for user in ("ann", "ben"))
    assert refusal(instance, "pgbouncer", "postgres") == "28000"
    assert connect(instance).error("RECONNECT") == monitor.error("RECONNECT") == "42501"
    assert monitor.error("SHOW POOLS") is None
    admin.query("SET admin_users = postgres")
    assert admin.error("RECONNECT") == connect(instance).error("RECONNECT") == "42501"
    connect(instance, "pgbouncer", "postgres").query("SET auth_type = any")
    anyone = connect(instance, "pgbouncer", "anyone")
    assert (anyone.error("SHOW POOLS"), anyone.error("RECONNECT")) == (None, "42501")


def test_set_changes_every_worker_until_a_reload(running, console, database, stack):
    pids = workers(running)
    clients = [stack.enter_context(client_on(running, pid, pids, database)) for pid in pids]
    console.query("SET query_timeout = '0.2'")
    assert row_of(console, "SHOW CONFIG", key="query_timeout")["value"] == "0.2"
    for client in clients:
        client.begin("SELECT pg_sleep(20)")
    assert [last_words(client) for client in clients] == [["57014"]] * 2
    console.query("RELOAD")
    assert row_of(console, "SHOW CONFIG", key="query_timeout")["value"] == "0"


@pytest.mark.parametrize(
    ("assignment", "said"),
    [
        ("work_mem = '1MB'", "no such setting"),
        ("default_pool_size = many", "not a number"),
        ("listen_port = 1234", "restart"),
        ("pkt_buf = 8192", "no effect"),
        ("failover_command = 'true'", "only in the configuration file"),
        ("default_pool_size", "expected SET name"),
    ],
)
def test_a_set_that_cannot_be_made_fails_and_changes_nothing(console, assignment, said):
    before = console.query("PGPOOL SHOW ALL")
    with pytest.raises(ServerError, match=said):
        console.query(f"SET {assignment}")
    assert console.query("PGPOOL SHOW ALL") == before


def test_what_drivers_send_on_connecting_is_taken_with_a_notice(console):
    for sql in ("SET extra_float_digits = 3", "SET DateStyle TO ISO, MDY", "SET SESSION TIME ZONE 'UTC'"):
        notice, *rest = console.exchange(messages.query(sql))
        assert notice.fields["M"].startswith("SET ignored") and not sqlstates(rest)
    assert (console.value("SHOW datestyle"), console.exchange(messages.query(";"))[0].kind) == ("ISO", "I")


def test_disable_keeps_new_clients_out_until_enable(running, console, database, connect):
    present, pids = connect(running, database), workers(running)
    console.query(f"DISABLE {database}")
    console.query("RELOAD")
    for pid in pids:
        with pytest.raises(ServerError, match=f'57P03 database "{database}" is disabled'):
            client_on(running, pid, pids, database)
    assert present.value("SELECT 1") == connect(running).value("SELECT 1") == "1"
    assert row_of(console, "SHOW DATABASES", name=database)["disabled"] == "1"
    console.query(f"ENABLE {database}")
    assert connect(running, database).value("SELECT 1") == "1"
    assert console.error("DISABLE pgbouncer") == "55000"


@long
def test_disable_outlasts_an_online_restart_and_waits_for_no_old_worker(proxy, cluster, database, connect):
    instance = proxy(pool_mode="transaction", worker_processes=1)
    pinned = connect(instance)
    pinned.query("SELECT pg_advisory_lock_shared(1)")
    old_worker = worker_of(instance, pinned)
    connect(instance, "pgbouncer").query(f"DISABLE {database}")
    assert instance.command("restart", "--online").returncode == 0
    assert refusal(instance, database) == "57P03"
    console = connect(instance, "pgbouncer")
    with stopped([old_worker]):
        console.query(f"ENABLE {database}")
    assert connect(instance, database).value("SELECT 1") == "1"


@pytest.mark.parametrize("named", [True, False])
def test_kill_ends_a_databases_clients_and_holds_new_ones(running, console, cluster, database, connect, named):
    idle, holder, sleeper = (connect(running, database) for _ in range(3))
    bystander = connect(running)
    holder.query("SELECT pg_advisory_lock_shared(1)")
    sleeper.begin("SELECT pg_sleep(20)")
    await_sleeper(cluster.primary, database)
    console.query(f"KILL {database}" if named else "KILL")
    assert [last_words(client) for client in (idle, holder, sleeper)] == [["57P01"]] * 3
    wait_until(lambda: not backends(cluster.primary, database), "the backends to end")
    assert bystander.error("SELECT 1") == (None if named else "57P01")
    newcomer = connect(running, database)
    newcomer.begin("SELECT 42")
    wait_until(lambda: waiting_clients(console) == 1)
    assert row_of(console, "SHOW DATABASES", name=database)["paused"] == "1"
    console.query(f"RESUME {database}")
    assert newcomer.finish() == [("42",)]


def test_kill_client_ends_one_client_and_rolls_it_back(running, console, make_database, connect):
    database = make_database("CREATE TABLE t (i int)")
    victim, other = connect(running, database, application_name="victim"), connect(running, database)
    victim.query("BEGIN; LOCK t; INSERT INTO t VALUES (1)")
    command = f"KILL_CLIENT {row_of(console, 'SHOW CLIENTS', application_name='victim')['id']}"
    console.query(command)
    assert (last_words(victim), other.query("TABLE t"), console.error(command)) == (["57P01"], [], "42704")
    suicide = connect(running, "pgbouncer")
    assert suicide.error(f"KILL_CLIENT {int.from_bytes(suicide.key[:4])}") == "57P01"


def test_kill_client_reaches_one_that_waits_for_num_init_children(proxy, connect):
    instance = proxy(num_init_children=2, min_spare_children=1, max_spare_children=2)
    console, *_ = connect(instance, "pgbouncer"), connect(instance), connect(instance)
    queued = connect(instance, login=False)
    queued.send(messages.startup(queued.startup))
    wait_until(lambda: waiting_clients(console))
    console.query(f"KILL_CLIENT {row_of(console, 'SHOW CLIENTS', state='waiting')['id']}")
    assert last_words(queued) == ["57P01"]


def test_show_clients_cleans_the_names_that_no_server_has_cleaned(proxy, connect):
    instance, named = proxy(num_init_children=2), {"application_name": "a\x1b[2J\n" + "x" * 3000}
    console = connect(instance, "pgbouncer", **named)
    connect(instance, replication="true", **named)
    for _ in range(2):
        connect(instance, **named)
    queued = connect(instance, login=False, **named)
    queued.send(messages.startup(queued.startup))
    wait_until(lambda: waiting_clients(console))
    names = [row["application_name"] for row in console.table("SHOW CLIENTS")]
    assert names.count("a?[2J?" + "x" * 57) >= 3  # PostgreSQL 16 and later clean the other two with escapes
    assert len(names) == 5 and all(name.isprintable() and len(name) < 70 for name in names)


def test_wait_close_returns_when_the_old_connections_have_gone(running, console, database, connect):
    holder = connect(running, database)
    holder.query(HOLD)
    console.query(f"WAIT_CLOSE {database}")
    console.query(f"RECONNECT {database}")
    console.begin(f"WAIT_CLOSE {database}")
    assert not console.has_input(0.2)
    console.cancel()
    assert sqlstates(console.until()) == ["57014"]
    console.begin("WAIT_CLOSE")
    holder.query("COMMIT")
    console.finish()
    assert row_of(console, "SHOW DATABASES", name=database)["current_connections"] == "0"


def test_state_follows_a_pause_of_everything(console):
    assert dict(console.query("SHOW STATE")) == {"active": "yes", "paused": "no", "suspended": "no"}
    console.query("PAUSE")
    assert dict(console.query("SHOW STATE")) == {"active": "no", "paused": "yes", "suspended": "no"}
    assert (console.error("SUSPEND"), console.error("SHOW FDS")) == ("0A000", "0A000")


def test_shutdown_ends_transactions_at_once(proxy, connect):
    instance = proxy(**PARAMETERS)
    holder = connect(instance)
    holder.query(HOLD)
    assert connect(instance, "pgbouncer").error("SHUTDOWN") == "57P01"
    assert (last_words(holder), instance.process.wait(30)) == (["57P01"], 0)


def test_shutdown_wait_for_servers_lets_transactions_finish(proxy, connect):
    instance = proxy(**PARAMETERS)
    holder, idle = connect(instance), connect(instance)
    holder.query(HOLD)
    connect(instance, "pgbouncer").query("SHUTDOWN WAIT_FOR_SERVERS")
    assert last_words(idle) == ["57P01"]
    holder.query("COMMIT")
    assert instance.process.wait(30) == 0


def test_shutdown_wait_for_clients_frees_the_port_and_serves_them_to_the_end(proxy, connect):
    instance = proxy(**PARAMETERS)
    first, last, folder = connect(instance), connect(instance), str(instance.directory)
    connect(instance, "pgbouncer").query("SHUTDOWN WAIT_FOR_CLIENTS")
    socket.create_server((instance.host, instance.port)).close()
    assert refusal(instance, host=folder) == "57P03"
    console = connect(instance, "pgbouncer", host=folder)
    first.close()
    assert not last.has_input(1.5)
    assert last.value("SELECT 1") == row_of(console, "SHOW POOLS", database="postgres")["cl_active"] == "1"
    last.close()
    assert (last_words(console), instance.process.wait(30)) == (["57P01"], 0)


@pytest.fixture
def scrape(running, tmp_path):
    """The samples that PyPI's prometheus-pgbouncer-exporter serves, by their names and labels."""
    pytest.importorskip("prometheus_pgbouncer_exporter")
    port, file = free_port(), tmp_path / "exporter.yml"
    dsn = f"postgresql://monitor:marmot7@{running.host}:{running.port}/pgbouncer"
    file.write_text(f"exporter_host: 127.0.0.1\nexporter_port: {port}\npgbouncers:\n  - dsn: {dsn}\n")
    program = "from prometheus_pgbouncer_exporter.cli import main; main()"

    def samples():
        with (
            suppress(OSError),
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://127.0.0.1:{port}/metrics", timeout=30
            ) as page,
        ):
            families = text_string_to_metric_families(page.read().decode())
            return {(it.name, *sorted(it.labels.values())): it.value for family in families for it in family.samples}
        return None

    with subprocess.Popen([sys.executable, "-W", "ignore", "-c", program, "--config", file]) as exporter:
        try:
            wait_until(samples, "the exporter to listen")
            yield samples
        finally:
            exporter.kill()


def test_the_prometheus_exporter_reports_the_right_figures(running, console, database, connect, scrape):
    running.write("pools.conf", f"[{database}]\npool_size = 2\nmax_db_connections = 5")
    console.query("RELOAD")
    *holders, waiter, idler = (connect(running, database, "postgres") for _ in range(4))
    for _ in range(3):
        idler.query("SELECT pg_sleep(0.05)")
    for holder in holders:
        holder.query(HOLD)
    waiter.begin("SELECT 1")
    wait_until(lambda: waiting_clients(console))
    found = scrape()
    pool, entry = (database, "postgres"), (database, database)
    expected = {
        ("up",): 1,
        ("config_max_client_conn",): 321,
        ("config_max_user_connections",): 50,
        ("stats_queries_total", database): 5,
        ("stats_transactions_total", database): 3,
        ("pools_client_active_connections", *pool): 3,
        ("pools_client_waiting_connections", *pool): 1,
        ("pools_server_active_connections", *pool): 2,
        ("pools_server_idle_connections", *pool): 0,
        ("databases_database_pool_size", *entry): 2,
        ("databases_database_current_connections", *entry): 2,
        ("databases_database_max_connections", *entry): 5,
    }
    assert {key: found.get((f"pgbouncer_{key[0]}", *key[1:])) for key in expected} == expected
    assert found["pgbouncer_stats_queries_duration_microseconds_total", database] >= 150_000
    assert found["pgbouncer_pools_client_maxwait_seconds", *pool] > 0
