"""Two members with a fence and no witness. Node N runs on the host of member N % 2."""

import math

import pytest
from greenpool_watchdog.core import fence_turns
from greenpool_watchdog.core.fence_turns import FIRST, SECOND
from greenpool_watchdog.core.rules import Timing

from tests.support.marks import seeds
from tests.unit.watchdog.simulation import FENCED_PAIR, Violation
from tests.unit.watchdog.test_machine import WITNESS, running


def pair(seed=0, leader=0, **layout):
    world = running(seed, priorities=(2, 1) if leader == 0 else (1, 2), **FENCED_PAIR, **layout)
    world.run(world.random.random())
    return world


def places(world):
    return [host.machine.fencing.place for host in world.hosts]


def serves_alone(world, member):
    return world.holders() == [member] and world.writers().get(member, member + 1) % 2 == member


@pytest.mark.parametrize("seed", seeds(3))
@pytest.mark.parametrize("deadtime", [3, 30])
@pytest.mark.parametrize("leader", [0, 1])
@pytest.mark.parametrize("lost", [0, 1])
@pytest.mark.parametrize("fault", ["reboot", "kill", "freeze"])
def test_the_survivor_decides_within_the_dead_time_and_four_seconds_and_the_fence(fault, lost, leader, deadtime, seed):
    world = pair(seed, leader, timing=Timing.of(deadtime, 0.5))
    survivor = world.hosts[1 - lost]
    getattr(world.hosts[lost], fault)()

    def decided():
        return survivor.machine.is_settled(survivor.clock()) and world.promoted % 2 == survivor.id

    world.run(deadtime + 0.1)
    assert deadtime + 0.1 + world.run(60, until=lambda: world.fences and decided()) < deadtime + 4 + 1
    world.run(2)
    assert serves_alone(world, survivor.id) and world.fences == [lost]


@pytest.mark.parametrize("leader", [0, 1])
@pytest.mark.parametrize("primary", [0, 1])
@pytest.mark.parametrize("cuts", [{(0, 1)}, {(1, 0)}, {(0, 1), (1, 0)}])
def test_the_host_of_the_primary_survives_a_cut_and_the_other_joins_when_it_heals(cuts, primary, leader):
    world = pair(leader=leader)
    if primary:
        world.fail_primary()
        world.run(3)
    assert places(world) == ([SECOND, FIRST] if primary else [FIRST, SECOND])
    world.cuts, world.boot_takes = set(cuts), 0.01
    world.run(60)
    assert (world.fences, world.holders(), world.writers()) == ([1 - primary], [primary], {primary: primary})
    world.heal()
    world.run(3)
    assert world.is_healthy() and not world.hosts[primary].machine.quorum.both_votes
    assert sorted(places(world)) == [FIRST, SECOND]


def test_nothing_is_taken_over_until_the_fence_succeeds():
    world = pair()
    world.hosts[1].fence_works = False
    world.hosts[0].reboot()
    world.fail_primary()
    world.run(60)
    assert (world.holders(), world.promoted) == ([], 0)
    assert "failed" in world.hosts[1].machine.fencing.problem
    world.hosts[1].fence_works = True
    world.run(90)
    assert serves_alone(world, 1) and not world.hosts[1].machine.fencing.problem


def test_a_fence_that_is_slower_than_the_first_turn_succeeds_in_a_later_one():
    world = pair()
    world.hosts[0].fence_takes = 7
    world.hosts[1].reboot()
    world.run(60)
    assert world.fences == [1] and world.hosts[0].machine.quorum.both_votes


def test_when_the_first_fence_hangs_the_other_member_has_its_turn():
    world = pair()
    world.hosts[0].fence_takes = math.inf
    world.cut(0, 1)
    world.run(12)
    assert world.fences == [0] and serves_alone(world, 1)


def test_the_check_fails_without_the_pause_between_turns(monkeypatch):
    monkeypatch.setattr(fence_turns, "_PAUSE", -0.5)
    world = pair()
    world.hosts[0].fence_takes = math.inf
    world.cut(0, 1)
    with pytest.raises(Violation, match="fences"):
        world.run(12)


@pytest.mark.parametrize("seconds", [3.2, 4, 20])
def test_a_member_that_thaws_does_not_take_its_own_silence_for_the_others(seconds):
    world = pair()
    world.hosts[1].fence_works = False
    world.hosts[0].freeze()
    world.run(seconds)
    world.hosts[0].backlog.insert(0, lambda: None)  # its timer fires before it reads
    world.hosts[0].thaw()
    world.run(10)
    assert world.is_healthy() and not any("fencing member 1" in line for line in world.log)


@pytest.mark.parametrize("stopped", [0, 1])
def test_a_member_that_stops_leaves_its_vote_and_cannot_use_it_when_it_starts_cut_off(stopped):
    world, other = pair(), 1 - stopped
    world.hosts[stopped].stop()
    world.run(0.5)
    assert world.holders() == [other]
    world.fail_primary()
    world.cut(0, 1)
    world.hosts[stopped].start()
    world.run(60)
    assert (world.fences, world.holders(), world.writers()) == ([], [other], {other: 1})


def test_both_votes_outlive_a_restart_of_the_watchdog_but_not_a_boot():
    world = pair()
    world.hosts[0].reboot()
    world.run(12)
    for end, serves in ((world.hosts[1].kill, True), (world.hosts[1].reboot, False)):
        end()
        world.hosts[1].start()
        world.run(20)
        assert serves_alone(world, 1) == serves and bool(world.writers()) == serves
    assert world.fences == [0]


@pytest.mark.parametrize("first", [0, 1])
def test_after_a_power_cut_service_returns_with_the_newest_view_once_both_have_booted(first):
    world = pair()
    world.hosts[0].reboot()
    world.run(12)
    world.hosts[1].reboot()
    world.start(first).run(60)
    assert (world.holders(), world.writers(), world.fences) == ([], {}, [0])
    world.start(1 - first).run(6)
    assert world.is_healthy() and world.writers() == {0: 1, 1: 1}


def test_a_watchdog_that_is_back_within_the_dead_time_is_not_fenced():
    world = pair()
    world.hosts[0].kill()
    world.run(1.5)
    world.start(0).run(20)
    assert world.is_healthy() and world.fences == []


@pytest.mark.parametrize(("fault", "spared"), [("stop", [0, 1, 2]), ("reboot", [0, 2])])
def test_with_a_witness_it_is_left_to_the_failover_to_fence_a_host_that_is_lost(fault, spared):
    world = running(**WITNESS, fence_timeout=2)
    getattr(world.hosts[1], fault)()
    world.run(12)
    assert (world.hosts[0].machine.accounted_for(), world.fences) == (spared, [])


def test_a_member_that_could_not_serve_fences_nobody():
    world = pair()
    world.hosts[0].machine.trouble = "none of the trusted_servers answers"
    world.run(1)
    world.cut(0, 1)
    world.run(12)
    assert world.fences == [0]
