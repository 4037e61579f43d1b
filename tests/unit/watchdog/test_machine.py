"""What the members do in particular situations, on the simulated network."""

from dataclasses import replace

import pytest
from greenpool_watchdog.core.messages import PersistentState
from greenpool_watchdog.core.quorum import Membership
from greenpool_watchdog.core.rules import Timing

from tests.support.marks import seeds
from tests.unit.watchdog.simulation import TIMING, World

WITNESS = {"members": 3, "witnesses": frozenset({2})}


def running(seed=0, **layout):
    """A healthy cluster, led by member 0 unless priorities say otherwise."""
    world = World(seed, **{"priorities": (2,), **layout}).start()
    world.run(3)
    assert world.is_healthy()
    return world


def elections(world):
    return sum("elected" in line for line in world.log)


@pytest.mark.parametrize("seed", seeds(10))
def test_the_highest_priority_wins_at_once_when_all_start_together(seed):
    world = World(seed, priorities=(1, 5, 3)).start()
    assert world.run(10, until=world.holders) < 1
    assert world.holders() == [1]


def test_the_earlier_start_breaks_a_tie():
    world = World(0).start(2)
    world.run(1)
    world.start(0, 1).run(3)
    assert world.holders() == [2]


def test_a_sitting_leader_is_not_displaced():
    world = World(0, priorities=(9, 1, 2)).start(1, 2)
    world.run(8)
    world.start(0).run(20)
    assert (world.holders(), elections(world)) == ([2], 1)


def test_a_witness_never_leads():
    world = running(**WITNESS, priorities=(2, 1, 9))
    world.hosts[0].reboot()
    world.run(8)
    assert world.holders() == [1]


@pytest.mark.parametrize("seed", seeds(10))
@pytest.mark.parametrize("fault", ["kill", "freeze", "isolate"])
def test_the_address_moves_within_five_seconds(fault, seed):
    world = running(seed)
    world.isolate(0) if fault == "isolate" else getattr(world.hosts[0], fault)()
    assert world.run(20, until=lambda: world.holders() not in ([], [0])) < 5


def test_a_clean_stop_hands_over_without_waiting_for_the_lease():
    world = running()
    world.hosts[0].stop()
    assert world.run(20, until=lambda: world.holders() not in ([], [0])) < 0.2


def test_members_serve_through_an_election():
    world = running()
    world.hosts[0].reboot()
    assert world.run(15, until=lambda: sorted(world.writers()) != [1, 2]) == pytest.approx(15)


def test_a_member_whose_proxy_does_not_answer_gives_up_the_lead():
    world = running()
    world.hosts[0].proxy_works = False
    world.run(TIMING.deadtime + 1)
    assert world.holders() in ([1], [2])


def test_a_cut_that_the_witness_spans_changes_nothing():
    world = running(**WITNESS)
    world.cut(0, 1)
    world.fail_primary(1)
    assert world.run(60, until=lambda: not world.is_healthy()) == pytest.approx(60)
    assert (world.holders(), elections(world), world.promoted) == ([0], 1, 0)


def test_a_leader_that_alone_cannot_reach_the_primary_hands_over_once():
    world = running(**WITNESS)
    world.cut(0, 1)
    world.fail_primary(0)
    world.run(60)
    assert (world.holders(), elections(world), world.promoted) == ([1], 2, 0)


def test_the_last_of_three_stops_serving_until_another_returns():
    world = running()
    world.hosts[1].stop()
    world.hosts[2].stop()
    world.fail_primary()
    world.run(10)
    assert (world.holders(), world.writers(), world.promoted) == ([], {}, 0)
    world.start(1).run(8)
    assert (world.holders(), world.writers()) == ([0], {0: 1, 1: 1})


def test_a_pair_keeps_what_it_has_when_split_and_promotes_nothing():
    world = running(members=2)
    world.cut(0, 1)
    world.fail_primary()
    world.run(60)
    assert (world.holders(), world.writers(), world.promoted) == ([0], {0: 0, 1: 0}, 0)


def test_half_votes_let_the_survivor_of_a_pair_take_over():
    world = running(members=2, half_votes=True)
    world.hosts[0].reboot()
    world.fail_primary()
    world.run(10)
    assert (world.holders(), world.writers()) == ([1], {1: 1})


def test_half_votes_give_two_holders_in_a_split_and_one_after_it():
    world = running(members=2, half_votes=True)
    world.checks = set()
    world.cut(0, 1)
    world.run(10)
    assert world.holders() == [0, 1]
    world.heal()
    world.run(2)
    assert world.holders() == [1]
    assert world.hosts[0].machine.view == world.hosts[1].machine.view


def test_a_new_leader_finishes_a_pending_promotion():
    world = running()
    world.fail_primary()
    world.run(5, until=lambda: world.promoted == 1)
    world.hosts[0].reboot()
    world.run(10)
    assert [node for _, node in world.promotions] == [0, 1, 1]
    assert world.writers() == {1: 1, 2: 1}


def test_promotion_waits_for_the_lease_of_a_member_that_is_cut_off():
    world = running()
    world.isolate(2)
    world.fail_primary(0, 1)
    assert world.run(10, until=lambda: world.promoted == 1) > TIMING.deadtime
    assert 2 not in world.writers()


def test_promotion_does_not_wait_for_a_member_that_stopped_cleanly():
    world = running()
    world.hosts[0].stop()
    world.fail_primary()
    assert world.run(10, until=lambda: world.promoted == 1) < 2 * TIMING.beat + 0.2


