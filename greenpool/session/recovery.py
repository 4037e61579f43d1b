"""Moving a transaction to the primary, sending a read again, and outliving a lost connection."""

import logging
from contextlib import suppress

from greenpool.errors import PgError
from greenpool.ipc.counters import NODE_COUNTERS
from greenpool.pool.connect import NodeDown, is_going_down
from greenpool.pool.internal_query import InternalQuery, ServerLost
from greenpool.pool.server import Server
from greenpool.relay.pending_reply import PendingReply
from greenpool.routing import decision as places
from greenpool.routing.decision import CLOSES, COMMITS, ENDS_FIRST, OPENS, Decision
from greenpool.session import commits, errors, reuse, routes
from greenpool.session.state import FAILED, IDLE, IN_TRANSACTION, State
from greenpool.transport.waiting import at_most
from greenpool.wire.backend import command_complete, error_response

_RETRIED = NODE_COUNTERS.index("retried")
_TERMINATED = "57P01"  # by a shutdown, or by pg_terminate_backend
_IDLE_TOO_LONG = "57P05"
_GOING_DOWN = ("57P02", "57P03")
_ROLLBACK_SECONDS = 1.0


def move(session: State, found: Decision | None) -> None:
    """The open transaction is on a standby and needs the primary, or it has no server any more."""
    ends = found is not None and bool(found.control & ENDS_FIRST)
    if session.doomed is not None:
        error, session.doomed = session.doomed, None
        is_commit = ends and found is not None and found.control & COMMITS
        session.status = IDLE if is_commit else FAILED
        if is_commit or not ends:
            raise error
    if session.server is not None:
        _roll_back(session)
    if (
        session.status == FAILED
        and ends
        and found
        and found.place == places.END
        and session.client.inbox.byte(0) == ord("Q")
    ):
        session.status, session.unnamed, session.parsed_unnamed = IDLE, None, None
        session.say(command_complete("ROLLBACK"))
        errors.finish_query(session)
        return
    since = session.host.clock.now()
    while True:
        try:
            server = routes.reach_primary(session, since)
        except PgError:
            session.detach()  # the transaction has not begun there, so it cannot be failed there
            raise
        try:
            _begin_again(session, server)
            break
        except ServerLost:
            session.drop_server()
    session.moves += session.standby_transaction
    session.standby_transaction = False
    session.just_granted = True
    session.check()


def _begin_again(session: State, server: Server) -> None:
    script = InternalQuery(server)
    if session.status == FAILED:
        script.execute("BEGIN").abort().sync()
        return
    for text, types, arguments in session.changes().journal:
        script.execute(text) if arguments is None else script.execute_bound(text, types, arguments)
    if session.has_read:  # so that it is too late for SET TRANSACTION here as well
        script.execute("SELECT")
    if error := script.sync().error:
        session.drop_server()
        raise error


def _roll_back(session: State) -> None:
    """Let go of a standby's connection that may be inside a transaction."""
    server = session.server
    assert server is not None
    with suppress(ServerLost), at_most(_ROLLBACK_SECONDS):
        if InternalQuery(server).execute("ROLLBACK").sync().error is None:
            if session.pending is not None:
                server.placeholders -= session.pending.names
            session.detach()
    session.drop_server()


def change_connection(session: State) -> None:
    """Put a new connection in place of one on which the transaction has done no more than begin."""
    session.retry = None
    try:
        reuse.replace(session)
        server = routes.fit(session)
        if session.status != IDLE and session.opener is not None:
            InternalQuery(server).execute(session.opener).sync().rows()
    except (NodeDown, ServerLost) as error:  # the relay finds a server for it in the usual way
        session.drop_server()
        _lose_idle(session, str(error) or "its connection was lost")
        return
    except PgError as error:
        session.drop_server()
        raise PgError(error.sqlstate, error.message, error.detail, error.hint) from None
    session.just_granted = True
    session.check()


def retry(session: State) -> None:
    """Put the messages of a read back, to be sent to the primary. The client has seen nothing of the first try."""
    assert session.retry is not None
    if session.server is not None:
        session.server.pool.counters.tally(_RETRIED, 1)
        if session.status != IDLE or session.control & OPENS:
            _roll_back(session)
    if session.rewind is not None and session.rewind[0] is session.retry:
        for owed in reversed(session.rewind[1]):
            owed.undo(False)
    session.detach()
    session.client.inbox.prepend(session.retry[: session.consumed])
    session.withheld.drop(session.withheld.size)
    session.unnamed = session.parsed_unnamed = session.unnamed_before
    session.retry = session.rewind = session.unnamed_before = None
    session.refused_by_standby = session.open = session.skipping = session.barrier = session.concluding = False
    session.prepared = session.bound = False
    session.control = 0
    session.portals.clear()
    session.tries = session.tries if session.shuns_standby else 0
    session.shuns_standby = True
    if session.status == IDLE:
        session.read_back = False
        session.end_transaction()


