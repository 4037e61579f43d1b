"""Waits that a takeover can do without, on the simulated clock."""

import json

import pytest
from greenpool_watchdog.probes import _findings_hold

from greenpool.cluster.model.cluster_state import ClusterState
from tests.support.marks import seeds
from tests.unit.watchdog.simulation import FENCED_PAIR, TIMING, World

WITNESS = {"members": 3, "witnesses": frozenset({2})}


def led_by_member_1(seed, layout):
    """The primary is node 0, on the other host."""
    world = World(seed, priorities=(1, 2, 1)[: layout["members"]], **layout).start()
    world.run(5)
    assert world.is_healthy() and world.leaders() == [1]
    return world


@pytest.mark.parametrize("seed", seeds(5))
def test_no_promise_binds_a_member_to_a_leader_that_it_has_fenced(seed):
    world = led_by_member_1(seed, FENCED_PAIR)
    world.cuts.add((0, 1))
    assert world.run(20, until=lambda: world.holders() == [0]) < TIMING.deadtime + 2


@pytest.mark.parametrize("seed", seeds(5))
def test_a_leader_that_is_cut_from_the_primarys_host_alone_hands_over_at_once(seed):
    world = led_by_member_1(seed, WITNESS)
    world.cut(0, 1)
    world.run(4.5)
    world.fail_primary(1)
    assert world.run(20, until=lambda: world.holders() == [0]) < 1.5
    assert not world.promoted


@pytest.mark.parametrize("seed", seeds(5))
def test_a_leader_stays_when_the_primarys_host_is_lost_to_all(seed):
    world = led_by_member_1(seed, WITNESS)
    world.isolate(0)
    world.run(4.5)
    world.fail_primary(1)
    world.run(3, until=lambda: world.leaders() != [1])
    assert world.leaders() == [1]


def test_a_member_that_is_heard_but_deaf_counts_as_late():
    world = led_by_member_1(0, WITNESS)
    witness = world.hosts[2]
    world.cuts |= {(1, 0), (2, 0)}
    world.run(2)
    assert witness.machine.quorum.someone_is_late(witness.clock(), 0)


@pytest.mark.parametrize(
    ("epoch", "attached", "holds"), [(7, {0, 1}, True), (8, {0, 1}, True), (8, {1}, False), (9, {0, 1}, False)]
)
def test_a_probe_outlasts_a_change_of_state_unless_a_node_may_have_been_attached(epoch, attached, holds):
    def record(epoch, attached):
        return json.dumps(ClusterState(epoch=epoch, attached=frozenset(attached)).to_json())

    assert _findings_hold(record(7, {0, 1}), record(epoch, attached)) == holds
