"""The admin commands, through a running proxy with two workers."""

import json
import re
import time
from contextlib import ExitStack

import psycopg
import pytest

from greenpool import __version__
from greenpool.admin.sql.reports import REPORTS
from greenpool.sql import admin
from tests.support import messages, wait_until
from tests.support.client import Client, ServerError
from tests.support.forked import ForkedInstance
from tests.support.modes import ON_STANDBY

PARAMETERS = {
    "worker_processes": 2,
    "client_placement": "spread",
    "pool_mode": "transaction",
    **ON_STANDBY,
    "health_check_period": 1,
    "health_check_max_retries": 5,
    "health_check_timeout1": 30,
    "stats_period": 1,
    "admin_users": "console_operator",
    "sr_check_password": "tulip42",
    "failback_command": "true marmot7",
}


@pytest.fixture(scope="module")
def shared_proxy(cluster):
    cluster.primary.psql("CREATE ROLE console_guest LOGIN; CREATE ROLE console_operator LOGIN")
    cluster.catch_up()
    with ForkedInstance(cluster.servers, PARAMETERS) as instance:
        yield instance.start()
        assert "internal error" not in instance.log()
    cluster.primary.psql("DROP ROLE console_guest, console_operator")


@pytest.fixture
def connect(shared_proxy):
    with ExitStack() as clients:
        yield lambda *args, to=shared_proxy, **startup: clients.enter_context(Client(to, *args, **startup))


def rows_for(client, command, database):
    return [row for row in client.table(command) if row["database"] == database]


def test_every_report_works_on_both_protocols_and_the_virtual_database(connect):
    assert set(REPORTS) == admin.REPORTS | admin.CONSOLE_REPORTS
    for client, names in ((connect(), admin.REPORTS), (connect("pgbouncer"), REPORTS)):
        for name in names:
            report = REPORTS[name]
            assert all(len(row) == len(report.columns) for row in client.query(f"show {name};"))
            replies = client.exchange(messages.extended(f"SHOW {name}"), messages.SYNC)
            (described,) = (reply.columns for reply in replies if reply.kind == "T")
            assert [column[0] for column in described] == [column.name for column in report.columns]
        assert client.value("SHOW pool_version") == f"{__version__} (greenpool)"
    assert client.error("SELECT 1") == "42601"


@pytest.mark.parametrize("binary", [False, True])
def test_a_driver_gets_numbers_where_pgbouncer_gives_them(shared_proxy, binary):
    with psycopg.connect(host=shared_proxy.host, port=shared_proxy.port, user="postgres", autocommit=True) as session:
        session.execute("SELECT 1")
        assert max(row[2] for row in session.execute("SHOW POOLS", binary=binary)) >= 1
        assert max(row[3] for row in session.execute("SHOW STATS", binary=binary)) >= 1
        assert session.info.backend_pid in [row[20] for row in session.execute("SHOW CLIENTS", binary=binary)]
    with psycopg.connect(
        host=shared_proxy.host, port=shared_proxy.port, user="postgres", dbname="pgbouncer", autocommit=True
    ) as console:
        for name in admin.CONSOLE_REPORTS:
            cursor = console.execute(f"SHOW {name}", binary=binary)
            numeric = [column.type_code != 25 for column in cursor.description]
            assert all([not isinstance(value, str | None) for value in row] == numeric for row in cursor)


def test_a_command_leaves_the_transaction_as_it_is(connect):
    client = connect()
    client.query("BEGIN")
    xid = client.value("SELECT txid_current()")
    client.query("SHOW pool_nodes")
    assert (client.status, client.value("SELECT txid_current()")) == ("T", xid)


def test_nodes_and_their_counters(connect, cluster, database):
    client = connect(database)
    before = client.table("SHOW pool_backend_stats")
    for statement in ("SELECT 1", "SELECT 2", "CREATE TABLE t (i int)", "INSERT INTO t VALUES (1)"):
        client.query(statement)
    client.error("UPDATE t SET i = i / 0")
    after = client.table("SHOW pool_backend_stats")
    grown = [
        {name: int(new[name]) - int(old[name]) for name in new if name.endswith("_cnt") and new[name] != old[name]}
        for old, new in zip(before, after, strict=True)
    ]
    assert grown == [{"ddl_cnt": 1, "insert_cnt": 1, "update_cnt": 1, "error_cnt": 1}, {"select_cnt": 2}]
    nodes = client.table("SHOW pool_nodes")
    assert [(row["port"], row["role"], row["lb_weight"], row["load_balance_node"]) for row in nodes] == [
        (str(cluster.primary.port), "primary", "0.000000", "false"),
        (str(cluster.standby.port), "standby", "1.000000", "true"),
    ]
    assert nodes[1]["select_cnt"] == after[1]["select_cnt"]
    wait_until(lambda: all(int(row["success_count"]) for row in client.table("SHOW pool_health_check_stats")))


