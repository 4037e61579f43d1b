"""The steps that an operator's request ends in, once cluster/operations/ has checked it and any loss is accepted."""

from dataclasses import replace

from greenpool.cluster.failover import primary
from greenpool.cluster.failover.actions import Commit, StartProcedure, Steps
from greenpool.cluster.failover.detach import detach, finish_failover
from greenpool.cluster.failover.methods import method_for, method_of
from greenpool.cluster.failover.procedure import DecisionContext
from greenpool.cluster.model import reattach
from greenpool.cluster.model.auto_rejoin import is_kept_out
from greenpool.cluster.model.cluster_state import Basis, Cause, ClusterState, Detachment, Promotion
from greenpool.cluster.model.observation import Poll
from greenpool.cluster.model.timelines import Selection
from greenpool.config import Settings

_ASKED = "an operator asked for it"


def detach_node(context: DecisionContext, node: int, successor: int | None, accept_loss: bool) -> Steps[None]:
    """`successor` is the standby that the operator was told takes over. If none, one that starts later must not."""
    chooses = method_for(context).promotes
    successor = successor if chooses else None
    lossless, replaced = not accept_loss or successor is None, not chooses or successor is not None
    return detach(context, node, Cause.OPERATOR, _ASKED, successor, lossless, replaced)


def may_come_back(node: int, state: ClusterState, settings: Settings) -> bool:
    """Whether a detached node could return with no operator's word."""
    rejoins = settings.auto_rejoin and node not in state.attached and not is_kept_out(node, state)
    awaited = method_of(settings).promotes and reattach.awaits_rejoin(node, state)
    return rejoins or awaited or reattach.may_return(node, state)


def keep_detached(context: DecisionContext, node: int) -> Steps[None]:
    def edit(state: ClusterState) -> ClusterState:
        if not may_come_back(node, state, context.settings):
            return state
        return replace(state, absent={**state.absent, node: Detachment(Cause.OPERATOR, _ASKED)})

    yield Commit(f"node {node} is not to return by itself", edit)


def attach_primary(context: DecisionContext, node: int, poll: Poll, before: ClusterState) -> Steps[None]:
    yield Commit(_ASKED, lambda state: replace(state.with_primary(node, Basis.ASKED, poll.seen), pending=None))
    yield from primary.note_attached(method_for(context), node, before)


def name_primary(context: DecisionContext, choice: Selection, poll: Poll, old: int | None) -> Steps[None]:
    return primary.set_primary(method_for(context), choice, poll, old)


def promote_standby(context: DecisionContext, node: int, lossless: bool) -> Steps[None]:
    """Begin a failover to the standby that an operator has chosen."""
    reason = f"an operator promoted node {node}"

    def edit(state: ClusterState) -> ClusterState:
        last = None if state.evidence.lost == node else state.evidence.lost
        pending = replace(state.pending or Promotion(last), candidate=node, lossless=lossless, proven=False)
        return replace(state.attach(node), pending=pending)

    if context.state.primary is not None:
        yield from detach(context, context.state.primary, Cause.REPLACED, reason, node, lossless)
    else:
        yield Commit(reason, edit)
        yield StartProcedure(reason, finish_failover)
