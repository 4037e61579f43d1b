"""The end of a session: its last words, and cleaning what it leaves behind."""

import logging
import time

import gevent

from greenpool.errors import PgError
from greenpool.pool.internal_query import ServerLost, simple
from greenpool.pool.pool import SECOND
from greenpool.pool.replay import NOBODY, discard_all
from greenpool.pool.server import Server
from greenpool.relay import counting
from greenpool.session.session import Session
from greenpool.session.work import sync_commit
from greenpool.transport.channel import Channel
from greenpool.transport.waiting import at_most, close_gently
from greenpool.wire.backend import error_response
from greenpool.wire.frontend import TERMINATE

_CLEANING_SECONDS = 30
_UNSENT_SECONDS = 2  # that a request whose client has gone may wait for a connection, or for its turn
_BRIEF_SECONDS = 0.25  # for a statement that writes no table but may have an effect, such as NOTIFY
_POLL = 0.02
_ENDS_TRANSACTION = ("ABORT", "ROLLBACK")

SHUTTING_DOWN = PgError("57P01", "terminating connection due to administrator command", severity="FATAL")


def client_gone(session: Session) -> None:
    if not _let_finish(session):
        end(session)


def _let_finish(session: Session) -> bool:
    """The client has gone without a Terminate. PostgreSQL would still commit what it has been sent, and so do we.

    The relay goes on as if the client had said goodbye, so the writes are stamped and the connection is cleaned
    in the usual way. Returns False if there is nothing to finish.
    """
    client = session.client
    if session.departed or session.is_console or session.pipeline.request_left > client.inbox.size:
        return False
    whole, _ = _unsent(session)
    kept = client.inbox.peek(0, whole)
    client.inbox.drop(client.inbox.size)
    client.inbox.append(kept + TERMINATE)
    if not _may_yet_commit(session) and not _has_unsent_work(session):
        return False
    session.departed, client.needed = True, 0
    client.close()  # its replies now gather in the outbox
    gevent.spawn_raw(_watch, session)
    return True


def _unsent(session: Session) -> tuple[int, bytes]:
    """The size of the whole messages in the client's inbox, and their kinds."""
    inbox, at, kinds = session.client.inbox, session.pipeline.request_left, bytearray()
    while at + 5 <= inbox.size and at + 5 <= (end := at + 1 + inbox.int32(at + 1)) <= inbox.size:
        kinds.append(inbox.byte(at))
        at = end
    return at, bytes(kinds)


def _may_yet_commit(session: Session) -> bool:
    ends = session.transaction.is_committing() or session.concluding or session.pipeline.pending_batches()
    return bool(ends) and session.is_in_doubt()


def _has_unsent_work(session: Session) -> bool:
    """Whether a request that is not known to be a read has yet to go to a server."""
    inbox, (_, kinds) = session.client.inbox, _unsent(session)
    if kinds == b"QX" and not session.pipeline.request_left and not session.in_transaction:
        decision = session.decisions.find(inbox.peek(5, inbox.int32(1)), session.timer.began)
        return decision is None or decision.changes
    return any(kind in b"QFSc" for kind in kinds)


def _watch(session: Session) -> None:
    """End a session without a client as soon as nothing is left that could commit.

    PostgreSQL gives a statement up when it finds that nobody takes its output. A full outbox stands for that.
    """
    clock = session.context.clock
    since = clock.now()
    while not session.relay.closed and not session.client.full():
        now, committing = clock.now(), _may_yet_commit(session)
        if committing and (session.transaction.wrote or session.transaction.is_committing()):
            since = now
        elif _has_unsent_work(session):
            if _waits(session) and now > since + _UNSENT_SECONDS * SECOND:
                break
        elif not committing or now > session.timer.began + _BRIEF_SECONDS * SECOND:
            break
        gevent.sleep(_POLL)
    end(session)


def _waits(session: Session) -> bool:
    """For something other than its own writes."""
    queued = session.slot.queued_at is not None or session.wakeup is not None
    return queued or session.preparing or (session.pipeline.owed > 0 and not session.transaction.wrote)


