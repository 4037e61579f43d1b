"""The replication check: every node's role, history and lag, and from them which standbys may be read."""

import logging
import math
import time
from collections.abc import Callable

import gevent
import gevent.lock

from greenpool.cluster.context import ClusterContext
from greenpool.cluster.model import reattach, timelines
from greenpool.cluster.model.cluster_state import Basis
from greenpool.cluster.model.lag import Lag, LagMeter
from greenpool.cluster.model.observation import NodeError, Observation, Poll, Sender, Silent
from greenpool.cluster.nodes import queries
from greenpool.cluster.nodes.connections import NodeLinks
from greenpool.cluster.tasks import guarded

log = logging.getLogger(__name__)

_IDLE_NODE_PATIENCE = 0.3  # a node that is not serving may not hold up the news of those that are
_HURRY_SECONDS, _HURRIED_PAUSE = 3.0, 0.1  # while the standbys turn to a new primary
_FAILBACK_PAUSE = 10.0
_REFUSAL_GRACE = 5.0  # a primary that hides its position for longer is no longer being watched

Answer = Observation | NodeError


class ReplicationCheck:
    def __init__(self, cluster: ClusterContext, links: NodeLinks, suspect: Callable[[int, str], None]) -> None:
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
        if self._cluster.method.external:
            return True
        streaming = settings.backend_clustering_mode == "streaming_replication"
        asked_for = bool(settings.sr_check_user and settings.sr_check_period) and not self._cluster.of_entries
        return streaming and (len(settings.backends) > 1 or asked_for or self._awaits_a_node)

    @property
    def _awaits_a_node(self) -> bool:
        return any(reattach.may_return(node, self._cluster.state) for node in self._cluster.nodes)

    def run(self, act: Callable[[Poll], None]) -> None:
        """`act` is given each poll on the leader."""
        while True:
            self._cluster.check_due.clear()
            guarded(self._turn, act)
            self._cluster.check_due.wait(self._pause())

    def _turn(self, act: Callable[[Poll], None]) -> None:
        poll = self.take()
        if poll and self._cluster.dcs.leads:
            act(poll)

    def _pause(self) -> float | None:
        cluster, settings = self._cluster, self._cluster.settings
        period = settings.sr_check_period or None
        if cluster.state.basis is Basis.ASSUMED:
            return min(period or 5.0, 5.0)  # each try leaves a line in the servers' logs
        attached = [cluster.nodes[node] for node in cluster.state.attached]
        doubts = any(node.reachable and (node.objection or not node.compared) for node in attached)
        if cluster.asks_roles and (doubts or cluster.state.primary is None or cluster.state.basis is Basis.NAMED):
            return _HURRIED_PAUSE if time.monotonic() < self._hurry_until else 1.0
        if cluster.asks_roles and cluster.method.promotes:
            return 1.0  # failover_max_lag is measured against the last look
        if cluster.state.primary is None and self._awaits_a_node:
            return 1.0
        if cluster.idle:
            return period or _FAILBACK_PAUSE
        if cluster.method.external or any(node.excess for node in attached):
            return 1.0 if period or cluster.method.external else _FAILBACK_PAUSE
        return period or (_FAILBACK_PAUSE if settings.auto_failback or self._awaits_a_node else None)

    def take(self, including: int | None = None) -> Poll | None:
        """Ask the nodes and publish the findings. None if there is nothing to ask, or the state changed meanwhile."""
        if not self._wanted:
            return None
        with self._lock:
            state = self._cluster.state
            poll = self._look(including)
            if not self._cluster.state.decides_as(state):
                self._cluster.check_due.set()
                return None
            self.note(poll)
            self._cluster.publish()
            return poll

    def _look(self, including: int | None) -> Poll:
        cluster, epoch = self._cluster, self._cluster.state.epoch
        serving = {node for node in cluster.state.attached if cluster.nodes[node].reachable or node == including}
        for node in cluster.nodes:
            # An answer that came too late for the last round serves for this one, unless its node is serving.
            if node not in self._asking or node in serving:
                self._asking[node] = (epoch, gevent.spawn(queries.try_to_observe, self._links[node]))
        gevent.joinall([greenlet for _, greenlet in self._asking.values()], _IDLE_NODE_PATIENCE)
        gevent.joinall([self._asking[node][1] for node in serving])
        done = {node: self._asking.pop(node) for node, (_, greenlet) in list(self._asking.items()) if greenlet.ready()}
        answers = {node: greenlet.get() for node, (began, greenlet) in done.items() if began == epoch}
        return queries.poll_of({node: answer for node, answer in answers.items() if node in cluster.nodes})

    def note(self, poll: Poll) -> None:
        cluster, state = self._cluster, self._cluster.state
        if state.primary is not None and self._measured_against != (state.primary, state.timeline):
            self._measured_against, self._meters = (state.primary, state.timeline), {}
            self._hurry_until = time.monotonic() + _HURRY_SECONDS
        primary = None if state.primary is None else poll.primaries().get(state.primary)
        if primary and timelines.is_current_primary(primary, state):
            cluster.last_position = primary.position
        refused = state.primary in poll.refusing()
        self._refused_since = min(self._refused_since, time.monotonic()) if refused else math.inf
        if time.monotonic() > self._refused_since + _REFUSAL_GRACE:
            cluster.last_position = None
        for node, error in poll.errors.items():
            self._note_error(node, error)
        for node, seen in poll.seen.items():
            cluster.nodes[node].note_answer(node, poll, state, cluster.settings)
            cluster.events.clear(("replication check", node))
            self._tell_objection(node)
            if primary and seen.in_recovery:
                self._measure(node, primary, seen)
        for node, backend in cluster.settings.backends.items():
            name = backend.application_name
            cluster.nodes[node].sender = primary.senders.get(name, Sender()) if primary and name else Sender()
        if primary:
            cluster.nodes[state.primary or 0].excess = ""

    def _note_error(self, node: int, error: NodeError) -> None:
        cluster, health = self._cluster, self._cluster.nodes[node]
        health.seen, health.answers = None, not isinstance(error, Silent)
        if node not in cluster.state.attached:
            return
        if isinstance(error, Silent):
            if health.reachable:  # a hang is acted on like a session's error, since sessions cannot tell of one
                self._suspect(node, "lost" if error.hung else "replication check")
            return
        cluster.events.warn(("replication check", node), f"the replication check failed: {cluster.name(node)} {error}")
        if cluster.settings.delay_threshold or cluster.settings.delay_threshold_by_time:
            health.excess = "has a lag that cannot be measured"

    def _tell_objection(self, node: int) -> None:
        cluster, objection = self._cluster, self._cluster.nodes[node].objection
        if not objection or node not in cluster.state.attached:
            cluster.events.clear(("objection", node))
        elif not cluster.state.pending and time.monotonic() >= self._hurry_until:
            text = f"{cluster.name(node)} {objection.reason}; it is given no statements"
            cluster.events.warn(("objection", node), text, cluster.method.remedy(objection))

    def _measure(self, node: int, primary: Observation, seen: Observation) -> None:
        cluster, health, settings = self._cluster, self._cluster.nodes[node], self._cluster.settings
        sender = primary.senders.get(settings.backends[node].application_name or "\0", Sender())
        lag = self._meters.setdefault(node, LagMeter()).measure(time.monotonic(), primary, seen, sender)
        was, health.lag = health.excess, lag
        if lag.replay_stopped and node in cluster.state.attached:
            hint = "On that server, look at pg_is_wal_replay_paused(), and for a query that conflicts with recovery."
            cluster.events.warn(("replay", node), f"{cluster.name(node)} has stopped replaying WAL", hint)
        else:
            cluster.events.clear(
                ("replay", node), "" if lag.replay_stopped else f"{cluster.name(node)} replays WAL again"
            )
        measuring = settings.sr_check_period or cluster.method.external
        excess = lag.excess(settings.delay_threshold, settings.delay_threshold_by_time)
        health.excess = excess if measuring or lag.stalled else ""
        if node in cluster.state.attached and not health.objection:
            self._tell_lag(node, lag, was, health.excess)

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
