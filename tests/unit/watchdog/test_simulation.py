"""Random schedules of faults never give two holders, two leaders, or writes to a replaced primary.

GREENPOOL_SIMULATION_SEEDS sets how many are played.
"""

import os
from dataclasses import replace

import pytest

from tests.support.marks import LONG, seeds
from tests.unit.watchdog.schedules import play, play_changing_members, play_fenced_pair
from tests.unit.watchdog.simulation import TIMING, Violation, World

SEEDS = int(os.environ.get("GREENPOOL_SIMULATION_SEEDS") or (300 if LONG else 30))
BATCH = 30


@pytest.mark.parametrize("first", seeds(SEEDS)[::BATCH])
def test_faults_never_break_the_invariants_and_a_repair_restores_service(first):
    worlds = [play(seed) for seed in range(first, first + BATCH)]
    # The schedules must be harsh enough to mean something.
    assert sum(world.promoted for world in worlds) >= BATCH // 4
    assert sum("elected" in line for world in worlds for line in world.log) >= 2 * BATCH


@pytest.mark.parametrize("first", seeds(SEEDS)[::BATCH])
def test_two_members_with_a_fence_keep_the_invariants_and_never_fence_each_other(first):
    worlds = [play_fenced_pair(seed) for seed in range(first, first + BATCH)]
    assert sum(len(world.fences) for world in worlds) >= BATCH // 4


@pytest.mark.parametrize("first", seeds(SEEDS)[::BATCH])
def test_members_come_and_go_amid_the_faults(first):
    worlds = [play_changing_members(seed) for seed in range(first, first + BATCH)]
    for outcome in ("has been added", "has been removed"):
        assert sum(any(outcome in line for line in world.log) for world in worlds) >= BATCH // 4


def freeze_leader_with_primary(seed, timing, check):
    world = World(seed, timing=timing).start()
    world.checks = {check}
    world.run(3 + world.random.random())
    world.hosts[world.leaders()[0]].freeze()
    world.fail_primary()
    world.run(8)
    assert world.promoted == 1


def first_violation(timing, check):
    """The seed that shows it."""
    for seed in range(200):
        try:
            freeze_leader_with_primary(seed, timing, check)
        except Violation as violation:
            assert violation.kind == check
            return seed
    pytest.fail(f"no schedule broke the check of {check}")


@pytest.mark.parametrize(
    ("check", "flawed"),
    [
        ("leaders", replace(TIMING, margin=0)),
        ("holders", replace(TIMING, margin=0, address_slack=0)),
    ],
)
def test_the_checks_fail_without_the_margin(check, flawed):
    freeze_leader_with_primary(first_violation(flawed, check), TIMING, check)


def test_a_replaced_primary_gets_writes_without_the_margin():
    """The worst case: the cut-off member's clock is slow, and its last message was answered just before the cut."""

    def cut_off(timing):
        world = World(0, timing=timing, priorities=(1, 2, 1))
        for host, rate in zip(world.hosts, (0.99, 1.01, 1.01), strict=True):
            host.rate = rate
        world.start().run(3)
        world.fail_primary(0)  # a change of status, which goes out at once
        world.hosts[0].run(lambda: None)
        world.run(0.002)
        world.cuts |= {(0, 1), (0, 2)}
        world.run(0.6)
        world.isolate(0)
        world.fail_primary()
        world.run(8)
        assert world.promoted == 1

    cut_off(TIMING)
    with pytest.raises(Violation, match="primaries"):
        cut_off(replace(TIMING, margin=0))
