"""What a member decides about the node on its own host, which here is node 0."""

import itertools
from dataclasses import replace

import pytest

from greenpool.cluster.model.auto_rejoin import (
    CommitRules,
    LocalNode,
    RejoinSituation,
    RejoinStep,
    ServerState,
    decide,
    objection_to_discarding,
    retry_pause,
)
from greenpool.cluster.model.cluster_state import Cause, ClusterState, Evidence, Promotion
from greenpool.cluster.model.observation import Observation

OLD, NEW = Observation(False, "7", 1), Observation(False, "7", 2)
FOLLOWING = Observation(True, "7", 2, streaming=True, follows=1)
STRANDED = Observation(True, "7", 1)

LEADING = ClusterState(primary=0, attached=frozenset({0, 1}), system_id="7", timeline=1)
ALONE = LEADING.detach([1], Cause.FAILED, "it failed")
LOST = replace(LEADING.detach([0], Cause.FAILED, "it failed"), pending=Promotion(0), evidence=Evidence(lost=0))
SECOND = replace(LEADING, primary=1, timeline=2)
FAILED = SECOND.detach([0], Cause.FAILED, "it failed")
REPLACED = FAILED.fence(0)

CRASHED, RUNNING = LocalNode(ServerState.CRASHED, "7"), LocalNode(ServerState.RUNNING, "7")
STOPPED = LocalNode(ServerState.STOPPED, "7")
DEAD_STANDBY, STANDBY = replace(CRASHED, standby=True), replace(RUNNING, standby=True)
ACTS = {RejoinStep.START_STANDBY, RejoinStep.START_PRIMARY, RejoinStep.REJOIN, RejoinStep.ATTACH}


def situation(state, local, seen, unchanged_for=1.0, **more):
    return RejoinSituation(state, seen, local, unchanged_for=unchanged_for, **more)


CASES = {
    "in service": (situation(SECOND, STANDBY, {0: FOLLOWING, 1: NEW}), RejoinStep.NONE),
    "old primary, dead": (situation(REPLACED, CRASHED, {1: NEW}), RejoinStep.REJOIN),
    "old primary, running": (situation(REPLACED, RUNNING, {0: OLD, 1: NEW}), RejoinStep.REJOIN),
    "old primary, frozen": (situation(REPLACED, RUNNING, {1: NEW}), RejoinStep.REJOIN),
    "old primary, shut down": (situation(REPLACED, STOPPED, {1: NEW}), RejoinStep.LEAVE),
    "old primary, shutting down": (situation(REPLACED, LocalNode(ServerState.STOPPING), {1: NEW}), RejoinStep.LEAVE),
    "old primary, shut down by us": (situation(REPLACED, STOPPED, {1: NEW}, unfinished=True), RejoinStep.REJOIN),
    "the new primary is silent": (situation(REPLACED, CRASHED, {}, 999), RejoinStep.WAIT),
    "the new primary has gone back": (situation(REPLACED, CRASHED, {1: OLD}), RejoinStep.WAIT),
    "the state is behind": (situation(REPLACED, CRASHED, {1: replace(NEW, timeline=3)}), RejoinStep.WAIT),
    "a switchover": (situation(replace(REPLACED, pending=Promotion(1, 2, True)), CRASHED, {1: NEW}), RejoinStep.WAIT),
    "promoted by hand": (situation(REPLACED, RUNNING, {0: replace(NEW, timeline=3), 1: NEW}), RejoinStep.LEAVE),
    "another database": (situation(REPLACED, replace(CRASHED, system_id="8"), {1: NEW}), RejoinStep.LEAVE),
    "an unmounted disk": (situation(REPLACED, LocalNode(ServerState.MISSING), {1: NEW}), RejoinStep.LEAVE),
    "a copy cut short": (
        situation(REPLACED, LocalNode(ServerState.MISSING, half_written=True), {1: NEW}),
        RejoinStep.REJOIN,
    ),
    "a rewind cut short": (situation(REPLACED, replace(DEAD_STANDBY, half_written=True), {1: NEW}), RejoinStep.REJOIN),
    "a restore": (situation(FAILED, replace(CRASHED, restoring=True), {1: NEW}), RejoinStep.LEAVE),
    "standby, dead": (situation(FAILED, DEAD_STANDBY, {1: NEW}), RejoinStep.START_STANDBY),
    "standby, dead with the primary": (situation(SECOND, DEAD_STANDBY, {}), RejoinStep.START_STANDBY),
    "standby, dead just now": (situation(FAILED, DEAD_STANDBY, {1: NEW}, 0.1), RejoinStep.WAIT),
    "standby, shut down": (situation(FAILED, replace(STOPPED, standby=True), {1: NEW}), RejoinStep.LEAVE),
    "standby, connecting": (situation(FAILED, STANDBY, {0: STRANDED, 1: NEW}), RejoinStep.WAIT),
    "standby, stuck": (situation(FAILED, STANDBY, {0: STRANDED, 1: NEW}, 20), RejoinStep.REJOIN),
    "standby, replaying": (
        situation(FAILED, STANDBY, {0: replace(STRANDED, replaying=True), 1: NEW}, 20),
        RejoinStep.WAIT,
    ),
    "standby, back by itself": (situation(FAILED, STANDBY, {0: FOLLOWING, 1: NEW}), RejoinStep.WAIT),
    "standby, started by us": (situation(FAILED, STANDBY, {0: FOLLOWING, 1: NEW}, started=True), RejoinStep.ATTACH),
    "old primary, streaming": (situation(REPLACED, STANDBY, {0: FOLLOWING, 1: NEW}), RejoinStep.ATTACH),
    "primary, with a standby": (situation(LEADING, CRASHED, {1: STRANDED}, 999), RejoinStep.WAIT),
    "primary, the last node": (situation(ALONE, CRASHED, {}), RejoinStep.START_PRIMARY),
    "primary, kept": (situation(LEADING, CRASHED, {1: STRANDED}, may_fail_over=False), RejoinStep.START_PRIMARY),
    "primary, with a rival": (situation(ALONE, CRASHED, {1: NEW}), RejoinStep.WAIT),
    "failover begun": (situation(LOST, CRASHED, {1: STRANDED}), RejoinStep.WAIT),
    "failover stuck": (situation(LOST, CRASHED, {1: STRANDED}, 6), RejoinStep.START_PRIMARY),
    "failover by a script": (situation(LOST, CRASHED, {1: STRANDED}, 6, promotes=False), RejoinStep.WAIT),
    "successor chosen": (situation(replace(LOST, pending=Promotion(0, 1)), CRASHED, {}, 6), RejoinStep.WAIT),
    "successor lost": (situation(replace(LOST, pending=Promotion(0, started=True)), CRASHED, {}, 6), RejoinStep.WAIT),
    "died as it was promoted": (
        situation(replace(LOST, pending=Promotion(1, 0, started=True)), CRASHED, {}, 6),
        RejoinStep.START_PRIMARY,
    ),
}
ACTIVE = [name for name, (_, step) in CASES.items() if step in ACTS]


