"""Moving a transaction to the primary, sending a read again, and outliving a lost connection."""

import logging
from contextlib import suppress

import gevent

from greenpool.errors import PgError
from greenpool.ipc.counters import NODE_COUNTERS
from greenpool.pool.connect import NodeDown, is_going_down
from greenpool.pool.internal_query import InternalQuery, ServerLost
from greenpool.pool.server import Server
from greenpool.relay import commit_marks, counting, replies
from greenpool.relay.parts.pending_reply import PendingReply
from greenpool.routing import decision as places
from greenpool.routing.decision import CLOSES, COMMITS, ENDS_FIRST, OPENS, Decision
from greenpool.routing.transaction import FAILED, IDLE, IN_TRANSACTION
from greenpool.session.session import Session
from greenpool.session.state import track_state
from greenpool.session.work import acquire, errors, listening, lost_commit, reuse, sync_commit
from greenpool.session.work.lost_commit import CommitOutcome
from greenpool.transport.waiting import at_most
from greenpool.wire.backend import command_complete, error_response, means_shutdown

_RETRIED = NODE_COUNTERS.index("retried")
_TERMINATED = "57P01"  # by a shutdown, or by pg_terminate_backend
_IDLE_TOO_LONG = "57P05"
_ROLLBACK_SECONDS = 1.0
_CANCEL_AFTER = 0.02  # seconds; a short read ends sooner than a request to cancel it could arrive


def move(session: Session, decision: Decision | None) -> None:
    """The open transaction is on a standby and needs the primary, or it has no server any more."""
    ends = decision is not None and bool(decision.control & ENDS_FIRST)
    if session.doomed is not None:
        error, session.doomed = session.doomed, None
        is_commit = ends and decision is not None and decision.control & COMMITS
        session.transaction.force_status(IDLE if is_commit else FAILED)
        if is_commit or not ends:
            raise error
    if session.server is not None:
        _roll_back(session)
    only_ends = ends and decision is not None and decision.place == places.END
    if only_ends and session.transaction.status == FAILED and session.client.inbox.byte(0) == ord("Q"):
        session.transaction.force_status(IDLE)
        session.prepared.set_unnamed(None)
        session.relay.say(command_complete("ROLLBACK"))
        counting.answered_here(session.relay, with_error=False)
        errors.finish_query(session)
        return
    since = session.context.clock.now()
    while True:
        try:
            server = acquire.reach_primary(session, since)
        except PgError:
            session.slot.release()  # the transaction has not begun there, so it cannot be failed there
            raise
        try:
            if session.relay.listener is not None:
                listening.take(session)
            _begin_again(session, server)
            break
        except ServerLost:
            session.slot.discard()
    session.transaction.move_to_primary()
    session.slot.set_just_granted(True)
    session.raise_if_interrupted()


def _begin_again(session: Session, server: Server) -> None:
    query = InternalQuery(server)
    if session.transaction.status == FAILED:
        query.execute("BEGIN").abort().sync()
        return
    for text, types, arguments in session.note_changes().journal:
        query.execute(text) if arguments is None else query.execute_bound(text, types, arguments)
    if session.transaction.has_read:  # so that it is too late for SET TRANSACTION here as well
        query.execute("SELECT")
    if error := query.sync().error:
        session.slot.discard()
        raise error.fatal() if session.slot.pinned else error


def _roll_back(session: Session) -> None:
    """Let go of a standby's connection that may be inside a transaction."""
    server = session.server
    assert server is not None
    with suppress(ServerLost), at_most(_ROLLBACK_SECONDS):
        if InternalQuery(server).execute("ROLLBACK").sync().error is None:
            if session.state.changes is not None:
                server.placeholders -= session.state.changes.names
            session.slot.release()
    session.slot.discard()


def check_placeholders(session: Session, decision: Decision) -> bool:
    """Returns whether the connection would give the right answer about the custom settings that a statement reads."""
    if reuse.shows_placeholder(session, decision.reads_settings):
        session.relay.park(_change_connection)
    return not session.relay.parked


