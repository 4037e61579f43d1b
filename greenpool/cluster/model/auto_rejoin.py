"""What a member does by itself about a node on its own host, and why. No I/O.

Each reason completes "node 1 ...".
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from greenpool.cluster.model import timelines
from greenpool.cluster.model.cluster_state import Basis, Cause, ClusterState
from greenpool.cluster.model.observation import Observation, Poll

DEAD_SECONDS = 0.4  # a server that someone else is starting has written its pid file by then
STUCK_FAILOVER_SECONDS = 5.0  # until the failed primary is started again instead
STUCK_STANDBY_SECONDS = 15.0  # a few rounds of wal_retrieve_retry_interval
_LONGEST_PAUSE = 300.0


class RejoinStep(Enum):
    NONE = auto()  # all is well
    WAIT = auto()
    LEAVE = auto()  # until an operator acts
    START_STANDBY = auto()
    START_PRIMARY = auto()
    REJOIN = auto()
    ATTACH = auto()


class ServerState(Enum):
    RUNNING = auto()
    STOPPING = auto()
    STOPPED = auto()  # by a smart or a fast shutdown
    CRASHED = auto()
    MISSING = auto()  # the folder has no pg_control


@dataclass(frozen=True, slots=True)
class LocalNode:
    """What the node's data folder shows."""

    server: ServerState
    system_id: str = ""
    standby: bool = False  # it would start as one
    restoring: bool = False  # it has a recovery.signal
    half_written: bool = False  # by a rejoin that was cut short
    locked: bool = False  # by a rejoin that is at work


@dataclass(frozen=True, slots=True)
class RejoinSituation:
    state: ClusterState
    seen: Mapping[int, Observation]  # the nodes that answer this member
    local: LocalNode
    leased: bool = True
    paused: bool = False
    promotes: bool = True  # greenpool itself does, so the state tells of every promotion beforehand
    may_fail_over: bool = True  # the node has no DISALLOW_TO_FAILOVER
    unfinished: bool = False  # we have begun to work on the node, and may have stopped it ourselves
    started: bool = False  # we have started it since it last served
    unchanged_for: float = 0.0  # seconds since `progress` last changed


@dataclass(frozen=True, slots=True)
class RejoinDecision:
    step: RejoinStep
    reason: str


def progress(node: int, now: RejoinSituation) -> object:
    """A value that changes whenever something moves that a decision waits for."""
    seen = now.seen.get(node)
    replayed = seen.held if seen and seen.in_recovery and not seen.streaming else None
    return now.local.server, now.state.primary, now.state.pending, now.leased, now.paused, seen is None, replayed


def retry_pause(attempts: int) -> float:
    return min(2.0 ** min(attempts - 1, 20), _LONGEST_PAUSE)


def is_kept_out(node: int, state: ClusterState) -> bool:
    return node not in state.attached and state.detachment(node).cause in (Cause.OPERATOR, Cause.NEW)


def decide(node: int, now: RejoinSituation) -> RejoinDecision:
    state, local = now.state, now.local
    if node in state.attached and node in now.seen:
        return RejoinDecision(RejoinStep.NONE, "is in service")
    if is_kept_out(node, state):
        return RejoinDecision(
            RejoinStep.LEAVE, f"is left alone, because it is detached: {state.detachment(node).reason}"
        )
    if local.locked:
        return RejoinDecision(RejoinStep.WAIT, "waits for a rejoin that is at work in its data folder")
    if now.paused:
        return RejoinDecision(RejoinStep.WAIT, "waits for the PAUSE to end")
    if not now.leased:
        return RejoinDecision(RejoinStep.WAIT, "waits until this member has a serving lease")
    if reason := _operators_matter(node, now):
        return RejoinDecision(RejoinStep.LEAVE, f"is left alone, because {reason}")
    return _for_running(node, now) if local.server is ServerState.RUNNING else _for_dead(node, now)


def _operators_matter(node: int, now: RejoinSituation) -> str:
    local, state = now.local, now.state
    if local.server is ServerState.MISSING and not local.half_written:
        return f"its data folder holds no database. `greenpool rejoin {node}` fills it"
    if local.system_id and state.system_id and local.system_id != state.system_id:
        return "its data folder holds another database"
    if local.restoring:
        return "it is being restored from a backup"
    if local.server is ServerState.STOPPING or (local.server is ServerState.STOPPED and not now.unfinished):
        replaced = node in state.fenced and state.primary is not None
        return "it was shut down on purpose. " + (
            f"`greenpool rejoin {node}` makes it a standby" if replaced else "Start it when it is to return"
        )
    return ""


