"""Asks the servers what the read index (relay/read_index.py) needs to know, and finds the standbys that are late.

It runs in the relay's loop. Each turn takes the answers that have come, sends the questions that are due, and sets a
timer for the next thing that will be.
"""

import logging
from collections.abc import Callable

from greenpool.config import Config
from greenpool.ipc.memory import Shared
from greenpool.ipc.view import ClusterView
from greenpool.native.timer import new_timer, set_timer
from greenpool.pool.pool import SECOND
from greenpool.pool.standby_check import APPLIED
from greenpool.pool.wal_link import WalLink
from greenpool.relay.read_index import ReadIndex
from greenpool.sql.wal import REPLAYED, end_of_wal
from greenpool.transport.channel import Actor, ListeningChannel, Loop

log = logging.getLogger(__name__)

_MILLISECOND = SECOND // 1000
_ASK_EVERY = 520_000  # nanoseconds, over all workers. With the control process's own, that is under 2,000 a second
_POLL_EVERY, _POLL_LATE_EVERY = _MILLISECOND // 4, 20 * _MILLISECOND  # of a standby that is behind
_PRIMARY_PATIENCE = SECOND
_LOGIN_PATIENCE, _ANSWER_PATIENCE = 100 * _MILLISECOND, 5 * _MILLISECOND  # with a standby
_IN_USE_FOR = SECOND // 10  # after its last read, a standby is still asked whenever the primary has moved on
_CLOSE_AFTER = 5 * SECOND  # an idle connection would stand in the way of a smart shutdown or a DROP DATABASE
_WARN_EVERY = 60 * SECOND
# The snapshot is taken first, so every commit that it shows lies below the insert position.
_WAL_END = """
SELECT pg_current_snapshot(), pg_current_wal_insert_lsn() - '0/0', pg_current_wal_flush_lsn() - '0/0',
       left(pg_walfile_name(pg_current_wal_insert_lsn()), 8)"""
_HINT = "The question is asked as sr_check_user. With read_your_writes = off, standbys answer reads that may be stale."