def _change_connection(session: Session) -> None:
    """Put a new connection in place of one on which the transaction has done no more than begin."""
    session.relay.release_reply()
    try:
        reuse.replace(session)
        server = acquire.bring_into_state(session)
        if session.in_transaction and session.transaction.opener is not None:
            InternalQuery(server).execute(session.transaction.opener).sync().rows()
    except (NodeDown, ServerLost) as error:  # the relay finds a server for it in the usual way
        session.slot.discard()
        _lose_idle(session, str(error) or "its connection was lost")
        return
    except PgError as error:
        session.slot.discard()
        raise PgError(error.sqlstate, error.message, error.detail, error.hint) from None
    session.slot.set_just_granted(True)
    session.raise_if_interrupted()


def abandon(session: Session) -> None:
    """The read is sent again when the standby has ended it, so a long one is cancelled there."""
    server, began = session.server, session.timer.began

    def cancel() -> None:
        if server is not None and session.server is server and session.retry.refused and session.timer.began == began:
            server.pool.cancel(server)

    gevent.spawn_later(_CANCEL_AFTER, cancel)


def retry(session: Session, lost_primary: bool = False) -> None:
    """Put the messages of a read back, to be sent to the primary. The client has seen nothing of the first try."""
    if session.server is not None:
        session.server.pool.counters.tally(_RETRIED, 1)
        if session.in_transaction or session.transaction.control & OPENS:
            _roll_back(session)
    session.retry.rewind(session.client.inbox, lost_primary)
    session.prepared.roll_back()
    session.pipeline.rewind()
    session.relay.reads.rewind()
    if session.relay.calls is not None:
        session.relay.calls.rewind()
    session.transaction.end_request()
    session.slot.release()
    session.concluding = False
    if not session.in_transaction:
        session.transaction.clear_read_back()
        session.relay.end_transaction()
    if session.cancelled >= session.timer.began:  # the first try has taken the request to cancel
        raise PgError("57014", "canceling statement due to user request")


def recover(session: Session) -> None:
    """The connection has ended. Raises a FATAL error if the session cannot outlive it."""
    server = session.server
    if server is None:
        return
    fatal_error, was_standby = server.fatal_error, session.transaction.on_standby or session.server_is_standby()
    session.slot.discard()
    if session.transaction.wrote:
        session.relay.stamp()
    given_up = isinstance(fatal_error, errors.QuestionFailed)
    deliberate = fatal_error is not None and not given_up and _is_deliberate(session, server, fatal_error, was_standby)
    if not deliberate and not given_up:
        shutdown = fatal_error is not None and means_shutdown(fatal_error.sqlstate)
        session.cluster.pools.report(
            server.pool.node, "shutdown" if shutdown else "lost", str(fatal_error or "it was closed")
        )
    lost = f"the connection to node {server.pool.node} was lost" + (f": {fatal_error}" if fatal_error else "")
    if fatal_error is not None and deliberate:
        raise fatal_error
    if why := _cannot_outlive(session):
        error = sync_commit.unknown_outcome(lost) if session.is_in_doubt() else PgError("08006", lost)
        error.detail = f"The session cannot go on, because of {why}."
        if listening.PIN in why:
            error.detail += " Notifications may have been lost."
        raise error.fatal()
    owed = session.pipeline.abandon()
    mark = lost_commit.mark_of(session, server, owed)
    owed = [reply for reply in owed if reply not in commit_marks.QUESTIONS]
    if session.retry.survives_loss(was_standby):
        retry(session, lost_primary=not was_standby)
    elif session.concluding:
        session.concluding = False
        session.transaction.clear_read_back()
        _lose_idle(session, lost)
        replies.conclude(session.relay)
    elif owed and mark is not None:
        _answer_commit(session, mark, owed, lost)
    elif owed or session.pipeline.is_open():
        session.log(logging.WARNING, f"a statement failed, since {lost}")
        in_doubt = session.transaction.may_commit()
        _fail_in_flight(session, owed, sync_commit.unknown_outcome(lost) if in_doubt else _rolled_back(lost))
    else:
        _lose_idle(session, lost)


