"""When a standby may be promoted, when a node returns, and what an operator is told. None of it needs a server."""

import json
import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from greenpool.cluster.failover import forecast
from greenpool.cluster.failover.forecast import Situation
from greenpool.cluster.model import reattach, safety, synchronous, timelines
from greenpool.cluster.model.cluster_state import Basis, Cause, ClusterState, Evidence, Promotion
from greenpool.cluster.model.observation import Observation, Poll
from greenpool.cluster.model.safety import Limits, Readings

LIMITS = Limits(max_lag=50)
NAMES = {0: "a", 1: "b", 2: "c"}
SERVING = ClusterState(primary=0, attached=frozenset(NAMES), system_id="db", timeline=2, evidence=Evidence(100))


def primary(position=100, timeline=2, system="db", names="", connected=(), needs=1, **more):
    waits = {"standby_names": names, "connected": connected, "confirmations": needs * bool(names), "waits": True}
    return Observation(False, system, timeline, position=position, **waits, **more)


def standby(held=100, **more):
    return replace(Observation(True, "db", 2, position=held, received=held, streaming=True), **more)


def replaying(position):
    return standby(position, received=None, replaying=True, streaming=False)


def confirmed_by(*nodes, needed=1, **evidence):
    known = replace(SERVING.evidence, **{"by_default": True, **evidence})
    return replace(SERVING, synchronous=frozenset(nodes), confirmations=needed, evidence=known)


def lost(state=SERVING, seen_at=100):
    """As it is read back after a restart."""
    state = replace(safety.at_loss(state, seen_at).detach([0], Cause.FAILED, ""), pending=Promotion(0))
    return ClusterState.from_json(json.loads(json.dumps(state.to_json())))


def without(node, cause=Cause.FAILED, state=SERVING):
    return state.detach([node], cause, "")


@pytest.mark.parametrize(
    ("state", "nodes", "outcome"),
    [
        (lost(), {1: standby(50), 2: standby(40)}, 1),
        (lost(), {1: standby(49)}, "node 1 lacks 51 bytes"),
        (lost(seen_at=10), {1: standby(49)}, "lacks 51 bytes"),  # another member saw further than we did
        (lost(seen_at=None), {1: standby()}, "was not watching"),
        (replace(lost(), evidence=Evidence()), {1: standby()}, "was not watching"),
        (lost(without(2, Cause.OPERATOR)), {1: standby(), 2: standby(200)}, "lacks 100 bytes"),
        (lost(without(2, Cause.OPERATOR)), {1: standby(), 2: primary(timeline=3)}, "node 2 has been promoted"),
        (lost(), {1: standby(90), 2: replaying(10)}, "node 2 is still replaying"),
        (lost(), {1: replaying(10)}, "node 1 is still replaying its WAL; so far"),
        (lost(), {1: standby(90), 2: replaying(90)}, 2),
        (lost(confirmed_by(2)), {1: standby()}, "only on the synchronous standby, node 2"),
        (lost(confirmed_by(2)), {1: standby(), 2: replaying(10)}, "node 2 is still replaying"),
        (lost(without(2, state=confirmed_by(2))), {1: standby(), 2: standby(101)}, "only on the synchronous"),
        (lost(without(2, state=confirmed_by(2))), {1: standby(), 2: standby()}, 1),
        (lost(confirmed_by(1, 2, needed=2)), {1: standby()}, 1),
        (lost(confirmed_by(1, outsiders=1)), {1: standby()}, "not one of greenpool's nodes"),
        (lost(confirmed_by(1, away=frozenset({2}))), {1: standby()}, 1),
        (lost(confirmed_by(1), None), {1: standby()}, 1),
        (lost(confirmed_by(1, away=frozenset({2})), None), {1: standby()}, "synchronous standby, node 2"),
        (lost(confirmed_by(1, away=frozenset({2})), None), {1: standby(), 2: primary(timeline=1)}, 1),
        (lost(confirmed_by(1, by_default=False), None), {1: standby()}, "was not watching"),
    ],
)
def test_a_standby_is_promoted_only_if_the_limits_are_known_to_hold(state, nodes, outcome):
    choice = safety.choose(state, Poll(nodes), LIMITS, Readings())
    if isinstance(outcome, int):
        assert choice.node == outcome, choice.reason
    else:
        assert choice.node is None and outcome in choice.reason


def test_with_no_limits_nothing_needs_to_be_known():
    state = replace(lost(confirmed_by(2)), evidence=Evidence())
    assert safety.choose(state, Poll({1: standby(1)}), Limits(0, synchronous=False), Readings()).node == 1


def test_a_synchronous_standby_that_was_read_after_the_loss_need_not_stay():
    state, poll = lost(confirmed_by(1, 2)), Poll({1: standby()})
    assert [safety.choose(state, poll, LIMITS, Readings({2: held})).node for held in (100, 101)] == [1, None]


