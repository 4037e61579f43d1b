"""A session that hears its channels from its worker's feed, and the notifications that it has yet to be given."""

import logging
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from greenpool.errors import PgError
from greenpool.listen.connections import ListenerLogin
from greenpool.listen.feed import Feed
from greenpool.listen.link import Gap
from greenpool.listen.notifications import Notification, can_convert, convert
from greenpool.pool.connect import PoolKey
from greenpool.pool.server import Server
from greenpool.routing.transaction import IDLE
from greenpool.session.session import Session
from greenpool.session.work import close

Channels = tuple[bytes, ...]  # in the database's encoding, and in the order of their LISTEN

# How far the feed has been asked for what was committed before the client's present request
UNASKED, ASKED, CAUGHT_UP = range(3)


@lru_cache(maxsize=1024)
def _one_copy(channels: Channels) -> Channels:
    return channels


def encodings(reported: Mapping[bytes, bytes]) -> tuple[bytes, bytes]:
    return reported.get(b"server_encoding", b""), reported.get(b"client_encoding", b"")


class SharedListener:
    __slots__ = (
        *("channels", "feed", "heard", "queue", "queued_bytes", "session"),
        *("collected", "is_muted", "only_reads", "server", "stage"),
    )

    def __init__(self, session: Session) -> None:
        self.session = session
        self.channels: Channels = ()
        self.feed: Feed | None = None
        self.queue: deque[Notification] | None = None
        self.queued_bytes = 0
        self.heard = 0  # when the last notification came: a standby must have what was committed before then
        self.stage = UNASKED
        self.only_reads = False  # the present request needs no channels on its connection
        # While its channels are on a connection of its own. See listening.py
        self.server: Server | None = None
        self.is_muted = False  # that connection supplies its notifications, and the feed does not
        self.collected: list[Notification] | None = None  # from that connection, around a marker

    def subscribe(self, feed: Feed, channels: Channels) -> None:
        self.unsubscribe()
        self.feed, self.channels = feed, _one_copy(channels)
        feed.subscribe(self)

    def unsubscribe(self) -> None:
        if self.feed is not None:
            self.feed.unsubscribe(self)
            self.feed = None

    def logins(self) -> Collection[ListenerLogin]:
        identity, relay = self.session.identity, self.session.relay
        newest = self.session.context.credentials.get(identity.role) if relay.authenticated else None
        key = PoolKey(0, identity.target, identity.startup_only, identity.baseline)
        return [ListenerLogin(key, newest or relay.credentials)] if identity.baseline else []

    def can_be_served(self) -> bool:
        return can_convert(*encodings(self.session.state.reported))

    def lose(self, gap: Gap) -> None:
        self.unsubscribe()
        if not self.is_muted:
            close.end(self.session, gap, quietly=True)

    # Notifications

    def hear(self, notification: Notification) -> None:
        if self.is_muted:
            return
        self.heard = notification.received
        if self.queue is None and self._is_between_transactions() and not self.session.client.full():
            self._write(notification, self.session.state.reported)
        else:
            self.enqueue([notification])

    def hear_directly(self, data: bytes) -> None:
        """A NotificationResponse that a server has made for this client."""
        notification = Notification(data, self.session.context.clock.now())
        notification.is_plain = True
        if self.collected is not None:
            self.collected.append(notification)
        elif self.queue is not None or (self.session.relay.parked and self.session.in_transaction):
            self.enqueue([notification])
        else:
            self.heard = notification.received
            self._write(notification, self.session.state.reported)

    def enqueue(self, notifications: Iterable[Notification]) -> None:
        for notification in notifications:
            if self.queue is None:
                self.queue = deque()
            self.queue.append(notification)
            self.queued_bytes += len(notification.message)
            self.heard = max(self.heard, notification.received)
        if self.queued_bytes > (limit := self.session.context.settings.listen_queue_size):
            self._overflow(limit)

    def keep_only(self, channels: Channels) -> None:
        """As a server does, for what came during the transaction that has run UNLISTEN."""
        dropped = set(self.channels).difference(channels)
        if self.queue is not None and dropped:
            queue, self.queue, self.queued_bytes = self.queue, None, 0
            self.enqueue(each for each in queue if each.channel not in dropped)

    def deliver(self) -> None:
        """As much of the queue as the client's outbox has room for, if the client is between transactions."""
        if self.queue is not None and self.server is None and self._is_between_transactions():
            while self.queue is not None and not self.session.client.full():
                self._write(self._pop(self.queue), self.session.state.reported)

    def flush(self, reported: Mapping[bytes, bytes]) -> None:
        """All of the queue, at the end of a transaction."""
        while self.queue is not None:
            self._write(self._pop(self.queue), reported)

    def _pop(self, queue: deque[Notification]) -> Notification:
        notification = queue.popleft()
        self.queued_bytes -= len(notification.message)
        if not queue:
            self.queue = None
        return notification

    def _is_between_transactions(self) -> bool:
        session = self.session
        pipeline = session.pipeline
        if session.transaction.status != IDLE or pipeline.is_busy() or pipeline.is_skipping():
            return False
        return not session.concluding and session.retry.messages is None

    def _write(self, notification: Notification, reported: Mapping[bytes, bytes]) -> None:
        relay = self.session.relay
        if relay.closed:
            return
        try:
            data = notification.message
            relay.client.write(data if notification.is_plain else convert(data, *encodings(reported)))
        except PgError as error:
            close.end(self.session, error)

    def _overflow(self, limit: int) -> None:
        session, self.queue, self.queued_bytes = self.session, None, 0
        if session.relay.closed:
            return
        why = "stayed in a transaction" if session.in_transaction else "did not read"
        gap = Gap(f"the client {why} while more than listen_queue_size ({limit} bytes) of notifications came for it")
        session.log(logging.WARNING, f"ending the session of {session.identity.peer}, since {gap.reason}")
        close.end(session, gap, quietly=True)
