"""Which node is the primary, which belong with it, and which may succeed it. No I/O.

Each promotion starts a higher timeline, and all copies of one database share a system identifier. Those two numbers
tell an old primary from the present one, however the nodes were labelled when we last saw them.
"""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

from greenpool.cluster.model.cluster_state import Basis, ClusterState
from greenpool.cluster.model.observation import Observation, Poll
from greenpool.config import Settings

KEEP_DATA = "Keep its data as it is while no primary answers: it may be the only copy of some commits."


@dataclass(frozen=True, slots=True)
class Selection:
    node: int | None
    reason: str
    basis: Basis = Basis.ASKED


class Mismatch(Enum):
    OTHER_DATABASE = auto()  # another database altogether
    OTHER_PRIMARY = auto()  # a primary, but not ours
    OTHER_UPSTREAM = auto()  # a standby, but not of our primary


@dataclass(frozen=True, slots=True)
class Objection:
    mismatch: Mismatch
    reason: str  # completes "node 1 ..."
    remedy: str


def asks_roles(settings: Settings) -> bool:
    """Whether the primary is found by asking. If not, the configuration alone names it."""
    backends = settings.backends.values()
    streaming = settings.backend_clustering_mode == "streaming_replication"
    several = len(backends) > 1 or bool(settings.patroni_urls)
    return streaming and several and not any(backend.always_primary for backend in backends)


def fixed_primary(settings: Settings, state: ClusterState) -> int | None:
    if settings.backend_clustering_mode != "raw":
        for backend in settings.backends.values():
            if backend.always_primary:
                return backend.id if backend.id in state.attached else None
    return state.main


def is_current_primary(seen: Observation, state: ClusterState) -> bool:
    """Whether this is a primary with all the history that we have served."""
    return not seen.in_recovery and _related(seen, state.system_id) and not 0 < seen.timeline < state.timeline


def _related(seen: Observation, system_id: str) -> bool:
    return not system_id or not seen.system_id or seen.system_id == system_id


def choose_primary(state: ClusterState, poll: Poll, eligible: Collection[int]) -> Selection:
    """The primary on the newest timeline that anyone knows of, or none: an older one never stands in for it."""
    system_id = state.system_id or _commonest_system(poll)
    family = {node: seen for node, seen in poll.seen.items() if _related(seen, system_id)}
    trusted = {node: seen for node, seen in family.items() if node not in state.fenced}
    newest = max([state.timeline, *(seen.timeline for seen in trusted.values())])
    current = [node for node, seen in trusted.items() if not seen.in_recovery and seen.timeline in (0, newest)]
    if able := [node for node in current if node in eligible]:
        best = min(able, key=lambda node: (node != state.primary, not trusted[node].senders, node))
        return Selection(best, f"it is the primary on timeline {newest}" if newest else "it is not in recovery")
    if current:
        return Selection(None, f"node {current[0]} is the primary, but it is detached")
    for node, seen in sorted(poll.primaries().items()):
        if node not in family:
            return Selection(None, f"node {node} is the primary of another database")
        if seen.timeline < newest:
            return Selection(None, f"node {node} is an old primary, on timeline {seen.timeline} of {newest}")
    return Selection(None, "no node that answers is the primary")


def _commonest_system(poll: Poll) -> str:
    counts = Counter(seen.system_id for _, seen in sorted(poll.seen.items()) if seen.system_id)
    return counts.most_common(1)[0][0] if counts else ""


def review_primary(state: ClusterState, poll: Poll, eligible: Collection[int], yields: bool) -> Selection:
    """The primary of a running cluster.

    One that is sound keeps its place, since it has taken the writes, unless it `yields` to a newer timeline.
    """
    choice = choose_primary(state, poll, eligible)
    incumbent = state.primary
    seen = None if incumbent is None else poll.seen.get(incumbent)
    stays = Selection(incumbent, "it was the primary before", state.basis)
    if incumbent is not None and state.basis is Basis.ASKED:
        if seen is None:
            overtaken = choice.node is not None and poll.seen[choice.node].timeline > state.timeline
            return choice if yields and overtaken else stays
        if is_current_primary(seen, state) and not yields:
            return stays
    if choice.node is not None:
        return choice
    if incumbent is not None and (seen is None or (state.basis is Basis.NAMED and seen.in_recovery)):
        return stays
    return assume_primary(state, poll) or choice


def assume_primary(state: ClusterState, poll: Poll) -> Selection | None:
    """When no node owns up to being the primary, and we never knew one, it is taken to be one that we cannot ask."""
    unasked = [node for node in poll.refusing(lasting=True) if node in state.attached - state.fenced]
    if not unasked or poll.primaries() or state.timeline:
        return None
    return Selection(unasked[0], "its role cannot be asked, and it is the first such node", Basis.ASSUMED)


def deserted(state: ClusterState, poll: Poll) -> bool:
    """Whether the standbys have all gone over to a newer primary."""
    standbys = [seen for node, seen in poll.standbys().items() if node in state.attached]
    return bool(standbys) and all(seen.streaming and seen.timeline > state.timeline for seen in standbys)


