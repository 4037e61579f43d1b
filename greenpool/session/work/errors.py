"""Errors: those that servers send, and those that greenpool gives in a server's place."""

from contextlib import suppress

from greenpool.errors import PgError
from greenpool.ipc.counters import NODE_COUNTERS
from greenpool.pool.internal_query import ABORTING, CANCELLED, OURS, InternalQuery, ServerLost
from greenpool.relay import commit_marks, counting, forwarding, replies
from greenpool.relay.parts.pending_reply import PendingReply
from greenpool.routing.transaction import FAILED, IN_TRANSACTION
from greenpool.session.session import Session
from greenpool.session.state import sql_commands, statements
from greenpool.session.work.reprepare import ServerRefused
from greenpool.wire import frontend
from greenpool.wire.backend import error_response, read_error
from greenpool.wire.codec import message

_SYNC = PendingReply("S")
_COUNTER = {severity: NODE_COUNTERS.index(severity.lower()) for severity in ("ERROR", "FATAL", "PANIC")}
_OUR_SYNTAX_ERROR = ABORTING.split()[0].decode()


class QuestionFailed(PgError):
    """One of relay/commit_marks.py, as by a cancel request that came late. The client's transaction failed with it."""


def from_server(session: Session, body: bytes) -> bytes:
    """The message that the client is to get."""
    server, error = session.server, read_error(body)
    assert server is not None
    server.pool.counters.tally(_COUNTER.get(error.severity, _COUNTER["ERROR"]), 1)
    if error.severity in ("FATAL", "PANIC"):
        server.fatal_error = error
        return b""
    if session.pipeline.head() in commit_marks.QUESTIONS:  # hidden, it would turn a COMMIT into a silent ROLLBACK
        server.fatal_error = QuestionFailed(error.sqlstate, error.message)
        return b""
    session.failed = session.timer.began
    if session.state.changes is not None:
        session.state.changes.simple &= all("." in name for name in session.state.changes.names)
        if error.sqlstate == "42601" and "P" in error.fields and "W" not in error.fields:  # so none of it has run
            session.state.changes.unparsed = max(session.state.changes.unparsed - _is_unparsed(session), 0)
    if session.substitute is not None and error.sqlstate == "42601" and _OUR_SYNTAX_ERROR in error.message:
        error, session.substitute = session.substitute, None
        return error_response(error)
    _consider_retry(session, error)
    head = session.pipeline.head()
    if isinstance(head, sql_commands.Effects) and head.spliced and error.fields.get("P", "").isdecimal():
        error.fields["P"] = str(head.position_for_client(int(error.fields["P"])))
        return error_response(error)
    if OURS in body and (named := statements.named_by_client(session, error.message)) != error.message:
        error.message = named
        return error_response(error)
    return message(b"E", body)


def _is_unparsed(session: Session) -> bool:
    """Whether the request that is being answered is a Query that greenpool did not understand."""
    head = session.pipeline.head()
    return isinstance(head, sql_commands.Effects) and head.request == ord("Q") and head.is_unparsed_and_unanswered


def _consider_retry(session: Session, error: PgError) -> None:
    """Whatever a standby objects to, the primary has the last word. A cancel or a timeout is no objection."""
    if session.retry.messages is not None and session.transaction.on_standby and error.sqlstate != CANCELLED:
        session.retry.set_refused(True)


def refuse(session: Session, error: PgError, *, counted: bool = False) -> None:
    """Fail the message that the relay has stopped at, and with it the transaction, as a server would."""
    inbox, server = session.client.inbox, session.server
    if not counted:
        counting.answered_here(session.relay, with_error=True)
    if server is not None and (session.pipeline.is_open() or session.transaction.status == IN_TRANSACTION):
        if not isinstance(error, ServerRefused):
            with suppress(ServerLost):  # the relay will find that out
                InternalQuery(server).abort().flush()
        session.pipeline.open()
        _consider_retry(session, error)
    elif session.in_transaction:
        session.transaction.force_status(FAILED)
    elif not session.slot.pinned:
        session.slot.release()
    if not session.retry.refused:
        session.relay.say(error_response(error))
    session.prepared.set_arranged(False)
    if inbox.size >= 5 and not session.pipeline.request_left and inbox.byte(0) in b"QF":
        session.prepared.set_unnamed(None)
        finish_query(session)
    else:
        session.pipeline.begin_skipping()


def finish_query(session: Session) -> None:
    """Take a Query that has been answered here off the inbox, and see to its ReadyForQuery."""
    forwarding.discard(session.relay, session.client.inbox.int32(1) + 1)
    if session.pipeline.is_open() and session.server is not None:
        session.server.write(frontend.SYNC)
        session.pipeline.sent(_SYNC)
        session.pipeline.hold_next_message(True)
    else:
        session.pipeline.close()
        replies.conclude(session.relay)
