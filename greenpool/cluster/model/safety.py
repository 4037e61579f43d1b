"""Whether promoting a standby may lose more than is allowed, from the state and what the nodes say. No I/O.

What is not known is never taken for zero. Each refusal is a reason that says what greenpool waits for.
"""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field, replace

from greenpool.cluster.model import timelines
from greenpool.cluster.model.cluster_state import Basis, ClusterState
from greenpool.cluster.model.observation import Poll
from greenpool.cluster.model.timelines import Demands, Mismatch, Selection
from greenpool.config import Settings

POSITION_STEPS = 16  # the state's position is renewed each time the primary has written this part of the limit
_LEAST_STEP = 8192


@dataclass(frozen=True, slots=True)
class Limits:
    max_lag: int = 0  # 0 for no limit
    synchronous: bool = True
    lossless: bool = False  # an operator asked for the change, and has accepted no loss
    proof: bool = False  # a standby must have been synchronous

    @classmethod
    def of(cls, settings: Settings, lossless: bool = False, managed: bool = False) -> "Limits":
        synchronous = settings.failover_require_synchronous or lossless
        return cls(settings.failover_max_lag, synchronous, lossless, managed and synchronous)


@dataclass(frozen=True, slots=True)
class Readings:
    """What has been found since clients were kept off the old primary, besides the latest poll."""

    held: Mapping[int, int] = field(default_factory=dict)  # by standbys that may have gone since
    end: int | None = None  # of the old primary's WAL, if it could be asked


