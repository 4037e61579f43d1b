"""Which detached nodes come back with no operator's word, and why. No I/O.

Each rule gives its reason, which completes "node 1 ...", or "" if the node stays out.
"""

from greenpool.cluster.model import timelines
from greenpool.cluster.model.cluster_state import Cause, ClusterState
from greenpool.cluster.model.observation import Picture


def may_return(node: int, record: ClusterState) -> bool:
    """Whether greenpool itself took the node out, and put no other in its place."""
    absence = record.absent.get(node)
    return absence is not None and absence.cause in (Cause.FAILED, Cause.REFUSED) and node not in record.fenced


def as_primary(node: int, record: ClusterState, picture: Picture, scripted: bool) -> str:
    """If `scripted`, a failover_command has run, and a standby that does not show otherwise may have been promoted.

    If no primary has been known, as after a first start or -D, the node is judged as it would be at a start.
    """
    if record.primary is not None or (record.pending and record.pending.started) or not may_return(node, record):
        return ""
    last = record.last_primary
    unknown = last is None and not record.pending
    if (
        (node != last and not unknown)
        or record.absent[node].cause is not Cause.FAILED
        or node not in picture.primaries()
    ):
        return ""
    if timelines.objection_to(node, record, picture) or timelines.choose_primary(record, picture, [node]).node != node:
        return ""
    if missing_wal(node, record, picture):
        return ""
    standbys, heirs = picture.standbys(), record.attached if unknown else record.evidence.standbys
    if scripted and not all(other in standbys and standbys[other].streaming for other in heirs):
        return ""
    return "is back, and no other node has been promoted"


def missing_wal(node: int, record: ClusterState, picture: Picture) -> str:
    """What a returning primary lacks, as after a restore from a backup. It completes "node 1 ...".

    A crash loses only WAL that was not flushed, and neither our record nor a standby has any of that.
    """
    seen, was_last = picture.seen[node], node == record.last_primary and record.timeline > 0
    if seen.position is None:
        return ""
    timeline, end = seen.timeline, seen.position
    if was_last and timeline > record.timeline:  # recovered from an archive: what it wrote since does not count
        timeline, end = record.timeline, seen.forked or end
    for other, theirs in sorted(picture.standbys().items()):
        if (theirs.system_id, theirs.timeline) == (seen.system_id, timeline) and theirs.held > end:
            return f"has come back without {theirs.held - end} bytes of WAL that node {other} holds"
    if was_last and (lacking := (record.evidence.position or 0) - end) > 0:
        return f"has come back without {lacking} bytes of the WAL that it had flushed"
    return ""


def as_standby(node: int, record: ClusterState, picture: Picture, auto_failback: bool) -> str:
    seen = picture.standbys().get(node)
    if seen is None or not seen.streaming or record.primary not in picture.seen:
        return ""
    if may_return(node, record):
        return "is streaming again"
    return "is streaming again, and auto_failback is on" if auto_failback else ""


def as_candidate(node: int, record: ClusterState, picture: Picture) -> str:
    """While the primary is lost. A standby that was away before that may lack commits, unless it was synchronous."""
    if not may_return(node, record) or record.absent[node].cause is not Cause.FAILED or node not in picture.seen:
        return ""
    if record.pending and record.pending.started and record.pending.candidate == node:
        return "is back, and its promotion had begun"
    if node not in picture.standbys():
        return ""
    if node in record.synchronous:
        return "is back, and was a synchronous standby"
    return "is back, and failed along with the primary" if record.pending and node in record.evidence.standbys else ""