def test_a_position_that_still_moves_is_waited_for():
    assert "still receiving" in safety.still_receiving(Poll({1: standby(5)}), Poll({1: standby(6)}))
    assert not safety.still_receiving(Poll({1: standby(5, position=1)}), Poll({1: standby(5)}))
    cascade = Poll({1: standby(9), 2: standby(6, follows=1)})
    assert not safety.still_receiving(Poll({1: standby(9), 2: standby(5)}), cascade)


def test_the_position_is_stored_in_steps_and_starts_no_epoch():
    limit = 1 << 24
    assert safety.with_position(SERVING, 100 + limit // 16 - 1, limit) is SERVING
    moved = safety.with_position(SERVING, 100 + limit // 16, limit)
    assert moved != SERVING and moved.decides_as(SERVING) and not without(1).decides_as(SERVING)


def test_a_new_primary_is_taken_to_use_every_standby_until_more_is_known():
    state = lost(confirmed_by(1)).with_primary(1, Basis.ASKED, {1: primary(70, timeline=3, names="*")})
    assert (state.synchronous, state.confirmations, state.evidence) == ({2}, 1, Evidence(70))


@pytest.mark.parametrize(
    ("setting", "listed"),
    [("B", "b"), ("any 1(a,c)", "ac"), ("FIRST 2 (*)", "abc"), ('"B", "a""c"', "b"), ("1 (ab)", ""), ("", "")],
)
def test_synchronous_standby_names_is_read(setting, listed):
    assert "".join(name for name in "abc" if synchronous.may_confirm(setting, name)) == listed


@pytest.mark.parametrize(
    ("setting", "connected", "names", "found"),
    [
        ("b", ("b", "c"), NAMES, ({1}, set(), 0)),
        ("b, c", ("b", "c"), NAMES, ({1, 2}, set(), 0)),
        ("b, c", ("b",), NAMES, ({1}, {2}, 0)),
        ("*", ("walreceiver", "walreceiver"), dict.fromkeys(NAMES, ""), ({1, 2}, set(), 0)),
        ("b, barman", ("b", "c", "barman"), NAMES, ({1}, set(), 1)),
    ],
)
def test_who_may_confirm_a_commit(setting, connected, names, found):
    poll = Poll({0: primary(names=setting, connected=connected), 1: standby()})
    confirmers = synchronous.find_confirmers(SERVING, poll, names)
    assert (confirmers.nodes, confirmers.away, confirmers.outsiders) == found


@pytest.mark.parametrize("seed", range(40))
def test_no_acknowledged_commit_is_lost_however_the_synchronous_standbys_come_and_go(seed):
    dice, standbys = random.Random(seed), range(1, 5)
    state = replace(SERVING, attached=frozenset(range(5)), evidence=Evidence(0))
    held, acknowledged, found, floor = dict.fromkeys(standbys, 0), 0, None, 0
    for _ in range(30):
        needed, present = dice.randint(1, 3), frozenset(dice.sample(standbys, dice.randint(0, 4)))
        for _ in range(3):
            if (latest := synchronous.Confirmers(present, needed=needed, by_default=True)) != found:
                found, floor = latest, acknowledged
            state = synchronous.with_confirmers(state, found, sum(held[node] >= floor for node in present))
            if len(present) >= needed:
                acknowledged += 1
                held |= dict.fromkeys(dice.sample(sorted(present), needed), acknowledged)
            survivors = Poll({node: standby(held[node]) for node in standbys if dice.random() < 0.6})
            chosen = safety.choose(lost(state, 0), survivors, Limits(), Readings()).node
            assert chosen is None or held[chosen] == acknowledged


def test_a_primary_that_lacks_standbys_is_told_of():
    assert "1 of the 2 standbys" in synchronous.shortage(primary(names="ANY 2 (b, c)", needs=2, connected=("b", "x")))
    assert not synchronous.shortage(primary(names="ANY 2 (*)", needs=2, connected=("x", "x")))


@pytest.mark.parametrize(
    ("state", "nodes", "scripted", "returns"),
    [
        (lost(), {0: primary()}, False, True),
        (replace(lost(), pending=None), {0: primary()}, False, True),
        (lost(), {0: primary(), 1: standby(), 2: standby()}, True, True),
        (lost(), {0: primary(), 1: standby()}, True, False),
        (lost(), {0: primary(), 1: standby(), 2: standby(streaming=False)}, True, False),
        (lost(), {0: primary(), 1: primary(timeline=3)}, False, False),
        (lost(), {0: primary(system="other")}, False, False),
        (lost().fence(0), {0: primary()}, False, False),
        (without(0), {0: primary()}, False, True),  # it was late for a start with -D
        (without(0), {0: primary(timeline=1)}, False, False),
        (without(0), {0: primary(), 1: standby()}, True, False),
        (without(0, Cause.OPERATOR, safety.at_loss(SERVING, 100)), {0: primary()}, False, False),
        (replace(lost(), pending=Promotion(1)), {0: primary()}, False, False),  # a standby that lost its signal file
    ],
)
def test_a_primary_returns_only_if_nothing_can_have_replaced_it(state, nodes, scripted, returns):
    assert bool(reattach.as_primary(0, state, Poll(nodes), scripted)) == returns


def test_a_standby_returns_unless_an_operator_took_it_out():
    poll = Poll({0: primary(), 1: standby()})
    back = {cause for cause in Cause if reattach.as_standby(1, without(1, cause), poll, auto_failback=False)}
    assert back == {Cause.FAILED, Cause.REFUSED}
    assert not reattach.as_standby(1, without(1), Poll({0: primary(), 1: standby(streaming=False)}), True)


def test_a_standby_that_failed_before_the_primary_is_a_candidate_only_if_it_was_synchronous():
    records = [without(1, state=lost()), lost(without(1)), lost(without(1, state=confirmed_by(1)))]
    assert [bool(reattach.as_candidate(1, each, Poll({1: standby()}))) for each in records] == [True, False, True]


def situation(state, nodes, method="builtin", command=""):
    settings = SimpleNamespace(
        failover_method=method,
        failover_command=command,
        failover_max_lag=50,
        failover_require_synchronous=False,
        backend_clustering_mode="streaming_replication",
        backends={node: SimpleNamespace(always_primary=False) for node in NAMES},
    )
    settings.patroni_urls, settings.synchronous_mode, settings.for_node = (), "off", lambda *_: 0
    return Situation(settings, state, Poll(nodes), 100)


@pytest.mark.parametrize(
    ("action", "node", "now", "effect", "loss"),
    [
        ("detach", 0, situation(SERVING, {0: primary(), 1: standby(9), 2: standby()}), "node 2 is promoted", ""),
        ("detach", 0, situation(SERVING, {0: primary(), 1: standby(99)}), "node 1 is promoted", "lacks 1 bytes"),
        ("detach", 0, situation(SERVING, {0: primary(), 1: standby(99)}, "command", "x"), "offered node 1", "lacks 1"),
        ("detach", 0, situation(SERVING, {0: primary(), 1: standby(9)}, "command"), "promotes nothing", ""),
        ("detach", 0, situation(SERVING, {0: primary()}), "no standby answers", ""),
        ("detach", 0, situation(without(1, state=without(2)), {0: primary()}), "none can take over", ""),
        ("promote", 1, situation(lost(), {1: standby()}), "node 1 is promoted in place of node 0", ""),
        ("promote", 1, situation(lost(), {1: standby(), 2: standby(101)}), "promoted", "lacks 1 bytes"),
        ("promote", 1, situation(lost(confirmed_by(2)), {1: standby()}), "promoted", "synchronous standby, node 2"),
        ("promote", 1, situation(lost(confirmed_by(1)), {1: standby(99)}), "promoted", ""),
        ("promote", 1, situation(lost(), {1: standby(timeline=1)}), "promoted", "is on timeline 1"),
        ("promote", 1, situation(lost(), {1: standby(waits=True, confirmations=2)}), "commits will wait", ""),
        ("promote", 1, situation(SERVING, {0: primary(), 1: primary(timeline=3, forked=99)}), "becomes", "never"),
        ("attach", 1, situation(without(1), {0: primary(), 1: standby(9)}), "gets statements", ""),
        ("attach", 1, situation(without(1), {1: standby()}), "is promoted", "may lack the last commits"),
        ("attach", 1, situation(lost(without(1)), {1: standby()}), "is promoted", "may lack the last commits"),
        ("attach", 1, situation(lost(without(1)), {}), "is promoted", "cannot be asked"),
        ("attach", 1, situation(lost(without(1)), {1: standby(9), 2: standby()}), "gets statements", ""),
        ("attach", 1, situation(lost(without(1)).fence(1), {1: primary(timeline=3)}), "becomes", "has taken writes"),
        ("attach", 0, situation(lost(), {0: primary()}), "becomes the primary", ""),
        ("accept_primary", 0, situation(lost(), {0: primary(system="new")}), "becomes the primary", ""),
        ("accept_primary", 1, situation(lost(), {1: primary(system="new")}), "becomes", "was not the last primary"),
        ("accept_primary", 1, situation(SERVING, {0: primary(), 1: primary(system="new")}), "becomes", "later commits"),
    ],
)
def test_what_an_operator_is_told_beforehand(action, node, now, effect, loss):
    foreseen = getattr(forecast, action)(node, now)
    assert effect in foreseen.effect and loss in foreseen.loss and bool(loss) == bool(foreseen.loss), foreseen


@pytest.mark.parametrize("seen", [primary(timeline=1), standby(timeline=1), standby(system_id="other")])
def test_no_node_is_to_be_overwritten_while_no_primary_answers(seen):
    assert "greenpool rejoin 1" in timelines.objection_to(1, SERVING, Poll({0: primary(), 1: seen})).remedy
    assert "rejoin" not in timelines.objection_to(1, SERVING, Poll({1: seen})).remedy