def test_promotion_does_not_wait_when_every_member_answers():
    world = running()
    world.fail_primary()
    assert world.run(10, until=lambda: world.promoted == 1) < 2 * TIMING.beat + 0.1


@pytest.mark.parametrize(("rules", "promoted"), [({}, 0), ({"need_consensus": False}, 1)])
def test_one_report_is_enough_only_without_consensus(rules, promoted):
    world = running(**rules)
    world.fail_primary(1)
    world.run(5)
    assert world.promoted == promoted


@pytest.mark.parametrize(("repeat_votes", "agreed"), [(False, []), (True, [7])])
def test_repeated_reports_count_only_if_allowed(repeat_votes, agreed):
    machine = running(repeat_votes=repeat_votes).hosts[0].machine
    machine.down = {7: 2}
    assert machine.agreed_down() == agreed


def test_the_view_survives_a_restart_of_every_member():
    world = running()
    world.hosts[0].freeze()
    world.fail_primary()
    world.run(10)
    for host in world.hosts:
        host.reboot()
    world.start(0).run(10)
    assert world.writers() == {}
    world.start(1).run(10)
    assert world.writers() == {0: 1, 1: 1}


@pytest.mark.parametrize("loses_file", [False, True])
def test_a_voter_keeps_its_promise_over_a_restart(loses_file):
    world = running()
    world.cut(0, 1)
    world.run(10)
    world.isolate(0)
    world.hosts[2].reboot()
    if loses_file:
        world.hosts[2].disk = PersistentState()
    world.start(2)
    assert world.run(20, until=lambda: set(world.leaders()) - {0}) > TIMING.lease


def test_a_voter_keeps_a_long_promise_when_it_restarts_with_a_shorter_dead_time():
    world = running(timing=Timing.of(deadtime=30, keepalive=1))
    world.isolate(0)
    for host in world.hosts[1:]:
        host.reboot()
        host.rules = replace(host.rules, timing=TIMING)
    world.start(1, 2)
    assert 30 < world.run(60, until=lambda: set(world.leaders()) - {0}) < 35


def test_a_member_knows_when_another_may_be_serving_out_of_its_hearing():
    world = running(**WITNESS)
    first = world.hosts[0]

    def serving_unheard():
        return first.machine.views.serving_unheard(first.clock())

    world.cut(0, 1)
    world.run(10)
    assert serving_unheard() == [1] and 1 in world.writers()
    world.isolate(1)
    world.run(10, until=lambda: not serving_unheard())
    assert not serving_unheard() and 1 not in world.writers()


def test_members_that_stop_cleanly_can_be_left_out_of_the_quorum():
    world = running(members=2, remove_shutdown=True)
    world.hosts[0].stop()
    world.run(1)
    assert world.holders() == [1]
    assert world.hosts[1].machine.quorum.revoked == {0: Membership.REVOKED_SHUTDOWN}
    world.start(0).run(2)
    assert world.hosts[1].machine.quorum.revoked == {}


def test_lost_members_can_be_left_out_of_the_quorum():
    world = running(remove_lost_after=10)
    world.hosts[0].reboot()
    world.hosts[1].reboot()
    world.run(12)
    assert world.holders() == []
    world.run(3)
    assert world.holders() == [2]
    assert set(world.hosts[2].machine.quorum.revoked.values()) == {Membership.REVOKED_LOST}


def test_members_that_never_show_can_be_left_out_of_the_quorum():
    world = World(0, remove_no_show_after=10).start(1)
    world.run(9)
    assert world.holders() == []
    world.run(3)
    assert world.holders() == [1]


def test_a_member_serves_alone_when_told_and_until_a_quorum_is_back():
    world = running()
    world.hosts[0].reboot()
    world.hosts[1].reboot()
    world.fail_primary()
    world.run(10)
    last = world.hosts[2]
    last.run(last.machine.serve_alone)
    world.run(8)
    assert (world.holders(), world.writers()) == ([2], {2: 1})
    world.start(1)
    assert world.run(15, until=lambda: world.holders() != [2]) == pytest.approx(15)
    assert not last.machine.quorum.alone
    assert world.writers() == {1: 1, 2: 1}


def test_a_leader_that_the_life_checks_find_dead_is_replaced_at_once():
    world = running()
    for member in (1, 2):
        world.hosts[member].machine.quorum.peers[0].declared_dead = True
    world.run(TIMING.beat + 0.2)
    assert world.holders() in ([1], [2])


def test_replayed_messages_do_not_keep_a_dead_leader_alive():
    world = running()
    recorded, send = [], world.send
    world.send = lambda envelope: (recorded.append(envelope), send(envelope))
    world.run(3)
    world.send = send
    world.hosts[0].reboot()
    for _ in range(50):
        for envelope in recorded:
            send(envelope)
        world.run(0.1)
    assert world.holders() in ([1], [2])
    assert 0 not in world.hosts[1].machine.quorum.present


@pytest.mark.parametrize("deadtime", [1, 2, 3, 10, 30, 600])
def test_the_address_lapses_before_the_lease_and_outlives_a_few_beats(deadtime):
    timing = Timing.of(deadtime, keepalive=2)
    lifetime = timing.address_lifetime(timing.lease - 0.2)
    assert 4 * timing.beat <= lifetime <= timing.lease - 1
