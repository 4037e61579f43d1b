"""What an operator is told to do while no primary serves. The way that loses nothing always comes first."""

from collections.abc import Mapping

from greenpool.cluster.failover.base import FailoverMethod
from greenpool.cluster.model import safety, timelines
from greenpool.cluster.model.cluster_state import Cause, ClusterState, Promotion
from greenpool.cluster.model.health import NodeHealth
from greenpool.cluster.model.observation import Poll
from greenpool.cluster.model.timelines import Mismatch


def _see_promote(node: int | str) -> str:
    return f"see `greenpool promote {node} --dry-run`"


def _how_to_promote(method: type[FailoverMethod], node: int | str) -> str:
    return _see_promote(node) if method.promotes else f"promote {'a standby' if node == 'N' else 'that server'} by hand"


def last_resort(method: type[FailoverMethod], node: int | None) -> str:
    """A further sentence, on giving the primary up for that node."""
    return "" if node is None or method.external else f" Only if the primary is stopped for good, {_see_promote(node)}."


def best_replacement(health: Mapping[int, NodeHealth], primary: int | None) -> int | None:
    """Of the other nodes that answer with our database, attached or not, the one with the latest WAL."""
    able = {
        node: (each.seen.timeline, each.seen.held)
        for node, each in sorted(health.items())
        if node != primary and each.seen and not (each.objection and each.objection.mismatch is Mismatch.OTHER_DATABASE)
    }
    return max(able, key=able.__getitem__, default=None)


def stuck_failover(method: type[FailoverMethod], state: ClusterState, pending: Promotion) -> str:
    old = pending.old
    if old is None or pending.started:
        return ""
    if state.detachment(old).cause is Cause.FAILED:
        back = f"Node {old} returns by itself when it answers"
    else:
        back = f"`greenpool attach {old}` makes node {old} the primary again"
    return f"{back}. Only if it is stopped for good, {_how_to_promote(method, 'N')}."


def other_primaries(
    method: type[FailoverMethod], state: ClusterState, health: Mapping[int, NodeHealth], position: int | None
) -> str:
    """Sentences to follow the reason why there is no primary, on nodes that look like one and are not used."""
    last = state.last_primary
    if last is not None and state.detachment(last).cause is Cause.REFUSED:
        text = f"Node {last} was refused, because {state.detachment(last).reason}"
        return f". {text}. Promoting a standby may keep more commits than attaching it"
    poll = Poll({node: each.seen for node, each in health.items() if each.seen})
    if rivals := poll.primaries().keys() & state.attached & state.fenced:
        text = f"Node {min(rivals)} left recovery while another node was the primary, and may lack commits"
        return f". {text}: {_see_promote(min(rivals))}"
    successor = timelines.choose_successor(state, poll, timelines.Demands()).node
    for node in sorted(poll.primaries()):
        if successor is not None and safety.is_too_short_for_upgrade(node, state, poll, position):
            step = f"To go on with node {successor}'s data, {_how_to_promote(method, successor)}"
            return f". Node {node} has too little WAL to be an upgrade. {step}"
    return ""
