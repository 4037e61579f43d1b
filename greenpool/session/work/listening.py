"""Passes a session's channels between its worker's feed and a connection of its own.

greenpool does not imitate LISTEN. For a transaction on the primary that is more than a plain read, the session *takes*
its channels: its connection listens to them, and serves it as a direct one would. When a transaction ends with its
connection listening, the session *shares* what that is listening to. Each change happens at a marker (listen/feed.py).
"""

import logging
from functools import partial

from greenpool.errors import PgError
from greenpool.listen import connections
from greenpool.listen.feed import Cut, Feed, Marker
from greenpool.listen.link import Gap, command
from greenpool.listen.notifications import Notification, can_convert
from greenpool.pool.internal_query import InternalQuery, ServerLost, reading
from greenpool.pool.server import Server
from greenpool.routing.routes import STRICT
from greenpool.session.session import Session
from greenpool.session.state import parameters, routes
from greenpool.session.work import acquire, close, save_sequences
from greenpool.session.work.listener import ASKED, CAUGHT_UP, UNASKED, Channels, SharedListener, encodings

PIN = "LISTEN"
MAX_CHANNELS = 100  # that a session may share. Taking them costs time for each

# It never notifies, but it fails for a role that could not send a marker.
_CHANNELS = """
SELECT pg_catalog.convert_to(name, 'SQL_ASCII') FROM pg_catalog.pg_listening_channels() AS name
WHERE name IS NOT NULL OR pg_catalog.pg_notify(name, name) IS NULL
"""
_UNCONVERTED = "SELECT pg_catalog.set_config('client_encoding', 'SQL_ASCII', true)"
_CONNECTION_LOST = "the session's connection to the primary was lost"


# The relay's hooks


def may_begin(session: Session) -> bool:
    """Before each request. As on a direct connection, what was committed earlier reaches the client first."""
    listener: SharedListener = session.relay.listener
    if listener.server is not None:
        if listener.server is not session.server:
            close.end(session, Gap(_CONNECTION_LOST))
        elif session.slot.primary is None and not session.in_transaction:  # a switchover has begun, and waits for it
            session.relay.park(give_back)
        return not (session.relay.closed or session.relay.parked)
    if listener.stage == UNASKED and listener.feed is not None:
        listener.stage = ASKED
        listener.feed.after_sync(partial(_caught_up, listener))
    if listener.stage == ASKED:
        return False
    listener.deliver()
    if listener.heard and session.routes.read_your_writes != STRICT and not session.in_transaction:
        session.cluster.write_times.note_write(session.context.index, listener.heard)  # so that standbys are asked
        routes.refresh(session)
    return not session.relay.closed


def _caught_up(listener: SharedListener) -> None:
    if listener.stage == ASKED:  # or else the request was cancelled
        listener.stage = CAUGHT_UP
        listener.session.relay.resume()


def awaits_feed(session: Session) -> bool:
    return session.relay.listener is not None and session.relay.listener.stage == ASKED and not session.relay.parked


def may_run(session: Session) -> bool:
    """The session has a connection for its statement, and the worker's batch is the session's."""
    listener: SharedListener = session.relay.listener
    if listener.server is not None or listener.only_reads:
        return True
    if session.transaction.on_standby or session.server_is_standby():
        return True
    batch = session.context.batch
    if batch.repeatable and not batch.begins and not session.pipeline.is_busy():
        listener.only_reads = True
    elif session.relay.settle():
        listener.server = session.server  # from now on, a switchover waits for it
        session.relay.park(_take_for_request)
    return listener.only_reads


def ready(session: Session) -> None:
    """Just before ReadyForQuery."""
    listener: SharedListener = session.relay.listener
    listener.stage, listener.only_reads = UNASKED, False
    if session.in_transaction:
        return
    server = session.server
    listener.flush(server.reported if server is not None and server.reported_changed else session.state.reported)
    if listener.server is not None:  # its request was refused before any of it ran
        session.clients.unshared.add(session)


