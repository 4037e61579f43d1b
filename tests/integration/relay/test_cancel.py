"""A cancel reaches its own query, through any worker, and no other."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import messages, wait_until
from tests.support.client import sqlstates
from tests.support.modes import ON_STANDBY, SPREAD, session_mode_when_long
from tests.support.observe import accepted, await_sleeper, client_on, waiting_clients, workers

NAP = "SELECT pg_sleep(60)"


@session_mode_when_long
def test_cancel_through_any_worker_to_any_node(proxy, cluster, database, pool_mode):
    instance = proxy(pool_mode=pool_mode, **ON_STANDBY, write_function_list="nextval", **SPREAD)
    pids = workers(instance)
    with client_on(instance, pids[0], pids, database) as client:
        for sql, server in ((NAP, cluster.standby), (f"/*NO LOAD BALANCE*/ {NAP}", cluster.primary)):
            for avoided in pids:
                client.begin(sql)
                await_sleeper(server, database)
                with accepted(instance, [avoided]) as canceller:
                    canceller.send(messages.cancel_request(client.key))
                    assert sqlstates(client.until()) == ["57014"]
                    assert canceller.sock.recv(1) == b""
                assert client.value("SELECT 'goes on'") == "goes on"


@pytest.mark.parametrize(
    "limit",
    [
        {"num_init_children": 1},
        {"num_init_children": 2, "reserved_connections": 1},
        {"pool_mode": "transaction", "max_client_conn": 1, "default_pool_size": 1},
    ],
    ids=lambda limit: "+".join(limit),
)
def test_cancel_is_let_in_at_the_client_limit(proxy, cluster, database, connect, limit):
    client = connect(proxy(**limit), database)
    client.begin("SELECT pg_sleep(60)")
    await_sleeper(cluster.primary, database)
    client.cancel()
    assert sqlstates(client.until()) == ["57014"]


@pytest.fixture
def one_connection(shared_proxy):
    return shared_proxy(pool_mode="transaction", default_pool_size=1, load_balance_mode=False)


def test_a_wrong_or_idle_key_cancels_nothing(one_connection, cluster, database, connect):
    idle, busy, gate = (
        connect(one_connection, database),
        connect(one_connection, database),
        connect(cluster.primary, database),
    )
    idle.query("SELECT 1")  # on the connection that the other client is about to use
    gate.query("SELECT pg_advisory_lock(1)")
    busy.begin("SELECT pg_advisory_xact_lock(1)")
    wait_until(lambda: gate.query("SELECT FROM pg_locks WHERE NOT granted"), "the query to block")
    idle.cancel()
    busy.cancel(busy.key[:4] + bytes(byte ^ 1 for byte in busy.key[4:]))
    busy.cancel(b"\x7f\xff\xff\xff" + busy.key[4:])
    gate.query("SELECT pg_advisory_unlock(1)")
    assert busy.finish() == [("",)]
    assert idle.value("SELECT 1") == "1"


@pytest.mark.parametrize("ending", ["cancels", "vanishes"])
def test_a_statement_that_is_being_prepared_again_is_stopped(one_connection, cluster, make_database, connect, ending):
    database = make_database("CREATE TABLE t (); CREATE TABLE mine ()")
    client, gate = connect(one_connection, database), connect(cluster.primary, database)
    client.exchange(messages.parse("TABLE t", "s0"), messages.SYNC)
    connect(one_connection, database).query("DEALLOCATE ALL")
    client.query("BEGIN; INSERT INTO mine DEFAULT VALUES")
    gate.query("BEGIN; LOCK t")
    client.send(messages.run("s0"), messages.SYNC)
    wait_until(lambda: gate.query("SELECT FROM pg_locks WHERE NOT granted"), "the Parse to block")
    if ending == "cancels":
        client.cancel()
        assert sqlstates(client.until()) == ["57014"]
        assert client.status == "E"
    else:
        client.vanish()
    wait_until(lambda: not gate.query("SELECT FROM pg_locks WHERE relation = 'mine'::regclass"), "its locks to go")


def test_cancel_ends_a_wait_for_a_connection(one_connection, database, connect):
    admin, holder, waiter = (
        connect(one_connection),
        connect(one_connection, database),
        connect(one_connection, database),
    )
    holder.query("BEGIN; CREATE TABLE t ()")
    waiter.begin("INSERT INTO t DEFAULT VALUES")
    wait_until(lambda: waiting_clients(admin), "the client to wait")
    waiter.cancel()
    assert sqlstates(waiter.until()) == ["57014"]
    holder.query("COMMIT")
    assert waiter.value("SELECT count(*) FROM t") == "0"


def test_racing_cancels_never_hit_another_client(one_connection, database, connect):
    target, bystander = connect(one_connection, database), connect(one_connection, database)
    done = threading.Event()

    def outcomes(client):
        seen = set()
        while not done.is_set():
            seen.add(client.error("SELECT pg_sleep(0.001)"))
        return seen

    with ThreadPoolExecutor(2) as pool:
        of_target, of_bystander = pool.submit(outcomes, target), pool.submit(outcomes, bystander)
        try:
            for _ in range(2000):
                target.cancel()
        finally:
            done.set()
    assert of_bystander.result() == {None}
    assert of_target.result() - {None} == {"57014"}