@pytest.mark.parametrize("name", CASES)
def test_each_case(name):
    now, step = CASES[name]
    assert decide(0, now).step is step, decide(0, now).reason


@pytest.mark.parametrize("name", ACTIVE)
def test_nothing_is_done_without_the_right_to(name):
    now, _ = CASES[name]
    assert "PAUSE" in decide(0, replace(now, paused=True)).reason
    assert "serving lease" in decide(0, replace(now, leased=False)).reason
    assert "at work" in decide(0, replace(now, local=replace(now.local, locked=True))).reason
    for cause in (Cause.OPERATOR, Cause.NEW):
        state = now.state.attach(0).detach([0], cause, "it is wanted so")
        assert decide(0, replace(now, state=state)).step is RejoinStep.LEAVE


def test_a_replaced_primary_is_never_started_as_one():
    states = [now.state for now, _ in CASES.values()]
    states = [state.fence(0) for state in states] + [state for state in states if state.primary == 1]
    sights = [{}, {1: STRANDED}, {1: NEW}]
    for state, server, seen, unfinished in itertools.product(states, ServerState, sights, (False, True)):
        now = situation(state, LocalNode(server), seen, 999, unfinished=unfinished, may_fail_over=False)
        assert decide(0, now).step is not RejoinStep.START_PRIMARY, now


@pytest.mark.parametrize(
    ("commits", "doubt", "rewindable", "rules", "objection"),
    [
        (0, False, False, CommitRules(False, False), ""),
        (1, False, False, CommitRules(True, True), "nothing proves"),
        (0, True, False, CommitRules(True, True), "nothing proves"),
        (5, True, True, CommitRules(True, False), ""),
        (0, True, True, CommitRules(False, True), ""),
        (1, False, True, CommitRules(False, True), "its settings"),
        (0, True, True, CommitRules(False, False), "its settings"),
    ],
)
def test_what_may_be_discarded(commits, doubt, rewindable, rules, objection):
    found = objection_to_discarding(commits, doubt, rewindable, rules)
    assert objection in found and bool(found) == bool(objection)


def test_the_pause_grows_to_a_limit():
    assert [retry_pause(attempts) for attempts in (1, 2, 3, 9, 10, 10_000)] == [1, 2, 4, 256, 300, 300]
