"""One database's notifications in one worker: who wants which, and the places where a listener may join or leave.

All of a server's listening connections get their notifications in one order, that of the commits. A *marker* is a
notification of our own, on a channel of our own. Two connections that both hear it agree on what came before it and
what after, so a listener can change from one to the other there.
"""

import logging
import os
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple, Protocol

from gevent.event import Event

from greenpool.listen.connections import ListenerLogin
from greenpool.listen.link import Gap, ListeningLink
from greenpool.listen.notifications import Notification

log = logging.getLogger(__name__)

_MOST_RECORDED = 256 << 20  # bytes


class Subscriber(Protocol):
    @property
    def channels(self) -> Collection[bytes]: ...
    def hear(self, notification: Notification) -> None: ...
    def lose(self, gap: Gap) -> None: ...
    def logins(self) -> Collection[ListenerLogin]: ...


class Marker(NamedTuple):
    """Only the backend that is to send it can give it that process id, so no client can forge one."""

    sender: int
    payload: bytes

    @classmethod
    def new(cls, sender: int) -> "Marker":
        return cls(sender, os.urandom(12).hex().encode())

    def command(self, channel: bytes) -> bytes:
        """pg_stat_statements would make an entry for each NOTIFY with a new payload."""
        return b"SELECT pg_catalog.pg_notify('%b', '%b')" % (channel, self.payload)


class Cut:
    """A place in a feed. It keeps what comes behind its marker, until it is closed."""

    def __init__(
        self,
        feed: "Feed",
        marker: Marker,
        channels: Collection[bytes] = (),
        on_marker: Callable[[], None] | None = None,
        logins: Collection[ListenerLogin] = (),
    ) -> None:
        self.feed, self.marker, self.channels, self.on_marker, self._logins = feed, marker, channels, on_marker, logins
        self.is_reached = False
        self.recorded: list[Notification] = []
        self.gap = feed.gap
        self._size = 0
        if self.gap is None:
            feed.cuts[marker] = self
            feed.subscribe(self)

    def __enter__(self) -> "Cut":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def reach(self) -> None:
        """Once the marker is known to be committed. Raises Gap unless `recorded` has all that came after it."""
        if not self.is_reached and self.gap is None:
            try:
                self.feed.sync()
            except Gap as gap:
                self.lose(gap)
            if not self.is_reached:
                self.lose(Gap("two connections to the primary have not led to the same server"))
        if self.gap is not None:
            raise self.gap

    def hear(self, notification: Notification) -> None:
        if self.is_reached:
            self.recorded.append(notification)
            self._size += len(notification.message)
            if self._size > _MOST_RECORDED:
                self.lose(Gap("too many notifications came while the listener changed connections"))

    def lose(self, gap: Gap) -> None:
        self.gap = self.gap or gap
        self.recorded = []
        if self.feed.cuts.pop(self.marker, None) is not None:
            self.feed.unsubscribe(self)

    def close(self) -> None:
        self.lose(Gap("the listener took too long to change connections"))

    def logins(self) -> Collection[ListenerLogin]:
        return self._logins


class Audience:
    """Of one channel."""

    __slots__ = ("notifications", "subscribers")

    def __init__(self) -> None:
        self.subscribers: set[Subscriber] = set()
        self.notifications = 0


