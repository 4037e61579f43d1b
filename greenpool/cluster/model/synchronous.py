"""Which standbys hold the commits that a primary with synchronous replication has acknowledged. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from greenpool.cluster.model.cluster_state import ClusterState
from greenpool.cluster.model.observation import Observation, Poll
from greenpool.cluster.model.standby_names import may_confirm


@dataclass(frozen=True, slots=True)
class Confirmers:
    """Who may confirm a commit, by one look at the primary. The first three are as in `ClusterState` and `Evidence`."""

    nodes: frozenset[int] = frozenset()
    away: frozenset[int] = frozenset()
    outsiders: int = 0
    needed: int = 0
    by_default: bool = False


def find_confirmers(state: ClusterState, poll: Poll, names: Mapping[int, str]) -> Confirmers:
    """`names` are the nodes' application names, or "". The state's primary must be in the poll.

    A standby that is only "potential" counts, since it takes another's place faster than we can notice.
    """
    assert state.primary is not None
    primary, standbys = poll.seen[state.primary], poll.standbys().keys()
    if not primary.confirmations:
        return Confirmers()
    others = {node: name.lower() for node, name in names.items() if node != state.primary}
    connected = [name.lower() for name in primary.connected]
    listed = {node for node, name in others.items() if name and may_confirm(primary.standby_names, name)}
    nodes = {node for node in listed if others[node] in connected or node in standbys}
    # A connection under a name that no node has may be that of any node that we cannot find by its name.
    unclaimed = sum(may_confirm(primary.standby_names, name) for name in connected if name not in others.values())
    unnamed = {node for node, name in others.items() if name not in connected}
    suspects = {node for node in unnamed if unclaimed and (node in standbys or node in state.attached)}
    away = (listed | {node for node in unnamed if unclaimed or not others[node]}) - nodes - suspects
    outsiders = max(0, unclaimed - len(suspects))
    return Confirmers(frozenset(nodes | suspects), frozenset(away), outsiders, primary.confirmations, primary.waits)


def with_confirmers(state: ClusterState, found: Confirmers, caught_up: int) -> ClusterState:
    """`caught_up` of the nodes found hold all that the primary had written when they were first found.

    Until one does, a standby that has left may be alone in holding some commits, and so it stays in the state.
    """
    known = state.evidence
    if caught_up or not found.needed:
        nodes, outsiders, by_default = found.nodes, found.outsiders, found.by_default
        needed = min(found.needed, caught_up)
    else:
        nodes, outsiders = found.nodes | state.synchronous, max(found.outsiders, known.outsiders)
        needed, by_default = min(found.needed, state.confirmations or 1), found.by_default and known.by_default
    evidence = replace(known, away=found.away - nodes, outsiders=outsiders, by_default=by_default)
    return replace(state, synchronous=nodes, confirmations=needed, evidence=evidence)


def shortage(primary: Observation) -> str:
    """Why the primary's commits get no answer, if they lack standbys. It completes "node 1 ..."."""
    present = sum(may_confirm(primary.standby_names, name) for name in primary.connected)
    if present >= primary.confirmations or not primary.waits:
        return ""
    setting = f"synchronous_standby_names = '{primary.standby_names}'"
    return f"has {setting} and {present} of the {primary.confirmations} standbys that this needs: its commits wait"
