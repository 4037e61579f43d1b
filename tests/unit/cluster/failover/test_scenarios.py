"""Named series of faults, and how each must end. The simulation checks its invariants all the while."""

import pytest

from greenpool.cluster.failover import actions
from greenpool.cluster.failover.detach import node_failed
from greenpool.cluster.failover.methods import METHODS
from greenpool.cluster.failover.procedure import Observations, Procedure
from greenpool.cluster.model.cluster_state import ClusterState, Promotion
from greenpool.cluster.model.health import NodeHealth
from greenpool.config.table import find
from tests.unit.cluster.failover.schedules import play
from tests.unit.cluster.failover.simulation import make_settings

SYNCHRONOUS = {"standby_names": "n1"}
PAIR = {"nodes": 2, "mode": "on"}
UNREPLICATED = "block 1; block 2; run 10; crash 0; run 4"
ABANDONED = "on Promote hide it; switchover 1; run 8"

# The outcome is the node that takes the writes, or words from the reason why none does.
SCENARIOS = {
    "crash": ({}, "lag 1 2; run 3; crash 0; run 3", 2),
    "crash with a script": ({"method": "command"}, "crash 0; run 4", 1),
    "crash under another manager": ({"method": "follow"}, "crash 0; run 4", "no node that answers is the primary"),
    "promotion by that manager": ({"method": "follow"}, "crash 0; run 2; promote_by_hand 2; run 3", 2),
    "too much lag": ({}, UNREPLICATED, "failover_max_lag"),
    "too much lag, and a restart": ({}, f"{UNREPLICATED}; kill_proxies 1; run 8", "failover_max_lag"),
    "too much lag, and a power cut": ({}, f"{UNREPLICATED}; power_cut; run 16", 0),
    "loss while no proxy ran": (
        {},
        "direct_clients; kill_proxies 12; block 1; block 2; run 10; crash 0; run 8",
        "was not watching",
    ),
    "synchronous standby still replaying": (SYNCHRONOUS, "lag 2 3; run 5; crash 0; bounce 1 0.2 4; run 10", 1),
    "synchronous standby away": (SYNCHRONOUS, "lag 2 1; run 3; crash 0; crash 1; run 8", "synchronous standby, node 1"),
    "managed pair": (PAIR, "lag 1 1; run 3; crash 0; run 4", 1),
    "managed pair whose standby was dropped": (PAIR, "block 1; run 5; crash 0; run 5", "no standby was synchronous"),
    "managed pair whose standby came back": (PAIR, "run 3; bounce 1 4; run 14; crash 0; run 4", 1),
    "power cut that only the standby outlives": (PAIR, "run 3; kill_proxies 2; crash 0; bounce 1 3 3; run 12", 1),
    "power cut after the standby was dropped": (
        PAIR,
        "run 3; crash 1; run 4; kill_proxies 2; bounce 0 9; start 1; run 16",
        0,
    ),
    "strict pair whose standby was away": (
        {**PAIR, "mode": "strict", "max_lag": 0},
        "run 5; bounce 1 9; run 6; crash 0; run 9",
        1,
    ),
    "one of two synchronous standbys away": ({"mode": "on"}, "run 3; crash 0; crash 1; run 6", "standby, node 1"),
    "priority": ({"mode": "on", "backend_priority2": 1}, "run 3; crash 0; run 4", 2),
    "priority against commits": ({"mode": "on", "backend_priority2": 1}, "run 3; lag 2 2; run 1; crash 0; run 4", 1),
    "priority in a switchover": ({"backend_priority2": 1}, "lag 2 1; run 2; switchover; run 5", 2),
    "never synchronous": (
        {**PAIR, "backend_synchronous1": False},
        "run 3; crash 0; run 4",
        "no standby was synchronous",
    ),
    "restart under PAUSE": ({}, "pause; run 1; bounce 0 12; run 14; resume; run 4", 0),
    "primary recovers by itself": ({"method": "follow"}, "bounce 0 3; run 6", 0),
    "attach of a stale standby": (
        {"nodes": 2, "max_lag": 0},
        "crash 1; run 6; crash 0; run 2; start 1; run 2; attach 1; run 3",
        "nothing was done",
    ),
    "fence that fails": ({"fence_command": "fence"}, "cut 0; run 8", "fence_command has not confirmed"),
    "restart in mid-promotion": ({}, "lag 2 2; run 3; on Promote kill_leader 2; crash 0; run 8", 1),
    "new leader in mid-promotion": ({"proxies": 2}, "lag 2 2; run 3; on Promote kill_leader 30; crash 0; run 8", 1),
    "candidate restarts unnoticed": ({"nodes": 2}, "delay_replay 1 2; on Promote bounce it 0; crash 0; run 12", 1),
    "candidate refuses while it replays": (
        {"nodes": 2},
        "delay_replay 1 20; run 20; crash 0; run 8; refuse 1; run 6",
        "which was being promoted, refuses the login",
    ),
    "switchover": ({}, "lag 2 1; run 2; switchover 2; run 5", 2),
    "switchover to a standby that is stuck": ({}, "block 1; run 2; switchover 1; run 8", 0),
    "restart before a switchover's promotion": (
        {},
        "on SetReadOnly kill_leader 1; lag 1 3; run 2; switchover 1; run 9",
        0,
    ),
    "restart after a switchover was given up": ({}, f"delay_replay 1 1; {ABANDONED}; kill_proxies 1; run 6", 0),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(name):
    setup, script, outcome = SCENARIOS[name]
    for seed in range(3):
        world = play(script, seed, setup)
        served, trace = world.leader.target(), "\n".join(world.log)
        if isinstance(outcome, int):
            assert served is world.servers[outcome], trace
        else:
            assert served is None and outcome in world.leader.problem, trace


def test_a_decision_needs_only_values():
    state = ClusterState(primary=0, attached=frozenset({0, 1}))
    health = {0: NodeHealth(silence="does not answer"), 1: NodeHealth()}
    observations = Observations(make_settings(2, failover_method="builtin"), health, last_position=700)
    action = Procedure(node_failed, 0).next_action(state, observations, now=0.0)
    assert isinstance(action, actions.Commit) and action.reason == "node 0 is detached: it does not answer"
    after = action.edit(state)
    assert (after.primary, after.pending, after.evidence.position) == (None, Promotion(0), 700)


def test_each_value_of_failover_method_has_a_class():
    assert sorted(METHODS) == sorted(find("failover_method")[0].kind.words)
