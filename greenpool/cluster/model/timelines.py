"""Which node is the primary, which belong with it, and which may succeed it. No I/O.

Each promotion starts a higher timeline, and all copies of one database share a system identifier. Those two numbers
tell an old primary from the present one, however the nodes were labelled when we last saw them.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import Enum, auto

from greenpool.cluster.model.cluster_state import Basis, ClusterState
from greenpool.cluster.model.observation import Observation, Picture
from greenpool.config import Settings

_KEEP = "Keep its data as it is while no primary answers: it may be the only copy of some commits."


@dataclass(frozen=True, slots=True)
class Choice:
    node: int | None
    reason: str
    basis: Basis = Basis.ASKED


class Fault(Enum):
    FOREIGN = auto()  # another database altogether
    RIVAL = auto()  # a primary, but not ours
    ASTRAY = auto()  # a standby, but not of our primary


@dataclass(frozen=True, slots=True)
class Objection:
    fault: Fault
    reason: str  # completes "node 1 ..."
    remedy: str

    def advice(self, settings: Settings) -> str:
        if settings.failover_method == "follow" and self.fault is not Fault.FOREIGN and self.remedy != _KEEP:
            return "Have the cluster's manager make it a standby of the present primary."
        return self.remedy

    def explain(self, settings: Settings) -> str:
        return f"it {self.reason}. {self.advice(settings)}"


def asks_roles(settings: Settings) -> bool:
    """Whether the primary is found by asking. If not, the configuration alone names it."""
    backends = settings.backends.values()
    streaming = settings.backend_clustering_mode == "streaming_replication"
    several = len(backends) > 1 or bool(settings.patroni_urls)
    return streaming and several and not any(backend.always_primary for backend in backends)


def fixed_primary(settings: Settings, record: ClusterState) -> int | None:
    if settings.backend_clustering_mode != "raw":
        for backend in settings.backends.values():
            if backend.always_primary:
                return backend.id if backend.id in record.attached else None
    return record.main


def stands(seen: Observation, record: ClusterState) -> bool:
    """Whether this is a primary with all the history that we have served."""
    return not seen.in_recovery and _related(seen, record.system_id) and not 0 < seen.timeline < record.timeline


def _related(seen: Observation, system_id: str) -> bool:
    return not system_id or not seen.system_id or seen.system_id == system_id


def choose_primary(record: ClusterState, picture: Picture, eligible: Collection[int]) -> Choice:
    """The primary on the newest timeline that anyone knows of, or none: an older one never stands in for it."""
    system_id = record.system_id or _commonest_system(picture)
    family = {node: seen for node, seen in picture.seen.items() if _related(seen, system_id)}
    trusted = {node: seen for node, seen in family.items() if node not in record.fenced}
    newest = max([record.timeline, *(seen.timeline for seen in trusted.values())])
    current = [node for node, seen in trusted.items() if not seen.in_recovery and seen.timeline in (0, newest)]
    if able := [node for node in current if node in eligible]:
        best = min(able, key=lambda node: (node != record.primary, not trusted[node].senders, node))
        return Choice(best, f"it is the primary on timeline {newest}" if newest else "it is not in recovery")
    if current:
        return Choice(None, f"node {current[0]} is the primary, but it is detached")
    for node, seen in sorted(picture.primaries().items()):
        if node not in family:
            return Choice(None, f"node {node} is the primary of another database")
        if seen.timeline < newest:
            return Choice(None, f"node {node} is an old primary, on timeline {seen.timeline} of {newest}")
    return Choice(None, "no node that answers is the primary")


def _commonest_system(picture: Picture) -> str:
    counts = Counter(seen.system_id for _, seen in sorted(picture.seen.items()) if seen.system_id)
    return counts.most_common(1)[0][0] if counts else ""


def review_primary(record: ClusterState, picture: Picture, eligible: Collection[int], yields: bool) -> Choice:
    """The primary of a running cluster.

    One that is sound keeps its place, since it has taken the writes, unless it `yields` to a newer timeline.
    """
    choice = choose_primary(record, picture, eligible)
    incumbent = record.primary
    seen = None if incumbent is None else picture.seen.get(incumbent)
    stays = Choice(incumbent, "it was the primary before", record.basis)
    if incumbent is not None and record.basis is Basis.ASKED:
        if seen is None:
            overtaken = choice.node is not None and picture.seen[choice.node].timeline > record.timeline
            return choice if yields and overtaken else stays
        if stands(seen, record) and not yields:
            return stays
    if choice.node is not None:
        return choice
    if incumbent is not None and (seen is None or (record.basis is Basis.NAMED and seen.in_recovery)):
        return stays
    return assume_primary(record, picture) or choice


def assume_primary(record: ClusterState, picture: Picture) -> Choice | None:
    """When no node owns up to being the primary, and we never knew one, it is taken to be one that we cannot ask."""
    unasked = [node for node in picture.refusing(lasting=True) if node in record.attached - record.fenced]
    if not unasked or picture.primaries() or record.timeline:
        return None
    return Choice(unasked[0], "its role cannot be asked, and it is the first such node", Basis.ASSUMED)


def deserted(record: ClusterState, picture: Picture) -> bool:
    """Whether the standbys have all gone over to a newer primary."""
    standbys = [seen for node, seen in picture.standbys().items() if node in record.attached]
    return bool(standbys) and all(seen.streaming and seen.timeline > record.timeline for seen in standbys)


def objection_to(node: int, record: ClusterState, picture: Picture) -> Objection | None:
    """Why a node that answered may not serve beside the record's primary, or as the primary while there is none.

    The remedy overwrites a node only while a sound primary answers, since this node may otherwise be the only copy.
    """
    seen, primary = picture.seen[node], None if record.primary is None else picture.seen.get(record.primary)
    served = primary is not None and stands(primary, record)
    rejoin = f"run `greenpool rejoin {node}` on its host"
    if not _related(seen, record.system_id):
        reason = f"holds another database (its system identifier is {seen.system_id}, not {record.system_id})"
        remedy = f"Check backend_hostname{node} and backend_port{node}."
        if not seen.in_recovery:
            remedy = f"If pg_upgrade made it so, run `greenpool accept-primary {node}`. {remedy}"
        elif served:
            remedy += f" If they are right, stop it, move its data away so that the folder is empty, and {rejoin}."
        return Objection(Fault.FOREIGN, reason, remedy)
    if not seen.in_recovery:
        reason = _against_primary(node, record, picture)
        remedy = f"To make it a standby, {rejoin}; that discards any commits which only it holds."
        return Objection(Fault.RIVAL, reason, remedy if served else _KEEP) if reason else None
    reason = _against_standby(seen, record, picture) if record.primary not in (None, node) else ""
    remedy = f"Point its primary_conninfo at node {record.primary}, or {rejoin}."
    return Objection(Fault.ASTRAY, reason, remedy if served else _KEEP) if reason else None


def _against_primary(node: int, record: ClusterState, picture: Picture) -> str:
    seen = picture.seen[node]
    if 0 < seen.timeline < record.timeline:
        return f"is an old primary: it is on timeline {seen.timeline}, and the cluster has moved to {record.timeline}"
    if record.primary not in (None, node):
        return f"is not a standby, and node {record.primary} is the primary"
    if node in record.fenced and seen.timeline <= record.timeline:
        return "is an old primary: another node has taken writes in its place"
    for other, theirs in sorted(picture.seen.items()) if record.primary is None else ():
        if other not in record.fenced and theirs.system_id == seen.system_id and 0 < seen.timeline < theirs.timeline:
            return f"is an old primary: it is on timeline {seen.timeline}, and node {other} on {theirs.timeline}"
    return ""


def _against_standby(seen: Observation, record: ClusterState, picture: Picture) -> str:
    if seen.follows != record.primary and seen.follows in picture.primaries():
        return f"streams from node {seen.follows}, and node {record.primary} is the primary"
    if not seen.timeline or not record.timeline or seen.timeline == record.timeline:
        return ""
    if seen.timeline < record.timeline and not seen.timeline_exact and seen.streaming:
        # It may have moved on without showing it. Only a primary that has all of its WAL could be feeding it instead.
        rivals = (other for node, other in picture.primaries().items() if node != record.primary)
        if not any(rival.timeline == seen.timeline and rival.held >= seen.held for rival in rivals):
            return ""
    return f"does not follow the primary: it is on timeline {seen.timeline}, and the primary on {record.timeline}"


@dataclass(frozen=True, slots=True)
class Demands:
    """What a successor must live up to, by our last sight of the primary. The defaults ask nothing."""

    position: int = 0
    max_lag: int = 0
    synchronous: frozenset[int] = frozenset()  # each acknowledged commit is on `confirmations` of these
    confirmations: int = 1


def choose_successor(record: ClusterState, picture: Picture, demands: Demands) -> Choice:
    """The attached standby that holds the most WAL."""
    able = {n: seen for n, seen in picture.standbys().items() if n in record.attached and is_heir(seen, record)}
    if not able:
        return Choice(None, "no standby of the old primary answers")
    best = max(able, key=lambda node: (able[node].held, able[node].replaying, able[node].position or 0, -node))
    reason = shortfall(best, able[best].held, replace(demands, synchronous=demands.synchronous.difference(able)))
    return Choice(None, reason) if reason else Choice(best, "it has received the most WAL")


def shortfall(node: int, held: int, demands: Demands) -> str:
    """Why a standby that holds so much WAL does not meet the demands, or ""."""
    missing, behind = sorted(demands.synchronous), demands.position - held
    if missing and len(missing) >= demands.confirmations:
        return f"acknowledged commits may be only on the synchronous standby, node {missing[0]}, and not on node {node}"
    if demands.max_lag and behind > demands.max_lag:
        return f"node {node} lacks {behind} bytes of WAL; failover_max_lag is {demands.max_lag}"
    return ""


def is_heir(seen: Observation, record: ClusterState) -> bool:
    """Whether a standby's WAL is that of the record's primary, so that their positions can be compared."""
    if not _related(seen, record.system_id):
        return False
    if seen.timeline > record.timeline:  # it may have followed a candidate of ours that was then lost
        return bool(record.pending and record.pending.started)
    return seen.timeline == record.timeline or not seen.timeline_exact
