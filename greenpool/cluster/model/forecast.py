"""What an operator's attach, detach or promote would promote and discard, told before it is done. No I/O."""

from dataclasses import dataclass, replace

from greenpool.cluster.model import reattach, safety, timelines
from greenpool.cluster.model.cluster_state import Cause, ClusterState
from greenpool.cluster.model.observation import Picture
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
    record: ClusterState
    picture: Picture  # of every node that answers
    position: int | None = None  # our last sight of the primary in this run

    @property
    def old(self) -> int | None:
        """The primary, or the one that a failover is to replace."""
        record = self.record
        if record.pending and record.pending.old is not None:
            return record.pending.old
        return record.evidence.lost if record.primary is None else record.primary

    @property
    def end(self) -> int | None:
        """Where that primary's WAL ends, if it answers."""
        seen = None if self.old is None else self.picture.seen.get(self.old)
        return seen.position if seen and timelines.stands(seen, self.record) else None


def detach(node: int, now: Situation) -> Forecast:
    settings, record = now.settings, now.record
    if node != record.primary:
        last = record.attached == {node}
        return Forecast(f"node {node} gets no more statements" + (", and no node is left to serve" if last else ""))
    stop = f"writes stop until node {node} is attached again or another node becomes the primary"
    after = replace(record, attached=record.attached - {node})
    if not timelines.asks_roles(settings):
        heir = timelines.fixed_primary(settings, after)
        return Forecast(stop if heir is None else f"node {heir} takes the writes in place of node {node}")
    scripted = settings.failover_method == "command" and bool(settings.failover_command)
    if not after.attached:
        return Forecast(f"no other node is attached, so none can take over: {stop}")
    if not scripted and settings.failover_method != "builtin":
        return Forecast(f"greenpool promotes nothing under these settings: {stop}")
    if scripted:
        offered = min(after.attached & now.picture.seen.keys() or after.attached)
        return _promotion(offered, now, f"failover_command runs, and is offered node {offered} as the new primary")
    best = timelines.choose_successor(after, now.picture, Demands()).node
    if best is None:
        return Forecast(f"no standby answers, so none can take over now: {stop}")
    return _promotion(best, now, f"node {best} is promoted in place of node {node}")


def promote(node: int, now: Situation) -> Forecast:
    instead = "" if now.old in (None, node) else f" in place of node {now.old}"
    if node in now.picture.primaries():
        return Forecast(f"node {node} becomes the primary{instead}", _left_behind(node, now))
    verb = "promoted" if now.settings.failover_method == "builtin" else "labelled the primary"
    return _promotion(node, now, f"node {node} is {verb}{instead}")


def attach(node: int, now: Situation) -> Forecast:
    record, picture = now.record, now.picture
    plain = Forecast(f"node {node} gets statements again")
    if not timelines.asks_roles(now.settings):
        return plain
    if record.primary is None and node in picture.primaries():
        return Forecast(f"node {node} becomes the primary", _left_behind(node, now))
    lost = record.primary is not None and record.primary not in picture.seen.keys() | set(picture.refusing())
    failing = lost or (record.pending is not None and not record.pending.planned and not record.pending.started)
    if now.settings.failover_method != "builtin" or not failing:
        return plain
    best = timelines.choose_successor(record.attach(node), picture, Demands()).node
    if node in picture.seen and best != node:
        return plain
    return _promotion(node, now, f"there is no primary, so node {node} is promoted once it is attached")


def accept_primary(node: int, now: Situation) -> Forecast:
    """For a primary with a new system identifier, as pg_upgrade gives it."""
    effect = f"node {node} becomes the primary, and the nodes that hold the former database are detached"
    for other, theirs in sorted(now.picture.primaries().items()):
        if other != node and timelines.stands(theirs, now.record):
            return Forecast(effect, f"node {other} is a primary of the former database, and may have later commits")
    seen = now.picture.primaries().get(node)
    if seen is None:
        return Forecast(effect, f"node {node} does not answer as a primary, so what it holds is unknown")
    # pg_upgrade carries the position forward, and initdb does not.
    if seen.held < safety.known_end(now.record, now.picture, now.position):
        loss = f"node {node} has less WAL than the former database, so it is no upgrade of that one's latest state"
        heir = timelines.choose_successor(now.record, now.picture, Demands()).node
        return Forecast(effect, loss if heir is None else f"{loss}, and node {heir} may hold the only copy")
    if now.old not in (None, node) or node in now.record.fenced:
        return Forecast(effect, f"node {node} was not the last primary, so the former database may have later commits")
    return Forecast(effect)


def _promotion(node: int, now: Situation, effect: str) -> Forecast:
    record, seen = now.record, now.picture.seen.get(node)
    if seen is None:
        return Forecast(effect, f"node {node} cannot be asked how much of the primary's WAL it has")
    if not seen.in_recovery:
        return Forecast(effect, _left_behind(node, now))
    if record.primary is not None:
        record = safety.at_loss(record, now.position)
    limits, readings = safety.Limits.of(now.settings, lossless=True), safety.Readings(end=now.end)
    loss = safety.risk(node, record, now.picture, limits, readings)
    if not timelines.is_heir(seen, record):
        loss = f"node {node} is on timeline {seen.timeline}, and the primary's commits are on {record.timeline}"
    left = len((record.attached & now.picture.standbys().keys()) - {node})
    if seen.waits and seen.confirmations > left:
        effect += f"; its commits will wait, since it needs {seen.confirmations} synchronous standbys and has {left}"
    return Forecast(effect, loss, node)


def _left_behind(node: int, now: Situation) -> str:
    """The node is out of recovery already. What has the cluster's own primary taken that it lacks?"""
    record, seen = now.record, now.picture.seen[node]
    if objection := timelines.objection_to(node, replace(record, primary=None), now.picture):
        return f"node {node} {objection.reason}"
    if now.old in (None, node) and (missing := reattach.missing_wal(node, record, now.picture)):
        return f"node {node} {missing}"
    if node == now.old:
        absence = record.absent.get(node)
        return f"node {node} was refused: {absence.reason}" if absence and absence.cause is Cause.REFUSED else ""
    measurable = now.end is not None and seen.forked is not None and node in record.attached
    if node in record.fenced and not measurable:
        return f"another primary has taken writes since node {node} left the cluster"
    if now.end is not None and now.end > (seen.forked or 0):
        return f"node {now.old} is still a primary, and has written WAL that node {node} never received"
    return ""