def deliver(session: Session) -> None:
    """Whenever the relay has run."""
    listener: SharedListener = session.relay.listener
    listener.deliver()
    if listener.server is None and not listener.can_be_served() and session.at_rest():
        session.relay.park(_take_for_good)


# From the feed to the session's connection


def _take_for_request(session: Session) -> None:
    session.relay.release_reply()
    session.pipeline.close()  # at most a Close has been sent
    take(session)
    session.relay.listener.flush(session.state.reported)
    session.slot.set_just_granted(True)
    session.raise_if_interrupted()


def _take_for_good(session: Session) -> None:
    """The session has changed to an encoding that only the server can convert to."""
    try:
        acquire.reach_primary(session)
        take(session)
    except PgError as error:
        raise error.fatal() from None
    session.slot.set_just_granted(False)
    give_back(session)


def _take_in_pinned(session: Session) -> None:
    try:
        take(session)
    except ServerLost:
        raise Gap(_CONNECTION_LOST) from None


def take(session: Session) -> None:
    """The connection is between transactions. After an error that is not FATAL, the feed still serves the session."""
    listener: SharedListener = session.relay.listener
    server, feed = session.server, listener.feed
    assert server is not None
    if listener.is_muted or feed is None:
        raise Gap(_CONNECTION_LOST)
    listener.server = server
    marker, done = Marker.new(server.login.pid), False
    with Cut(feed, marker, listener.channels, partial(setattr, listener, "is_muted", True)) as cut:
        try:
            feed.steady_link()
            query = InternalQuery(server)
            if not all(channel.isascii() for channel in listener.channels):
                query.execute(_UNCONVERTED)
            for channel in listener.channels:
                query.execute(command(b"LISTEN", channel))
            session.preparing = not session.concluding  # NOTIFY may wait for a lock, and can then be cancelled
            _send_marker(listener, query, feed, marker)
            session.preparing = False
            InternalQuery(server).execute(command(b"UNLISTEN", feed.marker_channel)).sync().rows()
            cut.reach()
            listener.enqueue(_around(listener, feed, marker)[1])
            done = True
        finally:
            listener.collected, session.preparing = None, False
            if not done:
                session.slot.discard()
                _go_on_from(listener, cut)
    session.slot.keep(session.slot.pin_reason or PIN)
    session.note_changes()
    session.transaction.require_read_back()


def _go_on_from(listener: SharedListener, cut: Cut) -> None:
    listener.server, listener.is_muted = None, False
    if cut.gap is not None:
        listener.lose(cut.gap)
    listener.enqueue(cut.recorded)


def _send_marker(listener: SharedListener, query: InternalQuery, feed: Feed, marker: Marker) -> None:
    listener.collected = []
    query.execute(command(b"LISTEN", feed.marker_channel)).execute(marker.command(feed.marker_channel)).sync().rows()


def _around(listener: SharedListener, feed: Feed, marker: Marker) -> tuple[list[Notification], list[Notification]]:
    """What the session's connection has sent before the marker, and after it."""
    sides: tuple[list[Notification], list[Notification]] = [], []
    side, ours = 0, Marker(listener.session.identity.pid, marker.payload)
    for notification in listener.collected or ():
        if notification.channel != feed.marker_channel:
            sides[side].append(notification)
        elif Marker(notification.sender, notification.payload) == ours:
            side = 1
    if not side:
        raise Gap("the server has not sent a notification back to its sender")
    return sides


# From the session's connection to the feed


def may_share(session: Session) -> bool:
    """If nothing but LISTEN pins it."""
    server, relay = session.server, session.relay
    if session.slot.session_mode or not session.context.settings.shared_listen or relay.closed or session.departed:
        return False
    return server is not None and not session.server_is_standby() and can_convert(*encodings(server.reported))


def settle(session: Session) -> None:
    """Between transactions, once the session's pins are known. Afterwards it is either shared or plainly pinned."""
    server, slot, listener = session.server, session.slot, session.relay.listener
    assert server is not None
    if listener is not None and listener.server is None and slot.pinned:  # by something else, and so for longer
        _take_in_pinned(session)
    if (slot.pin_reason != PIN) if listener is None else (listener.server is None):
        return
    session.clients.unshared.discard(session)
    session.relay.release_reply()
    shares = slot.pin_reason == PIN and may_share(session)
    if not slot.pinned and listener is not None:
        listener.keep_only(())
    if shares and _share(session, server):
        slot.pin("")
    else:
        _stop_sharing(session, server)
        slot.pin(slot.pin_reason)