def _for_running(node: int, now: RejoinSituation) -> RejoinDecision:
    state, seen = now.state, now.seen.get(node)
    if node in state.attached:
        return RejoinDecision(RejoinStep.WAIT, "runs, and has yet to answer")
    if not (seen.in_recovery if seen else now.local.standby):
        if seen and state.primary is not None and seen.timeline >= state.timeline:
            return RejoinDecision(
                RejoinStep.LEAVE, "is left alone, because it is a primary that greenpool has not replaced"
            )
        return _rejoin(now, "is an old primary")
    if follows_primary(node, state, Poll(now.seen)):
        if now.started or node in state.fenced or state.detachment(node).cause is Cause.REPLACED:
            return RejoinDecision(RejoinStep.ATTACH, "streams from the primary")
        return RejoinDecision(RejoinStep.WAIT, "streams from the primary, and waits for the leader to attach it")
    replaying = seen.replaying if seen else not now.unfinished
    if replaying or now.unchanged_for < STUCK_STANDBY_SECONDS:
        return RejoinDecision(RejoinStep.WAIT, "runs as a standby, and has yet to stream from the primary")
    return _rejoin(now, "is a standby that does not stream from the primary")


def _for_dead(node: int, now: RejoinSituation) -> RejoinDecision:
    state, local = now.state, now.local
    if now.unchanged_for < DEAD_SECONDS:
        return RejoinDecision(RejoinStep.WAIT, "has just stopped")
    if local.half_written:
        return _rejoin(now, "was left half written by a rejoin")
    if local.standby and not now.unfinished:
        return RejoinDecision(RejoinStep.START_STANDBY, "is a standby that has died")
    if not local.standby and now.promotes and may_run_as_primary(node, state, now.seen):
        stays = state.attached == {node} or not now.may_fail_over
        if stays or (state.primary is None and now.unchanged_for >= STUCK_FAILOVER_SECONDS):
            return RejoinDecision(
                RejoinStep.START_PRIMARY, "is the primary, has died, and no other node can take its place"
            )
        return RejoinDecision(RejoinStep.WAIT, "waits for the failover")
    if node in state.attached:
        return RejoinDecision(RejoinStep.WAIT, "waits to be detached")
    return _rejoin(now, "has an unfinished rejoin" if local.standby else "is an old primary")


def _rejoin(now: RejoinSituation, reason: str) -> RejoinDecision:
    state = now.state
    if state.pending:
        return RejoinDecision(RejoinStep.WAIT, "waits for the change of primary to end")
    primary = None if state.primary is None else now.seen.get(state.primary)
    if primary is None or state.basis is not Basis.ASKED or not timelines.is_current_primary(primary, state):
        return RejoinDecision(RejoinStep.WAIT, "waits for a primary that answers this member")
    if primary.timeline != state.timeline:
        return RejoinDecision(RejoinStep.WAIT, "waits until the primary's timeline is agreed")
    return RejoinDecision(RejoinStep.REJOIN, reason)


def follows_primary(node: int, state: ClusterState, poll: Poll) -> bool:
    seen = poll.standbys().get(node)
    return bool(seen and seen.streaming and state.primary in poll.seen) and not timelines.objection_to(
        node, state, poll
    )


def may_run_as_primary(node: int, state: ClusterState, seen: Mapping[int, Observation]) -> bool:
    """Whether the node is the last one to have been given the writes, and no other has been chosen to follow it."""
    others = [theirs for other, theirs in seen.items() if other != node and theirs.system_id == state.system_id]
    if node in state.fenced or not state.timeline:
        return False
    if any(theirs.timeline > state.timeline or timelines.is_current_primary(theirs, state) for theirs in others):
        return False
    if state.primary is not None:
        return state.primary == node
    if state.detachment(node).cause is not Cause.FAILED and node not in state.attached:
        return False
    if (pending := state.pending) and (pending.started or pending.candidate is not None):
        return pending.started and pending.candidate == node
    return state.last_primary == node


@dataclass(frozen=True, slots=True)
class CommitRules:
    """How a replaced primary has treated the clients that reach it directly, by its configuration."""

    synchronous: bool  # a commit waits for a standby, unless its session says otherwise
    read_only: bool  # as a switchover leaves it


def objection_to_discarding(commits: int, doubt: bool, rewindable: bool, rules: CommitRules) -> str:
    """Why WAL with that many commits, and perhaps more if there is `doubt`, may hold one that was acknowledged.

    `rewindable` speaks of the time until the node was replaced, and `rules` of the time since.
    """
    if not commits and not doubt:
        return ""
    if not rewindable:
        return "nothing proves that the primary has every commit which this node acknowledged"
    if rules.synchronous or (rules.read_only and not commits):
        return ""
    return "its settings let it acknowledge a commit that no standby has"
