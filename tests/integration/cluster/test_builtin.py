"""failover_method = builtin."""

import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from greenpool.errors import UserError
from greenpool.lab.servers.host import send_signal
from tests.integration.cluster.helpers import (
    BUILTIN,
    await_checks,
    await_log,
    await_primary,
    await_problem,
    await_serving,
    await_states,
    await_synchronous,
    call,
    in_recovery,
    node,
    states,
    status,
)
from tests.support import wait_until
from tests.support.observe import stopped


def process_of(server, kind):
    return int(server.psql(f"SELECT pid FROM pg_stat_activity WHERE backend_type = '{kind}'"))


@contextmanager
def unfed(primary, standby):
    """The standby is sent no WAL. The primary must be killed before the end."""
    pid = int(primary.psql(f"SELECT pid FROM pg_stat_replication WHERE application_name = '{standby.name}'"))
    with stopped([pid]):
        yield


def test_the_standby_with_the_most_wal_is_promoted_and_the_other_follows(make_cluster, proxy):
    cluster = make_cluster(2, wal_retrieve_retry_interval="60s")
    old, behind, ahead = cluster.servers
    old.psql("SELECT pg_create_physical_replication_slot('for_node1', true)")
    behind.configure(primary_slot_name="for_node1")
    wait_until(lambda: old.psql("SELECT active FROM pg_replication_slots") == "t")
    instance = proxy(cluster, **BUILTIN, auto_failback=True, auto_failback_interval=0)
    ahead.psql("SELECT pg_wal_replay_pause()")  # what counts is what it has received
    with unfed(old, behind):
        old.psql("CREATE TABLE t AS SELECT 1")
        end = old.psql("SELECT pg_current_wal_flush_lsn()")
        wait_until(lambda: ahead.psql(f"SELECT pg_last_wal_receive_lsn() >= '{end}'") == "t")
        old.kill()
    await_primary(instance, 2)
    ahead.psql("INSERT INTO t VALUES (2)")
    await_serving(instance, 1)
    wait_until(lambda: behind.psql("SELECT count(*) FROM t") == "2")
    assert ahead.psql("SELECT slot_name, active FROM pg_replication_slots") == "for_node1|t"

    old.start()
    wait_until(lambda: "greenpool rejoin 0" in node(instance, 0)["note"])
    with pytest.raises(UserError, match="is an old primary"):
        call(instance, "attach", 0)
    with pytest.raises(UserError, match="is an old primary"):
        call(instance, "promote", 0)
    assert states(instance) == ["down", "up", "up"]


def test_the_third_node_is_promoted_when_the_chosen_one_is_lost(make_cluster, proxy):
    cluster = make_cluster(2)
    cluster.primary.configure(synchronous_standby_names="ANY 1 (node1, node2)")
    instance = proxy(cluster, **BUILTIN)
    chosen = cluster.standby
    await_synchronous(instance, 1, 2)
    with stopped([process_of(chosen, "startup")]):
        with unfed(cluster.primary, cluster.servers[2]):
            cluster.primary.kill()
        wait_until((chosen.data / "promote").exists, "its promotion to be asked for")
        chosen.kill()
    await_primary(instance, 2)
    assert not in_recovery(cluster.servers[2])

    chosen.start().promote()  # as if it had been through, onto the same timeline as node 2
    cluster.servers[2].kill()
    instance.stop()
    instance.start()
    with pytest.raises(UserError, match="is not a standby, and node 2 is the primary"):
        call(instance, "attach", 1)
    call(instance, "detach", 2)
    with pytest.raises(UserError, match="another node has taken writes in its place"):
        call(instance, "attach", 1)
    assert status(instance)["primary"] is None


def test_a_promotion_outlives_the_control_process_and_a_crash_of_the_only_candidate(make_cluster, proxy):
    cluster = make_cluster()
    instance = proxy(cluster, **BUILTIN)
    with stopped([process_of(cluster.standby, "startup")]):
        cluster.primary.kill()
        wait_until((cluster.standby.data / "promote").exists)
        control = [pid for pid in instance.processes() if "ctl" in Path(f"/proc/{pid}/comm").read_text()]
        send_signal(control, signal.SIGKILL)
        await_log(instance, "taking up a change of primary")
        cluster.standby.kill()
    await_problem(instance, "node 1, which was being promoted, does not answer")
    cluster.standby.start()
    await_primary(instance, 1)


def test_no_standby_past_failover_max_lag_is_promoted_but_on_request(make_cluster, proxy):
    cluster = make_cluster()
    instance = proxy(cluster, **BUILTIN, failover_max_lag="10kB")
    with unfed(cluster.primary, cluster.standby):
        cluster.primary.psql("CREATE TABLE t AS SELECT generate_series(1, 10000)")
        wait_until(lambda: node(instance, 1)["lag_bytes"] > 100_000)
        cluster.primary.kill()
    await_problem(instance, "failover_max_lag is 10240")
    assert in_recovery(cluster.standby)
    with pytest.raises(UserError, match=r"node 1 lacks \d+ bytes.*promote 1 --accept-loss"):
        call(instance, "promote", 1)
    call(instance, "promote", 1, False, False, True)
    assert not in_recovery(cluster.standby)


def test_no_other_standby_is_promoted_while_the_synchronous_one_is_away(make_cluster, proxy):
    cluster = make_cluster(2)
    old, other, synchronous = cluster.servers
    old.configure(synchronous_standby_names="ANY 1 (node1, node2)")
    instance = proxy(cluster, **BUILTIN)
    await_synchronous(instance, 1, 2)
    with unfed(old, other):
        old.psql("CREATE TABLE acknowledged ()")
        synchronous.kill()
        wait_until(lambda: not node(instance, 2)["replication_state"])
        old.kill()
    await_states(instance, "down", "up", "down")
    instance.stop()
    instance.start()
    await_problem(instance, "only on the synchronous standby, node 2")
    synchronous.start()
    await_primary(instance, 2)
    assert synchronous.psql("SELECT count(*) FROM acknowledged") == "0"


def test_nothing_is_promoted_until_fence_command_succeeds(make_cluster, proxy, tmp_path):
    cluster = make_cluster()
    instance = proxy(cluster, **BUILTIN, fence_command=f"test -e {tmp_path}/stopped%d")
    cluster.primary.kill()
    await_problem(instance, "fence_command has not confirmed")
    assert in_recovery(cluster.standby)

    instance.stop()
    cluster.primary.start()
    (tmp_path / "stopped0").touch()
    instance.start()
    await_primary(instance, 0)  # it came back while greenpool was away, and nothing had been promoted
    cluster.primary.kill()
    await_primary(instance, 1)


def test_a_primary_that_comes_back_with_its_standby_keeps_its_place(make_cluster, proxy):
    """As when it is greenpool's own network that fails."""
    cluster = make_cluster()
    instance = proxy(cluster, **BUILTIN, health_check_timeout=2, health_check_max_retries1=60)
    pids = cluster.primary.freeze() + cluster.standby.freeze()
    await_states(instance, "down", "up")
    await_problem(instance, "no standby of the old primary answers")
    send_signal(pids, signal.SIGCONT)
    await_primary(instance, 0)
    await_checks(instance, count=1)
    assert in_recovery(cluster.standby)
