"""What greenpool knows of acknowledged commits outlasts restarts, new settings and servers that were replaced."""

import re

import pytest

from greenpool.lab.servers import host as machine
from tests.integration.cluster.helpers import (
    BUILTIN,
    CHECKS,
    await_checks,
    await_primary,
    await_problem,
    await_serving,
    await_states,
    await_synchronous,
    in_recovery,
    node,
    point,
    states,
    status,
)
from tests.integration.cluster.test_builtin import unfed
from tests.integration.cluster.test_routine_work import replace_with_a_new_database
from tests.support import wait_until
from tests.support.marks import long


@long
@pytest.mark.parametrize("how", ["moved", "removed"])
def test_a_synchronous_standby_is_waited_for_after_it_has_left_the_configuration(make_cluster, proxy, how):
    cluster = make_cluster(2)
    old, lagging, confirming = cluster.servers
    old.configure(synchronous_standby_names="node2")
    instance = proxy(cluster, **BUILTIN)
    await_synchronous(instance, 2)
    with unfed(old, lagging):
        instance.psql("CREATE TABLE t AS SELECT generate_series(1, 20)")
        old.freeze()
        confirming.kill()
        old.kill()
    await_problem(instance, "synchronous standby, node 2")
    if how == "moved":
        instance.stop()
        instance.configure(backend_hostname2="localhost")
        instance.start()
    else:
        path = instance.directory / "pgpool.conf"
        path.write_text(re.sub(r"(?m)^backend_\w+2\b.*\n", "", path.read_text()))
        assert instance.command("reload").returncode == 0
    await_problem(instance, "not one of greenpool's nodes")
    assert in_recovery(lagging)


@long
def test_a_standby_that_was_promoted_by_hand_wins_neither_a_restart_nor_a_failover(make_cluster, proxy):
    cluster = make_cluster()
    instance = proxy(cluster, **CHECKS)
    cluster.standby.promote()
    wait_until(lambda: node(instance, 1)["fenced"])
    instance.psql("CREATE TABLE t AS SELECT generate_series(1, 100)")
    cluster.primary.kill()
    await_problem(instance, "greenpool promote 1 --dry-run")
    assert not node(instance, 1)["serving"] and "--accept-loss" in instance.command("promote", "1").stderr
    cluster.primary.start()
    await_primary(instance, 0)
    instance.stop()
    assert instance.start().psql("SELECT count(*) FROM t, txid_current()") == "100"
    assert status(instance)["primary"] == 0 and "rejoin 0" not in str(status(instance))


@long
def test_a_fenced_rival_wins_under_detach_false_primary_once_the_standbys_follow_it(make_cluster, proxy):
    cluster = make_cluster(2)
    _, rival, follower = cluster.servers
    instance = proxy(cluster, **CHECKS)
    follower.stop()
    rival.promote()
    wait_until(lambda: node(instance, 1)["fenced"])
    point(follower, rival)
    follower.start()
    wait_until(lambda: rival.psql("SELECT state FROM pg_stat_replication") == "streaming")
    assert instance.command("attach", "2", "--force").returncode == 0
    instance.reload(detach_false_primary=True)
    await_primary(instance, 1)
    await_serving(instance, 2)


@long
def test_a_primary_that_was_restored_from_a_snapshot_stays_out_and_one_that_crashed_does_not(make_cluster, proxy):
    cluster = make_cluster()
    old, snapshot = cluster.primary, cluster.primary.directory / "snapshot"
    old.stop()
    old.run("cp", "-a", old.data, snapshot)
    old.start()
    instance = proxy(cluster, **CHECKS)
    old.psql("SET synchronous_commit = off; CREATE TABLE unflushed AS SELECT generate_series(1, 10000)")
    old.kill()
    await_states(instance, "down", "up")
    old.start()
    await_primary(instance, 0)

    instance.psql("CREATE TABLE t AS SELECT generate_series(1, 10000)")
    await_checks(instance)
    old.kill()
    await_states(instance, "down", "up")
    old.data.rename(old.directory / "dead")
    snapshot.rename(old.data)
    old.start()
    await_problem(instance, "has come back without")
    assert "has come back without" in node(instance, 0)["note"]
    old.psql("CREATE TABLE more AS SELECT generate_series(1, 100000)")  # which takes it past the position that it had
    await_checks(instance, 1)
    assert states(instance) == ["down", "up"] and "--accept-loss" in instance.command("attach", "0").stderr
    assert instance.command("attach", "0", "--accept-loss").returncode == 0
    await_primary(instance, 0)


@long
@pytest.mark.parametrize("watchdog", [False, True])
def test_a_primary_that_ran_again_while_greenpool_was_stopped_is_not_replaced_unasked(make_cluster, proxy, watchdog):
    cluster, port = make_cluster(), machine.free_port()
    member = {"use_watchdog": True, "wd_heartbeat_deadtime": 2, "hostname0": "127.0.0.1", "wd_port0": port}
    member |= {"heartbeat_hostname0": "127.0.0.1", "heartbeat_port0": port}
    instance = proxy(cluster, {"pgpool_node_id": "0\n"}, start=False, **BUILTIN, **(member if watchdog else {}))
    instance.configure(wd_ipc_socket_dir=instance.directory, failover_max_lag="10kB", fence_command="false")
    await_checks(instance.start())
    cluster.primary.kill()
    await_problem(instance, "fence_command")
    instance.stop()
    cluster.standby.stop()
    cluster.primary.start()
    cluster.primary.psql("CREATE TABLE t AS SELECT generate_series(1, 10000)")
    cluster.primary.kill()
    cluster.standby.start()
    instance.configure(fence_command="true")
    await_problem(instance.start(), "was not watching the primary")
    cluster.primary.start()
    assert instance.psql("SELECT count(*) FROM t, txid_current()") == "10000" and in_recovery(cluster.standby)


@long
def test_status_leads_from_an_emptied_primary_to_the_standby_that_has_the_data(make_cluster, proxy):
    cluster = make_cluster()
    instance = proxy(cluster, **BUILTIN, health_check_max_retries=60)
    instance.psql("CREATE TABLE t AS SELECT 1")
    wait_until(lambda: cluster.standby.psql("SELECT to_regclass('t')") == "t")
    cluster.primary.kill()
    replace_with_a_new_database(cluster.primary)
    cluster.primary.start()
    await_problem(instance, "greenpool promote 1 --dry-run")
    assert "Commits may be lost" in instance.command("accept-primary", "0", "--dry-run").stdout
    assert instance.command("promote", "1", "--accept-loss").returncode == 0
    assert instance.psql("SELECT count(*) FROM t, txid_current()") == "1"
