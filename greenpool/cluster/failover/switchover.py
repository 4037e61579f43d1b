"""A planned change of primary, which loses no write and fails no statement."""

import logging
from contextlib import suppress
from dataclasses import replace

from greenpool.cluster.failover import primary, slot_copies
from greenpool.cluster.failover.actions import (
    AwaitReplay,
    AwaitTransactions,
    Commit,
    EndConsumers,
    LockPrimary,
    Log,
    PollNodes,
    ReadWalEnd,
    SealListeners,
    SendWal,
    StartProcedure,
    Steps,
)
from greenpool.cluster.failover.base import NO_SWITCHOVER, FailoverMethod
from greenpool.cluster.failover.methods import method_for
from greenpool.cluster.failover.procedure import DecisionContext
from greenpool.cluster.model import timelines
from greenpool.cluster.model.cluster_state import Cause, ClusterState, Promotion
from greenpool.cluster.model.observation import NodeError, Poll, blaming
from greenpool.errors import UserError


def switch_over(
    context: DecisionContext, target: int | None, why_no_primary: str = "", lose_slots: bool = False
) -> Steps[int]:
    """Returns the new primary. After a UserError, the old one serves again."""
    if context.state.pending or context.observed.locked:
        raise UserError("a failover or switchover is already under way")
    yield LockPrimary("an operator asked for a switchover")
    method = method_for(context)
    try:
        old, new = yield from _plan(method, target, why_no_primary)
        yield from slot_copies.require_survival(method, old, new, lose_slots)
        yield Log(f"switching over from node {old} to node {new}")
        # Most of the way, while no client is kept waiting.
        yield from _catch_up(old, new, context.now + context.settings.switchover_timeout)
        try:
            yield from _switch(method, old, new, lose_slots)
        except UserError:
            yield from _undo(method)
            raise
        if method.moves_slots(context.settings):
            yield StartProcedure("the slots have moved", _end_consumers, (old,))
        return new
    except UserError as error:
        yield Log(f"the switchover was given up: {error}", logging.WARNING)
        serving = "" if context.state.primary is None else f"; node {context.state.primary} is still the primary"
        raise UserError(f"{error}{serving}") from None


def _plan(method: FailoverMethod, target: int | None, why_no_primary: str) -> Steps[tuple[int, int]]:
    context, state = method.context, method.context.state
    old = state.primary
    if not method.promotes and not method.runs("failover_command"):
        raise UserError(NO_SWITCHOVER)
    if old is None:
        raise UserError(f"there is no primary to switch from: {why_no_primary}")
    if not context.settings.backends[old].allow_failover:
        raise UserError(f"node {old} has the flag DISALLOW_TO_FAILOVER")
    if target == old or (target is not None and target not in state.attached):
        raise UserError(f"node {target} is {'the primary already' if target == old else 'not attached'}")
    poll = yield PollNodes("both nodes must be sound", context.reachable())
    new = _favourite(context, poll) if target is None else target
    if new is None:
        raise UserError("no standby can take over")
    for node in (old, new):
        if node not in poll.seen:
            raise UserError(f"node {node} {poll.errors.get(node, 'does not answer')}")
        if objection := timelines.objection_to(node, state, poll):
            raise UserError(f"node {node} {objection.reason}")
    yield from method.check_switchover(new, poll)
    return old, new


def _favourite(context: DecisionContext, poll: Poll) -> int | None:
    """Whichever is chosen gets all the WAL first, so priority comes before how much a standby holds now."""
    state, priority = context.state, timelines.priorities(context.settings)
    sound = [n for n, seen in poll.standbys().items() if seen.streaming and not timelines.objection_to(n, state, poll)]
    top = max(map(priority, sound), default=0)
    best = replace(poll, seen={node: poll.seen[node] for node in sound if priority(node) == top}) if sound else poll
    return timelines.choose_successor(state, best, timelines.Demands()).node


def _switch(method: FailoverMethod, old: int, new: int, lose_slots: bool) -> Steps[None]:
    plan = Promotion(old, new, planned=True)
    started = replace(plan, started=True, proven=method.promotes)  # which keeps all writers off the old primary

    def advance(state: ClusterState, expected: Promotion | None, pending: Promotion) -> ClusterState:
        if state.pending != expected or state.primary != old or new not in state.attached:
            raise UserError("a node was detached meanwhile")
        return replace(state, pending=pending, held=True)

    yield Commit("new transactions must wait", lambda state: advance(state, None, plan), fence=True)
    deadline = method.context.now + method.context.settings.switchover_timeout
    if still_open := (yield AwaitTransactions("they would be cut short", deadline)):
        raise UserError(f"transactions were still open on the primary after switchover_timeout ({still_open})")
    yield from method.prepare_switchover(old, new, deadline)
    yield from _catch_up(old, new, deadline)
    yield from slot_copies.require_survival(method, old, new, lose_slots)  # one may have been made meanwhile
    reason = f"node {new} takes its place in a switchover"
    yield Commit(reason, lambda state: advance(state, plan, started).detach([old], Cause.REPLACED, reason))
    yield SealListeners("nobody can listen on the new primary until it is promoted", new)
    yield from method.promote_in_switchover(started, new)


def _end_consumers(context: DecisionContext, old: int) -> Steps[None]:
    with suppress(NodeError):
        yield EndConsumers("they would wait there for changes that never come", old)


def _catch_up(old: int, new: int, deadline: float) -> Steps[None]:
    reason = "the new primary must have all of the old one's WAL"
    with blaming(old):
        wal = yield ReadWalEnd(reason, old)
        yield SendWal(reason, old)
    with blaming(new):
        behind = yield AwaitReplay(reason, new, wal.end, deadline)
    if behind:
        raise UserError(f"node {new} was still {behind} bytes behind after switchover_timeout")


def resume(method: FailoverMethod, plan: Promotion) -> Steps[None]:
    """Settle a switchover whose leader has gone: forward if the promotion may have begun, and back if not."""
    try:
        if plan.started and plan.candidate is not None:
            # The command of the leader that has gone may yet promote the node.
            if not (yield from primary.search(method, plan, 0 if method.promotes else primary.SWITCHOVER_GRACE)):
                yield from method.promote_in_switchover(plan, plan.candidate)
            return
    except UserError as error:
        yield Log(f"the switchover was given up: {error}", logging.WARNING)
    yield from _undo(method)


def _undo(method: FailoverMethod) -> Steps[None]:
    plan = method.context.state.pending
    if plan is None or not plan.planned or plan.old is None or not method.context.observed.leads:
        return  # the old primary has failed and a failover has taken over, or the next leader sees to it
    old = plan.old

    def edit(state: ClusterState) -> ClusterState:
        if state.pending is None or not state.pending.planned:
            return state
        return replace(state.attach(old), primary=old, pending=None, held=False)

    yield from method.undo_switchover(old)
    yield Commit("the switchover was given up", edit)
