"""What an operator's attach, detach or promote would promote and discard, told before it is done. No I/O."""

from dataclasses import dataclass, replace

from greenpool.cluster.failover.methods import manages_synchrony, method_of
from greenpool.cluster.model import reattach, safety, standby_names, timelines
from greenpool.cluster.model.cluster_state import Cause, ClusterState
from greenpool.cluster.model.observation import Poll
from greenpool.cluster.model.timelines import Demands
from greenpool.config import Settings


@dataclass(frozen=True, slots=True)
class Forecast:
    effect: str
    loss: str = ""  # why commits may be lost; if so, the operator must accept that
    successor: int | None = None  # the standby that is to be promoted


@dataclass(frozen=True, slots=True)
class Situation:
    settings: Settings
    state: ClusterState
    poll: Poll  # of every node that answers
    position: int | None = None  # our last sight of the primary in this run

    @property
    def old(self) -> int | None:
        """The primary, or the one that a failover is to replace."""
        state = self.state
        if state.pending and state.pending.old is not None:
            return state.pending.old
        return state.evidence.lost if state.primary is None else state.primary

    @property
    def end(self) -> int | None:
        """Where that primary's WAL ends, if it answers."""
        seen = None if self.old is None else self.poll.seen.get(self.old)
        return seen.position if seen and timelines.is_current_primary(seen, self.state) else None


def detach(node: int, now: Situation) -> Forecast:
    settings, state = now.settings, now.state
    if node != state.primary:
        last = state.attached == {node}
        return Forecast(f"node {node} gets no more statements" + (", and no node is left to serve" if last else ""))
    stop = f"writes stop until node {node} is attached again or another node becomes the primary"
    after = replace(state, attached=state.attached - {node})
    if not timelines.asks_roles(settings):
        successor = timelines.fixed_primary(settings, after)
        return Forecast(stop if successor is None else f"node {successor} takes the writes in place of node {node}")
    scripted = method_of(settings).has_command(settings, "failover_command")
    if not after.attached:
        return Forecast(f"no other node is attached, so none can take over: {stop}")
    if not scripted and not method_of(settings).promotes:
        return Forecast(f"greenpool promotes nothing under these settings: {stop}")
    if scripted:
        offered = min(after.attached & now.poll.seen.keys() or after.attached)
        return _promotion(offered, now, f"failover_command runs, and is offered node {offered} as the new primary")
    best = timelines.choose_successor(after, now.poll, Demands(), timelines.priorities(settings)).node
    if best is None:
        return Forecast(f"no standby answers, so none can take over now: {stop}")
    return _promotion(best, now, f"node {best} is promoted in place of node {node}")


def promote(node: int, now: Situation) -> Forecast:
    instead = "" if now.old in (None, node) else f" in place of node {now.old}"
    if node in now.poll.primaries():
        return Forecast(f"node {node} becomes the primary{instead}", _left_behind(node, now))
    verb = "promoted" if method_of(now.settings).promotes else "labelled the primary"
    return _promotion(node, now, f"node {node} is {verb}{instead}")


def attach(node: int, now: Situation) -> Forecast:
    state, poll = now.state, now.poll
    plain = Forecast(f"node {node} gets statements again")
    if not timelines.asks_roles(now.settings):
        return plain
    if state.primary is None and node in poll.primaries():
        return Forecast(f"node {node} becomes the primary", _left_behind(node, now))
    lost = state.primary is not None and state.primary not in poll.seen.keys() | set(poll.refusing())
    failing = lost or (state.pending is not None and not state.pending.planned and not state.pending.started)
    if not method_of(now.settings).promotes or not failing:
        return plain
    best = timelines.choose_successor(state.attach(node), poll, Demands(), timelines.priorities(now.settings)).node
    if node in poll.seen and best != node:
        return plain
    return _promotion(node, now, f"there is no primary, so node {node} is promoted once it is attached")


def accept_primary(node: int, now: Situation) -> Forecast:
    """For a primary with a new system identifier, as pg_upgrade gives it."""
    effect = f"node {node} becomes the primary, and the nodes that hold the former database are detached"
    for other, theirs in sorted(now.poll.primaries().items()):
        if other != node and timelines.is_current_primary(theirs, now.state):
            return Forecast(effect, f"node {other} is a primary of the former database, and may have later commits")
    if node not in now.poll.primaries():
        return Forecast(effect, f"node {node} does not answer as a primary, so what it holds is unknown")
    if safety.is_too_short_for_upgrade(node, now.state, now.poll, now.position):
        loss = f"node {node} has less WAL than the former database, so it is no upgrade of that one's latest state"
        successor = timelines.choose_successor(now.state, now.poll, Demands()).node
        return Forecast(effect, loss if successor is None else f"{loss}, and node {successor} may hold the only copy")
    if now.old not in (None, node) or node in now.state.fenced:
        return Forecast(effect, f"node {node} was not the last primary, so the former database may have later commits")
    return Forecast(effect)


def _promotion(node: int, now: Situation, effect: str) -> Forecast:
    state, seen = now.state, now.poll.seen.get(node)
    if seen is None:
        return Forecast(effect, f"node {node} cannot be asked how much of the primary's WAL it has")
    if not seen.in_recovery:
        return Forecast(effect, _left_behind(node, now))
    if state.primary is not None:
        state = safety.at_loss(state, now.position)
    managed = manages_synchrony(now.settings)
    limits, readings = safety.Limits.of(now.settings, True, managed), safety.Readings(end=now.end)
    loss = safety.risk(node, state, now.poll, limits, readings)
    if not timelines.shares_history(seen, state):
        loss = f"node {node} is on timeline {seen.timeline}, and the primary's commits are on {state.timeline}"
    left = len((state.attached & now.poll.standbys().keys()) - {node})
    needed = int(managed and now.settings.synchronous_mode == "strict")
    needed = needed if standby_names.is_ours(seen.standby_names) else seen.confirmations or needed
    if seen.waits and needed > left:
        effect += f"; its commits will wait, since it needs {needed} synchronous standbys and has {left}"
    return Forecast(effect, loss, node)


def _left_behind(node: int, now: Situation) -> str:
    """The node is out of recovery already. What has the cluster's own primary taken that it lacks?"""
    state, seen = now.state, now.poll.seen[node]
    if objection := timelines.objection_to(node, replace(state, primary=None), now.poll):
        return f"node {node} {objection.reason}"
    if now.old in (None, node) and (missing := reattach.missing_wal(node, state, now.poll)):
        return f"node {node} {missing}"
    if node == now.old:
        detachment = state.absent.get(node)
        return (
            f"node {node} was refused: {detachment.reason}" if detachment and detachment.cause is Cause.REFUSED else ""
        )
    measurable = now.end is not None and seen.forked is not None and node in state.attached
    if node in state.fenced and not measurable:
        return f"another primary has taken writes since node {node} left the cluster"
    if now.end is not None and now.end > (seen.forked or 0):
        return f"node {now.old} is still a primary, and has written WAL that node {node} never received"
    return ""