def test_clients_and_servers_are_gathered_from_all_workers(connect, database):
    idle = [connect(database, application_name="idler") for _ in range(7)]
    pinned, console = connect(database, application_name="pinned"), connect("pgbouncer")
    pinned.query("SELECT pg_advisory_lock_shared(1)")
    backend_pid = pinned.value("SELECT pg_backend_pid() FROM txid_current()")

    clients = rows_for(console, "SHOW CLIENTS", database)
    assert [row["application_name"] for row in clients].count("idler") == len(idle)
    (client,) = (row for row in clients if row["pin"])
    assert client["application_name"] == "pinned" and "locks" in client["pin"]
    assert client["port"] == str(pinned.sock.getsockname()[1])
    (server,) = (row for row in rows_for(console, "SHOW SERVERS", database) if row["remote_pid"] == backend_pid)
    assert (server["link"], server["ptr"]) == (client["ptr"], client["link"])
    (pool,) = rows_for(console, "SHOW POOLS", database)
    assert (pool["cl_active"], pool["cl_waiting"], pool["pool_mode"]) == ("8", "0", "transaction")

    assert len({row["pool_pid"] for row in console.table("SHOW POOL_PROCESSES")}) == 2
    assert [row["status"] for row in rows_for(console, "SHOW POOL_PROCESSES", database)] == ["Idle"] * 8
    (slot,) = (row for row in console.table("SHOW POOL_POOLS") if row["pool_backendpid"] == backend_pid)
    assert (slot["backend_id"], slot["pool_connected"], slot["client_port"]) == ("0", "1", client["port"])


def test_stats_have_totals_and_averages(connect, database):
    clients, console = [connect(database) for _ in range(4)], connect("pgbouncer")
    for client in clients * 5:
        client.query("SELECT 1")
    wait_until(lambda: rows_for(console, "SHOW STATS", database)[0]["total_query_count"] == "20")

    def has_an_average():
        clients[0].query("SELECT 1")
        return int(rows_for(console, "SHOW STATS", database)[0]["avg_query_time"]) > 0

    wait_until(has_an_average)


def test_pause_waits_for_transactions_and_holds_clients_until_resume(connect, cluster, database):
    busy, held, console, watcher = connect(database), connect(database), connect("pgbouncer"), connect("pgbouncer")
    busy.query("BEGIN; SELECT txid_current()")
    console.begin(f"PAUSE {database}")
    assert not console.has_input(0.2)
    busy.query("COMMIT")
    console.finish()
    assert rows_for(watcher, "SHOW SERVERS", database) == []
    held.begin("SELECT 42")
    wait_until(lambda: rows_for(watcher, "SHOW POOLS", database)[0]["cl_waiting"] == "1")
    assert connect().value("SELECT 1") == "1"
    console.query(f"RESUME {database}")
    assert held.finish() == [("42",)]


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_a_session_can_pause_its_own_database(proxy, connect, mode):
    client = connect(to=proxy(pool_mode=mode))
    client.query("SET work_mem = '7MB'; SELECT pg_advisory_lock_shared(1)")
    assert client.error("PAUSE") == "25001"
    client.query("SELECT pg_advisory_unlock_all()")
    client.query("PAUSE")
    assert client.table("SHOW SERVERS") == []
    assert client.error("RESUME postgres") == "55000"
    client.query("RESUME")
    assert client.value("SHOW work_mem") == "7MB"


def test_reconnect_replaces_server_connections(connect, database):
    client, console = connect(database), connect("pgbouncer")
    first = client.value("SELECT pg_backend_pid() FROM txid_current()")
    console.query("RECONNECT")
    assert client.value("SELECT pg_backend_pid() FROM txid_current()") != first


def test_reload_applies_a_good_file_and_names_the_fault_in_a_bad_one(proxy, connect):
    instance = proxy()
    client = connect(to=instance)
    instance.configure(default_pool_size=7, pcp_port=instance.pcp_port + 1)
    notices = [reply.fields["M"] for reply in client.exchange(messages.query("RELOAD")) if reply.kind == "N"]
    assert any("pcp_port" in notice for notice in notices)
    instance.configure(default_pool_size="many")
    with pytest.raises(ServerError, match=r'F0000 .*pgpool\.conf:\d+: default_pool_size: "many" is not a number'):
        client.query("RELOAD")
    assert client.value("PGPOOL SHOW default_pool_size") == "7"
    assert 'RELOAD requested by user "postgres"' in instance.log()


