"""The steps that every method shares: fencing the old primary, taking it back, and finding and setting a new one."""

import logging
import math
from dataclasses import replace

from greenpool.cluster.failover import advice
from greenpool.cluster.failover.actions import (
    AwaitCommand,
    ClearWarning,
    Commit,
    Log,
    PollNodes,
    ReportNoPrimary,
    ResumeListeners,
    RunCommand,
    Steps,
    Wait,
    WatchPrimary,
)
from greenpool.cluster.failover.base import FailoverMethod
from greenpool.cluster.failover.procedure import DecisionContext
from greenpool.cluster.model import reattach, timelines
from greenpool.cluster.model.cluster_state import Basis, Cause, ClusterState, Promotion
from greenpool.cluster.model.observation import Poll
from greenpool.cluster.model.timelines import Selection

PAUSED = "nothing is promoted during a PAUSE"
SWITCHOVER_GRACE = 2.0  # seconds for a promotion to show, after the step that was to make it has ended


def pause_after(seconds: float) -> float:
    """Between polls for a primary: short while clients have only just begun to wait."""
    return 0.05 if seconds < 5 else 0.5


def poll_live_nodes(context: DecisionContext, reason: str) -> PollNodes:
    """Those that are thought to answer, detached ones too: a dead node must not slow the caller's loop."""
    return PollNodes(reason, context.reachable(), [node for node, each in context.health.items() if each.seen])


def is_held_by_pause(context: DecisionContext, state: ClusterState, pending: Promotion) -> bool:
    """A promotion that has begun, or that an operator has asked for, goes on."""
    failed = pending.old is not None and state.detachment(pending.old).cause is Cause.FAILED
    paused = context.observed.paused or None in state.paused
    return paused and failed and pending.candidate is None and not pending.started


def command_for(context: DecisionContext, parameter: str, pending: Promotion) -> RunCommand:
    """fence_command or failover_command, with the nodes that its escapes name."""
    state, old = context.state, pending.old
    sound = [node for node in context.reachable() if not context.health[node].objection]
    new = min(sound, default=state.main) if pending.candidate is None else pending.candidate
    old_main = min(state.attached if old is None else state.attached | {old}, default=None)
    return RunCommand("the primary is to be replaced", -1 if old is None else old, parameter, new, old_main, old)


def fence(context: DecisionContext, pending: Promotion) -> Steps[bool]:
    """Whether the old primary is stopped, as far as fence_command is to see to that."""
    if not context.settings.fence_command or pending.old is None or pending.old in context.observed.spared:
        return True
    if (yield replace(command_for(context, "fence_command", pending), wait=True)) == 0:
        return True
    yield ReportNoPrimary(f"fence_command has not confirmed that node {pending.old} is stopped")
    yield Wait("fence_command failed", 1)
    return False


def await_new_primary(method: FailoverMethod, pending: Promotion) -> Steps[None]:
    """When it is not greenpool that promotes. The failover ends after search_primary_node_timeout."""
    context, limit = method.context, method.context.settings.search_primary_node_timeout
    if not context.asks_roles:
        yield AwaitCommand("the configuration names the next primary", limit or None)
    elif (yield from search(method, pending, limit or math.inf)) or not context.failover:
        return
    else:
        text = f"no node became the primary within search_primary_node_timeout ({limit} s)"
        yield Log(text, logging.ERROR, advice.stuck_failover(type(method), context.state, pending))
    yield Commit("the wait for a new primary is over", lambda state: replace(state, pending=None))


def search(
    method: FailoverMethod, pending: Promotion, seconds: float, while_command_works: bool = False
) -> Steps[bool]:
    """Wait for an attached node to become the primary, by whatever means, and make it ours."""
    context, began = method.context, method.context.now
    while context.asks_roles and context.state.pending and context.observed.leads:
        poll = yield poll_live_nodes(context, "one of them may have been promoted")
        state, command = context.state, context.observed.command
        choice = timelines.choose_primary(state, poll, state.attached)
        if choice.node is None and command and command.status == 0:
            choice = timelines.assume_primary(state, poll) or choice
        if choice.node is not None:
            yield from set_primary(method, choice, poll, pending.old)
            return True
        if not pending.planned and (yield from take_old_primary_back(method, pending)):
            return True
        if context.now >= began + seconds or (while_command_works and command and command.status):
            break
        yield Wait(choice.reason, pause_after(context.now - began))
    return False


def take_old_primary_back(method: FailoverMethod, pending: Promotion, ask: bool = False) -> Steps[bool]:
    """Whether it has returned before anything was promoted, and is the primary again.

    Unless we are to `ask`, the replication check must have seen it first: a dead node must not slow the caller's loop.
    """
    context, old = method.context, pending.old
    if old is None or old not in context.health or pending.started:
        return False
    if context.state.detachment(old).cause is not Cause.FAILED or not (ask or context.health[old].seen):
        return False
    poll = yield PollNodes("the old primary may be back", (), list(context.health))
    return context.state.pending == pending and (yield from restore(method, old, poll))


def restore(method: FailoverMethod, node: int, poll: Poll) -> Steps[bool]:
    """Make a failed primary the primary again, if it is sound and nothing has replaced it."""
    method, context = method.current(), method.context
    before, command = context.state, context.observed.command
    if command and command.status is None:
        return False
    reason = reattach.as_primary(node, before, poll, scripted=method.runs("failover_command"))
    if reason:
        yield Log(f"{context.name(node)} {reason}")
        yield from set_primary(method, Selection(node, reason), poll, node)
        yield from note_attached(method, node, before)
    return bool(reason)


def note_attached(method: FailoverMethod, node: int, before: ClusterState) -> Steps[None]:
    yield ClearWarning("the node is attached", ("attach", node))
    yield from method.after_attach(node, before)


def set_primary(method: FailoverMethod, choice: Selection, poll: Poll, old: int | None) -> Steps[None]:
    """Store the new primary, and see to the nodes that must follow it."""
    method, node = method.current(), choice.node
    assert node is not None
    scripted = node != old and method.runs("follow_primary_command")

    def edit(state: ClusterState) -> ClusterState:
        plan, earlier = state.pending, state.rewindable
        state = replace(state.with_primary(node, choice.basis, poll.seen), pending=None, held=False)
        if plan and plan.proven and plan.candidate == node and plan.old is not None:
            state = replace(state, rewindable=(earlier | {plan.old}) - state.attached)
        if node != old and old not in state.attached and choice.basis is Basis.ASKED:
            state = state.fence(old)
        others = state.attached - {node} if scripted else ()
        return state.detach(others, Cause.REPLACED, "follow_primary_command is to attach it to the new primary")

    if (pending := method.context.state.pending) and pending.planned and node != old:
        yield ResumeListeners("they must listen there before any client commits", node)
    yield Commit(f"node {node} is the primary: {choice.reason}", edit)
    if node == method.context.state.primary and node in poll.primaries():
        yield WatchPrimary("it may be lost before the next replication check", poll.seen[node].position)
    if node != old:
        yield from method.after_new_primary(node, old)


def drop_candidate(node: int) -> Commit:
    """It may come back as a primary, on the very timeline that its replacement is about to take."""
    reason = "its promotion was begun, and not seen to end"

    def edit(state: ClusterState) -> ClusterState:
        state = state.detach([node], Cause.FAILED, reason).fence(node)
        return replace(state, pending=state.pending and replace(state.pending, candidate=None, proven=False))

    return Commit(f"node {node} is detached: {reason}", edit)