def end(session: Session, error: PgError | None = None, *, quietly: bool = False) -> None:
    """Never blocks. Work that is under way is told to stop, and the rest follows when it has."""
    if session.relay.closed:
        return
    session.relay.closed = True
    if error is not None and not quietly:
        extra = {"detail": error.detail, "hint": error.hint, "sqlstate": error.sqlstate}
        session.log(logging.INFO, f"ending the session of {session.identity.peer}: {error}", **extra)
    counting.end_session(session.relay)
    session.leave_queue()
    context, client = session.context, session.client
    del session.clients.sessions[session.identity.key]
    session.clients.with_own_idle_limit.discard(session)
    context.client_limits.leave(session.identity)
    client.actor = None
    if context.settings.log_disconnections and not quietly:
        _log_departure(session)
    may_have_committed = (session.server or session.resolving) and session.is_in_doubt()
    if error is not None and error.sqlstate != "08007" and may_have_committed:
        requests = session.pipeline.pending_batches() + session.pipeline.is_open()
        if session.server and not session.relay.parked and not session.pipeline.reply_left and requests == 1:
            session.server.actor = None
            gevent.spawn_raw(_end_in_doubt, session, session.server, error)
            return
        error = _in_doubt(error)
    _say_last(client, None if session.pipeline.reply_left else error)
    if session.preparing and session.server is not None:
        gevent.spawn_raw(session.server.pool.cancel, session.server)
    if session.relay.parked:
        session.wake()
    else:
        release(session)


def _end_in_doubt(session: Session, server: Server, error: PgError) -> None:
    """Only the server can say whether the statement was stopped before it committed."""
    try:
        _say_last(session.client, error if sync_commit.cancel_and_tell(server) else _in_doubt(error))
    finally:
        release(session)


def _in_doubt(error: PgError) -> PgError:
    unknown = sync_commit.unknown_outcome("the session was ended before the server had answered")
    unknown.detail = f"The cause: {error}."
    return unknown


def _say_last(client: Channel, error: PgError | None) -> None:
    if error is not None:
        client.write(error_response(error.fatal()))
    if client.outbox.size:
        client.flush()
    if client.outbox.size and client.fd >= 0:
        gevent.spawn_raw(close_gently, client, 2.0 if error else 60.0)
    else:
        client.close()


def _log_departure(session: Session) -> None:
    identity = session.identity
    minutes, seconds = divmod(time.time() - identity.connected, 60)
    lasted = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    who = f"user={identity.user} database={identity.database} host={identity.peer}"
    session.log(logging.INFO, f"frontend disconnection: session time: {lasted} {who}")


def release(session: Session) -> None:
    """Give back the connections of a session that has ended."""
    if session.relay.cache is not None:
        session.relay.cache.writes.abandon()
    if session.relay.listener is not None:
        session.relay.listener.unsubscribe()
        session.relay.listener = None
    session.clients.unshared.discard(session)
    session.relay.end_permit()
    session.relay.resume()  # a last time, which frees it
    server = session.slot.take()
    for spare in session.slot.take_spares():
        gevent.spawn_raw(_clean, session, spare, False, False)
    if server is None:
        return
    if session.state.changes is not None and session.state.changes.unlearnt:
        server.note_unchecked(session.relay.id, None)
    has_state = session.slot.pinned or session.transaction.read_back
    if session.pipeline.owed or session.pipeline.is_mid_request() or server.ended:
        if server.pool.forget(server):
            gevent.spawn_raw(_abandon, session, server)
    elif session.slot.session_mode or session.in_transaction or has_state:
        gevent.spawn_raw(_clean, session, server, session.in_transaction, has_state)
    else:
        server.pool.release(server)


def _abandon(session: Session, server: Server) -> None:
    """It may commit at any moment until its backend has gone."""
    if session.transaction.wrote:
        session.relay.stamp()
    server.pool.close(server, True)
    if session.transaction.wrote:
        session.relay.stamp()


def _clean(session: Session, server: Server, in_transaction: bool, has_state: bool) -> None:
    settings, clean = session.context.settings, False
    server.actor = None
    try:
        with at_most(_CLEANING_SECONDS):
            while server.cancels:
                gevent.sleep(0.002)
            if in_transaction:
                simple(server, "ROLLBACK").rows()
            if session.slot.session_mode:
                _reset(session, server, has_state)
            elif has_state:
                discard_all(server)
            clean = True
    except PgError as error:
        session.log(logging.WARNING, f"a connection to node {server.pool.node} could not be cleaned: {error}")
    except ServerLost:
        pass
    finally:
        if clean and (settings.connection_cache or not session.slot.session_mode):
            server.pool.release(server)
        else:
            server.pool.retire(server, busy=not clean)


def _reset(session: Session, server: Server, has_state: bool) -> None:
    """Run reset_query_list. Whatever it leaves, the next client meets nothing of this one's."""
    discarded = False
    for query in session.context.settings.reset_query_list:
        words = " ".join(query.upper().split())
        if words not in _ENDS_TRANSACTION:
            simple(server, query).rows()
            discarded = words == "DISCARD ALL"
    if discarded:
        server.discarded()
    elif has_state:  # locks must not wait for the next client
        discard_all(server)
    else:
        server.dirtied_by = server.private_to = NOBODY
