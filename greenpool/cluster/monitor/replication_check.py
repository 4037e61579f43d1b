"""The replication check: every node's role, history and lag, and from them which standbys may be read."""

import logging
import math
import time
from collections.abc import Callable

import gevent
import gevent.lock

from greenpool.cluster.model import reattach, timelines
from greenpool.cluster.model.cluster_state import Basis
from greenpool.cluster.model.lag import Lag, LagMeter
from greenpool.cluster.model.observation import NodeError, Observation, Picture, Sender, Silent
from greenpool.cluster.nodes import queries
from greenpool.cluster.nodes.connections import Links
from greenpool.cluster.state import Cluster
from greenpool.cluster.tasks import guarded

log = logging.getLogger(__name__)

_ABSENTEE_PATIENCE = 0.3  # a node that is not serving may not hold up the news of those that are
_HURRY_SECONDS, _HURRIED_PAUSE = 3.0, 0.1  # while the standbys turn to a new primary
_FAILBACK_PAUSE = 10.0
_REFUSAL_GRACE = 5.0  # a primary that hides its position for longer is no longer being watched

Answer = Observation | NodeError


class ReplicationCheck:
    def __init__(self, cluster: Cluster, links: Links, suspect: Callable[[int, str], None]) -> None:
        self._cluster, self._links, self._suspect = cluster, links, suspect
        self._asking: dict[int, tuple[int, gevent.Greenlet[..., Answer]]] = {}  # with the epoch that it began in
        self._meters: dict[int, LagMeter] = {}
        self._measured_against: tuple[int | None, int] = (None, 0)
        self._hurry_until = 0.0
        self._refused_since = math.inf  # by the primary
        self._lock = gevent.lock.Semaphore()

    @property
    def _wanted(self) -> bool:
        settings = self._cluster.settings
        if settings.failover_method == "follow":
            return True
        streaming = settings.backend_clustering_mode == "streaming_replication"
        asked_for = bool(settings.sr_check_user and settings.sr_check_period)
        return streaming and (len(settings.backends) > 1 or asked_for or self._awaits_a_node)

    @property
    def _awaits_a_node(self) -> bool:
        return any(reattach.may_return(node, self._cluster.record) for node in self._cluster.nodes)

    def run(self, act: Callable[[Picture], None]) -> None:
        """`act` is given each picture on the leader."""
        while True:
            self._cluster.survey_due.clear()
            guarded(self._turn, act)
            self._cluster.survey_due.wait(self._pause())

    def _turn(self, act: Callable[[Picture], None]) -> None:
        picture = self.take()
        if picture and self._cluster.dcs.leads:
            act(picture)

    def _pause(self) -> float | None:
        cluster, settings = self._cluster, self._cluster.settings
        period = settings.sr_check_period or None
        if cluster.record.basis is Basis.ASSUMED:
            return min(period or 5.0, 5.0)  # each try leaves a line in the servers' logs
        attached = [cluster.nodes[node] for node in cluster.record.attached]
        doubts = any(node.reachable and (node.objection or not node.vetted) for node in attached)
        if cluster.asks_roles and (doubts or cluster.record.primary is None or cluster.record.basis is Basis.NAMED):
            return _HURRIED_PAUSE if time.monotonic() < self._hurry_until else 1.0
        if cluster.asks_roles and settings.failover_method == "builtin":
            return 1.0  # failover_max_lag is measured against the last look
        if cluster.record.primary is None and self._awaits_a_node:
            return 1.0
        if settings.failover_method == "follow" or any(node.excess for node in attached):
            return 1.0 if period or settings.failover_method == "follow" else _FAILBACK_PAUSE
        return period or (_FAILBACK_PAUSE if settings.auto_failback or self._awaits_a_node else None)

    def take(self, including: int | None = None) -> Picture | None:
        """Ask the nodes and publish the findings. None if there is nothing to ask, or the record changed meanwhile."""
        if not self._wanted:
            return None
        with self._lock:
            record = self._cluster.record
            picture = self._look(including)
            if not self._cluster.record.decides_as(record):
                self._cluster.survey_due.set()
                return None
            self.note(picture)
            self._cluster.publish()
            return picture

    def _look(self, including: int | None) -> Picture:
        cluster, epoch = self._cluster, self._cluster.record.epoch
        serving = {node for node in cluster.record.attached if cluster.nodes[node].reachable or node == including}
        for node in cluster.nodes:
            # An answer that came too late for the last round serves for this one, but only from an absentee.
            if node not in self._asking or node in serving:
                self._asking[node] = (epoch, gevent.spawn(queries.try_to_observe, self._links[node]))
        gevent.joinall([greenlet for _, greenlet in self._asking.values()], _ABSENTEE_PATIENCE)
        gevent.joinall([self._asking[node][1] for node in serving])
        done = {node: self._asking.pop(node) for node, (_, greenlet) in list(self._asking.items()) if greenlet.ready()}
        answers = {node: greenlet.get() for node, (began, greenlet) in done.items() if began == epoch}
        return queries.picture_of({node: answer for node, answer in answers.items() if node in cluster.nodes})

    def note(self, picture: Picture) -> None:
        cluster, record = self._cluster, self._cluster.record
        if record.primary is not None and self._measured_against != (record.primary, record.timeline):
            self._measured_against, self._meters = (record.primary, record.timeline), {}
            self._hurry_until = time.monotonic() + _HURRY_SECONDS
        primary = None if record.primary is None else picture.primaries().get(record.primary)
        if primary and timelines.stands(primary, record):
            cluster.last_position = primary.position
        refused = record.primary in picture.refusing()
        self._refused_since = min(self._refused_since, time.monotonic()) if refused else math.inf
        if time.monotonic() > self._refused_since + _REFUSAL_GRACE:
            cluster.last_position = None
        for node, error in picture.errors.items():
            self._note_error(node, error)
        for node, seen in picture.seen.items():
            condition = cluster.nodes[node]
            condition.seen, condition.answers, condition.vetted = seen, True, True
            cluster.events.clear(("survey", node))
            self._vet(node, picture)
            if primary and seen.in_recovery:
                self._measure(node, primary, seen)
        for node, backend in cluster.settings.backends.items():
            name = backend.application_name
            cluster.nodes[node].sender = primary.senders.get(name, Sender()) if primary and name else Sender()
        if primary:
            cluster.nodes[record.primary or 0].excess = ""

    def _note_error(self, node: int, error: NodeError) -> None:
        cluster, condition = self._cluster, self._cluster.nodes[node]
        condition.seen, condition.answers = None, not isinstance(error, Silent)
        if node not in cluster.record.attached:
            return
        if isinstance(error, Silent):
            if condition.reachable:  # a hang is acted on like a session's error, since sessions cannot tell of one
                self._suspect(node, "lost" if error.hung else "survey")
            return
        cluster.events.warn(("survey", node), f"the replication check failed: {cluster.name(node)} {error}")
        if cluster.settings.delay_threshold or cluster.settings.delay_threshold_by_time:
            condition.excess = "has a lag that cannot be measured"

    def _vet(self, node: int, picture: Picture) -> None:
        cluster, condition = self._cluster, self._cluster.nodes[node]
        objection = timelines.objection_to(node, cluster.record, picture) if cluster.asks_roles else None
        if cluster.record.primary is None and condition.objection and picture.seen[node].in_recovery:
            objection = condition.objection  # with no primary to compare it with, a stray standby is still astray
        condition.objection = objection
        if not objection or node not in cluster.record.attached:
            cluster.events.clear(("objection", node))
        elif not cluster.record.pending and time.monotonic() >= self._hurry_until:
            text = f"{cluster.name(node)} {objection.reason}; it is given no statements"
            cluster.events.warn(("objection", node), text, objection.advice(cluster.settings))

    def _measure(self, node: int, primary: Observation, seen: Observation) -> None:
        cluster, condition, settings = self._cluster, self._cluster.nodes[node], self._cluster.settings
        sender = primary.senders.get(settings.backends[node].application_name or "\0", Sender())
        lag = self._meters.setdefault(node, LagMeter()).measure(time.monotonic(), primary, seen, sender)
        was, condition.lag = condition.excess, lag
        measuring = settings.sr_check_period or settings.failover_method == "follow"
        excess = lag.excess(settings.delay_threshold, settings.delay_threshold_by_time)
        condition.excess = excess if measuring or lag.stalled else ""
        if node in cluster.record.attached and not condition.objection:
            self._tell_lag(node, lag, was, condition.excess)

    def _tell_lag(self, node: int, lag: Lag, was: str, excess: str) -> None:
        cluster, when = self._cluster, self._cluster.settings.log_standby_delay
        if when == "none":
            return
        if excess and not was:
            cluster.events.tell(f"{cluster.name(node)} {excess}; it is given no reads", logging.WARNING)
        elif was and not excess:
            cluster.events.tell(f"{cluster.name(node)} has caught up, and is given reads again")
        elif when == "always" and lag.bytes:
            log.info("%s is %d bytes and %.3f s behind the primary", cluster.name(node), lag.bytes, lag.seconds)
