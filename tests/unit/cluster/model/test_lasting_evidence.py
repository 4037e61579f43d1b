from dataclasses import replace

import pytest

from greenpool.cluster.failover import forecast, startup
from greenpool.cluster.model import reattach, safety, synchronous
from greenpool.cluster.model.cluster_state import Basis, ClusterState, Promotion
from greenpool.cluster.model.observation import Poll
from greenpool.cluster.model.safety import Readings
from tests.unit.cluster.model.test_safety_rules import (
    LIMITS,
    SERVING,
    confirmed_by,
    lost,
    primary,
    situation,
    standby,
    without,
)


@pytest.mark.parametrize(
    ("state", "promoted"),
    [
        (lost(confirmed_by(2)), False),
        (lost(confirmed_by(1, 2)), False),
        (lost(confirmed_by(1, 2, needed=2)), True),
        (lost(confirmed_by(1)), True),
        (lost(confirmed_by(1, away=frozenset({2}))), True),
        (lost(confirmed_by(1, away=frozenset({2})), None), False),
    ],
)
def test_removing_a_node_changes_no_verdict_on_a_promotion(state, promoted):
    smaller = state.only([0, 1])
    assert smaller.only([0, 1]) == smaller == smaller.from_json(smaller.to_json())
    for each in (state, smaller):
        assert (safety.choose(each, Poll({1: standby()}), LIMITS, Readings()).node == 1) == promoted


def test_a_removed_standby_stops_counting_once_another_has_caught_up():
    state, found = confirmed_by(2).only([0, 1]), synchronous.Confirmers(frozenset({1}), needed=1)
    assert [synchronous.with_confirmers(state, found, count).evidence.outsiders for count in (0, 1)] == [1, 0]


@pytest.mark.parametrize(
    ("state", "nodes", "paused", "fenced"),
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
def test_a_rival_of_a_sound_primary_is_fenced_until_it_serves_as_a_standby(state, nodes, paused, fenced):
    assert safety.with_rivals_fenced(state, Poll(nodes), paused) == replace(state, fenced={1} if fenced else set())


@pytest.mark.parametrize(("end", "loses"), [(100, False), (101, True), (None, True)])
def test_an_attached_rival_may_be_promoted_freely_only_if_it_is_seen_to_lack_nothing(end, loses):
    nodes = {1: primary(timeline=3, forked=100), **({0: primary(end)} if end else {})}
    assert bool(forecast.promote(1, situation(SERVING.fence(1), nodes)).loss) == loses


@pytest.mark.parametrize(
    ("state", "nodes", "loss"),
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
def test_a_primary_that_comes_back_with_less_wal_needs_an_operators_consent(state, nodes, loss):
    foreseen = forecast.attach(0, situation(state, nodes))
    assert loss in foreseen.loss and bool(foreseen.loss) == bool(loss)
    assert bool(reattach.as_primary(0, state, Poll(nodes), scripted=False)) == (not loss)


def test_a_loss_that_was_accepted_is_not_held_against_the_primary_again():
    accepted = replace(lost().with_primary(0, Basis.ASKED, {0: primary(40)}), pending=None)
    assert reattach.as_primary(0, lost(accepted, 50), Poll({0: primary(50)}), scripted=False)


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
    state = safety.as_witnessed(ours, lost(), position)
    assert outcome in safety.choose(state, Poll({1: standby()}), LIMITS, Readings()).reason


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
