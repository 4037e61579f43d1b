"""Clients, backends and workers that go without a word harm nobody else."""

import os
import signal

import pytest

from tests.support import messages, wait_until
from tests.support.client import END, Client, sqlstates
from tests.support.modes import SPREAD, both_pool_modes, session_mode_when_long
from tests.support.observe import await_sleeper, backends, client_on, connection_counter, workers

TABLE = "CREATE TABLE t (i int)"
INSERT = messages.extended("INSERT INTO t VALUES (1)")
# What the client sends before it vanishes, and the reply that it waits for first.
LAST_WORDS = {
    "transaction": (messages.query("BEGIN; SET work_mem = '9MB'; INSERT INTO t VALUES (1)"), "Z"),
    "failed transaction": (messages.query("BEGIN; INSERT INTO t VALUES (1); SELECT 1 / 0"), "Z"),
    "copy in": (messages.query("COPY t FROM STDIN") + messages.copy_data("1\n2"), "G"),
    "copy out": (messages.query("COPY (SELECT generate_series(1, 1e9)) TO STDOUT"), "d"),
    "result": (messages.query("SELECT generate_series(1, 1e9)"), "D"),
    "pipeline": (INSERT + messages.FLUSH, "C"),
    "message": (INSERT + messages.FLUSH + messages.bind("", [b"x" * 200_000])[:100_000], "C"),
}


@pytest.fixture
def one_connection(shared_proxy, pool_mode):
    return shared_proxy(pool_mode=pool_mode, max_db_connections=1, default_pool_size=1, load_balance_mode=False)


@both_pool_modes
@pytest.mark.parametrize("midst", LAST_WORDS)
def test_a_client_vanishes_in_the_midst_of(one_connection, make_database, connect, midst):
    database = make_database(TABLE)
    data, reply = LAST_WORDS[midst]
    client = connect(one_connection, database)
    client.send(data)
    assert client.until(reply)[-1].kind == reply
    client.vanish()
    successor = connect(one_connection, database)
    assert successor.query("SELECT count(*), current_setting('work_mem') FROM t") == [("0", "4MB")]
    assert successor.status == "I"


@both_pool_modes
def test_a_dead_clients_query_is_cancelled_and_its_locks_freed(one_connection, cluster, make_database, connect):
    database = make_database(TABLE)
    count = connection_counter(cluster.primary, database)
    for _ in range(30):
        client = connect(one_connection, database)
        client.query("BEGIN; LOCK t")  # comes back only when the last client's lock has gone
        client.begin("SELECT pg_sleep(600)")
        await_sleeper(cluster.primary, database)
        client.vanish()
    wait_until(lambda: not backends(cluster.primary, database, "state <> 'idle'"), "the last query to end")
    assert count()[0] == 1


@both_pool_modes
def test_a_terminated_backend_in_the_pool_is_not_handed_out(one_connection, cluster, database):
    with Client(one_connection, database) as client:
        client.query("SELECT 1")
    for pid in backends(cluster.primary, database):
        cluster.primary.psql(f"SELECT pg_terminate_backend({pid}, 20000)")
    assert one_connection.psql("SELECT 1", database) == "1"


@session_mode_when_long
def test_a_killed_worker_is_replaced_and_harms_only_its_own_clients(proxy, database, pool_mode):
    # The limits leave no room for another client unless the dead worker's share comes back.
    instance = proxy(pool_mode=pool_mode, num_init_children=2, max_client_conn=3, max_db_connections=2, **SPREAD)
    pids = workers(instance)
    doomed, spared = (client_on(instance, worker, pids, database) for worker in pids)
    for client in (doomed, spared):
        client.query("BEGIN; SELECT txid_current()")
    processes = len(instance.processes())
    os.kill(pids[0], signal.SIGKILL)
    assert doomed.receive().kind == END

    wait_until(lambda: pids[0] not in (now := instance.processes()) and len(now) == processes, "a new worker")
    with client_on(instance, None, pids[1:], database) as newcomer:
        assert newcomer.value("SELECT txid_current() > 0") == "t"
    assert spared.query("SELECT 1; COMMIT") == [("1",)]


def test_what_may_have_been_committed_is_neither_sent_again_nor_forgotten(proxy, make_cluster, connect):
    cluster = make_cluster(standbys=0)
    cluster.primary.psql(f"{TABLE}; CREATE ROLE ann")
    instance = proxy(cluster, pool_mode="transaction", worker_processes=1)
    slow = "INSERT INTO t SELECT 1 FROM pg_sleep($1)"
    insert = messages.parse(slow) + messages.run("", 60) + messages.SYNC
    requests = {  # what comes first, and what is in flight at the crash
        "before a BEGIN": (messages.SYNC, insert + messages.query("BEGIN")),
        "behind a ROLLBACK": (messages.query("BEGIN"), messages.extended("ROLLBACK") + insert),
        "in place of a read": (
            messages.parse("SELECT 1") + messages.SYNC,
            messages.parse(slow) + messages.parse("SELECT 1", "s0") + messages.run("", 60) + messages.SYNC,
        ),
    }
    clients = {name: connect(instance) for name in requests}
    chained = connect(instance)
    for sql in ("BEGIN", "SET ROLE ann", "COMMIT AND CHAIN"):
        chained.query(sql)
    for name, (first, request) in requests.items():
        clients[name].exchange(first)
        clients[name].send(request)
    wait_until(lambda: len(backends(cluster.primary, "postgres", "wait_event = 'PgSleep'")) == 3, "all three to run")
    os.kill(await_sleeper(cluster.primary, "postgres"), signal.SIGKILL)
    outcomes = {name: sqlstates(client.until()) for name, client in clients.items()}
    assert outcomes == {name: ["08007"] for name in requests}
    assert sqlstates(chained.until()) == ["08006"]  # rather than go on as another role
