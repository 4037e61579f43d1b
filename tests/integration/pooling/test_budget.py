"""The limits hold for the whole instance, and within them everybody is served."""

import resource
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from greenpool.lab.servers.postgres import run
from tests.support import wait_until
from tests.support.client import Client, ServerError
from tests.support.marks import long
from tests.support.modes import ROLES, SPREAD
from tests.support.observe import (
    await_rest,
    client_on,
    connection_counter,
    descriptors,
    in_parallel,
    waiting_clients,
    worker_of,
    workers,
)

HOLD = "BEGIN; SELECT txid_current()"


@pytest.fixture
def pooler(proxy):
    def make(*arguments, **parameters):
        return proxy(*arguments, **{**SPREAD, "pool_mode": "transaction", "load_balance_mode": False, **parameters})

    return make


def work(client):
    with client:
        for n in range(15):
            client.query("BEGIN")
            assert client.value("SELECT $1::int FROM pg_sleep(0.001)", n) == str(n)
            client.query("COMMIT")


@pytest.mark.parametrize(
    ("size", "worker_count", "used"),
    [(3, 2, 2), pytest.param(3, 2, 1, marks=long), (1, 4, 4)],
    ids=["spread", "one worker", "tiny pool"],
)
def test_pool_size_holds_over_all_workers(pooler, cluster, database, size, worker_count, used):
    instance = pooler(default_pool_size=size, worker_processes=worker_count)
    pids = workers(instance, worker_count)
    count = connection_counter(cluster.primary, database)
    in_parallel(work, [client_on(instance, pids[n % used], pids, database) for n in range(12)])
    assert count() == (size, size)  # all of it used, and no connection closed to move it


@long
@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_pool_size_holds_when_server_connections_use_tls(pooler, make_cluster, tmp_path):
    key, certificate = tmp_path / "server.key", tmp_path / "server.crt"
    request = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    run([*request, "-subj", "/CN=localhost", "-keyout", key, "-out", certificate])
    cluster = make_cluster(standbys=0, hba=["hostnossl secure all all reject"])
    for path in (key, certificate):
        cluster.primary.write(path.name, path.read_text())
    cluster.primary.configure(ssl=True, log_connections=True, log_disconnections=True)
    cluster.primary.psql("CREATE DATABASE secure")
    instance = pooler(cluster, default_pool_size=2, worker_processes=3, ssl=True, ssl_key=key, ssl_cert=certificate)
    pids = workers(instance, 3)
    count = connection_counter(cluster.primary, "secure")
    in_parallel(work, [client_on(instance, pids[n % 3], pids, "secure") for n in range(6)])
    assert count()[0] == 2


def test_a_busy_worker_uses_what_an_idle_one_holds(pooler, database):
    instance = pooler(default_pool_size=3)
    pids = workers(instance)
    for worker in [*pids, *pids]:
        with ExitStack() as stack:
            clients = [stack.enter_context(client_on(instance, worker, pids, database)) for _ in range(3)]
            assert len({client.value("BEGIN; SELECT pg_backend_pid()") for client in clients}) == 3
            for client in clients:
                client.query("COMMIT")


def test_waiters_are_served_in_order(pooler, make_database, connect):
    database = make_database("CREATE TABLE served (turn serial, who int)")
    instance = pooler(default_pool_size=1)
    pids = workers(instance)
    admin, holder = connect(instance), connect(instance, database)
    waiters = [client_on(instance, pids[index], pids, database) for index in (0, 1, 1, 0, 1, 0, 0, 1)]
    holder.query("INSERT INTO served (who) VALUES (-1)")
    holder.query(HOLD)
    for n, waiter in enumerate(waiters):
        waiter.begin(f"INSERT INTO served (who) VALUES ({n})")
        wait_until(lambda n=n: waiting_clients(admin) == n + 1, f"client {n} to wait")
    holder.query("COMMIT")
    holder.query("INSERT INTO served (who) VALUES (8)")  # it goes to the back, like anybody else
    assert holder.value("SELECT array_agg(who ORDER BY turn) FROM served") == "{-1,0,1,2,3,4,5,6,7,8}"