class ReadIndexClient(Actor):
    def __init__(
        self, config: Config, shared: Shared, loop: Loop, index: ReadIndex, reroute: Callable[[], None]
    ) -> None:
        Actor.__init__(self)
        self._config, self._shared, self._loop, self._index, self._reroute = config, shared, loop, index, reroute
        self._view = ClusterView()
        self._primary = WalLink(loop, self, shared.clock.now, _WAL_END)
        self._standbys: dict[int, WalLink] = {}
        self._timer: ListeningChannel | None = None
        self._due = self._turn = 0  # when the timer is to ring, and when this worker may ask the primary
        self._snapshot, self._committed, self._timeline = b"", 0, 0  # as the primary last gave them
        self._warned: dict[int | None, int] = {}
        self.late: set[int] = set()  # the standbys that are not worth waiting for
        self.has_primary = True  # False while it cannot be asked

    def reset(self, config: Config, view: ClusterView) -> None:
        """After a reload, or a change of the nodes."""
        self._config, self._view = config, view
        for link in (self._primary, *self._standbys.values()):
            link.close()
        self._primary.problem, self._primary.retry_at = "", 0
        self._standbys.clear()
        self.late.clear()
        self.has_primary = True
        self._forget()

    def tidy(self, now: int) -> None:
        for link in (self._primary, *self._standbys.values()):
            if link.is_open and not link.is_asking and now - max(link.asked, link.opened) > _CLOSE_AFTER:
                link.close()

    def run(self) -> int:
        now, due = self._shared.clock.now(), self._due
        self._due = 0
        learnt = self._hear_primary(now)
        self._ask_primary(now)
        for node in self._index.standbys:
            learnt |= self._follow_standby(node, now)
        if self._due != due or 0 < due <= now:
            self._set_timer()
        if learnt:
            self._wake()
        return 0

    def crashed(self, error: Exception) -> None:
        log.error("internal error while asking for WAL positions", exc_info=error)
        self.reset(self._config, self._view)
        self._primary.fail(error)
        self._lose_primary()
        self._due = 0
        self._set_timer()

    def _hear_primary(self, now: int) -> bool:
        link = self._primary
        row = link.take_answer()
        if row is None:
            return False
        snapshot, insert, flushed, timeline = (value or b"0" for value in row)
        if int(timeline, 16) != self._timeline:
            self._forget()
            self._timeline = int(timeline, 16)
        if snapshot != self._snapshot:  # or nothing has committed, and WAL that no commit has flushed does not count
            self._snapshot, self._committed = snapshot, end_of_wal(int(insert), link.page_bytes, link.segment_bytes)
        # Another standby may already have shown the session what is flushed, but not yet visible on the primary.
        self._index.note_primary(max(self._committed, int(flushed)), link.asked, now)
        if not self.has_primary:
            self.has_primary = True
            self._reroute()
        return True

    def _ask_primary(self, now: int) -> None:
        link, node = self._primary, self._view.node(self._view.primary)
        if link.is_asking or link.is_opening:
            deadline = max(link.asked, link.opened) + _PRIMARY_PATIENCE
            if now < deadline:
                self._ring_at(deadline)
                return
            link.fail(TimeoutError(f"no answer within {_PRIMARY_PATIENCE / SECOND:g} s"))
        if link.problem and now < link.retry_at:
            self._lose_primary()
        elif not self._index.needs_primary() or node is None:
            pass
        elif not link.is_open:
            self._snapshot = b""  # it may have restarted
            link.open(self._config, node)
            self._ring_at(link.opened + _PRIMARY_PATIENCE)
        else:
            self._turn = self._turn or self._shared.write_times.reserve_question(now, _ASK_EVERY)
            if self._turn <= now:
                self._turn = 0
                link.ask()
            self._ring_at(self._turn or link.asked + _PRIMARY_PATIENCE)

    def _lose_primary(self) -> None:
        if self.has_primary:
            self.has_primary = False
            self._warn(self._view.primary, "all reads go to the primary", self._primary.problem)
            self._reroute()
            self._forget()

    def _follow_standby(self, node: int, now: int) -> bool:
        """Returns whether anything was learnt."""
        index, view = self._index, self._view.node(node)
        if view is None or not view.usable or node == self._view.primary:
            return False
        link = self._standbys.get(node) or self._standbys.setdefault(node, self._new_standby_link())
        progress, late = index.progress(node), node in self.late
        limit = self._config.settings.standby_wait_timeout * _MILLISECOND
        patience = max(limit, _ANSWER_PATIENCE)
        if (row := link.take_answer()) is not None:
            follows = len(row) == 1 or int(row[1] or 0) == self._timeline  # a logical replica has no timeline
            index.note_standby(node, int(row[0] or 0) if follows else 0, link.asked)
            since = index.behind_since(node)
            lag = link.asked - (since if late else max(since, link.opened))  # its login does not count against it
            late = bool(since) and lag > (limit // 2 if late else limit)
        in_use = now - (index.wanted if late else progress.wanted) < _IN_USE_FOR or bool(index.waiters and not late)
        behind = progress.position < index.latest.position or progress.asked <= progress.newest_connection
        if link.is_asking or link.is_opening:
            deadline = link.opened + _LOGIN_PATIENCE if link.is_opening else link.asked + patience
            late |= now >= deadline
            if not late:
                self._ring_at(deadline)
        elif link.problem and now < link.retry_at:
            self._warn(node, f"node {node} is given no reads", link.problem)
            late = True
        elif not in_use or not index.latest.asked or not (behind or late):
            pass
        elif not link.is_open:
            link.open(self._config, view)
            self._ring_at(link.opened + _LOGIN_PATIENCE)
        elif now >= (next_poll := link.asked + (_POLL_LATE_EVERY if late else _POLL_EVERY)):
            link.ask()
            self._ring_at(link.asked + patience)
        else:
            self._ring_at(next_poll)
        if late == (node in self.late):
            return row is not None
        (self.late.add if late else self.late.discard)(node)
        self._reroute()
        return True

    def _new_standby_link(self) -> WalLink:
        logical = self._config.settings.backend_clustering_mode == "logical_replication"
        return WalLink(self._loop, self, self._shared.clock.now, APPLIED if logical else REPLAYED)

    def _warn(self, node: int | None, consequence: str, problem: str) -> None:
        now = self._shared.clock.now()
        if node not in self._warned or now - self._warned[node] > _WARN_EVERY:
            self._warned[node] = now
            message = "%s, since node %s cannot be asked for its WAL position: %s"
            log.warning(message, consequence, node, problem, extra={"hint": _HINT})

    def _forget(self) -> None:
        self._snapshot = b""
        self._index.forget(self._shared.clock.now())
        self._wake()

    def _wake(self) -> None:
        for actor in self._index.take_waiters():
            self._loop.schedule(actor)

    def _ring_at(self, when: int) -> None:
        self._due = min(self._due or when, when)

    def _set_timer(self) -> None:
        if self._timer is None:
            self._timer = ListeningChannel(self._loop, new_timer())
            self._timer.actor = self
        set_timer(self._timer.fd, self._due)
