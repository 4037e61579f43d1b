"""Session pooling, under Pgpool's parameters."""

import hashlib
import shutil
import subprocess

import pytest

from tests.support import messages, wait_until
from tests.support.client import END, Client, ServerError, kinds
from tests.support.modes import SPREAD, both_pool_modes
from tests.support.observe import backends, client_on, connection_counter, waiting_clients, workers

LEFTOVERS = (
    "SELECT current_user, current_setting('work_mem'), to_regclass('scratch'), "
    "(SELECT count(*) FROM pg_listening_channels()), (SELECT count(*) FROM pg_cursors WHERE is_holdable), "
    "(SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())"
)


def test_connections_are_reused_and_come_clean(proxy, cluster, database):
    instance = proxy(load_balance_mode=False)
    count = connection_counter(cluster.primary, database)
    for n in range(30):
        with Client(instance, database) as client:
            assert client.query(LEFTOVERS) == [("postgres", "4MB", None, "0", "0", "0")]
            client.query(f"SET work_mem = '9MB'; CREATE TEMP TABLE scratch (); LISTEN c; SELECT pg_advisory_lock({n})")
            client.query("DECLARE c CURSOR WITH HOLD FOR SELECT 1; PREPARE s0 AS SELECT 1; SET ROLE md5_users")
            if n % 2:
                client.query("BEGIN")
    assert count()[1] <= 15  # not 1: a client may come while the last one's connection is being cleaned


def test_a_client_keeps_its_connection(proxy, database, connect):
    instance = proxy(load_balance_mode=False)
    clients = [connect(instance, database) for _ in range(4)]
    rounds = [[client.value("SELECT pg_backend_pid()") for client in clients] for _ in range(3)]
    assert len(set(rounds[0])) == 4
    assert rounds[0] == rounds[1] == rounds[2]


def test_connections_open_when_first_needed(proxy, cluster, database, connect):
    client = connect(proxy(num_init_children=900, backend_weight1=0), database)
    client.query("SELECT 1")
    assert [len(backends(server, database)) for server in cluster.servers] == [1, 0]


@pytest.mark.parametrize("parameters", [{"connection_cache": False}, {"connection_life_time": 1}], ids=str)
def test_unused_connections_close(proxy, cluster, database, parameters):
    proxy(**parameters).psql("CREATE TABLE t ()", database)
    wait_until(lambda: not backends(cluster.primary, database), "the connection to close")


def test_reset_query_list_runs_when_a_client_leaves(proxy, cluster, make_database):
    database = make_database("CREATE TABLE resets ()")
    instance = proxy(load_balance_mode=False, reset_query_list="ABORT; DISCARD ALL; INSERT INTO resets DEFAULT VALUES")
    with Client(instance, database) as client:
        client.query("SET work_mem = '5MB'")
        before = client.value("SELECT count(*) FROM resets")
    wait_until(lambda: int(cluster.primary.psql("SELECT count(*) FROM resets", database)) > int(before), "the reset")


def test_client_idle_limit_spares_a_running_query(proxy, database, connect):
    client = connect(proxy(client_idle_limit=2), database)
    client.query("SELECT pg_sleep(2.5)")
    replies = client.until()
    assert kinds(replies) == "E" + END
    assert "client_idle_limit" in str(replies[0].fields)


def test_a_client_past_num_init_children_waits_for_a_slot(proxy, database, connect):
    instance = proxy(num_init_children=2)
    first, second, third = (
        connect(instance, database),
        connect(instance, database),
        connect(instance, database, login=False),
    )
    third.send(messages.startup(third.startup))
    wait_until(lambda: waiting_clients(first) == 1, "the wait to be counted")
    wait_until(lambda: "num_init_children" in instance.log(), "the wait to be logged")
    second.close()
    third.finish_login()
    assert third.value("SELECT 1") == "1"


def test_reserved_connections_turn_a_client_away(proxy, database, connect):
    instance = proxy(num_init_children=3, reserved_connections=1)
    clients = [connect(instance, database) for _ in range(2)]
    with pytest.raises(ServerError, match="53300"):
        connect(instance, database)
    assert [client.value("SELECT 1") for client in clients] == ["1", "1"]


@pytest.mark.skipif(not shutil.which("pcp_node_count"), reason="Pgpool's pcp_node_count is not installed")
def test_pcp_answers_at_the_client_limit(proxy, connect):
    files = {"pcp.conf": f"admin:{hashlib.md5(b'pw').hexdigest()}\n", "pcppass": "*:*:admin:pw\n"}
    instance = proxy(files=files, num_init_children=1)
    connect(instance)
    command = [shutil.which("pcp_node_count"), "-w", "-h", instance.host, "-p", str(instance.pcp_port), "-U", "admin"]
    environment = {"PCPPASSFILE": str(instance.directory / "pcppass")}
    assert subprocess.check_output(command, env=environment, timeout=30).strip() == b"2"


@both_pool_modes
def test_idle_connections_do_not_block_drop_database(proxy, cluster, database, pool_mode):
    instance = proxy(pool_mode=pool_mode, **SPREAD)
    pids = workers(instance)
    clients = [client_on(instance, worker, pids, database) for worker in pids]
    for client in clients:
        client.query("BEGIN; SELECT txid_current()")
    for client in clients:
        client.query("COMMIT")
        client.close()
    instance.psql(f"DROP DATABASE {database}")
    with pytest.raises(ServerError, match="3D000"):
        Client(instance, database)
