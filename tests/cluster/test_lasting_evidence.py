"""What greenpool knows of acknowledged commits outlasts restarts, new settings and servers that were replaced."""

import re
from dataclasses import replace

import pytest

from greenpool.cluster.model import forecast, reattach, safety, startup, synchronous
from greenpool.cluster.model.cluster_state import Basis, ClusterState, Promotion
from greenpool.cluster.model.observation import Picture
from greenpool.cluster.model.safety import Readings
from greenpool.lab.servers import host as machine
from tests.cluster.helpers import (
    BUILTIN,
    CHECKS,
    await_checks,
    await_primary,
    await_problem,
    await_serving,
    await_states,
    in_recovery,
    node,
    point,
    states,
    status,
)
from tests.cluster.test_builtin import await_synchronous, unfed
from tests.cluster.test_routine_work import replace_with_a_new_database
from tests.cluster.test_safety_rules import LIMITS, SERVING, confirmed_by, lost, primary, situation, standby, without
from tests.support import wait_until
from tests.support.marks import long


@pytest.mark.parametrize(
    ("record", "promoted"),
    [
        (lost(confirmed_by(2)), False),
        (lost(confirmed_by(1, 2)), False),
        (lost(confirmed_by(1, 2, needed=2)), True),
        (lost(confirmed_by(1)), True),
        (lost(confirmed_by(1, away=frozenset({2}))), True),
        (lost(confirmed_by(1, away=frozenset({2})), None), False),
    ],
)
def test_removing_a_node_changes_no_verdict_on_a_promotion(record, promoted):
    smaller = record.only([0, 1])
    assert smaller.only([0, 1]) == smaller == smaller.from_json(smaller.to_json())
    for each in (record, smaller):
        assert (safety.choose(each, Picture({1: standby()}), LIMITS, Readings()).node == 1) == promoted


def test_a_removed_standby_stops_counting_once_another_has_caught_up():
    record, found = confirmed_by(2).only([0, 1]), synchronous.Confirmers(frozenset({1}), needed=1)
    assert [synchronous.with_confirmers(record, found, count).evidence.outsiders for count in (0, 1)] == [1, 0]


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


@pytest.mark.parametrize(
    ("record", "nodes", "paused", "fenced"),
    [
        (SERVING, {0: primary(), 1: primary(timeline=3, forked=100)}, False, True),
        (without(1), {0: primary(), 1: primary(timeline=3, forked=100)}, False, True),
        (SERVING, {0: primary(), 1: primary(timeline=3, forked=100)}, True, False),
        (SERVING, {0: primary(), 1: primary(timeline=3, forked=99)}, True, True),
        (SERVING, {1: primary(timeline=3)}, False, False),
        (SERVING.fence(1), {0: primary(), 1: standby()}, False, False),
        (SERVING.fence(1), {0: primary(), 1: standby(timeline=3)}, False, True),
        (without(1).fence(1), {0: primary(), 1: standby()}, False, True),
    ],
)
def test_a_rival_of_a_sound_primary_is_fenced_until_it_serves_as_a_standby(record, nodes, paused, fenced):
    assert safety.with_rivals_fenced(record, Picture(nodes), paused) == replace(record, fenced={1} if fenced else set())


@pytest.mark.parametrize(("end", "loses"), [(100, False), (101, True), (None, True)])
def test_an_attached_rival_may_be_promoted_freely_only_if_it_is_seen_to_lack_nothing(end, loses):
    nodes = {1: primary(timeline=3, forked=100), **({0: primary(end)} if end else {})}
    assert bool(forecast.promote(1, situation(SERVING.fence(1), nodes)).loss) == loses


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


@pytest.mark.parametrize(
    ("record", "nodes", "loss"),
    [
        (lost(), {0: primary(100), 1: standby(100)}, ""),
        (lost(), {0: primary(100, forked=90)}, ""),  # a crash cut off a record that was flushed in part
        (lost(), {0: primary(None)}, ""),
        (lost(), {0: primary(99)}, "1 bytes of the WAL that it had flushed"),
        (lost(), {0: primary(100), 1: standby(105)}, "5 bytes of WAL that node 1 holds"),
        (lost(), {0: primary(100), 1: standby(105, timeline=1), 2: standby(105, system_id="other")}, ""),
        (lost(), {0: primary(200, timeline=3, forked=90)}, "10 bytes"),
        (lost(), {0: primary(200, timeline=3, forked=100)}, ""),
        (without(0), {0: primary(90), 1: standby(100)}, "node 1 holds"),
    ],
)
def test_a_primary_that_comes_back_with_less_wal_needs_an_operators_consent(record, nodes, loss):
    foreseen = forecast.attach(0, situation(record, nodes))
    assert loss in foreseen.loss and bool(foreseen.loss) == bool(loss)
    assert bool(reattach.as_primary(0, record, Picture(nodes), scripted=False)) == (not loss)


def test_a_loss_that_was_accepted_is_not_held_against_the_primary_again():
    accepted = replace(lost().led_by(0, Basis.ASKED, {0: primary(40)}), pending=None)
    assert reattach.as_primary(0, lost(accepted, 50), Picture({0: primary(50)}), scripted=False)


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


def test_after_a_restart_the_last_sight_of_a_lost_primary_is_not_taken_for_its_end():
    settings, begun = situation(SERVING, {}).settings, replace(lost(), pending=Promotion(0, 1, started=True))
    assert [startup.recall(settings, each, {0}).evidence.final for each in (lost(), begun)] == [False, True]


@pytest.mark.parametrize(
    ("ours", "position", "outcome"),
    [
        (SERVING, 100, "received the most"),
        (lost(), None, "received the most"),
        (SERVING, 200, "lacks 100 bytes"),
        (SERVING, None, "was not watching"),
        (replace(SERVING, primary=2), 100, "was not watching"),
        (safety.unwatched(lost()), None, "was not watching"),
        (ClusterState(), None, "was not watching"),
    ],
)
def test_a_member_relies_only_on_a_loss_that_it_witnessed(ours, position, outcome):
    record = safety.as_witnessed(ours, lost(), position)
    assert outcome in safety.choose(record, Picture({1: standby()}), LIMITS, Readings()).reason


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


@pytest.mark.parametrize(
    ("nodes", "loss"),
    [
        ({0: primary(101, system="new"), 1: standby(), 2: standby(200, system_id="new")}, ""),
        ({0: primary(99, system="new")}, "less WAL than the former database"),
        ({0: primary(101, system="new"), 1: standby(102)}, "node 1 may hold the only copy"),
        ({1: standby()}, "what it holds is unknown"),
    ],
)
def test_a_new_database_with_less_wal_is_not_taken_for_an_upgrade(nodes, loss):
    foreseen = forecast.accept_primary(0, situation(lost(), nodes))
    assert loss in foreseen.loss and bool(foreseen.loss) == bool(loss)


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