def with_position(state: ClusterState, position: int, max_lag: int) -> ClusterState:
    """The state with the serving primary's position, if that has moved far enough to be worth storing."""
    stored = state.evidence.position
    if stored is not None and (not max_lag or abs(position - stored) < max(max_lag // POSITION_STEPS, _LEAST_STEP)):
        return state
    return replace(state, evidence=replace(state.evidence, position=position))


def with_rivals_fenced(state: ClusterState, poll: Poll, paused: bool) -> ClusterState:
    """We have seen a second primary and kept to ours, so its timeline must not win later, as at the next start.

    Under a PAUSE an operator may be changing the primary by hand, so a rival that lacks nothing is let be.
    An attached standby that has followed a rival shows the same timeline, and is fenced too. The fence of an attached
    node ends when it is a standby of our primary again.
    """
    primary = None if state.primary is None else poll.seen.get(state.primary)
    if primary is None or state.basis is not Basis.ASKED or not timelines.is_current_primary(primary, state):
        return state
    for node, seen in poll.seen.items():
        objection = timelines.objection_to(node, state, poll)
        complete = seen.timeline > state.timeline and 0 < primary.held <= (seen.forked or 0)
        if objection and objection.mismatch is Mismatch.OTHER_PRIMARY and not (paused and complete):
            state = state.fence(node)
        elif seen.in_recovery and node in state.attached:
            if objection is None:
                state = state.attach(node)
            elif seen.timeline > primary.timeline > 0 and not paused:
                state = state.fence(node)
    return state


def at_loss(state: ClusterState, position: int | None) -> ClusterState:
    """The state as its primary is taken out. `position` is our last sight of it in this run, if there was one."""
    known = state.evidence
    newest = known.position if position is None else max(position, known.position or 0)
    standbys = state.attached - {state.primary}
    evidence = replace(known, position=newest, lost=state.primary, final=position is not None, standbys=standbys)
    return replace(state, evidence=evidence)


def unwatched(state: ClusterState) -> ClusterState:
    """The lost primary may have run again while nobody looked. A promotion that has begun is finished all the same."""
    if state.pending and state.pending.started:
        return state
    return replace(state, evidence=replace(state.evidence, final=False))


def outdated(state: ClusterState) -> ClusterState:
    """For a state that may not be the latest: since then, commits may have gone on without its synchronous standbys."""
    return state.unproven() if state.managed else state


def as_witnessed(ours: ClusterState, shared: ClusterState, position: int | None) -> ClusterState:
    """A shared state may have lain on disk while all members were down, so we trust only a loss that we witnessed.

    `position` is our own last sight of the primary in this run, if there was one.
    """
    known = shared.evidence
    if not known.final or (ours.evidence.final and ours.evidence.lost == known.lost):
        return shared
    if position is None or ours.primary != known.lost:
        return unwatched(shared)
    return replace(shared, evidence=replace(known, position=max(position, known.position or 0)))


def is_too_short_for_upgrade(node: int, state: ClusterState, poll: Poll, position: int | None) -> bool:
    """Whether the node holds another database, with less WAL than ours. `position` is our last sight of our primary.

    pg_upgrade carries the WAL position forward, and initdb does not.
    """
    held = (seen.held for seen in poll.standbys().values() if timelines.shares_history(seen, state))
    end = max(state.evidence.position or 0, position or 0, *held)
    return poll.seen[node].system_id not in ("", state.system_id) and poll.seen[node].held < end


def choose(
    state: ClusterState, poll: Poll, limits: Limits, readings: Readings, priority: Callable[[int], int] = lambda _: 0
) -> Selection:
    """The standby to promote, or why there is none yet."""
    best = timelines.choose_successor(state, poll, Demands(), priority)
    if best.node is None:
        return best
    reason = risk(best.node, state, poll, limits, readings)
    return Selection(None, reason) if reason else best


def risk(node: int, state: ClusterState, poll: Poll, limits: Limits, readings: Readings) -> str:
    """Why the promotion of that standby may go past the limits, or "" if it cannot."""
    seen = poll.seen[node]
    if newer := _newer_primary(state, poll):
        return newer
    if readings.end is not None:
        behind = readings.end - seen.held
        return f"node {node} lacks {behind} bytes of the primary's WAL" if behind > 0 else ""
    if limits.proof and not state.confirmations:
        why = "no standby was synchronous when the primary was lost, as far as greenpool knows"
        return f"{why}, so node {node} may lack acknowledged commits"
    successors = {other: theirs for other, theirs in poll.standbys().items() if timelines.shares_history(theirs, state)}
    for other in sorted(successors.keys() - {node}):
        if successors[other].replaying and other in state.attached | state.synchronous:
            return f"node {other} is still replaying its WAL, and may hold more than node {node}"
    position = max(state.evidence.position or 0, *(theirs.held for theirs in successors.values()), 0)
    unproven = _unaccounted(node, state, poll, readings)
    known, needed = state.evidence, state.confirmations
    outsiders = known.outsiders + (0 if known.final else known.away_outsiders)
    if limits.synchronous and outsiders and not unproven and outsiders >= needed:
        return "acknowledged commits may be only on a synchronous standby that is not one of greenpool's nodes"
    demands = Demands(position, limits.max_lag, unproven if limits.synchronous else frozenset(), needed - outsiders)
    reason = timelines.shortfall(node, seen.held, demands)
    proven = known.by_default and len(unproven) + outsiders < needed
    if not reason and not proven:
        reason = _without_proof(node, position - seen.held, state, limits)
    return f"node {node} is still replaying its WAL; so far, {reason}" if reason and seen.replaying else reason


def holds_every_commit(node: int, state: ClusterState, poll: Poll, readings: Readings, turned: Set[int]) -> bool:
    """Whether it is proven that the standby has all that the old primary has acknowledged.

    `turned` are the standbys that have left the old primary, and hold no more than this one.
    """
    known = state.evidence
    if readings.end is not None and poll.seen[node].held >= readings.end:
        return True
    others = state.synchronous - {node} - turned
    return known.by_default and len(others | known.away) + known.outsiders + known.away_outsiders < state.confirmations


def _newer_primary(state: ClusterState, poll: Poll) -> str:
    for node, seen in sorted(poll.primaries().items()):
        if (
            node not in state.fenced
            and timelines.is_current_primary(seen, state)
            and seen.timeline > state.timeline > 0
        ):
            return f"node {node} has been promoted already, and is detached; `greenpool attach {node}` takes it"
    return ""


def _unaccounted(node: int, state: ClusterState, poll: Poll, readings: Readings) -> frozenset[int]:
    """The synchronous standbys that may hold a commit which that node lacks.

    While nobody watched the primary, those that were away may have come back and confirmed some.
    """
    held = poll.seen[node].held

    def is_covered(other: int) -> bool:
        seen = poll.seen.get(other)
        if seen is None:
            return readings.held.get(other, held + 1) <= held
        if not seen.in_recovery:
            return seen.timeline < state.timeline
        return not timelines.shares_history(seen, state) or (not seen.replaying and seen.held <= held)

    suspects = state.synchronous | (frozenset() if state.evidence.final else state.evidence.away)
    return frozenset(other for other in suspects - {node} if not is_covered(other))


def _without_proof(node: int, behind: int, state: ClusterState, limits: Limits) -> str:
    """Synchronous replication does not vouch for the node, so all rests on our last sight of the primary."""
    evidence = state.evidence
    if limits.lossless and behind > 0:
        return f"node {node} lacks {behind} bytes of the WAL that the primary was last seen to have"
    if not evidence.final and (limits.max_lag or limits.lossless):
        return f"greenpool was not watching the primary when it was lost, so it cannot tell what node {node} lacks"
    if limits.lossless and node not in evidence.standbys:
        return f"node {node} was detached when the primary was lost, so it may lack the last commits"
    return ""


def still_receiving(before: Poll, after: Poll) -> str:
    """A standby that receives WAL from a primary which we hold to have failed shows that it has not."""
    for node, seen in sorted(after.standbys().items()):
        earlier = before.standbys().get(node)
        if earlier and seen.follows not in after.standbys() and (seen.received or 0) > (earlier.received or seen.held):
            return f"node {node} is still receiving WAL, so the old primary may still be taking writes"
    return ""