def recover(session: State) -> None:
    """The connection has ended. Raises a FATAL error if the session cannot outlive it."""
    server = session.server
    if server is None:
        return
    fatal_error, was_standby = server.fatal_error, session.standby_transaction or session.on_standby()
    session.drop_server()
    if session.wrote:
        session.stamp()
    deliberate = fatal_error is not None and _is_deliberate(session, server, fatal_error, was_standby)
    if not deliberate:
        shutdown = fatal_error is not None and fatal_error.sqlstate in (_TERMINATED, *_GOING_DOWN)
        session.host.pools.report(
            server.pool.node, "shutdown" if shutdown else "lost", str(fatal_error or "it was closed")
        )
    lost = f"the connection to node {server.pool.node} was lost" + (f": {fatal_error}" if fatal_error else "")
    if fatal_error is not None and deliberate:
        raise fatal_error
    if why := _cannot_outlive(session):
        error = commits.unknown_outcome(lost) if commits.is_in_doubt(session) else PgError("08006", lost)
        error.detail = f"The session cannot go on, because of {why}."
        raise error.fatal()
    owed = session.owed[session.owed_head :]
    session.owed.clear()
    session.owed_head = 0
    # A read that has killed the primary once would do so again, and again.
    if session.retry is not None and (was_standby or not session.shuns_standby or not session.tries):
        retry(session)
        session.tries += not was_standby
    elif session.concluding:
        session.concluding = session.read_back = False
        _lose_idle(session, lost)
        session.conclude()
    elif owed or session.open:
        session.log(logging.WARNING, f"a statement failed, since {lost}")
        _fail_in_flight(session, owed, lost)
    else:
        _lose_idle(session, lost)


def _is_deliberate(session: State, server: Server, fatal_error: PgError, was_standby: bool) -> bool:
    """Whether the server meant to end this one session, as it would have ended a direct one."""
    if fatal_error.severity == "PANIC" or fatal_error.sqlstate in _GOING_DOWN:
        return False
    if fatal_error.sqlstate == _IDLE_TOO_LONG:  # a pooled connection was idle before it was lent
        return session.keeps or session.pinned
    if fatal_error.sqlstate != _TERMINATED:
        return not (was_standby and fatal_error.sqlstate[:2] == "40")  # a conflict with recovery
    node = session.host.view.node(server.pool.node)
    if (
        node is None
        or not node.usable
        or session.host.view.held
        or is_going_down(session.host.config, node, server.pool.key)
    ):
        return False
    # A connection that was lent just as it was being ended has not been this session's for long enough to mean it.
    just_lent = not session.keeps and not session.pinned and session.status == IDLE and not session.owes()
    return not just_lent or session.concluding


def _cannot_outlive(session: State) -> str:
    pending = session.pending
    if session.reply_left:
        return "a row that was cut short"
    if session.pinned or session.pin_for_good:
        return session.pin or session.pin_for_good
    if session.retry is not None or pending is None:
        return ""
    if pending.locks:
        return "the locks or other state that it may have had there"
    if (session.concluding or pending.committed) and (pending.names or pending.everything or pending.pins):
        return "settings or other state that could not be read back"
    return ""


def _rolled_back(lost: str) -> PgError:
    return PgError("40001", f"the transaction was rolled back, since {lost}", hint="Run the transaction again.")


def _lose_idle(session: State, lost: str) -> None:
    if session.status == IDLE or session.standby_transaction:  # which begins again on the primary
        return
    if session.status == IN_TRANSACTION:
        session.doomed = _rolled_back(lost)
    _forget_transaction(session)


def _forget_transaction(session: State) -> None:
    session.read_back = session.copying = session.barrier = False
    session.end_transaction()


def _fail_in_flight(session: State, owed: list[PendingReply], lost: str) -> None:
    control, status = session.control, session.status
    error = commits.unknown_outcome(lost) if commits.may_commit(session) else _rolled_back(lost)
    for index in range(len(owed) - 1, -1, -1):
        owed[index].undo(index == 0)
    session.unnamed = session.parsed_unnamed
    session.status = FAILED if control & OPENS or (status != IDLE and not control & CLOSES) else IDLE
    session.discarding = session.request_left > 0
    told, unfinished = session.skipping, session.open
    session.open = session.refused_by_standby = False
    session.commit_to_reply()
    _forget_transaction(session)
    for each in owed:
        if each.request in b"QS" and not each.hidden:
            session.say(error_response(error))
            session.conclude()
            told = False
    if unfinished and not told:
        errors.refuse(session, error)
    session.skipping |= unfinished and told