class Feed:
    """Its methods that wait raise Gap once it has failed. keeper.py replaces its connection when that is called for."""

    def __init__(self, database: str, marker_channel: bytes) -> None:
        self.database, self.marker_channel = database, marker_channel
        self.link: ListeningLink | None = None
        self.audiences: dict[bytes, Audience] = {}
        self.subscribers: set[Subscriber] = set()
        self.cuts: dict[Marker, Cut] = {}
        self.gap: Gap | None = None
        self._unwanted: set[bytes] = set()
        self._steady = Event()  # clear while the connection is being replaced
        self._awaiting_sync: list[Callable[[], object]] = []

    # Subscribers

    def subscribe(self, subscriber: Subscriber) -> None:
        """A channel that nobody had is heard only once `listen` has returned."""
        self.subscribers.add(subscriber)
        for channel in subscriber.channels:
            if channel not in self.audiences:
                self.audiences[channel] = Audience()
            self.audiences[channel].subscribers.add(subscriber)

    def unsubscribe(self, subscriber: Subscriber) -> None:
        if subscriber not in self.subscribers:
            return
        self.subscribers.remove(subscriber)
        for channel in subscriber.channels:
            audience = self.audiences[channel]
            audience.subscribers.remove(subscriber)
            if not audience.subscribers:
                del self.audiences[channel]
                self._unwanted.add(channel)

    def logins(self) -> Iterator[ListenerLogin]:
        return (login for subscriber in list(self.subscribers) for login in subscriber.logins())

    def dispatch(self, notification: Notification) -> None:
        if (audience := self.audiences.get(notification.channel)) is not None:
            audience.notifications += 1
            for subscriber in tuple(audience.subscribers):
                subscriber.hear(notification)
        elif notification.channel == self.marker_channel:
            cut = self.cuts.get(Marker(notification.sender, notification.payload))
            if cut is not None and not cut.is_reached:
                cut.is_reached = True
                if cut.on_marker is not None:
                    cut.on_marker()

    # The connection

    def steady_link(self) -> ListeningLink:
        while self.gap is None and not self._steady.is_set():
            self._steady.wait()
        if self.gap is not None:
            raise self.gap
        assert self.link is not None
        return self.link

    @property
    def is_steady(self) -> bool:
        return self.gap is None and self._steady.is_set()

    def listen(self, channels: Collection[bytes]) -> None:
        link = self.steady_link()
        link.listen(channels)
        if link.is_busy:
            link.sync()

    def mark(self, link: ListeningLink, marker: Marker) -> None:
        """Raises PgError if another's commit holds NOTIFY's lock for long, as it does while it waits for a standby."""
        link.query(b"SET LOCAL lock_timeout TO '500ms'; " + marker.command(self.marker_channel))

    def sync(self) -> None:
        self.steady_link().sync()

    def after_sync(self, callback: Callable[[], object]) -> None:
        """With no connection there is nothing to wait for."""
        if self.link is None:
            callback()
        elif self._steady.is_set():
            self.link.after_sync(callback)
        else:
            self._awaiting_sync.append(callback)

    def drop_unwanted(self) -> None:
        if self.link is not None and self._unwanted:
            self.link.unlisten(self._unwanted - self.audiences.keys())
            self._unwanted = set()

    def unsettle(self) -> None:
        self._steady.clear()

    def settle(self, link: ListeningLink) -> None:
        """From here on, this connection supplies the notifications. It begins with its backlog."""
        self.link, link.on_notification = link, self.dispatch
        self._unwanted = link.channels - {self.marker_channel} - self.audiences.keys()
        backlog, link.backlog = link.backlog, []
        for notification in backlog:
            self.dispatch(notification)
        self._steady.set()
        self._pass_on_syncs()

    def suspend(self) -> None:
        link, self.link = self.link, None
        self._steady.clear()
        if link is not None:
            link.close()
        self._pass_on_syncs()

    def _pass_on_syncs(self) -> None:
        callbacks, self._awaiting_sync = self._awaiting_sync, []
        for callback in callbacks:
            self.after_sync(callback)

    def fail(self, gap: Gap) -> None:
        if self.gap is not None:
            return
        self.gap = gap
        if self.subscribers:
            text = f'ending the sessions that listen in the database "{self.database}", since {gap.reason}'
            log.warning("%s", text, extra={"hint": "Their clients are told that notifications may have been lost."})
        for subscriber in list(self.subscribers):
            subscriber.lose(gap)
        self.suspend()
        self._steady.set()
