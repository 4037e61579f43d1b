"""Asks the servers what the read index (relay/read_index.py) needs to know.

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
from greenpool.routing.visibility import OpenTransactions
from greenpool.session.standby_follower import StandbyFollower
from greenpool.sql.wal import PRIMARY_PROGRESS, STANDBY_PROGRESS, end_of_wal
from greenpool.transport.channel import Actor, ListeningChannel, Loop

log = logging.getLogger(__name__)

_ASK_EVERY = 520_000  # nanoseconds, over all workers. With the control process's own, that is under 2,000 a second
_PRIMARY_PATIENCE = SECOND
_CLOSE_AFTER = 5 * SECOND  # an idle connection would stand in the way of a smart shutdown or a DROP DATABASE
_WARN_EVERY = 60 * SECOND
_HINT = "The question is asked as sr_check_user. With read_your_writes = off, standbys answer reads that may be stale."


class ReadIndexClient(Actor):
    def __init__(
        self, config: Config, shared: Shared, loop: Loop, index: ReadIndex, reroute: Callable[[], None]
    ) -> None:
        Actor.__init__(self)
        self._config, self._shared, self._loop, self._index, self._reroute = config, shared, loop, index, reroute
        self._view = ClusterView()
        self._primary = WalLink(loop, self, shared.clock.now, PRIMARY_PROGRESS)
        self._standbys: dict[int, StandbyFollower] = {}
        self._timer: ListeningChannel | None = None
        self._due = self._armed = 0  # when the timer must ring at the latest, and when it is set to
        self._turn = 0  # when this worker may ask the primary
        self._fastest = self._took = _PRIMARY_PATIENCE  # the primary's quickest answer on this link, and its last
        self._snapshot, self._committed, self._timeline = b"", 0, 0  # as the primary last gave them
        self._row: object = None
        self._open = OpenTransactions()  # by that row
        self._warned: dict[int | None, int] = {}
        self.late: set[int] = set()  # the standbys that are not worth waiting for
        self.has_primary = True  # False while it cannot be asked

    def reset(self, config: Config, view: ClusterView) -> None:
        """After a reload, or a change of the nodes."""
        self._config, self._view = config, view
        for link in self._links():
            link.close()
        self._primary.problem, self._primary.retry_at = "", 0
        self._standbys.clear()
        self.late.clear()
        self.has_primary = True
        self._forget()

    def close(self) -> None:
        self.reset(self._config, self._view)
        if self._timer is not None:
            self._timer.close()
            self._timer = None

    def _links(self) -> list[WalLink]:
        return [self._primary, *(standby.link for standby in self._standbys.values())]

    def tidy(self, now: int) -> None:
        """Also checks what the standbys have shown, so that a session which has paused need not wait for that."""
        for node, progress in self._index.standbys.items():
            if progress.shown and self._index.want_visible(node, progress.shown):
                self._loop.schedule(self)
        for link in self._links():
            if link.is_open and not link.is_asking and now - max(link.asked, link.opened) > _CLOSE_AFTER:
                link.close()

    def run(self) -> int:
        now, self._due = self._shared.clock.now(), 0
        learnt = self._hear_primary(now)
        for node in self._index.standbys:
            standby = self._standbys.get(node) or self._add_standby(node)
            if standby.late or standby.link.is_asking or self._index.needs_standby(node):
                learnt |= self._follow(node, standby, now)
        self._ask_primary(now)
        if 0 < self._armed <= now or 0 < self._due < (self._armed or self._due + 1):  # an early ring does no harm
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
        self._took = now - link.asked
        self._fastest = min(self._fastest, self._took)
        if row is not self._row or not self._snapshot:
            self._read_row(row)
        self._index.note_primary(self._committed, link.asked, now)
        if not self.has_primary:
            self.has_primary = True
            self._reroute()
        return True

    def _read_row(self, row: list[bytes | None]) -> None:
        snapshot, beyond_xmax, insert, timeline = (value or b"0" for value in row)
        if int(timeline, 16) != self._timeline:
            self._forget()
            self._timeline = int(timeline, 16)
        if snapshot != self._snapshot:  # or nothing has committed, and WAL that no commit has flushed does not count
            self._snapshot = snapshot
            self._committed = end_of_wal(int(insert), self._primary.page_bytes, self._primary.segment_bytes)
        self._row = row
        self._open = OpenTransactions.parse(self._primary.asked, snapshot, int(beyond_xmax))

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
            self._fastest = self._took = _PRIMARY_PATIENCE
            link.open(self._config, node)
            self._ring_at(link.opened + _PRIMARY_PATIENCE)
        else:
            self._turn = self._turn or self._shared.write_times.reserve_question(now, self._spacing())
            if self._turn <= now:
                self._turn = 0
                link.ask()
            self._ring_at(self._turn or link.asked + _PRIMARY_PATIENCE)

    def _spacing(self) -> int:
        """An answer that is slower than it can be has queued for a CPU. Fewer questions leave more of it to reads."""
        return _ASK_EVERY + min(2 * (self._took - self._fastest), _ASK_EVERY)

    def _lose_primary(self) -> None:
        if self.has_primary:
            self.has_primary = False
            self._warn(self._view.primary, "all reads go to the primary", self._primary.problem)
            self._reroute()
            self._forget()
            self._loop.schedule(self)

    def _follow(self, node: int, standby: StandbyFollower, now: int) -> bool:
        """Returns whether anything was learnt."""
        view, progress = self._view.node(node), self._index.progress(node)
        awaited = progress.visible_wanted >= max(progress.visible, 1)
        standby.note_primary(OpenTransactions(self._index.latest.asked, *self._open[1:]))
        gone = view is None or not view.usable or node == self._view.primary
        if gone or not self.has_primary or self._view.primary is None:
            standby.give_up_check(now)
        if view is None or gone:
            return awaited
        limit = self._config.settings.standby_wait_timeout * SECOND // 1000
        heard = standby.hear(self._timeline, limit)
        standby.ask(self._config, view, limit, now)
        if standby.link.problem and now < standby.link.retry_at:
            self._warn(node, f"node {node} is given no reads", standby.link.problem)
        if standby.late == (node in self.late):
            return heard or (awaited and progress.visible > progress.visible_wanted)
        (self.late.add if standby.late else self.late.discard)(node)
        self._reroute()
        return True

    def _add_standby(self, node: int) -> StandbyFollower:
        logical = self._config.settings.backend_clustering_mode == "logical_replication"
        link = WalLink(self._loop, self, self._shared.clock.now, APPLIED if logical else STANDBY_PROGRESS)
        return self._standbys.setdefault(node, StandbyFollower(node, self._index, link, logical, self._ring_at))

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
        self._armed = self._due
        set_timer(self._timer.fd, self._due)
