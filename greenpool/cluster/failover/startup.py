"""The state that an instance starts with, from what was saved and what the nodes say. No I/O."""

from collections.abc import Collection
from dataclasses import replace

from greenpool.cluster.failover.methods import method_of
from greenpool.cluster.model import safety, timelines
from greenpool.cluster.model.cluster_state import Basis, Cause, ClusterState, Detachment
from greenpool.cluster.model.observation import Poll
from greenpool.config import Settings


def recall(settings: Settings, saved: ClusterState | None, down: Collection[int] | None) -> ClusterState:
    """`down` is what pgpool_status says, which operators edit; None if it is gone or -D was given.

    Even then the database's identity and timeline are kept: many start with -D every time.
    """
    saved = saved or ClusterState()
    nodes = frozenset(settings.backends)
    if down is None:
        known = ClusterState(epoch=saved.epoch, system_id=saved.system_id, timeline=saved.timeline)
        return replace(known, attached=nodes, slots=saved.slots)
    attached = nodes - frozenset(down) or nodes
    listed = Detachment(Cause.NEW, "pgpool_status lists it as down")
    pending, primary = saved.pending, saved.primary
    if pending and not pending.planned and not pending.started and pending.old in attached:
        primary, pending = pending.old, None
    return replace(
        safety.unwatched(saved.only(nodes)),
        primary=primary if primary in attached else None,
        attached=attached,
        absent={node: saved.absent.get(node, listed) for node in nodes - attached},
        pending=pending,
    )


def forget_lost_history(settings: Settings, state: ClusterState, poll: Poll) -> ClusterState:
    """If every node answers and none knows the history that we remember, those servers have been replaced."""
    if len(poll.seen) < len(settings.backends) or not state.system_id:
        return state
    family = [seen for seen in poll.seen.values() if seen.system_id == state.system_id]
    if any(seen.timeline >= state.timeline or not seen.timeline_exact for seen in family):
        return state
    return state.without_history()


def settle(settings: Settings, state: ClusterState, poll: Poll) -> tuple[ClusterState, str]:
    """Choose the primary, and detach the nodes that do not belong with it. Also returns why there is no primary."""
    state = forget_lost_history(settings, state, poll)
    if state.pending:
        return state, ""
    if state.basis is Basis.ASSUMED:
        state = replace(state, primary=None)
    eligible = settings.backends if method_of(settings).external else state.attached
    choice = timelines.review_primary(state, poll, eligible, yields=True)
    state = state.with_primary(choice.node, choice.basis, poll.seen)
    for node in sorted(state.attached & poll.seen.keys() - {state.primary}):
        objection = timelines.objection_to(node, state, poll)
        if objection is None and poll.seen[node].in_recovery:
            state = state.attach(node)  # which lifts its fence
        elif objection and settings.backends[node].allow_failover:
            state = state.detach([node], Cause.REFUSED, method_of(settings).explain(objection))
    return state, choice.reason if choice.node is None else ""