def test_only_admins_steer_or_see_others(connect):
    guest, operator = connect(user="console_guest"), connect(user="console_operator")
    for command in ("SHOW CLIENTS", "SHOW SERVERS", "SHOW POOLS", "SHOW POOL_POOLS", "SHOW POOL_PROCESSES", "RESUME"):
        assert (guest.error(command), operator.error(command)) == ("42501", None)
    for command in ("PAUSE", "RECONNECT", "RELOAD", "PGPOOL SET log_statement = off"):
        assert guest.error(command) == "42501"
    assert guest.error("SHOW POOL_NODES") is None
    for command in ("SHOW POOL_STATUS", "PGPOOL SHOW ALL"):
        assert not re.search("tulip42|marmot7", str(guest.query(command)))
        assert re.findall("tulip42|marmot7", str(operator.query(command))) == ["marmot7"]


def test_parameters_are_shown_in_pgpools_two_forms(connect, shared_proxy):
    client = connect()
    status = {item: value for item, value, _ in client.query("SHOW POOL_STATUS")}
    assert list(status.items())[:3] == [
        ("backend_clustering_mode", "1"),
        ("listen_addresses", shared_proxy.host),
        ("port", str(shared_proxy.port)),
    ]
    assert (status["load_balance_mode"], status["log_rotation_age"], status["backend_weight1"]) == (
        "1",
        "1440",
        "1.000000",
    )
    assert 0 <= time.time() - time.mktime(time.strptime(status["memqcache_stats_start_time"], "%Y-%m-%d %X")) < 3600
    assert client.table("PGPOOL SHOW log_rotation_age") == [{"log_rotation_age": "1d"}]
    assert client.value("PGPOOL SHOW sr_check_password") == "*****"
    assert [row[:2] for row in client.query("PGPOOL SHOW health_check_timeout")] == [
        ("health_check_timeout", "20"),
        ("health_check_timeout0", "20"),
        ("health_check_timeout1", "30"),
    ]
    assert [row[0] for row in client.query("PGPOOL SHOW backend")][:2] == ["backend_hostname0", "backend_port0"]
    assert client.error("PGPOOL SHOW backend_port5") == "42704"
    with pytest.raises(ServerError, match=r"42704.*Did you mean max_pool"):
        client.query("PGPOOL SHOW maxpool")


def test_set_lasts_for_the_session_alone(connect):
    client, other = connect(), connect()
    for undo in ("PGPOOL RESET client_idle_limit", "PGPOOL RESET ALL", "PGPOOL SET client_idle_limit TO DEFAULT"):
        client.query("PGPOOL SET client_idle_limit = 300")
        assert [each.value("PGPOOL SHOW client_idle_limit") for each in (client, other)] == ["5min", "0"]
        client.query(undo)
        assert client.value("PGPOOL SHOW client_idle_limit") == "0"
    wrong = ("PGPOOL SET port = 2000", "PGPOOL SET log_statement = maybe", "PGPOOL SET", "SHOW pool_nodes; SELECT 1")
    assert [client.error(command) for command in wrong] == ["55P02", "22023", "42601", "42601"]


def test_set_changes_what_the_session_does(connect, shared_proxy):
    client = connect()
    client.query("SELECT 'unlogged'")
    client.query("PGPOOL SET log_statement = on")
    client.query("SELECT 'on record'")
    assert "on record" in shared_proxy.log() and "'unlogged'" not in shared_proxy.log()


def test_explain_runs_nothing(connect, make_database):
    client = connect(make_database("CREATE TABLE t (i int)"))
    assert "primary" in str(client.query("PGPOOL EXPLAIN INSERT INTO t VALUES (1)"))
    assert "standby" in str(client.query("PGPOOL EXPLAIN SELECT 1"))
    assert client.value("SELECT count(*) FROM t, txid_current()") == "0"


def test_the_collector_gathers_json_lines_from_every_process(proxy, connect):
    instance = proxy(logging_collector=True, log_directory="logs", log_format="json", log_statement=True)
    connect(to=instance).query("SELECT 'two\nlines'")

    def events():
        text = "".join(path.read_text() for path in (instance.directory / "logs").glob("*.log"))
        return [json.loads(line) for line in text.splitlines(keepends=True) if line.endswith("\n")]

    wait_until(lambda: any("two\nlines" in event["message"] and event["user"] == "postgres" for event in events()))
    instance.stop()
    assert instance.pid in {event["pid"] for event in events()} and instance.log() == ""