def objection_to(node: int, state: ClusterState, poll: Poll) -> Objection | None:
    """Why a node that answered may not serve beside the state's primary, or as the primary while there is none.

    The remedy overwrites a node only while a sound primary answers, since this node may otherwise be the only copy.
    """
    seen, primary = poll.seen[node], None if state.primary is None else poll.seen.get(state.primary)
    served = primary is not None and is_current_primary(primary, state)
    rejoin = f"run `greenpool rejoin {node}` on its host"
    if not _related(seen, state.system_id):
        reason = f"holds another database (its system identifier is {seen.system_id}, not {state.system_id})"
        remedy = f"Check backend_hostname{node} and backend_port{node}."
        if not seen.in_recovery:
            remedy = f"If pg_upgrade made it so, run `greenpool accept-primary {node}`. {remedy}"
        elif served:
            remedy += f" If they are right, stop it, move its data away so that the folder is empty, and {rejoin}."
        return Objection(Mismatch.OTHER_DATABASE, reason, remedy)
    if not seen.in_recovery:
        reason = _against_primary(node, state, poll)
        remedy = f"To make it a standby, {rejoin}; that discards any commits which only it holds."
        return Objection(Mismatch.OTHER_PRIMARY, reason, remedy if served else KEEP_DATA) if reason else None
    reason = _against_standby(seen, state, poll) if state.primary not in (None, node) else ""
    remedy = f"Point its primary_conninfo at node {state.primary}, or {rejoin}."
    return Objection(Mismatch.OTHER_UPSTREAM, reason, remedy if served else KEEP_DATA) if reason else None


def _against_primary(node: int, state: ClusterState, poll: Poll) -> str:
    seen = poll.seen[node]
    if 0 < seen.timeline < state.timeline:
        return f"is an old primary: it is on timeline {seen.timeline}, and the cluster has moved to {state.timeline}"
    if state.primary not in (None, node):
        return f"is not a standby, and node {state.primary} is the primary"
    if node in state.fenced and seen.timeline <= state.timeline:
        return "is an old primary: another node has taken writes in its place"
    for other, theirs in sorted(poll.seen.items()) if state.primary is None else ():
        if other not in state.fenced and theirs.system_id == seen.system_id and 0 < seen.timeline < theirs.timeline:
            return f"is an old primary: it is on timeline {seen.timeline}, and node {other} on {theirs.timeline}"
    return ""


def _against_standby(seen: Observation, state: ClusterState, poll: Poll) -> str:
    if seen.follows != state.primary and seen.follows in poll.primaries():
        return f"streams from node {seen.follows}, and node {state.primary} is the primary"
    if not seen.timeline or not state.timeline or seen.timeline == state.timeline:
        return ""
    if seen.timeline < state.timeline and not seen.timeline_exact and seen.streaming:
        # It may have moved on without showing it. Only a primary that has all of its WAL could be feeding it instead.
        rivals = (other for node, other in poll.primaries().items() if node != state.primary)
        if not any(rival.timeline == seen.timeline and rival.held >= seen.held for rival in rivals):
            return ""
    return f"does not follow the primary: it is on timeline {seen.timeline}, and the primary on {state.timeline}"


@dataclass(frozen=True, slots=True)
class Demands:
    """What a successor must live up to, by our last sight of the primary. The defaults ask nothing."""

    position: int = 0
    max_lag: int = 0
    synchronous: frozenset[int] = frozenset()  # each acknowledged commit is on `confirmations` of these
    confirmations: int = 1


def priorities(settings: Settings) -> Callable[[int], int]:
    return partial(settings.for_node, "backend_priority")


def choose_successor(
    state: ClusterState, poll: Poll, demands: Demands, priority: Callable[[int], int] = lambda _: 0
) -> Selection:
    """The attached standby that holds the most WAL. Only among equals does `priority` count."""
    able = {n: seen for n, seen in poll.standbys().items() if n in state.attached and shares_history(seen, state)}
    if not able:
        return Selection(None, "no standby of the old primary answers")
    best = max(able, key=lambda n: (able[n].held, able[n].replaying, priority(n), able[n].position or 0, -n))
    reason = shortfall(best, able[best].held, replace(demands, synchronous=demands.synchronous.difference(able)))
    return Selection(None, reason) if reason else Selection(best, "it has received the most WAL")


def shortfall(node: int, held: int, demands: Demands) -> str:
    """Why a standby that holds so much WAL does not meet the demands, or ""."""
    missing, behind = sorted(demands.synchronous), demands.position - held
    if missing and len(missing) >= demands.confirmations:
        return f"acknowledged commits may be only on the synchronous standby, node {missing[0]}, and not on node {node}"
    if demands.max_lag and behind > demands.max_lag:
        return f"node {node} lacks {behind} bytes of WAL; failover_max_lag is {demands.max_lag}"
    return ""


def shares_history(seen: Observation, state: ClusterState) -> bool:
    """Whether a standby's WAL is that of the state's primary, so that their positions can be compared."""
    if not _related(seen, state.system_id):
        return False
    if seen.timeline > state.timeline:  # it may have followed a candidate of ours that was then lost
        return bool(state.pending and state.pending.started)
    return seen.timeline == state.timeline or not seen.timeline_exact
