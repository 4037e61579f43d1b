"""Packing clients on as few workers as their load needs."""

import resource
import time

import pytest

from greenpool.config import Paths, load
from greenpool.runtime.worker import placement
from tests.support import messages, wait_until
from tests.support.client import ServerError, rows_of
from tests.support.observe import await_sleeper, client_on, descriptors, stopped, worker_of, workers

PACKED = {"pool_mode": "transaction", "client_placement": "packed", "load_balance_mode": False}


def keep_busy(clients, seconds):
    """For a span in which workers would move them, if they were going to."""
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        assert [client.value("SELECT 1") for client in clients] == ["1"] * len(clients)
        time.sleep(0.02)


def first_and_second(instance):
    return sorted(workers(instance))  # they are forked in order


def test_a_worker_that_does_not_answer_keeps_nobody_out_and_is_sent_nobody(proxy, connect):
    instance = proxy(**PACKED)
    first, second = first_and_second(instance)
    with stopped([first]):
        clients = [connect(instance) for _ in range(3)]
        keep_busy(clients, 3)
        assert [worker_of(instance, client) for client in clients] == [second] * 3
    wait_until(lambda: keep_busy(clients, 0.1) or worker_of(instance, clients[0]) == first, "a client to move")


def test_a_worker_that_is_short_of_descriptors_is_sent_nobody(proxy, connect):
    instance = proxy(**PACKED)
    first, _ = first_and_second(instance)
    limit = len(descriptors(first)) + 40
    resource.prlimit(first, resource.RLIMIT_NOFILE, (limit, limit))
    with stopped([first]):
        clients = [connect(instance) for _ in range(60)]
    wait_until(lambda: keep_busy(clients, 0.1) or len(descriptors(first)) > limit - 30, "some clients to move")
    keep_busy(clients, 2.5)
    assert len(descriptors(first)) < limit


def test_a_client_that_moves_brings_its_newer_password(proxy, connect, cluster, database):
    cluster.primary.psql("CREATE ROLE mover LOGIN PASSWORD 'old' IN ROLE scram_users")
    instance = proxy(**{**PACKED, "client_placement": "spread"}, allow_clear_text_frontend_auth=True)
    first, second = first_and_second(instance)
    with stopped([second]):
        connect(instance, database, "mover", password="old").close()
    cluster.primary.psql("ALTER ROLE mover PASSWORD 'new'")
    client = client_on(instance, second, [first, second], database, "mover", password="new")
    instance.reload(client_placement="packed")
    wait_until(lambda: client.query("SELECT 1") and worker_of(instance, client) == first, "the client to move")
    instance.psql("RECONNECT")
    assert client.value("SELECT current_user") == "mover"
    client.close()


def test_a_client_that_was_to_move_stays_once_it_has_used_a_sequence(proxy, cluster, database):
    cluster.primary.psql("CREATE SEQUENCE numbers", database)
    instance = proxy(**{**PACKED, "client_placement": "spread"})
    pids = first_and_second(instance)
    with client_on(instance, pids[1], pids, database) as client:
        client.query("BEGIN")
        instance.reload(client_placement="packed")
        keep_busy([client], 1.5)
        client.query("SELECT nextval('numbers'); COMMIT")
        assert client.value("SELECT currval('numbers')") == "1"


def furnish(client, number):
    client.query(f"SET work_mem = '{number + 1}MB'; PREPARE by_sql AS SELECT {number}")
    client.exchange(messages.parse(f"SELECT {number} + 100", "named"), messages.SYNC)


def check(client, number):
    assert (client.value("SHOW work_mem"), client.value("EXECUTE by_sql")) == (f"{number + 1}MB", str(number))
    assert rows_of(client.exchange(messages.run("named"), messages.SYNC)) == [(str(number + 100),)]


def homes(instance, clients):
    for number, client in enumerate(clients):
        check(client, number)
    return {worker_of(instance, client) for client in clients}


def test_light_clients_gather_on_one_worker_and_keep_all_they_had(proxy, cluster, database):
    cluster.primary.psql("CREATE SEQUENCE numbers", database)
    instance = proxy(**{**PACKED, "client_placement": "spread"})
    pids = workers(instance)
    clients = [client_on(instance, pid, pids, database) for pid in pids * 3]
    pinned, counting = ([client_on(instance, pid, pids, database) for pid in pids] for _ in range(2))
    for number, client in enumerate(clients):
        furnish(client, number)
    for client in pinned:
        client.query("CREATE TEMP TABLE mine AS SELECT 7")
    for client in counting:
        client.query("SELECT nextval('numbers')")
    instance.reload(client_placement="packed")

    def gathered():
        assert [client.value("TABLE mine") for client in pinned] == ["7", "7"]
        assert [client.value("SELECT 1") for client in counting] == ["1", "1"]
        return len(homes(instance, clients)) == 1

    wait_until(gathered, "the clients to gather")
    assert [worker_of(instance, client) for client in (*pinned, *counting)] == pids * 2
    for client in clients[:2]:  # one of these has moved
        client.begin("SELECT pg_sleep(60)")
        await_sleeper(cluster.primary, database)
        client.cancel()
        with pytest.raises(ServerError, match="57014"):
            client.finish()
    for client in (*clients, *pinned, *counting):
        client.close()


def test_a_full_worker_passes_busy_clients_to_another(proxy, connect, database, tmp_path):
    """A shared machine cannot promise a worker most of a CPU, so here a little counts as full."""
    lowered = "from greenpool.runtime.worker import placement as p; p.FULL = p.ROOMY = p._UNEVEN = 0.002"
    (tmp_path / "sitecustomize.py").write_text(lowered)
    instance = proxy(**PACKED, environment={"PYTHONPATH": str(tmp_path)})
    pids = workers(instance)
    clients = [client_on(instance, pids[0], pids, database) for _ in range(16)]
    for number, client in enumerate(clients):
        furnish(client, number)
    wait_until(lambda: keep_busy(clients, 1) or homes(instance, clients) == set(pids), "both workers to have clients")
    for client in clients:
        client.close()


@pytest.mark.parametrize("files", [{}, {"pools.conf": "[reports]\npool_mode = session\n"}])
def test_workers_have_a_quota_where_clients_could_not_be_moved(proxy, files):
    instance = proxy(**{**PACKED, "pool_mode": "transaction" if files else "session"}, files=files, start=False)
    assert [placement.quota(load(Paths(instance.conf)), cpus) for cpus in (2, 16, 128)] == [512, 64, 16]
    instance.write("pools.conf", "")
    instance.configure(pool_mode="transaction")
    assert placement.quota(load(Paths(instance.conf)), 2) is None
