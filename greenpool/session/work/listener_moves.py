"""Moves listeners to another worker, in groups.

The other worker's feed first listens to the group's channels. Then ours sends a marker, and the sessions leave at the
moment when it comes back. The other worker gives them all that it has heard behind the same marker.
"""

import logging
from collections.abc import Callable
from contextlib import suppress

import gevent

from greenpool.errors import PgError, UserError
from greenpool.ipc.bus import BusError
from greenpool.listen.connections import ListenerLogin, distinct
from greenpool.listen.feed import Cut, Feed, Marker
from greenpool.listen.link import Gap
from greenpool.pool.pool import SECOND
from greenpool.session.session import Arrival, Clients, Session
from greenpool.session.work import listening
from greenpool.session.work.listener import Channels, SharedListener

log = logging.getLogger(__name__)

_GROUP = 200
_KEPT_SECONDS = 30  # that the other worker waits for a group
_LEAVE_WITHIN = 10 * SECOND
_AGAIN_AFTER = SECOND

PlainMarker = tuple[int, bytes]
Send = Callable[[Session, int, PlainMarker], bool]  # sends a session to that worker, if it can move


# The worker that they leave


def ask_to_move(session: Session, worker: int, send: Send) -> None:
    """The session is in `departures.waiting` until it has moved, or its relay is resumed."""
    departures, listener = session.clients.departures, session.relay.listener
    if listener.queue is not None or session.context.clock.now() < departures.not_before:
        return
    departures.waiting.setdefault(session, worker)
    if not departures.under_way:
        departures.under_way = True
        gevent.spawn_raw(_move_all, session.clients, send)


def _move_all(clients: Clients, send: Send) -> None:
    departures, context = clients.departures, clients.context
    try:
        while departures.waiting:
            feed, worker, group = _next_group(departures.waiting)
            try:
                if feed is not None:
                    _move(clients, feed, worker, group, send)
            except (PgError, UserError) as error:
                log.debug("listeners stay with their worker for now: %s", getattr(error, "detail", "") or error)
                departures.not_before = context.clock.now() + _AGAIN_AFTER
                group = list(departures.waiting)
            for session in group:
                del departures.waiting[session]
                if not session.relay.closed:
                    session.relay.diverted = context.stopping or context.address_hold.holds(session.client)
                    session.relay.resume()
    finally:
        departures.under_way = False


def _next_group(waiting: dict[Session, int]) -> tuple[Feed | None, int, list[Session]]:
    """Those whose request is held up go first."""

    def way(session: Session) -> tuple[Feed | None, int]:
        return None if session.relay.listener is None else session.relay.listener.feed, waiting[session]

    sessions = sorted(waiting, key=lambda session: not session.client.inbox.size)
    first = way(sessions[0])
    return *first, [session for session in sessions if way(session) == first][:_GROUP]


def _move(clients: Clients, feed: Feed, worker: int, group: list[Session], send: Send) -> None:
    context, cluster, link = clients.context, group[0].cluster, feed.link
    channels = {session: session.relay.listener.channels for session in group}
    logins = distinct(login for session in group for login in session.relay.listener.logins())
    if link is None or not feed.is_steady or cluster.view.held or not logins:
        raise Gap("their feed is changing connections")
    marker, began, sent = Marker.new(link.server.login.pid), context.clock.now(), 0
    plain = marker.sender, marker.payload

    def leave() -> None:
        nonlocal sent
        for session in group if context.clock.now() - began < _LEAVE_WITHIN else ():
            listener = session.relay.listener
            if not session.relay.closed and listener is not None and listener.channels == channels[session]:
                session.client.flush()
                sent += listener.feed is feed and listener.queue is None and send(session, worker, plain)

    try:
        context.bus.call(worker, "expect_listeners", plain, set[bytes]().union(*channels.values()), logins)
        cluster.catch_up()
        if feed.link is not link or not feed.is_steady or cluster.view.held:
            raise Gap("their feed is changing connections")
        with Cut(feed, marker, on_marker=leave):
            feed.mark(link, marker)
    finally:
        with suppress(BusError):
            context.bus.cast(worker, "listeners_sent", plain, sent)


# The worker that they go to


def expect(clients: Clients, marker: PlainMarker, channels: set[bytes], logins: list[ListenerLogin]) -> None:
    context = clients.context
    cluster = context.cluster_of(logins[0].pool.target)
    cluster.catch_up()
    if context.retiring or context.stopping or cluster.view.held or cluster.view.primary is None:
        raise Gap("the other worker takes no listeners just now")
    feed = context.feeds.open(cluster.pools, cluster.view.primary, logins)
    clients.arrivals[marker] = Arrival(Cut(feed, Marker(*marker), channels, logins=logins))
    gevent.spawn_later(_KEPT_SECONDS, _forget, clients, marker)
    feed.listen(channels)


def await_marker(clients: Clients, marker: PlainMarker) -> None:
    if (arrival := clients.arrivals.get(marker)) is not None:
        with suppress(Gap):
            arrival.cut.reach()


def arrive(session: Session, channels: Channels, marker: PlainMarker) -> None:
    """Right after `await_marker`, and before the session's relay has run."""
    listener: SharedListener = listening.start(session)
    arrival = session.clients.arrivals.get(marker)
    if arrival is None or arrival.cut.gap is not None:
        gap = arrival and arrival.cut.gap
        listener.lose(gap or Gap("the listener took too long to move to another worker"))
    else:
        listener.subscribe(arrival.cut.feed, channels)
        listener.enqueue(each for each in arrival.cut.recorded if each.channel in channels)
        listener.deliver()
    _count(session.clients, marker, -1)


def all_sent(clients: Clients, marker: PlainMarker, count: int) -> None:
    if (arrival := clients.arrivals.get(marker)) is not None:
        arrival.is_counted = True
        _count(clients, marker, count)


def _count(clients: Clients, marker: PlainMarker, change: int) -> None:
    if (arrival := clients.arrivals.get(marker)) is not None:
        arrival.to_come += change
        if arrival.is_counted and not arrival.to_come:
            _forget(clients, marker)


def _forget(clients: Clients, marker: PlainMarker) -> None:
    if (arrival := clients.arrivals.pop(marker, None)) is not None:
        arrival.cut.close()