def give_back(session: Session) -> None:
    """Like `settle`, for a session that has run nothing since its pins were known."""
    if session.server is None:
        raise Gap(_CONNECTION_LOST)
    save_sequences.save(session)
    settle(session)
    session.transaction.clear_read_back()
    session.relay.end_transaction()
    if not session.slot.pinned:
        session.slot.release()


def _share(session: Session, server: Server) -> bool:
    feeds = session.context.feeds
    try:
        with reading(server):
            channels = tuple(name or b"" for (name,) in InternalQuery(server).execute_kept(_CHANNELS).sync().rows())
        if session.relay.listener is not None:
            session.relay.listener.keep_only(channels)
        if len(channels) > MAX_CHANNELS or feeds.marker_channel in channels:
            return False
        feed = feeds.find(server.pool.key)
        if feed is None and not connections.has_room(server.pool, server):
            raise PgError("53300", "the limits on server connections leave no room for a listening one")
        listener = start(session)
        listener.server, listener.is_muted = server, True
        listener.flush(server.reported)
        if feed is None:
            _found(listener, server, channels)
        else:
            _join(listener, server, channels, feed)
    except PgError as error:
        if server.ended or session.server is not server:
            raise Gap(_CONNECTION_LOST) from None
        session.log(logging.DEBUG, f"the session's LISTEN cannot be shared for now: {error.detail or error}")
        session.clients.unshared.add(session)
        return False
    listener.server, listener.is_muted = None, False
    return True


def _found(listener: SharedListener, server: Server, channels: Channels) -> None:
    """The session's own connection becomes the feed's, so it takes no further place in the budget."""
    session = listener.session
    if server.reported_changed:
        parameters.report(session)
    session.slot.take()
    link = connections.take_over(server)
    link.channels, link.on_inherited = set(channels), listener.hear_directly
    listener.subscribe(session.context.feeds.found(session.cluster.pools, link), channels)


def _join(listener: SharedListener, server: Server, channels: Channels, feed: Feed) -> None:
    marker, marked = Marker.new(server.login.pid), False
    listener.subscribe(feed, channels)
    with Cut(feed, marker, channels) as cut:
        try:
            feed.listen(channels)
            _send_marker(listener, InternalQuery(server), feed, marker)
            marked = True
            cut.reach()
            before, _ = _around(listener, feed, marker)
            InternalQuery(server).execute("UNLISTEN *").sync().rows()
        except PgError:
            _stay(listener, server, feed, marked)
            raise
        finally:
            listener.collected = None
        listener.enqueue(before)
        listener.is_muted = False
        _go_on_from(listener, cut)


def _stay(listener: SharedListener, server: Server, feed: Feed, marked: bool) -> None:
    """The session's connection goes on listening, so all that it has sent is for the client."""
    if marked and InternalQuery(server).execute(command(b"UNLISTEN", feed.marker_channel)).sync().error:
        server.close()
    listener.enqueue(each for each in listener.collected or () if each.channel != feed.marker_channel)


def start(session: Session) -> SharedListener:
    if session.relay.listener is None:
        session.relay.listener = SharedListener(session)
        session.relay.listener.heard = session.context.clock.now()  # it may have had some from its own connection
        session.set_reported(session.state.reported)  # which has the query cache identify it anew
    listener: SharedListener = session.relay.listener
    return listener


def _stop_sharing(session: Session, server: Server) -> None:
    listener: SharedListener | None = session.relay.listener
    if listener is None:
        return
    listener.flush(server.reported)
    listener.unsubscribe()
    session.relay.listener = None
    session.set_reported(session.state.reported)
    session.routes.invalidate()
    session.transaction.assume_write()  # so that neither the cache nor a standby hides what it has been told of
    session.relay.stamp()
