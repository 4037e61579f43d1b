import math

import pytest
from greenpool_watchdog.core.rules import NEVER

from tests.unit.watchdog.simulation import TIMING, World
from tests.unit.watchdog.test_machine import running

PING = 2.0  # what the stock trusted_server_command takes to succeed


def with_gateway(world, reaches):
    """Each member checks its gateway when its machine asks for that. `reaches(member)` is the truth."""

    def watch(host):
        if host.machine is None:
            return
        half, began = host.machine.quorum.half, host.clock()
        if half.network_sound_at == math.inf:
            half.network_sound_at = NEVER
        if began >= half.check_due and reaches(host.id):
            host.soon(PING, lambda: setattr(half, "network_sound_at", began))
        world.after(0.05, lambda: watch(host))

    for host in world.hosts:
        watch(host)
    world.run(2)
    return world


@pytest.mark.parametrize("half_votes", [False, True])
@pytest.mark.parametrize("absence", ["reboot", "freeze"])
def test_one_of_a_pair_that_was_away_takes_no_write_until_it_hears_the_other(absence, half_votes):
    world = running(members=2, half_votes=half_votes)
    world.checks = {"primaries"}
    first, second = world.hosts
    getattr(first, absence)()
    world.fail_primary()
    world.run(6)
    if not half_votes:
        second.run(second.machine.serve_alone)
    world.run(8)
    assert world.writers() == {1: 1}
    world.cut(0, 1)
    first.thaw() if absence == "freeze" else first.start()
    world.run(30)
    assert (world.writers(), world.holders()) == ({1: 1}, [1])
    assert first.machine.doubt
    world.heal()
    world.run(8)
    assert world.writers() == {0: 1, 1: 1} and not first.machine.doubt


@pytest.mark.parametrize(
    ("members", "absence", "behind"), [(2, "", False), (2, "reboot", True), (2, "freeze", True), (3, "", True)]
)
def test_the_last_member_knows_whether_the_others_could_have_changed_the_view(members, absence, behind):
    world = running(members=members)
    last, *others = world.hosts
    if absence:
        getattr(last, absence)()
    world.run(8)
    for other in others:
        other.reboot()
    if absence:
        last.thaw() if absence == "freeze" else last.start()
    world.run(8)
    assert not last.machine.may_be_behind
    last.run(last.machine.serve_alone)
    world.run(8)
    assert last.machine.may_be_behind == behind


def test_two_of_four_that_start_without_the_others_take_no_write():
    world = running(members=4)
    for host in world.hosts:
        host.reboot()
    world.start(0, 1).run(20)
    assert world.writers() == {}
    world.start(2).run(8)
    assert sorted(world.writers()) == [0, 1, 2]


def test_one_of_a_pair_can_start_alone_on_an_operators_word():
    world = World(0, members=2, half_votes=True).start(0)
    world.run(20)
    assert world.holders() == []
    world.hosts[0].run(world.hosts[0].machine.serve_alone)
    world.run(8)
    assert world.writers() == {0: 0}


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("cut_off", [0, 1])
def test_with_half_votes_the_member_that_lost_its_gateway_stops_before_the_other_promotes(cut_off, seed):
    lost = set()
    world = with_gateway(running(seed, members=2, half_votes=True), lambda member: member not in lost)
    world.checks = {"primaries"}
    world.run(world.random.random())
    lost.add(cut_off)
    world.cut(0, 1)
    world.fail_primary(1 - cut_off)
    world.run(12)
    assert (world.writers(), world.holders()) == ({1 - cut_off: 1}, [1 - cut_off])
    lost.clear()  # the gateway answers before the other member is heard
    world.run(12)
    assert world.writers() == {1 - cut_off: 1}
    world.heal()
    world.run(3)
    assert world.writers() == {0: 1, 1: 1}


@pytest.mark.parametrize("fault", ["reboot", "stop"])
def test_the_member_that_keeps_its_gateway_serves_on_without_a_pause(fault):
    world = with_gateway(running(members=2, half_votes=True), lambda member: True)
    getattr(world.hosts[1], fault)()
    assert world.run(20, until=lambda: 0 not in world.writers()) == pytest.approx(20)


def test_a_survivor_takes_no_write_while_its_gateway_is_gone_and_a_whole_pair_does():
    world = with_gateway(running(members=2, half_votes=True), lambda member: True)
    survivor = world.hosts[0].machine
    for trouble, peer_lives, writers in (
        ("gone", 1, [0, 1]),
        ("", 1, [0, 1]),
        ("", 0, [0]),
        ("gone", 0, []),
        ("", 0, [0]),
    ):
        survivor.trouble = trouble
        if not peer_lives:
            world.hosts[1].reboot()
        world.run(2 * TIMING.lease)
        assert sorted(world.writers()) == writers
