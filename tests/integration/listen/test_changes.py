"""Listeners miss nothing across a planned change, and are told of anything else."""

import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from greenpool.lab.servers import host
from tests.integration.cluster.helpers import BUILTIN, CHECKS, MANAGED, await_synchronous, call, status
from tests.integration.listen.helpers import POOLED, pins, shared_connections, told_of_gap
from tests.integration.runtime.helpers import running_pgbench, workers
from tests.support import messages as m
from tests.support import wait_until
from tests.support.client import END, sqlstates
from tests.support.listeners import Crowd, payloads
from tests.support.marks import LACKS, long
from tests.support.modes import SPREAD
from tests.support.observe import backends, memory_kb, stopped, tool, worker_of
from tests.support.pki import TLS, TLS_FILES

SWITCHING = {**BUILTIN, "pool_mode": "transaction", **SPREAD}


def in_background(threads, work, *arguments):
    """A function that tells whether it is done, and raises what it has raised."""
    future = threads.submit(work, *arguments)
    return lambda: future.done() and (future.result(), True)[1]


def restart_online(instance):
    old = workers(instance)
    assert (done := instance.command("restart", "--online")).returncode == 0, done.stderr
    wait_until(lambda: not any(map(host.is_alive, old)), "the old workers to end", 120)


def write_and_listen(client, is_over):
    """A listener whose channels keep changing hands. Returns what it has heard."""
    heard = []
    while not is_over():
        for sql in ("BEGIN", "SELECT 1", "NOTIFY other", "COMMIT", "NOTIFY other"):
            replies = client.exchange(m.query(sql))
            assert (sqlstates(replies), replies[-1].kind) == ([], "Z"), replies
            heard += payloads(replies)
    return heard + payloads(client.exchange(m.query("")))


def test_nothing_is_missed_across_a_switchover_and_an_online_restart(make_cluster, proxy, connect):
    cluster = make_cluster()
    instance = proxy(cluster, **SWITCHING)
    sender, busy, over = connect(instance), connect(instance), []
    busy.query("LISTEN c0")
    with Crowd(instance, "postgres", 40, 4) as crowd, ThreadPoolExecutor() as threads:
        writing = threads.submit(write_and_listen, busy, lambda: over)
        try:
            crowd.notify_during(sender, in_background(threads, call, instance, "switchover", 1))
            crowd.notify_during(sender, in_background(threads, restart_online, instance))
        finally:
            over.append(True)
        assert writing.result() == [str(number) for number in range(crowd.heard[0])]
    assert status(instance)["primary"] == 1
    assert not shared_connections(cluster.primary, "postgres")


@long
def test_a_tls_listener_outlives_a_switchover_in_its_old_worker(make_cluster, proxy, connect):
    instance = proxy(make_cluster(), files=TLS_FILES, **SWITCHING, **TLS)
    with Crowd(instance, "postgres", 4, 2, tls=True) as crowd:
        assert instance.command("restart", "--online").returncode == 0
        call(instance, "switchover", 1)
        crowd.notify_during(connect(instance), lambda: True)


@long
def test_ten_thousand_listeners(make_cluster, proxy, connect, stack):
    count, (soft, hard) = 10_000, resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < count + 2000:
        pytest.skip(LACKS["descriptors"])
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
    cluster = make_cluster()
    tool("pgbench", cluster.primary, "-iq", "postgres")
    instance = proxy(cluster, **MANAGED | SPREAD, pool_mode="transaction", max_client_conn=count + 100)
    await_synchronous(instance, 1)
    sender, before = connect(instance), sum(map(memory_kb, workers(instance)))
    crowd = stack.enter_context(Crowd(instance, "postgres", count, 100))
    crowd.notify_during(sender, lambda: True)
    each = (sum(map(memory_kb, workers(instance))) - before) / count
    assert each <= 4
    assert len(shared_connections(cluster.primary, "postgres")) <= 2
    assert not pins(connect(instance, "pgbouncer"), "postgres")
    with running_pgbench(instance, "postgres", "-c4", "-j4", "-N", "-R200"), ThreadPoolExecutor() as threads:
        crowd.notify_during(sender, in_background(threads, call, instance, "switchover", 1))
        crowd.notify_during(sender, in_background(threads, restart_online, instance))
    shared = len(shared_connections(cluster.standby, "postgres"))
    assert shared <= 2
    print(f"{each:.2f} kB for each listener, {shared} shared connections, {crowd.heard[0]} notifications for each")


