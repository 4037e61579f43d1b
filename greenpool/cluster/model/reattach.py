"""Which detached nodes come back with no operator's word, and why. No I/O.

Each rule gives its reason, which completes "node 1 ...", or "" if the node stays out.
"""

from greenpool.cluster.model import timelines
from greenpool.cluster.model.cluster_state import Cause, ClusterState
from greenpool.cluster.model.observation import Poll


def may_return(node: int, state: ClusterState) -> bool:
    """Whether greenpool itself took the node out, and put no other in its place."""
    detachment = state.absent.get(node)
    return detachment is not None and detachment.cause in (Cause.FAILED, Cause.REFUSED) and node not in state.fenced


def awaits_rejoin(node: int, state: ClusterState) -> bool:
    """Whether another primary has taken the node's place, and no operator has asked to keep it out."""
    detachment = state.absent.get(node)
    ours = detachment is not None and detachment.cause in (Cause.FAILED, Cause.REFUSED, Cause.REPLACED)
    return ours and node in state.fenced


def as_rejoined(node: int, state: ClusterState, poll: Poll) -> str:
    seen = poll.standbys().get(node)
    follows = seen is not None and seen.streaming and state.primary in poll.primaries()
    return "has become a standby of the primary" if follows and awaits_rejoin(node, state) else ""


def as_primary(node: int, state: ClusterState, poll: Poll, scripted: bool) -> str:
    """If `scripted`, a failover_command has run, and a standby that does not show otherwise may have been promoted.

    If no primary has been known, as after a first start or -D, the node is judged as it would be at a start.
    """
    if state.primary is not None or (state.pending and state.pending.started) or not may_return(node, state):
        return ""
    last = state.last_primary
    unknown = last is None and not state.pending
    if (node != last and not unknown) or state.absent[node].cause is not Cause.FAILED or node not in poll.primaries():
        return ""
    if timelines.objection_to(node, state, poll) or timelines.choose_primary(state, poll, [node]).node != node:
        return ""
    if missing_wal(node, state, poll):
        return ""
    standbys, successors = poll.standbys(), state.attached if unknown else state.evidence.standbys
    if scripted and not all(other in standbys and standbys[other].streaming for other in successors):
        return ""
    return "is back, and no other node has been promoted"


def missing_wal(node: int, state: ClusterState, poll: Poll) -> str:
    """What a returning primary lacks, as after a restore from a backup. It completes "node 1 ...".

    A crash loses only WAL that was not flushed, and neither our state nor a standby has any of that.
    """
    seen, was_last = poll.seen[node], node == state.last_primary and state.timeline > 0
    if seen.position is None:
        return ""
    timeline, end = seen.timeline, seen.position
    if was_last and timeline > state.timeline:  # recovered from an archive: what it wrote since does not count
        timeline, end = state.timeline, seen.forked or end
    for other, theirs in sorted(poll.standbys().items()):
        if (theirs.system_id, theirs.timeline) == (seen.system_id, timeline) and theirs.held > end:
            return f"has come back without {theirs.held - end} bytes of WAL that node {other} holds"
    if was_last and (lacking := (state.evidence.position or 0) - end) > 0:
        return f"has come back without {lacking} bytes of the WAL that it had flushed"
    return ""


def as_standby(node: int, state: ClusterState, poll: Poll, auto_failback: bool) -> str:
    seen = poll.standbys().get(node)
    if seen is None or not seen.streaming or state.primary not in poll.seen:
        return ""
    if may_return(node, state):
        return "is streaming again"
    return "is streaming again, and auto_failback is on" if auto_failback else ""


def as_candidate(node: int, state: ClusterState, poll: Poll) -> str:
    """While the primary is lost. A standby that was away before that may lack commits, unless it was synchronous."""
    if not may_return(node, state) or state.absent[node].cause is not Cause.FAILED or node not in poll.seen:
        return ""
    if state.pending and state.pending.started and state.pending.candidate == node:
        return "is back, and its promotion had begun"
    if node not in poll.standbys():
        return ""
    if node in state.synchronous:
        return "is back, and was a synchronous standby"
    return "is back, and failed along with the primary" if state.pending and node in state.evidence.standbys else ""
