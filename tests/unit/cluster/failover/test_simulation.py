"""Random schedules of faults keep the invariants, and break them when a safety rule is switched off."""

from dataclasses import replace

import pytest

from greenpool.cluster.failover import actions, builtin, keeper, switchover
from greenpool.cluster.model import reattach, safety, timelines
from greenpool.cluster.model.cluster_state import ClusterState
from greenpool.cluster.model.observation import Observation
from tests.support.marks import long, seeds
from tests.unit.cluster.failover import servers
from tests.unit.cluster.failover.schedules import play, play_schedule
from tests.unit.cluster.failover.simulation import Violation, World

BATCH = 100


@pytest.mark.parametrize("batch", [*range(3), *(pytest.param(batch, marks=long) for batch in range(3, 50))])
def test_random_schedules_keep_the_invariants(batch):
    takeovers = sum(play_schedule(seed).takeovers for seed in seeds((batch + 1) * BATCH)[-BATCH:])
    assert takeovers > BATCH


def nothing(*_):
    yield from ()


def unfenced(old, new, fence, new_epoch=False):
    return [(replace(new, epoch=old.epoch + 1), False)]


def any_primary(state, poll, eligible):
    return timelines.Selection(min(poll.primaries(), default=None), "it is not in recovery")


def never_replaying(*args, **values):
    return Observation(*args, **{**values, "replaying": False})


def relaxing_first(self, context, state, found, names, change=keeper.SynchronousKeeper._change):
    if names or not found.in_file or context.settings.synchronous_mode == "strict":
        return (yield from change(self, context, state, found, names))
    yield actions.SetSynchronous("too early", state.primary, found.in_file, "")
    yield actions.Wait("a commit takes time", 0.5)
    yield from keeper._disclaim(state)


def everyone(_, context, state, *__):
    return {node: f"n{node}" for node in context.settings.backends if node != state.primary}


def only_the_candidate(*_):
    yield from ()
    return set()


PAIR = {"nodes": 2, "mode": "on", "max_lag": 0}
UNWATCHED_LOSS = "direct_clients; kill_proxies 7; block 1; run 6; crash 0; run 6"
RETURN = "crash 1; run 4; start 1"
SYNCHRONOUS = {"standby_names": "n1", "max_lag": 0}
# Where the rule is, what takes its place, the violation that follows, and a set-up and a script that lead to it.
RULES = {
    "failover_max_lag": (
        (timelines, "shortfall", lambda *_: ""),
        "loss past failover_max_lag",
        ({}, "block 1; block 2; run 10; crash 0; run 4"),
    ),
    "a loss that nobody watched": (
        (safety, "_without_proof", lambda *_: ""),
        "loss past failover_max_lag",
        ({}, "direct_clients; kill_proxies 12; block 1; block 2; run 10; crash 0; run 8"),
    ),
    "a synchronous standby that is away": (
        (safety, "_unaccounted", lambda *_: frozenset()),
        "synchronous loss",
        (SYNCHRONOUS, "block 2; run 3; crash 0; crash 1; run 8"),
    ),
    "a standby that is still replaying": (
        (servers, "Observation", never_replaying),
        "synchronous loss",
        (SYNCHRONOUS, "run 10; block 2; run 3; crash 0; bounce 1 0 4; run 10"),
    ),
    "an operator's consent": (
        (safety, "risk", lambda *_: ""),
        "loss without consent",
        ({}, "block 1; run 8; promote 1; run 4"),
    ),
    "the wait for other members": (
        (ClusterState, "commits_to", unfenced),
        "two primaries",
        ({"proxies": 2}, "promote 1; run 4"),
    ),
    "a switchover's catching up": (
        (switchover, "_catch_up", nothing),
        "switchover loss",
        ({}, "lag 1 2; run 3; switchover 1; run 5"),
    ),
    "proof before an automatic failover": (
        (builtin.BuiltinMethod, "_limits", lambda *_: safety.Limits()),
        "managed loss",
        (PAIR, "run 3; block 1; run 6; crash 0; run 4"),
    ),
    "storing before relaxing": (
        (keeper.SynchronousKeeper, "_change", relaxing_first),
        "managed loss",
        (PAIR, "direct_clients; run 3; on SetSynchronous kill_proxies 6; block 1; run 6; crash 0; run 8"),
    ),
    "storing a standby before listing it": (
        (keeper, "_widened", lambda state, *_: state),
        "managed loss",
        (
            {**PAIR, "nodes": 3},
            f"direct_clients; {RETURN}; on SetSynchronous kill_proxies 9; "
            "run 4; block 2; run 2; crash 0; crash 1; run 12",
        ),
    ),
    "catching up before being stored": (
        (keeper, "_has_caught_up", lambda *_: True),
        "managed loss",
        (PAIR, f"{RETURN}; on SetSynchronous lag 1 9; on Commit on Commit on Commit crash 0; run 12"),
    ),
    "the setting's taking effect": (
        (keeper, "_in_effect", lambda *_: True),
        "managed loss",
        (PAIR, f"{RETURN}; on SetSynchronous on Commit block 1; on SetSynchronous on Commit crash_after 0 0.9; run 12"),
    ),
    "a change that comes late": (
        (World, "is_unchanged", lambda *_: True),
        "managed loss",
        (PAIR, "run 3; late_changes 1; block 1; run 3; late_changes 0; mend; run 4; " + UNWATCHED_LOSS),
    ),
    "cutting the old primary off": (
        (builtin.BuiltinMethod, "_cut_off_old_primary", only_the_candidate),
        "two that acknowledge",
        ({**PAIR, "nodes": 3}, "run 3; hide 0; run 6"),
    ),
    "timelines": (
        (timelines, "choose_primary", any_primary),
        "old primary",
        ({}, "crash 0; run 5; start 0; kill_proxies 1; run 5"),
    ),
}


def violation(run, *args):
    try:
        run(*args)
    except Violation as found:
        return found.kind
    return None


@pytest.mark.parametrize("rule", RULES)
def test_an_invariant_breaks_only_without_its_rule(monkeypatch, rule):
    patch, kind, (setup, script) = RULES[rule]
    assert not any(violation(play, script, seed, setup) for seed in range(3))
    monkeypatch.setattr(*patch)
    assert any(violation(play, script, seed, setup) == kind for seed in range(50))


@pytest.mark.parametrize(
    ("patch", "kind"),
    [
        *(pytest.param(patch, kind, id=rule, marks=long) for rule, (patch, kind, _) in RULES.items()),
        pytest.param((reattach, "as_primary", lambda *_, **__: ""), "no primary", id="a primary's return"),
        pytest.param((reattach, "as_standby", lambda *_: ""), "nodes stay out", id="a standby's return"),
        pytest.param((keeper.SynchronousKeeper, "_choose", everyone), "commits stall", id="dropping a standby"),
        pytest.param((safety, "holds_every_commit", lambda *_: False), "no healing", id="the proof for a rewind"),
        pytest.param((safety, "still_receiving", lambda *_: "never"), "no failover", id="any promotion"),
    ],
)
def test_random_schedules_notice_a_rule_that_is_switched_off(monkeypatch, patch, kind):
    monkeypatch.setattr(*patch)
    assert any(violation(play_schedule, seed) == kind for seed in range(2000))
