"""What counts as a failure, and what does not."""

import signal
import socket
import threading
from contextlib import suppress

import pytest

from greenpool.lab.servers.host import send_signal
from tests.integration.cluster.helpers import (
    BUILTIN,
    CHECKS,
    await_checks,
    await_log,
    await_primary,
    await_problem,
    await_serving,
    await_states,
    call,
    in_recovery,
    node,
    states,
    status,
)
from tests.support import wait_until
from tests.support.client import Client, ServerError
from tests.support.observe import replay_paused


def fill(server, connect):
    """Take every connection that the server has."""
    with pytest.raises(ServerError, match="too many clients"):
        for _ in range(100):
            connect(server)


def test_a_server_that_answers_has_not_failed(make_cluster, proxy, connect):
    cluster = make_cluster(max_connections=12, superuser_reserved_connections=0)
    primary = connect(cluster.primary)
    primary.query("CREATE ROLE checker LOGIN PASSWORD 'right' IN ROLE scram_users")
    instance = proxy(cluster, **BUILTIN, health_check_user0="checker", health_check_password0="wrong")
    await_log(instance, 'password authentication failed for user "checker"; it has not failed')
    assert "wrong" not in instance.log()
    instance.reload(health_check_password0="right")
    await_log(instance, "accepts the health check again")

    primary.query("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'greenpool'")
    await_checks(instance, count=1)
    wait_until(lambda: fill(cluster.primary, connect) or "too many clients already; it has not" in instance.log())
    await_checks(instance)
    assert (states(instance), status(instance)["primary"]) == (["up", "up"], 0)
    assert in_recovery(cluster.standby)


def test_a_server_that_cannot_fork_has_not_failed(proxy):
    """PostgreSQL says so in the form of protocol 2."""

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as sock:
                    sock.recv(1000)
                    sock.sendall(b"Ecould not fork new process for connection: Cannot allocate memory\n\0")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        place = {"backend_hostname0": "127.0.0.1", "backend_port0": listener.getsockname()[1]}
        instance = proxy([], **CHECKS, **place, failover_command="true")
        await_log(instance, "it has not failed")
        assert states(instance) == ["up"]
        listener.shutdown(socket.SHUT_RDWR)


def test_retries_and_per_node_parameters(make_cluster, proxy):
    cluster = make_cluster(2)
    own = {"health_check_max_retries1": 30, "health_check_period2": 0, "sr_check_period": 0}
    instance = proxy(cluster, **{**CHECKS, **own})
    for standby in cluster.standbys:
        standby.kill()
    await_log(instance, "trying again, round 2")
    assert not node(instance, 1)["serving"]
    cluster.standby.start()
    await_serving(instance, 1)
    assert states(instance) == ["up", "up", "up"]
    assert "is detached" not in instance.log()
    instance.reload(health_check_period2=1)
    await_states(instance, "up", "up", "down")


def test_a_hung_primary_is_a_failed_one_and_stays_out_when_it_wakes(make_cluster, proxy):
    cluster = make_cluster()
    instance = proxy(cluster, **BUILTIN, health_check_timeout0=2)
    cluster.primary.freeze()
    await_primary(instance, 1)
    assert "no answer within 2 s" in instance.log()
    cluster.primary.thaw()
    wait_until(lambda: "is an old primary" in node(instance, 0)["note"])
    assert states(instance) == ["down", "up"]


def test_a_pause_of_greenpool_itself_is_no_failure(make_cluster, proxy):
    cluster = make_cluster()
    instance = proxy(cluster, **BUILTIN, health_check_timeout=3)
    cluster.primary.configure(pre_auth_delay=2)
    with Client(cluster.standby) as clock:
        before = set(cluster.primary.processes())
        wait_until(lambda: set(cluster.primary.processes()) - before, "a check to be under way")
        pids = instance.processes()
        send_signal(pids, signal.SIGSTOP)
        clock.query("SELECT pg_sleep(4)")  # the pause being tested
        send_signal(pids, signal.SIGCONT)
    await_checks(instance, count=1)
    assert states(instance) == ["up", "up"]


def test_disallow_to_failover_keeps_a_dead_primary_until_it_is_back(make_cluster, proxy):
    cluster = make_cluster()
    instance = proxy(cluster, **BUILTIN, backend_flag0="DISALLOW_TO_FAILOVER")
    cluster.primary.kill()
    await_log(instance, "stays attached until it is back (DISALLOW_TO_FAILOVER)")
    await_problem(instance, "does not answer")
    cluster.primary.start()
    await_serving(instance, 0)
    assert (states(instance), status(instance)["primary"]) == (["up", "up"], 0)
    assert in_recovery(cluster.standby)


def test_lag_keeps_reads_away_and_the_node_attached(cluster, database, proxy):
    instance = proxy(**CHECKS, delay_threshold=1000)
    for words in ("past delay_threshold", "past delay_threshold_by_time"):
        with replay_paused(cluster.standby):
            cluster.primary.psql("DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT generate_series(1, 1000)", database)
            wait_until(lambda words=words: node(instance, 1)["note"].endswith(words))
            assert node(instance, 1)["lag_bytes"] > 1000
            assert states(instance) == ["up", "up"]
        await_serving(instance, 1)
        instance.reload(delay_threshold=0, delay_threshold_by_time=500)
    assert node(instance, 1)["replication_state"] == "streaming"


def test_a_false_primary_gets_nothing_and_is_detached_on_request(make_cluster, proxy):
    cluster = make_cluster(2)
    instance = proxy(cluster, **CHECKS)
    cluster.servers[2].promote()
    wait_until(lambda: "is not a standby" in node(instance, 2)["note"])
    assert not node(instance, 2)["serving"]
    assert states(instance) == ["up", "up", "up"]
    instance.reload(detach_false_primary=True)
    await_states(instance, "up", "up", "down")
    assert status(instance)["primary"] == 0


def test_only_auto_failback_undoes_an_operators_detach(make_cluster, proxy):
    cluster = make_cluster()
    cluster.standby.stop()
    instance = proxy(cluster, **CHECKS, auto_failback=True, auto_failback_interval=0)
    for _ in range(2):
        await_states(instance, "up", "down")
        cluster.standby.start()
        await_serving(instance, 1)
        cluster.standby.kill()
    await_states(instance, "up", "down")
    instance.reload(auto_failback=False)
    call(instance, "detach", 1)
    cluster.standby.start()
    wait_until(lambda: node(instance, 1)["pg_status"] == "up")
    await_checks(instance, count=1)
    assert states(instance) == ["up", "down"]
    instance.reload(auto_failback=True)
    await_serving(instance, 1)


def test_a_role_without_privileges_can_do_the_checks(make_cluster, proxy):
    cluster = make_cluster(2)
    cluster.primary.psql("CREATE ROLE plain LOGIN")
    cluster.catch_up()
    instance = proxy(cluster, **BUILTIN, sr_check_user="plain", health_check_user="plain")
    await_log(instance, 'builtin will not work: the role "plain" may not promote')
    instance.reload(recovery_user="postgres")
    for old, new in ((0, 1), (1, 2)):
        await_serving(instance, new)
        cluster.servers[old].kill()
        await_primary(instance, new)
