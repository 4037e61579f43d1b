"""Handing the lead over, and adding or removing a member, on the simulated network."""

import pytest
from greenpool_watchdog.core import reconfiguration
from greenpool_watchdog.core.succession import NoSuccessor

from tests.support.marks import seeds
from tests.unit.watchdog.simulation import FENCED_PAIR, Violation
from tests.unit.watchdog.test_machine import WITNESS, running


@pytest.mark.parametrize("seed", seeds(3))
@pytest.mark.parametrize("layout", [{"members": 2}, FENCED_PAIR, WITNESS, {"members": 5}])
def test_the_lead_goes_to_the_named_member_at_once_and_nobody_stops_serving(layout, seed):
    world = running(seed, **layout, priorities=(9, 1, 5))
    writers = world.writers()
    world.hosts[0].hand_over(1)
    assert world.run(5, until=lambda: world.holders() == [1]) < 0.1
    assert world.run(20, until=lambda: (world.writers(), world.holders()) != (writers, [1])) == pytest.approx(20)


def test_without_a_name_the_best_member_that_is_not_drained_takes_over():
    world = running(members=4, priorities=(9, 1, 5, 7))
    world.hosts[3].machine.drained = True
    world.run(1)
    world.hosts[0].hand_over()
    world.run(1)
    assert world.holders() == [2]


def test_the_lead_comes_back_if_the_successor_dies():
    world = running(**WITNESS)
    world.hosts[1].reboot()
    world.hosts[0].hand_over(1)
    world.run(5)
    assert world.holders() == [0]


@pytest.mark.parametrize(
    ("named", "why"),
    [(0, "leads already"), (1, "no proxy that answers"), (None, "member 1 has no"), (2, "witness"), (7, "there is no")],
)
def test_a_handover_is_refused_with_the_cause(named, why):
    world = running(**WITNESS)
    world.hosts[1].proxy_works = False
    world.run(4)
    with pytest.raises(NoSuccessor, match=why):
        world.hosts[0].machine.hand_over(named, world.hosts[0].clock())
    assert world.holders() == [0]


def undisturbed(world, seconds):
    def disturbed():
        return world.holders() != [0] or 0 not in world.writers()

    return world.run(seconds, until=disturbed) == pytest.approx(seconds)


def change(world, members, witnesses=()):
    world.relist(members, witnesses)
    for member in members:
        host = world.hosts[member]
        host.edit(world.listed) if host.machine else host.start()
        assert undisturbed(world, 1)
    assert undisturbed(world, 8) and world.has_changed_list() and world.is_healthy()


def test_the_list_grows_and_shrinks_and_the_leader_serves_throughout():
    world = running(**FENCED_PAIR)
    change(world, [0, 1, 2], [2])
    change(world, [0, 1, 2, 3], [2])
    change(world, [0, 1, 3])
    change(world, [0, 1])
    assert {host.machine.fencing.place for host in world.hosts[:2]} == {0, 1}
    world.hosts[1].stop()
    change(world, [0])
    change(world, [0, 1])
    assert world.fences == []


def obstacle(world, member=0):
    world.run(6)
    assert not world.has_changed_list() and world.holders()
    return world.hosts[member].machine.reconfiguration.obstacle


def test_a_change_waits_for_the_newcomer_and_for_every_file():
    world = running(**FENCED_PAIR)
    world.relist([0, 1, 2], [2])
    world.hosts[0].edit(world.listed)
    assert "member 2 is not in touch" in obstacle(world)
    world.hosts[2].start()
    assert "member 1 has not reloaded" in obstacle(world)
    world.hosts[1].reboot()  # the pair is still a fenced one
    world.run(8)
    assert world.fences == [1]


@pytest.mark.parametrize(
    ("count", "members", "why"), [(3, [1, 2], "member 0 leads"), (2, [0], "could go on by itself"), (4, [0, 1], "at a")]
)
def test_an_unsafe_removal_waits_and_says_why(count, members, why):
    world = running(members=count)
    world.relist(members)
    for member in members:
        world.hosts[member].edit(world.listed)
    assert why in obstacle(world, members[0])


def test_a_dead_witness_is_removed_and_added_again():
    world = running(**WITNESS)
    world.hosts[2].reboot()
    change(world, [0, 1])
    change(world, [0, 1, 2], [2])


def test_the_checks_fail_if_a_member_counts_by_its_file_at_once(monkeypatch):
    def cut_while_the_files_differ():
        world = running(members=2)
        world.relist([0, 1, 2], [2])
        world.cut(0, 1)
        world.hosts[1].edit(world.listed, reload=False)
        world.hosts[1].kill()
        world.start(1, 2).run(15)

    cut_while_the_files_differ()
    monkeypatch.setattr(reconfiguration, "differ_by_one", lambda old, new: False)
    with pytest.raises(Violation):
        cut_while_the_files_differ()


@pytest.mark.parametrize("seed", seeds(5))
@pytest.mark.parametrize("deaf", [0, 1])
def test_a_failover_waits_for_only_one_lease_of_a_member_that_has_gone_deaf(deaf, seed):
    world = running(seed, **WITNESS)
    world.run(world.random.random())
    world.cuts = {(member, deaf) for member in range(3)}
    world.fail_primary(1 - deaf, 2)
    assert world.run(20, until=lambda: world.promoted == 1) < 5.5
