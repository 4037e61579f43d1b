"""Taking nodes out of service and back in. Detaching the primary begins a failover, which its method finishes."""

from dataclasses import replace

from greenpool.cluster.failover import primary
from greenpool.cluster.failover.actions import Commit, LockPrimary, Log, StartProcedure, Steps
from greenpool.cluster.failover.methods import method_for
from greenpool.cluster.failover.procedure import DecisionContext
from greenpool.cluster.model import safety
from greenpool.cluster.model.cluster_state import Cause, ClusterState, Promotion


def node_failed(context: DecisionContext, node: int) -> Steps[None]:
    """Enough members have found that the node does not answer."""
    attached = context.state.attached
    if node not in attached or not context.settings.backends[node].allow_failover or context.observed.paused:
        return
    if attached == {node} and not method_for(context).runs("failover_command"):
        yield Log(f"{context.name(node)} stays attached: no node is left to take over", topic=("kept", node))
        return
    silence = context.health[node].silence or "does not answer the other members"
    yield from detach(context, node, Cause.FAILED, f"it {silence}")


def detach(
    context: DecisionContext,
    node: int,
    cause: Cause,
    reason: str,
    successor: int | None = None,
    lossless: bool = False,
    replaced: bool = True,
) -> Steps[None]:
    """Ends once the node is out. Commands and promotion go on in the background.

    A `successor` is promoted whatever it lacks, unless the change is to be `lossless`. A primary that is not to
    be `replaced` leaves no failover pending.
    """
    method = method_for(context)
    replaced = replaced and (method.runs("failover_command") or (context.asks_roles and not method.external))

    def edit(state: ClusterState) -> ClusterState:
        if state.primary != node:
            return state.detach([node], cause, reason)
        state = safety.at_loss(state, context.observed.last_position).detach([node], cause, reason)
        if not replaced:
            return state
        state = state if successor is None else state.attach(successor)
        return replace(state, pending=Promotion(node, successor, lossless=lossless), held=False)

    before = yield Commit(f"node {node} is detached: {reason}", edit)
    if before.primary == node and replaced:
        yield StartProcedure("the primary is detached", finish_failover)
    elif node in before.attached:
        yield from method.after_detach(node, before)


def finish_failover(context: DecisionContext) -> Steps[None]:
    yield LockPrimary("a failover may be pending")
    if pending := context.failover:
        yield from method_for(context).replace_primary(pending, inherited=False)


def attach(context: DecisionContext, node: int, reason: str) -> Steps[None]:
    before = yield Commit(f"node {node} {reason}", lambda state: state.attach(node))
    yield from primary.note_attached(method_for(context), node, before)
