"""Keeps a feed on the primary: through a switchover, a restart during PAUSE, and RECONNECT. Otherwise it ends it."""

import logging
from collections.abc import Callable
from contextlib import suppress

import gevent
from gevent.lock import Semaphore

from greenpool.errors import PgError
from greenpool.ipc.view import ClusterView
from greenpool.listen import seal as seals
from greenpool.listen.connections import open_link
from greenpool.listen.feed import Cut, Feed, Marker
from greenpool.listen.link import Gap, ListeningLink
from greenpool.pool.connect import is_going_down
from greenpool.pool.pool import SECOND
from greenpool.pool.pools import Pools

log = logging.getLogger(__name__)

_SHUTDOWN = "57P01"
_UNUSED_FOR = SECOND  # DROP DATABASE waits 5 s for other connections to go
_RENEW_AGAIN_AFTER = 30 * SECOND


class FeedKeeper:
    def __init__(self, pools: Pools, link: ListeningLink, marker_channel: bytes) -> None:
        self.feed = Feed(link.pool.key.target.dbname, marker_channel)
        self._pools, self._pool_key = pools, link.pool.key
        self._seal: seals.Seal | None = None  # only during a switchover or a pause
        self._lock = Semaphore()  # held while the connection is sealed or replaced
        self._newcomer: ListeningLink | None = None  # the one that is to replace it
        self._trouble = ""  # why there is none
        self._wanted_at = self._sound_at = pools.shared.clock.now()
        self._renew_at = 0
        link.listen([marker_channel])
        self._install(link)

    @property
    def is_renewing(self) -> bool:
        return self.feed.link is not None and self._newcomer is not None

    @property
    def is_stale(self) -> bool:
        """Its pool has been told to replace its connections."""
        link = self.feed.link
        return link is not None and link.server.connected < link.pool.stale_before

    def _view(self) -> ClusterView:
        return self._pools.shared.view.read()

    def _is_paused(self) -> bool:
        return self._pools.is_paused(self._pool_key.target.alias)

    def _install(self, link: ListeningLink) -> None:
        link.on_failure = lambda: self._failed(link)
        self._seal, self._newcomer, self._trouble = None, None, ""
        self.feed.settle(link)

    def _failed(self, link: ListeningLink) -> None:
        """After a crash, a server may use the ids of lost transactions again, and a seal would prove nothing."""
        error = link.server.fatal_error
        if self._seal is not None and (self._view().held or (error is not None and error.sqlstate == _SHUTDOWN)):
            self._trouble = link.failure
            self.feed.suspend()
        else:
            self.feed.fail(Gap(link.failure))

    def close(self) -> None:
        self.feed.fail(Gap("the worker is ending"))
        self._drop_newcomer()

    # A few times a second, and whenever the view changes

    def tend(self, now: int) -> None:
        feed, view, settings = self.feed, self._view(), self._pools.config.settings
        for each in filter(None, (feed.link, self._newcomer)):
            each.check(now, settings.listen_timeout)
        link, paused, leased = feed.link, self._is_paused(), self._pools.shared.lease.holds_now()
        if feed.subscribers:
            self._wanted_at = now
        if leased and (link is not None or view.held or paused):
            self._sound_at = now
        if now - self._wanted_at > _UNUSED_FOR:
            self.close()
        elif now - self._sound_at > max(settings.failover_wait_timeout, 1) * SECOND:
            feed.fail(Gap(self._trouble if leased and self._trouble else "greenpool is out of touch with the primary"))
        elif feed.gap is None and not view.held and not self._lock.locked():
            self._follow(view, paused, now)

    def _follow(self, view: ClusterView, paused: bool, now: int) -> None:
        link, primary = self.feed.link, view.node(view.primary)
        if link is not None and view.primary in (None, link.node):
            self.feed.drop_unwanted()
            if paused:
                self._in_background(self._seal_in_pause)
                return
            self._seal = None
            if self.is_stale and self.feed.subscribers and now > self._renew_at and primary and primary.usable:
                self._in_background(self._renew, link)
        elif primary is None:
            pass
        elif self._seal is None or primary.id not in self._seal.nodes:
            self.feed.fail(Gap(f"node {primary.id} has become the primary without a switchover by greenpool"))
        elif primary.usable:
            self._in_background(self._resume, primary.id)

    def _in_background(self, work: Callable[..., None], *arguments: object) -> None:
        def run() -> None:
            try:
                work(*arguments)
            finally:
                self._lock.release()

        self._lock.acquire()
        gevent.spawn_raw(run)

    # A time without a connection

    def seal_for_switchover(self, standby: int, replayed_xmax: int) -> int:
        """Returns the xmax that the standby must reach for the seal to be of use."""
        with self._lock, suppress(PgError):
            if self.feed.link is not None:
                self._seal = seals.make(self.feed.link)
            if self._seal is not None:
                self._seal = self._seal.for_standby(standby, replayed_xmax)
                return self._seal.xmax
        return 0

    def seal_for_pause(self) -> None:
        if self.feed.link is not None:
            with self._lock:
                self._seal_in_pause()

    def _seal_in_pause(self) -> None:
        with suppress(PgError):
            if self.feed.link is not None and self._is_paused() and not self._view().held:
                self._seal = seals.make(self.feed.link)

    def resume(self, node: int | None) -> None:
        """Before clients may commit on this node, or with None on the primary."""
        if self._seal is not None and self.feed.link is not None and node not in (None, self.feed.link.node):
            self.feed.suspend()  # or a seal in the making could wait for an old primary that no longer answers
        with self._lock:
            node = self._view().primary if node is None else node
            if node is not None:
                self._resume(node)

    def _resume(self, node: int) -> None:
        feed, seal = self.feed, self._seal
        if seal is None or feed.gap is not None or (feed.link is not None and feed.link.node == node):
            return
        if self._is_stopped_on_purpose(node):
            return
        feed.suspend()
        try:
            link = self._open(node)
            unbroken = seals.is_unbroken(seal, link)
        except PgError as error:  # it is tried again
            self._trouble = error.reason if isinstance(error, Gap) else error.message
            self._drop_newcomer()
            return
        if not unbroken:
            feed.fail(Gap(f"a transaction was committed on node {node} before greenpool could listen there"))
        if feed.gap is None:
            self._install(link)
        self._drop_newcomer()

    def _is_stopped_on_purpose(self, node_id: int) -> bool:
        """A pool reports a connection that it could not open, and that could start a failover."""
        view = self._view()
        if not self._is_paused() or view.held or (node := view.node(node_id)) is None:
            return False
        return is_going_down(self._pools.config, node, self._pool_key)

    # A new connection to the same server

    def _renew(self, old: ListeningLink) -> None:
        feed = self.feed
        try:
            link = self._open(old.node)
            feed.unsettle()
            link.listen(feed.audiences)  # some may have come meanwhile
            link.sync()
            if not self._view().held:
                self._change_over(old, link)
        except PgError as error:
            reason = error.reason if isinstance(error, Gap) else error.message
            self._renew_at = self._pools.shared.clock.now() + _RENEW_AGAIN_AFTER
            if feed.gap is None:
                log.info('the listening connection in the database "%s" stays, since %s', feed.database, reason)
        finally:
            self._drop_newcomer()
            if feed.link is old:
                feed.settle(old)

    def _change_over(self, old: ListeningLink, link: ListeningLink) -> None:
        feed, marker = self.feed, Marker.new(old.server.login.pid)

        def hold_back() -> None:  # until it is known which of the two goes on
            old.on_notification = old.backlog.append

        with Cut(feed, marker, on_marker=hold_back):
            feed.mark(old, marker)
        link.sync()
        heard = [(each.channel, Marker(each.sender, each.payload)) for each in link.backlog]
        if (feed.marker_channel, marker) not in heard:
            feed.fail(Gap(f"the address of node {link.node} now leads to another server"))
        elif feed.link is old:
            del link.backlog[: heard.index((feed.marker_channel, marker))]
            self._install(link)
            old.close()

    def _open(self, node: int) -> ListeningLink:
        link = self._newcomer = open_link(self._pools, node, self.feed.logins())
        link.listen([self.feed.marker_channel, *self.feed.audiences])
        return link

    def _drop_newcomer(self) -> None:
        link, self._newcomer = self._newcomer, None
        if link is not None:
            link.close()