def _is_deliberate(session: Session, server: Server, fatal_error: PgError, was_standby: bool) -> bool:
    """Whether the server meant to end this one session, as it would have ended a direct one."""
    is_going = means_shutdown(fatal_error.sqlstate) and fatal_error.sqlstate != _TERMINATED
    if fatal_error.severity == "PANIC" or is_going:
        return False
    if fatal_error.sqlstate == _IDLE_TOO_LONG:  # a pooled connection was idle before it was lent
        return session.slot.session_mode or session.slot.pinned
    if fatal_error.sqlstate != _TERMINATED:
        return not (was_standby and fatal_error.sqlstate[:2] == "40")  # a conflict with recovery
    node = session.cluster.view.node(server.pool.node)
    if node is None or not node.usable or session.cluster.view.held:
        return False
    if is_going_down(session.context.config, node, server.pool.key):
        return False
    # A connection that was lent just as it was being ended has not been this session's for long enough to mean it.
    just_lent = not (
        session.slot.session_mode or session.slot.pinned or session.in_transaction or session.pipeline.owed
    )
    return not just_lent or session.concluding


def _cannot_outlive(session: Session) -> str:
    pending = session.state.changes
    if session.pipeline.reply_left:
        return "a row that was cut short"
    if session.slot.pinned or session.slot.lasting_pin:
        return session.slot.pin_reason or session.slot.lasting_pin
    if session.retry.messages is not None or pending is None:
        return ""
    if pending.locks:
        return "the locks or other state that it may have had there"
    if (session.concluding or pending.committed) and (pending.names or pending.everything or pending.pins):
        return "settings or other state that could not be read back"
    return ""


def _rolled_back(lost: str) -> PgError:
    return PgError("40001", f"the transaction was rolled back, since {lost}", hint="Run the transaction again.")


def _lose_idle(session: Session, lost: str) -> None:
    if not session.in_transaction or session.transaction.on_standby:  # which begins again on the primary
        return
    if session.transaction.status == IN_TRANSACTION:
        session.doomed = _rolled_back(lost)
    _forget_transaction(session)


def _forget_transaction(session: Session) -> None:
    session.transaction.clear_read_back()
    session.pipeline.end_copy()
    session.pipeline.hold_next_message(False)
    session.relay.end_transaction()


def _answer_commit(session: Session, mark: lost_commit.CommitMark, owed: list[PendingReply], lost: str) -> None:
    outcome, reason = lost_commit.resolve(session, mark, owed)
    if outcome is not CommitOutcome.COMMITTED:
        error = _rolled_back(lost) if outcome is CommitOutcome.ROLLED_BACK else sync_commit.unknown_outcome(lost)
        error.detail = f"{reason[0].upper()}{reason[1:]}."
        _fail_in_flight(session, owed, error)
        return
    lost_commit.acknowledge(session, owed)
    counting.lost(session.relay, owed, committed=True)
    track_state.committed(session)
    why = _cannot_outlive(session)
    session.transaction.take_status(IDLE)
    _forget_transaction(session)
    replies.conclude(session.relay)
    if why:
        raise PgError("08006", lost, f"The session cannot go on, because of {why}.").fatal()


def _fail_in_flight(session: Session, owed: list[PendingReply], error: PgError) -> None:
    control, status = session.transaction.control, session.transaction.status
    counting.lost(session.relay, owed, committed=False)
    for index in range(len(owed) - 1, -1, -1):
        owed[index].undo(index == 0)
    session.prepared.withdraw_unnamed()
    session.transaction.force_status(FAILED if control & OPENS or (status != IDLE and not control & CLOSES) else IDLE)
    told, unfinished = session.pipeline.is_skipping(), session.pipeline.is_open()
    session.pipeline.close()
    session.retry.set_refused(False)
    session.relay.release_reply()
    _forget_transaction(session)
    for each in owed:
        if each.request in b"QS" and not each.hidden:
            session.relay.say(error_response(error))
            replies.conclude(session.relay)
            told = False
    if unfinished and not told:
        errors.refuse(session, error, counted=True)
