"""Winds the freshness clock.

We note the time and then ask the primary where its WAL ends. A standby that has replayed that far, on the primary's
timeline, shows everything that was committed before that time.
"""

import contextlib
from collections import deque
from dataclasses import dataclass

import gevent

from greenpool.cluster import questions
from greenpool.cluster.observation import NodeError
from greenpool.cluster.servers import Links
from greenpool.cluster.state import Cluster, guarded

PAUSE = 0.05
_SLOW_PAUSE = 0.5  # for a standby that has not moved in a long while, and after an error
_PATIENT_TRIES = 60
_PUSH_AFTER = 200_000_000  # nanoseconds that WAL may stay unsent before we ask for it to be sent
_KEPT = 1200


class Samples:
    """Times and the primary's positions at them, oldest first. No I/O."""

    def __init__(self) -> None:
        self._samples: deque[tuple[int, int]] = deque()

    @property
    def latest(self) -> tuple[int, int]:
        return self._samples[-1] if self._samples else (0, 0)

    def add(self, time: int, position: int) -> None:
        if self._samples and self._samples[-1][1] == position:
            self._samples.pop()
        elif len(self._samples) >= _KEPT:  # thinned, not cut, so that a standby far behind still advances
            self._samples = deque(list(self._samples)[::2])
        self._samples.append((time, position))

    def fresh_as_of(self, replayed: int) -> int:
        return next((time for time, position in reversed(self._samples) if position <= replayed), 0)


@dataclass(frozen=True, slots=True)
class _Reign:
    """Samples hold for one server as the primary of one timeline."""

    primary: int
    timeline: int
    generation: int
    epoch: int


class Freshness:
    def __init__(self, cluster: Cluster, links: Links) -> None:
        self._cluster, self._links, self._clock = cluster, links, cluster.shared.clock
        self._reign: _Reign | None = None
        self._samples = Samples()
        self._unsent = False  # whether the latest sample lay beyond what the primary had flushed
        self._sampler: gevent.Greenlet[..., None] | None = None
        self._followers: dict[int, gevent.Greenlet[..., None]] = {}

    def run(self) -> None:
        while True:
            guarded(self._turn)
            gevent.sleep(PAUSE if len(self._cluster.nodes) > 1 else 1.0)

    def _turn(self) -> None:
        """Each node is asked by a greenlet of its own, so that a far or hung one delays no other."""
        written = self._clock.latest_write()
        owed = [node for node in self._cluster.record.attached if self._owes(node, written)] if written else []
        reign = self._present_reign() if owed else None
        if reign is None:
            return
        if reign != self._reign:
            self._reign, self._samples, self._unsent = reign, Samples(), False
        if not self._sampler and (self._samples.latest[0] <= written or self._unsent):
            self._sampler = self._cluster.spawn(self._sample, reign, written)
        for node in owed:
            if not self._followers.get(node):
                self._followers[node] = self._cluster.spawn(self._follow, node, reign)

    def _present_reign(self) -> _Reign | None:
        cluster, view = self._cluster, self._cluster.shared.view.read()
        primary = view.node(view.primary)
        balanced = cluster.settings.load_balance_mode and view.balancing
        if not primary or not primary.usable or not balanced or cluster.settings.backend_clustering_mode == "slony":
            return None
        seen = cluster.nodes[primary.id].seen
        timeline = cluster.record.timeline if cluster.asks_roles else seen.timeline if seen else 0
        return _Reign(primary.id, timeline, primary.generation, view.epoch)

    def _owes(self, node: int, written: int) -> bool:
        condition = self._cluster.nodes.get(node)
        if not condition or not condition.reachable or condition.objection or node == self._cluster.record.primary:
            return False
        return node in self._cluster.record.attached and self._clock.fresh(node) <= written

    def _sample(self, reign: _Reign, written: int) -> None:
        link, now, (sampled, _) = self._links[reign.primary], self._clock.now(), self._samples.latest
        try:
            if sampled > written:
                if now - sampled > _PUSH_AFTER:
                    self._unsent = False
                    questions.push_out(link)
                return
            wal = questions.written(link)
        except NodeError:  # the survey and the health check tell of it
            gevent.sleep(_SLOW_PAUSE)
            return
        if reign == self._reign:
            self._samples.add(now, wal.end)
            self._unsent = wal.flushed < wal.end
            self._cluster.last_position = wal.flushed

    def _follow(self, node: int, reign: _Reign) -> None:
        logical = self._cluster.settings.backend_clustering_mode == "logical_replication"
        condition, before, tries = self._cluster.nodes[node], 0, 0
        while self._owes(node, self._clock.latest_write()) and reign == self._present_reign():
            generation, position = condition.generation, 0
            if self._sampler:
                self._sampler.join(PAUSE)
            with contextlib.suppress(NodeError):
                position, timeline = questions.replayed(self._links[node], logical)
                unchanged = generation == condition.generation and reign == self._present_reign()
                if position and unchanged and (logical or timeline == reign.timeline):
                    self._clock.set_fresh(node, max(self._clock.fresh(node), self._samples.fresh_as_of(position)))
            before, tries = position, tries + 1 if position == before else 0
            gevent.sleep(PAUSE if position and tries < _PATIENT_TRIES else _SLOW_PAUSE)
