"""Tracks how far each standby has replayed the primary's WAL.

We note the time and then ask the primary where its WAL ends. A standby that has replayed that far, on the primary's
timeline, shows everything that was committed before that time.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import gevent

from greenpool.cluster.context import ClusterContext
from greenpool.cluster.model.observation import NodeError, Refused, Silent, WalEnd
from greenpool.cluster.nodes import queries
from greenpool.cluster.nodes.connections import NodeLink, NodeLinks
from greenpool.cluster.tasks import guarded
from greenpool.ipc.write_times import MAX_AGE
from greenpool.pool.standby_check import APPLIED

T = TypeVar("T")

PAUSE = 0.05
_SLOW_PAUSE = 0.5  # for a standby that has not moved in a long while, and after an error
_PATIENT_TRIES = 60
_KEPT = 1200
# In nanoseconds:
_PUSH_AFTER = 200_000_000  # how long WAL may stay unsent before we ask for it to be sent
_ROUTINE = MAX_AGE // 5  # between samples that no write of ours has called for
_REFUSED_PAUSE = 30_000_000_000  # each try leaves an error in the server's log
_TELL_AFTER = 10_000_000_000  # how long a standby goes without reads before the log says why

_LASTING = ("0A", "42", "55")  # classes of error: not supported, not permitted or not there, not in that state
_REFUSED_HINT = (
    "Let the role of sr_check_user run it, and reload. Where the server allows nobody to, read_your_writes = off "
    "balances reads that may then be stale."
)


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

    def reached(self, replayed: int) -> tuple[int, int]:
        """The latest sample that a standby at this position has replayed."""
        return next((sample for sample in reversed(self._samples) if sample[1] <= replayed), (0, 0))


@dataclass(frozen=True, slots=True)
class _PrimaryEpoch:
    """Samples hold for one server as the primary of one timeline."""

    primary: int
    timeline: int
    generation: int
    epoch: int


class Freshness:
    def __init__(self, cluster: ClusterContext, links: NodeLinks) -> None:
        self._cluster, self._links, self._write_times = cluster, links, cluster.shared.write_times
        self._settings = cluster.settings
        self._primary_epoch: _PrimaryEpoch | None = None
        self._epoch_began = 0
        self._samples = Samples()
        self._unsent: tuple[int, int] | None = None  # the oldest sample that lies beyond what the primary has flushed
        self._primary_stopped = False
        self._refused: dict[tuple[int, object], int] = {}  # when a node may next be asked a question
        self._sampler: gevent.Greenlet[..., None] | None = None
        self._followers: dict[int, gevent.Greenlet[..., None]] = {}

    def run(self) -> None:
        while True:
            guarded(self._turn)
            gevent.sleep(PAUSE if len(self._cluster.nodes) > 1 and not self._cluster.idle else 1.0)

    @property
    def _covers_all(self) -> bool:
        """Whether writes that we do not see count too."""
        return self._cluster.settings.read_your_writes in ("all", "strict")

    def _due(self) -> int:
        """Standbys need asking until they are fresher than this."""
        times, now = self._write_times, self._write_times.now()
        # Under strict the workers ask for themselves. These samples then serve only the catalog and the query cache.
        idle = self._cluster.settings.read_your_writes == "strict" and times.last_question() < now - MAX_AGE
        return max(times.latest_write(), now - _ROUTINE if self._covers_all and not idle else 0)

    def _turn(self) -> None:
        """Each node is asked by a greenlet of its own, so that a far or hung one delays no other."""
        if self._settings is not self._cluster.settings:
            self._settings = self._cluster.settings
            self._refused = dict.fromkeys(self._refused, 0)
        due = 0 if self._cluster.idle else self._due()
        owed = [node for node in self._cluster.state.attached if self._owes(node, due)] if due else []
        primary_epoch = self._present_epoch() if owed else None
        self._set_enough(primary_away=bool(owed) and (primary_epoch is None or self._primary_stopped))
        if primary_epoch is None:
            return
        if primary_epoch != self._primary_epoch:
            self._primary_epoch, self._epoch_began, self._samples, self._unsent = (
                primary_epoch,
                self._write_times.now(),
                Samples(),
                None,
            )
        overdue = self._unsent is not None and self._write_times.now() - self._samples.latest[0] > _PUSH_AFTER
        if not self._sampler and (self._samples.latest[0] <= due or overdue):
            self._sampler = self._cluster.spawn(self._sample, primary_epoch)
        for node in owed:
            if not self._followers.get(node):
                self._followers[node] = self._cluster.spawn(self._follow, node, primary_epoch)

    def _set_enough(self, primary_away: bool) -> None:
        """With the primary away no sample can be taken, and the standbys that were in use go on answering."""
        if not self._covers_all:
            self._write_times.set_enough(1)
        else:
            self._write_times.set_enough(max(self._samples.latest[0] - MAX_AGE, 1) if primary_away else 0)

    def _present_epoch(self) -> _PrimaryEpoch | None:
        cluster, view = self._cluster, self._cluster.shared.view.read()
        primary = view.node(view.primary)
        balanced = cluster.settings.load_balance_mode and view.balancing
        if not primary or not primary.usable or not balanced or cluster.settings.backend_clustering_mode == "slony":
            return None
        seen = cluster.nodes[primary.id].seen
        timeline = cluster.state.timeline if cluster.asks_roles else seen.timeline if seen else 0
        return _PrimaryEpoch(primary.id, timeline, primary.generation, view.epoch)

    def _owes(self, node: int, due: int) -> bool:
        health = self._cluster.nodes.get(node)
        if not health or not health.reachable or health.objection or node == self._cluster.state.primary:
            return False
        return node in self._cluster.state.attached and self._write_times.proven(node) <= due

    def _ask(self, node: int, question: Callable[[NodeLink], T], consequence: str) -> T:
        """A refusal that will not pass by itself is logged once, and the question is then seldom put."""
        cluster, topic = self._cluster, (node, question)
        if self._write_times.now() < self._refused.get(topic, 0):
            raise Refused("has just refused this")
        try:
            answer = question(self._links[node])
        except Refused as error:
            if error.sqlstate[:2] in _LASTING:
                self._refused[topic] = self._write_times.now() + _REFUSED_PAUSE
                cluster.events.warn(topic, f"{consequence}, since {cluster.name(node)} {error}", _REFUSED_HINT)
            raise
        if self._refused.pop(topic, None) is not None:
            cluster.events.clear(topic, f"{cluster.name(node)} answers our questions about its WAL again")
        return answer

    def _sample(self, primary_epoch: _PrimaryEpoch) -> None:
        now = self._write_times.now()
        try:
            wal = self._ask(primary_epoch.primary, queries.wal_end, "reads that must see a write go to the primary")
            self._primary_stopped = False
            if primary_epoch == self._primary_epoch:
                self._samples.add(now, wal.end)
                self._cluster.last_position = wal.flushed
                self._push(primary_epoch.primary, now, wal)
        except NodeError as error:  # the replication check and the health check tell of those that `_ask` does not
            self._primary_stopped = isinstance(error, Silent) and not (error.hung or error.unresolved)
            gevent.sleep(_SLOW_PAUSE)

    def _push(self, primary: int, now: int, wal: WalEnd) -> None:
        """Only when a second look shows the need, since it writes WAL and so could keep an idle primary busy."""
        if self._unsent is None or self._unsent[1] <= wal.flushed:
            self._unsent = (now, wal.end) if wal.flushed < wal.end else None
        elif now - self._unsent[0] > _PUSH_AFTER and not self._cluster.state.held:  # see listen/seal.py
            self._unsent = None
            self._ask(primary, queries.send_wal, "reads may be slow to return to the standbys after a write")

    def _follow(self, node: int, primary_epoch: _PrimaryEpoch) -> None:
        before, tries = 0, 0
        while not self._cluster.idle and self._owes(node, self._due()) and primary_epoch == self._present_epoch():
            if self._sampler:
                self._sampler.join(PAUSE)
            try:
                position = self._advance(node, primary_epoch)
            except NodeError:
                position = 0
            else:
                self._tell_if_unused(node, position)
            before, tries = position, tries + 1 if position == before else 0
            gevent.sleep(PAUSE if position and tries < _PATIENT_TRIES else _SLOW_PAUSE)

    def _advance(self, node: int, primary_epoch: _PrimaryEpoch) -> int:
        """Publish how fresh the standby is, and return its position.

        Workers check each new connection against the published position. A connection from before it was published
        is vouched for by an answer from after, so a higher position takes a second question before it counts.
        """
        asked, position = self._write_times.now(), self._position(node, primary_epoch)
        time, needed = self._samples.reached(position)
        if needed > self._write_times.position(node):
            self._write_times.raise_position(node, needed)
            position = self._position(node, primary_epoch)
        if time and needed <= min(position, self._write_times.position(node)):
            self._write_times.set_fresh(node, max(self._write_times.proven(node), min(time, asked)))
        return position

    def _position(self, node: int, primary_epoch: _PrimaryEpoch) -> int:
        """0 if the node does not follow this primary. A standby that has gone back loses its freshness here."""
        logical = self._cluster.settings.backend_clustering_mode == "logical_replication"
        generation, question = self._links[node].generation, _applied if logical else queries.replayed
        position, timeline = self._ask(node, question, f"node {node} is given no reads that must see a write")
        if generation != self._links[node].generation or primary_epoch != self._present_epoch():
            return 0
        if position < self._write_times.position(node):
            self._write_times.set_fresh(node, 0)
        return position if logical or timeline == primary_epoch.timeline else 0

    def _tell_if_unused(self, node: int, position: int) -> None:
        cluster, topic, now = self._cluster, ("unused", node), self._write_times.now()
        if not self._covers_all or cluster.settings.log_standby_delay == "none":
            return
        if self._write_times.fresh(node):
            cluster.events.clear(topic, f"{cluster.name(node)} keeps up with the primary, and is given reads again")
        elif (
            self._samples.latest[0]
            > now - MAX_AGE
            > max(self._write_times.proven(node), self._epoch_began) + _TELL_AFTER
        ):
            why = f"is more than {MAX_AGE / 1e9:g} s behind" if position else "does not show that it follows"
            hint = "Under read_your_writes = session, it would answer reads that may be stale."
            cluster.events.warn(topic, f"{cluster.name(node)} {why} the primary; it is given no reads", hint)


def _applied(subscriber: NodeLink) -> tuple[int, int]:
    return int(subscriber.query(APPLIED)[0][0] or 0), 0
