"""Asks one standby how far it has replayed, for as long as reads need to know, and finds out whether it is late."""

import logging
from collections.abc import Callable

from greenpool.config import Config
from greenpool.ipc.view import NodeView
from greenpool.pool.pool import SECOND
from greenpool.pool.wal_link import WalLink
from greenpool.relay.read_index import ReadIndex
from greenpool.routing.visibility import OpenTransactions, VisibilityCheck

log = logging.getLogger(__name__)

_MILLISECOND = SECOND // 1000
_POLL_EVERY, _POLL_LATE_EVERY = _MILLISECOND // 4, 20 * _MILLISECOND
_LOGIN_PATIENCE, _ANSWER_PATIENCE = 100 * _MILLISECOND, 5 * _MILLISECOND  # until it counts as late
_IN_USE_FOR = SECOND // 10  # after its last read, it is still asked whenever the primary has moved on
_SILENCE = SECOND  # after which sessions that have read from it go on without its word


class StandbyFollower:
    def __init__(self, node: int, index: ReadIndex, link: WalLink, logical: bool, ring_at: Callable[[int], None]):
        self.link, self.late = link, False
        self._node, self._index, self._logical, self._ring_at = node, index, logical, ring_at
        self._progress, self._check = index.progress(node), VisibilityCheck()
        self._check.assume(self._progress.visible)
        self._open = self._asked_about = OpenTransactions()  # the primary's latest, and those in our last question
        self._doubted = 0  # since when the check has needed a word from the standby

    def note_primary(self, transactions: OpenTransactions) -> None:
        if transactions.asked != self._open.asked:
            self._open = transactions
            self._check.note_primary(transactions)

    def give_up_check(self, now: int) -> None:
        self._check.assume(now)
        self._index.note_visible(self._node, self._check.visible)

    def hear(self, timeline: int, limit: int) -> bool:
        """Returns whether an answer has come. `limit` is the time that the standby may take to replay."""
        link, index = self.link, self._index
        if (row := link.take_answer()) is None:
            return False
        follows = self._logical or int(row[1] or 0) == timeline
        index.note_standby(self._node, int(row[0] or 0) if follows else 0, link.asked)
        if not self._logical:
            self._check.note_standby(self._asked_about, map(int, row[2].split(b",")) if row[2] else (), self._open)
        since = index.behind_since(self._node)
        lag = link.asked - (since if self.late else max(since, link.opened))  # its login does not count against it
        self.late = bool(since) and lag > (limit // 2 if self.late else limit)
        return True

    def ask(self, config: Config, view: NodeView, limit: int, now: int) -> None:
        link, patience, login_patience = self.link, max(limit, _ANSWER_PATIENCE), max(limit, _LOGIN_PATIENCE)
        checking = self._follow_check(now)
        if link.is_asking or link.is_opening:
            deadline = link.opened + login_patience if link.is_opening else link.asked + patience
            self.late |= now >= deadline
            if not self.late:
                self._ring_at(deadline)
        elif link.problem and now < link.retry_at:
            self.late = True
        elif not checking and not self._reads_need_it(now):
            pass
        elif not link.is_open:
            link.open(config, view)
            self._ring_at(link.opened + login_patience)
        elif checking or now >= (next_poll := link.asked + (_POLL_LATE_EVERY if self.late else _POLL_EVERY)):
            self._send()
            self._ring_at(link.asked + patience)
        else:
            self._ring_at(next_poll)

    def _reads_need_it(self, now: int) -> bool:
        index, progress, late = self._index, self._progress, self.late
        in_use = now - (index.wanted if late else progress.wanted) < _IN_USE_FOR or bool(index.waiters and not late)
        behind = progress.position < index.latest.position or progress.asked <= progress.newest_connection
        return in_use and bool(index.latest.asked) and (behind or late)

    def _send(self) -> None:
        _, listed, xmax, next_xid = self._asked_about = self._open
        if self._logical:
            self.link.ask()
        else:
            self.link.ask(b"{%s}" % b",".join(b"%d" % xid for xid in listed), b"%d" % xmax, b"%d" % next_xid)

    def _follow_check(self, now: int) -> bool:
        """Publishes what the check has found. Returns whether it needs a word from the standby."""
        check, wanted = self._check, self._progress.visible_wanted
        needs_word = wanted >= check.visible and wanted > 0 and not check.awaited
        self._doubted = (self._doubted or now) if needs_word and self._open.asked > wanted else 0
        lost = self.link.problem and now < self.link.retry_at
        if self._logical or (needs_word and lost) or 0 < self._doubted <= now - _SILENCE:
            if not self._logical:  # which numbers its transactions otherwise, and so can never be checked
                log.info("node %s does not answer, so sessions that have just read there go on unchecked", self._node)
            check.assume(now)
            self._doubted = 0
        elif self._doubted:
            self._ring_at(self._doubted + _SILENCE)
        elif check.awaited and wanted >= check.visible:
            slow = now - check.awaited_since > _POLL_LATE_EVERY
            if now >= (again := self._open.asked + (_POLL_LATE_EVERY if slow else 0)):
                self._index.ask_again(now)
            else:
                self._ring_at(again)
        if check.visible != self._progress.visible:
            self._index.note_visible(self._node, check.visible)
        return bool(self._doubted)