def test_many_pools_share_max_db_connections(pooler, cluster, make_database):
    databases = [make_database() for _ in range(3)]
    users = [f"tenant_{n}" for n in range(10)]
    cluster.primary.psql(";".join(f"DROP ROLE IF EXISTS {user}; CREATE ROLE {user} LOGIN" for user in users))
    instance = pooler(worker_processes=4, max_db_connections=10)
    count = connection_counter(cluster.primary, *databases)
    done = threading.Event()

    def hog():
        with Client(instance, databases[0]) as client:
            while not done.is_set():
                client.query("SELECT pg_sleep(0.02)")

    def visit(pair):
        with Client(instance, *pair) as client:
            for _ in range(3):
                assert client.query("SELECT current_database(), current_user") == [pair]

    with ThreadPoolExecutor(12) as pool:
        hogs = [pool.submit(hog) for _ in range(12)]
        try:
            wait_until(lambda: count()[0] >= 10, "one pool to take every connection")
            in_parallel(visit, [(database, user) for database in databases for user in users])
        finally:
            done.set()
    for finished in hogs:
        finished.result()
    assert count()[0] == 10


def test_hundreds_of_clients_on_two_connections(pooler, cluster, database, connect):
    instance = pooler(default_pool_size=2)
    count = connection_counter(cluster.primary, database)
    clients = [connect(instance, database, application_name=f"client {n}") for n in range(400)]
    for client in clients:
        client.begin("SHOW application_name")
    assert [client.finish() for client in clients] == [[(f"client {n}",)] for n in range(400)]
    assert count()[0] <= 2


def test_a_long_wait_gets_a_notice_and_then_an_error_that_names_the_limit(pooler, database, connect):
    instance = pooler(default_pool_size=1, query_wait_timeout=2, query_wait_notify=1)
    holder, waiter = connect(instance, database), connect(instance, database)
    holder.query(HOLD)
    waiter.begin("CREATE TABLE never ()")
    notice, error = waiter.until("E")
    assert notice.kind == "N"
    assert "query_wait_timeout" in str(error.fields)
    assert "default_pool_size" in str(error.fields)
    assert holder.query("COMMIT; SELECT to_regclass('never')") == [(None,)]


def test_a_client_past_max_client_conn_is_told_so(pooler, database, connect):
    instance = pooler(max_client_conn=4)
    pids = workers(instance)
    clients = [client_on(instance, worker, pids, database) for worker in pids * 2]
    with pytest.raises(ServerError, match=r"53300.*max_client_conn"):
        connect(instance, database)
    clients.pop().close()
    wait_until(lambda: len(clients[0].table("SHOW CLIENTS")) == 3, "the client to be gone")
    assert connect(instance, database).value("SELECT 1") == "1"


def test_pools_conf_overrides_mode_and_size(pooler, cluster, make_database, connect):
    database = make_database(ROLES)
    text = f"[{database}]\npool_size = 1\n[[ann]]\npool_mode = session\npool_size = 2\n[[ben]]\npool_size = 2\n"
    instance = pooler(None, {"pools.conf": text})

    def connections_used(user):
        def pid(client):
            return client.value("SELECT pg_backend_pid() FROM pg_sleep(0.2)")

        return len(set(in_parallel(pid, [connect(instance, database, user) for _ in range(4)])))

    assert connections_used("postgres") == 1
    assert connections_used("ben") == 2
    modes = {row["user"]: row["pool_mode"] for row in connect(instance, database, "postgres").table("SHOW POOLS")}
    assert modes["ben"] == "transaction"
    first, second = connect(instance, database, "ann"), connect(instance, database, "ann")
    assert first.value("SELECT pg_backend_pid()") != second.value("SELECT pg_backend_pid()")


def test_a_low_descriptor_limit_is_raised_and_reported(pooler, connect):
    instance = pooler(prefix=["prlimit", "--nofile=700:1000"])
    assert resource.prlimit(worker_of(instance, connect(instance)), resource.RLIMIT_NOFILE) == (1000, 1000)
    assert "1000" in instance.log()


def test_running_out_of_descriptors_does_not_stop_the_worker(pooler, database, connect):
    instance = pooler(worker_processes=1)
    client = connect(instance, database)
    client.query("SELECT 1")
    worker = worker_of(instance, client)
    limit = len(descriptors(worker)) + 5
    resource.prlimit(worker, resource.RLIMIT_NOFILE, (limit, limit))
    with ExitStack() as stack:
        for _ in range(30):
            stack.enter_context(socket.create_connection((instance.host, instance.port)))
        await_rest(worker)
        assert client.value("SELECT 2") == "2"
    wait_until(lambda: len(descriptors(worker)) < limit - 2, "descriptors to come free")
    await_rest(worker)
    assert worker_of(instance, connect(instance, database)) == worker