@long
def test_procrastinate_runs_every_job_at_once(make_cluster, proxy, connect, stack, tmp_path):
    """Its worker never polls, and each job waits for the last, so a missed notification would leave one undone."""
    cluster = make_cluster()
    instance = proxy(cluster, **SWITCHING)
    program = [sys.executable, Path(__file__).with_name("job_queue.py"), str(instance.port)]
    subprocess.run([*program, "install"], check=True)
    log = stack.enter_context((tmp_path / "worker.log").open("w"))
    worker = stack.enter_context(subprocess.Popen([*program, "work"], stdout=subprocess.PIPE, stderr=log))
    stack.callback(worker.kill)
    deferring = subprocess.Popen([*program, "defer"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    stack.enter_context(deferring)
    client, delays = connect(instance), []
    wait_until(lambda: client.table("SHOW LISTENERS"), "the worker to listen")

    def run_jobs(is_over):
        while True:
            finished, number = is_over(), len(delays)
            # procrastinate ignores a notification that comes while it is looking for a job.
            assert b"%d\n" % number in worker.stdout
            deferring.stdin.write(b"%d\n" % number)
            deferring.stdout.readline()
            asked = f"SELECT extract(epoch FROM ran - deferred) FROM done WHERE job = {number}"
            ((delay,),) = wait_until(lambda: client.query(asked), f"job {number} to run")  # noqa: B023
            delays.append(float(delay))
            if finished:
                return

    with ThreadPoolExecutor() as threads:
        run_jobs(lambda: len(delays) > 20)
        run_jobs(in_background(threads, call, instance, "switchover", 1))
        run_jobs(in_background(threads, restart_online, instance))
        enough = len(delays) + 20
        run_jobs(lambda: len(delays) > enough)
    assert client.query("SELECT count(*), count(DISTINCT job) FROM done") == [(str(len(delays)),) * 2]
    assert (tmp_path / "worker.log").read_text() == "" and "ending the session" not in instance.log()
    print(f"{len(delays)} jobs; median delay {sorted(delays)[len(delays) // 2]:.3f} s, longest {max(delays):.3f} s")


@long
def test_a_switchover_by_command_that_stops_the_old_primary(make_cluster, proxy, connect, tmp_path):
    cluster = make_cluster()
    instance = proxy(cluster, **CHECKS, pool_mode="transaction", failover_command=f"touch {tmp_path}/asked")
    with Crowd(instance, "postgres", 4, 2) as crowd, ThreadPoolExecutor() as threads:
        switching = threads.submit(call, instance, "switchover", 1)
        wait_until((tmp_path / "asked").exists, "the command to run")
        cluster.primary.stop()
        cluster.standby.promote()
        switching.result()
        crowd.notify_during(connect(instance), lambda: True)


def test_commits_on_the_old_primary_while_the_command_runs_end_nobody(make_cluster, proxy, connect, tmp_path):
    cluster = make_cluster()
    instance = proxy(cluster, **CHECKS, pool_mode="transaction", failover_command=f"touch {tmp_path}/asked")
    listener, direct, standby = connect(instance), connect(cluster.primary), connect(cluster.standby)
    listener.query("LISTEN a")
    with ThreadPoolExecutor() as threads:
        switching = threads.submit(call, instance, "switchover", 1)
        wait_until((tmp_path / "asked").exists, "the command to run")
        try:
            direct.query("CREATE TABLE late (); NOTIFY a, 'old'; ANALYZE pg_class")
            wait_until(lambda: standby.value("SELECT to_regclass('late')"), "the standby to have it")
            for _ in range(3):  # a round has begun after that, and has ended
                now = direct.value("SELECT clock_timestamp()")
                looked = f"application_name = 'greenpool listener' AND query_start > '{now}'"
                wait_until(partial(backends, cluster.primary, "postgres", looked), "another look", 5)
        finally:
            cluster.primary.stop()
            cluster.standby.promote()
        switching.result()
    connect(instance).query("NOTIFY a, 'new'")
    assert payloads(listener.until("A", 2)) == ["old", "new"]


def test_a_commit_on_the_new_primary_before_anyone_listens_there_is_told(make_cluster, proxy, connect, tmp_path):
    cluster = make_cluster()
    instance = proxy(cluster, **CHECKS, pool_mode="transaction", failover_command=f"touch {tmp_path}/asked")
    listener = connect(instance)
    listener.query("LISTEN a")
    worker = worker_of(instance, listener)
    with ThreadPoolExecutor() as threads:
        switching = threads.submit(call, instance, "switchover", 1)
        wait_until((tmp_path / "asked").exists, "the command to run")
        with stopped([worker]):
            cluster.standby.promote()
            cluster.standby.psql("NOTIFY a, 'too early'")
        switching.result()
    assert "before greenpool could listen there" in told_of_gap(listener)


def test_a_restart_during_a_pause_is_outlived_but_a_crash_is_not(make_cluster, proxy, connect):
    server = make_cluster(standbys=0).primary
    instance = proxy([server], pool_mode="transaction", **SPREAD)
    console, sender = connect(instance, "pgbouncer"), connect(instance)
    with Crowd(instance, "postgres", 6, 2) as crowd:
        console.query("PAUSE")
        server.psql(crowd.notifying(0))
        crowd.await_all(1)
        console.query("RESUME")
        console.query("PAUSE")
        server.restart()
        sender.begin(crowd.notifying(1))
        console.query("RESUME")
        sender.finish()
        crowd.await_all(2)
        console.query("PAUSE")
        server.kill()
        assert all("was lost" in told_of_gap(client) for client in crowd.clients)


@pytest.fixture
def instance(shared_proxy):
    return shared_proxy(**POOLED, worker_processes=1, listen_timeout=2)


def test_reconnect_replaces_the_connection_as_a_role_that_may_still_log_in(instance, cluster, database, connect):
    owner = connect(cluster.primary, database)
    owner.query(f"CREATE ROLE {database}_gone LOGIN")
    founder, console = connect(instance, database, f"{database}_gone"), connect(instance, "pgbouncer")
    founder.query("LISTEN c0")
    with Crowd(instance, database, 5, 1) as crowd, ThreadPoolExecutor() as threads:
        old = shared_connections(cluster.primary, database)
        owner.query(f"DROP ROLE {database}_gone")
        crowd.notify_during(owner, lambda: True)
        console.query(f"RECONNECT {database}")
        crowd.notify_during(owner, in_background(threads, console.query, f"WAIT_CLOSE {database}"))
        wait_until(lambda: old[0] not in backends(cluster.primary, database), "the old connection to go")
        assert len(shared_connections(cluster.primary, database)) == 1
        assert payloads(founder.until("A", crowd.heard[0])) == [str(number) for number in range(crowd.heard[0])]


@pytest.mark.parametrize("fault", [signal.SIGTERM, signal.SIGSTOP])
def test_the_loss_of_the_shared_connection_ends_its_listeners(instance, cluster, database, connect, fault):
    idle, writing, bystander = (connect(instance, database) for _ in range(3))
    for client in (idle, writing):
        client.query("LISTEN a")
    writing.query("BEGIN")
    shared = shared_connections(cluster.primary, database)
    os.kill(shared[0], fault)
    try:
        assert ("listen_timeout" in told_of_gap(idle)) == (fault == signal.SIGSTOP)
    finally:
        host.send_signal(shared, signal.SIGCONT)
    bystander.query("NOTIFY a, 'kept'")
    assert payloads(writing.exchange(m.query("COMMIT"))) == ["kept"]  # it had a connection of its own just then
    bystander.query("NOTIFY a, 'again'")
    assert payloads([writing.receive()]) == ["again"]


def test_a_request_that_waits_for_the_shared_connection_can_be_cancelled(instance, cluster, database, connect):
    listener, console = connect(instance, database), connect(instance, "pgbouncer")
    listener.query("LISTEN a")
    with stopped(wait_until(lambda: shared_connections(cluster.primary, database), "the shared connection")):
        listener.begin("NOTIFY a, 'cancelled'")
        wait_until(lambda: listener.cancel() or listener.has_input(0.01), "the request to be cancelled")
    assert sqlstates(listener.until()) == ["57014"]
    assert payloads(listener.exchange(m.query("NOTIFY a, 'next'"))) == ["next"]
    assert not pins(console, database)


def test_the_founders_timeouts_do_not_end_the_shared_connection(instance, cluster, database, connect):
    listener, sender = connect(instance, database, idle_session_timeout="300ms"), connect(cluster.primary, database)
    listener.query("LISTEN a")
    idle = "application_name = 'greenpool listener' AND state_change < now() - interval '350ms'"
    wait_until(lambda: backends(cluster.primary, database, idle), "it to have been idle for longer")
    sender.query("NOTIFY a, 'late'")
    assert payloads([listener.receive()]) == ["late"]


def test_a_listener_ends_with_the_connection_of_its_transaction(instance, cluster, database, connect):
    listener = connect(instance, database)
    listener.query("LISTEN a")
    listener.query("BEGIN")
    os.kill(int(listener.value("SELECT pg_backend_pid()")), signal.SIGTERM)
    assert sqlstates(listener.until(END)) == ["57P01"]


@long
def test_a_failover_ends_the_listeners_of_a_primary_that_still_runs(make_cluster, proxy, connect):
    cluster = make_cluster()
    instance = proxy(cluster, **SWITCHING)
    listener = connect(instance)
    listener.query("LISTEN a")
    call(instance, "detach", 0)
    assert "has become the primary" in told_of_gap(listener)


def test_a_listener_ends_when_its_entry_leads_elsewhere(proxy, make_database, connect):
    first, second = make_database(), make_database()
    instance = proxy(files={"pools.conf": f"[shop]\ndbname = {first}\n"}, **POOLED)
    listener = connect(instance, "shop")
    listener.query("LISTEN a")
    instance.write("pools.conf", f"[shop]\ndbname = {second}\n")
    instance.reload()
    assert "served from elsewhere" in told_of_gap(listener)
