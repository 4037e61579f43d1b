"""The end of a session: its last words, and cleaning what it leaves behind."""

import logging
import time

import gevent

from greenpool.errors import PgError
from greenpool.pool.hidden import ServerLost, simple
from greenpool.pool.replay import NOBODY, discard_all
from greenpool.pool.server import Server
from greenpool.session.state import IDLE, State
from greenpool.transport.waiting import at_most, close_gently
from greenpool.wire.backend import error_response

_CLEANING_SECONDS = 30
_ENDS_TRANSACTION = ("ABORT", "ROLLBACK")

SHUTTING_DOWN = PgError("57P01", "terminating connection due to administrator command", severity="FATAL")


def end(session: State, error: PgError | None = None, *, quietly: bool = False) -> None:
    """Never blocks. Work that is under way is told to stop, and the rest follows when it has."""
    if session.closed:
        return
    session.closed = True
    if error is not None:
        if not quietly:
            extra = {"detail": error.detail, "hint": error.hint, "sqlstate": error.sqlstate}
            session.log(logging.INFO, f"ending the session of {session.identity.peer}: {error}", **extra)
        if not session.reply_left:
            session.client.write(error_response(error.fatal()))
    session.leave_queue()
    host, client = session.host, session.client
    del host.sessions[session.identity.key]
    host.timed.discard(session)
    host.seats.leave(session.identity.seated)
    client.actor = None
    if client.outbox.size:
        client.flush()
    if client.outbox.size:
        gevent.spawn_raw(close_gently, client, 2.0 if error else 60.0)
    else:
        client.close()
    if host.settings.log_disconnections and not quietly:
        _log_departure(session)
    if session.preparing and session.server is not None:
        gevent.spawn_raw(session.server.pool.cancel, session.server)
    if session.parked:
        session.wake()
    else:
        release(session)


def _log_departure(session: State) -> None:
    identity = session.identity
    minutes, seconds = divmod(time.time() - identity.connected, 60)
    lasted = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    who = f"user={identity.user} database={identity.database} host={identity.peer}"
    session.log(logging.INFO, f"frontend disconnection: session time: {lasted} {who}")


def release(session: State) -> None:
    """Give back the connections of a session that has ended."""
    session.abandon_writes()
    server, session.server = session.server, None
    for spare in session.spares:
        gevent.spawn_raw(_clean, session, spare, False, False)
    session.spares.clear()
    if server is None:
        return
    if session.owes() or session.open or session.request_left or session.copying or server.ended:
        if server.pool.forget(server):
            gevent.spawn_raw(_abandon, session, server)
    elif session.keeps or session.status != IDLE or session.pinned or session.read_back:
        gevent.spawn_raw(_clean, session, server, session.status != IDLE, session.pinned or session.read_back)
    else:
        server.pool.release(server)


def _abandon(session: State, server: Server) -> None:
    """It may commit at any moment until its backend has gone."""
    if session.wrote:
        session.stamp()
    server.pool.close(server, True)
    if session.wrote:
        session.stamp()


def _clean(session: State, server: Server, in_transaction: bool, has_state: bool) -> None:
    settings, clean = session.host.settings, False
    server.actor = None
    try:
        with at_most(_CLEANING_SECONDS):
            while server.cancels:
                gevent.sleep(0.002)
            if in_transaction:
                simple(server, "ROLLBACK").rows()
            if session.keeps:
                _reset(session, server, has_state)
            elif has_state:
                discard_all(server)
            clean = True
    except PgError as error:
        session.log(logging.WARNING, f"a connection to node {server.pool.node} could not be cleaned: {error}")
    except ServerLost:
        pass
    finally:
        if clean and (settings.connection_cache or not session.keeps):
            server.pool.release(server)
        else:
            server.pool.retire(server, busy=not clean)


def _reset(session: State, server: Server, has_state: bool) -> None:
    """Run reset_query_list. Whatever it leaves, the next client meets nothing of this one's."""
    discarded = False
    for query in session.host.settings.reset_query_list:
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
