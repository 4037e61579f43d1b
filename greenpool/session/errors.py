"""Errors: those that servers send, and those that greenpool gives in a server's place."""

from contextlib import suppress

from greenpool.errors import PgError
from greenpool.ipc.counters import NODE_COUNTERS
from greenpool.pool.internal_query import ABORTING, CANCELLED, OURS, InternalQuery, ServerLost
from greenpool.relay.pending_reply import PendingReply
from greenpool.session import commands, statements
from greenpool.session.copies import ServerRefused
from greenpool.session.state import FAILED, IDLE, IN_TRANSACTION, State
from greenpool.wire import frontend
from greenpool.wire.backend import error_response, read_error
from greenpool.wire.codec import message

_SYNC = PendingReply("S")
_COUNTER = {severity: NODE_COUNTERS.index(severity.lower()) for severity in ("ERROR", "FATAL", "PANIC")}
_OUR_SYNTAX_ERROR = ABORTING.split()[0].decode()


def from_server(session: State, body: bytes) -> bytes:
    """The message that the client is to get."""
    server, error = session.server, read_error(body)
    assert server is not None
    server.pool.counters.tally(_COUNTER.get(error.severity, _COUNTER["ERROR"]), 1)
    if error.severity in ("FATAL", "PANIC"):
        server.fatal_error = error
        return b""
    session.failed = session.began
    if session.pending is not None:
        session.pending.simple &= all("." in name for name in session.pending.names)
        if error.sqlstate == "42601" and "P" in error.fields and "W" not in error.fields:  # so none of it has run
            session.pending.unparsed = max(session.pending.unparsed - _is_unparsed(session), 0)
    if session.substitute is not None and error.sqlstate == "42601" and _OUR_SYNTAX_ERROR in error.message:
        error, session.substitute = session.substitute, None
        return error_response(error)
    _consider_retry(session, error)
    head = session.owed[session.owed_head] if session.owes() else None
    if isinstance(head, commands.Effects) and head.spliced and error.fields.get("P", "").isdecimal():
        error.fields["P"] = str(head.position_for_client(int(error.fields["P"])))
        return error_response(error)
    if OURS in body and (named := statements.named_by_client(session, error.message)) != error.message:
        error.message = named
        return error_response(error)
    return message(b"E", body)


def _is_unparsed(session: State) -> bool:
    """Whether the request that is being answered is a Query that greenpool did not understand."""
    head = session.owed[session.owed_head] if session.owes() else None
    return isinstance(head, commands.Effects) and head.request == ord("Q") and head.is_unparsed_and_unanswered


def _consider_retry(session: State, error: PgError) -> None:
    """Whatever a standby objects to, the primary has the last word. A cancel or a timeout is no objection."""
    if session.retry is not None and session.standby_transaction and error.sqlstate != CANCELLED:
        session.refused_by_standby = True


def refuse(session: State, error: PgError) -> None:
    """Fail the message that the relay has stopped at, and with it the transaction, as a server would."""
    inbox, server = session.client.inbox, session.server
    if server is not None and (session.open or session.status == IN_TRANSACTION):
        if not isinstance(error, ServerRefused):
            with suppress(ServerLost):  # the relay will find that out
                InternalQuery(server).abort().flush()
        session.open = True
        _consider_retry(session, error)
    elif session.status != IDLE:
        session.status = FAILED
    elif not session.pinned:
        session.detach()
    if not session.refused_by_standby:
        session.say(error_response(error))
    session.prepared = False
    if inbox.size >= 5 and not session.request_left and inbox.byte(0) in b"QF":
        session.unnamed = session.parsed_unnamed = None
        finish_query(session)
    else:
        session.skipping = True


def finish_query(session: State) -> None:
    """Take a Query that has been answered here off the inbox, and see to its ReadyForQuery."""
    session.discard(session.client.inbox.int32(1) + 1)
    if session.open and session.server is not None:
        session.server.write(frontend.SYNC)
        session.expect(_SYNC)
        session.open, session.barrier = False, True
    else:
        session.open = False
        session.conclude()
