"""Keeps the answer to a commit true under synchronous replication.

When its wait for a standby is cancelled, PostgreSQL sends a warning and then reports success. Here that success becomes
SQLSTATE 08007. A session whose client_min_messages is `error` gets no such warning, so its success is held back until
a later commit of our own has been confirmed: a standby that has that one has every commit before it.
"""

import logging
import re
from collections.abc import Iterator
from typing import NamedTuple

import gevent

from greenpool.auth.credentials import credentials_for
from greenpool.auth.server import connect
from greenpool.errors import PgError
from greenpool.pool.internal_query import ServerLost
from greenpool.pool.pool import SECOND
from greenpool.pool.server import Server
from greenpool.pool.server_login import ServerLogin
from greenpool.routing.decision import OPENS
from greenpool.session.session import Session
from greenpool.transport.waiting import at_most, listening
from greenpool.wire import frontend
from greenpool.wire.backend import error_response, read_data_row, read_error
from greenpool.wire.codec import message

_SETTING = "client_min_messages"
_WAITING_FUNCTION = b"\0RSyncRepWaitForLSN\0"  # the field that names the warning's source is never translated
_COMMIT_TAGS = (b"COMMIT", b"PREPARE TRANSACTION")
_PROCEDURE_TAGS = (b"CALL\0", b"DO\0")
_LAST_ANSWER = re.compile(rb"T?D*[CE]?Z")
_ASIDES = b"NSA"
_POLL = 0.05
_ANSWER_SECONDS = 1.0  # for the rest of a reply, and for the standby once the client has sent a cancel request
# A commit waits for a standby only if it has written WAL. This is the one write that needs no table and no privilege.
_COMMIT_OURS = """
SHOW synchronous_standby_names;
SELECT CASE WHEN pg_catalog.current_setting('synchronous_standby_names') OPERATOR(pg_catalog.<>) ''
            THEN pg_catalog.pg_logical_emit_message(true, 'greenpool', ''::pg_catalog.text) END,
       pg_catalog.set_config('client_min_messages', 'warning', true)
"""
_CONFIRM = frontend.query(_COMMIT_OURS)
_CONFIRM_AT_ANY_LEVEL = frontend.query(f"""
SELECT pg_catalog.set_config('synchronous_commit', 'on', true)
WHERE pg_catalog.current_setting('synchronous_commit') OPERATOR(pg_catalog.<>) 'remote_apply'; {_COMMIT_OURS}""")
_CUT_SHORT = "its wait for a synchronous standby was cancelled"

_asynchronous_until: dict[int, int] = {}  # by node: it had no synchronous standby, and is not asked again before then


class _Reply(NamedTuple):
    start: int
    end: int
    kind: bytes
    body: bytes

    @property
    def is_warning(self) -> bool:
        return self.kind == b"N" and _ends_wait(self.body)

    @property
    def is_commit(self) -> bool:
        return self.kind == b"C" and self.body.startswith(_COMMIT_TAGS)


def _ends_wait(notice: bytes) -> bool:
    """Whether this NoticeResponse says that a commit has stopped waiting for its standby."""
    return _WAITING_FUNCTION in notice


def unknown_outcome(cause: str, severity: str = "ERROR") -> PgError:
    hint = "Find out whether it took effect before you run it again."
    return PgError("08007", f"it is not known whether the transaction was committed, since {cause}", "", hint, severity)


def note_cancel(session: Session) -> None:
    """The request may end a wait unheard, if code that we cannot read has turned the warning off."""
    session.cancelled = session.context.clock.now()
    session.transaction.suspect_hidden_warnings()


def may_acknowledge(session: Session) -> bool:
    """Of a quiet session, with replies at hand. If they tell of a commit, it is confirmed first."""
    server = session.server
    assert server is not None
    confirmed, session.confirmed = session.confirmed, 0
    # Large objects are written unseen, but only in a transaction.
    stored = session.transaction.wrote or session.transaction.is_committing()
    if confirmed == server.inbox.size or not stored or session.transaction.on_standby:
        return True
    quiet = session.transaction.hides_warnings or session.transaction.may_hide_warnings
    hears_warnings = not quiet and _SETTING in session.relay.session_settings.values
    if hears_warnings or (position := _first_success(session)) is None:
        return True
    if session.context.clock.now() < _asynchronous_until.get(server.pool.node, 0):
        return True
    session.relay.park(_confirm, position)
    return False


def _first_success(session: Session) -> int | None:
    """Where the inbox has the first message from which the client would conclude that it has committed."""
    assert session.server is not None
    failed, tag = session.failed == session.timer.began, None
    # In an open pipeline, no ReadyForQuery need follow.
    unsynced = session.pipeline.is_open() and not session.in_transaction and not session.transaction.control & OPENS
    for reply in _replies(session.server, session.pipeline.reply_left):
        if reply.is_warning:
            return None
        if reply.is_commit or (unsynced and reply.kind == b"C" and reply.body in _PROCEDURE_TAGS):
            return reply.start
        if reply.kind == b"Z":
            if reply.body == b"I" and not failed and not (tag and tag.body == b"ROLLBACK\0"):
                return (tag or reply).start
            failed = False
        failed |= reply.kind == b"E"
        tag = reply if reply.kind == b"C" else tag if reply.kind in _ASIDES else None
    return None


def _confirm(session: Session, position: int) -> None:
    server, clock = session.server, session.context.clock
    assert server is not None
    size, began = server.inbox.size, clock.now()
    replies = list(_replies(server, position))
    last = replies[-1]
    is_idle = last.kind == b"Z" and last.body == b"I" and last.end == size and not session.pipeline.is_open()
    session.waiting_for = "a synchronous standby"
    try:
        if is_idle and sum(it.request in b"QS" and not it.hidden for it in session.pipeline.pending()) == 1:
            answer = _ask_here(session, server)
        else:
            answer = _ask_elsewhere(session, server)
    finally:
        session.waiting_for = ""
    session.raise_if_interrupted()
    if server.ended:
        _leave_to_recovery(session, server)
    elif next((read_data_row(reply.body) for reply in answer if reply.kind == b"D"), None) == [b""]:
        session.confirmed, _asynchronous_until[server.pool.node] = size, began + SECOND
    elif doubt := _doubt_in(answer):
        _withdraw(session, server, position, doubt)
        session.confirmed = server.inbox.size
    else:
        session.confirmed = size


def _doubt_in(answer: list[_Reply]) -> str:
    errors = [read_error(reply.body) for reply in answer if reply.kind == b"E"]
    if errors:
        return f"greenpool could not have it confirmed by a synchronous standby: {errors[0]}"
    return _CUT_SHORT if not answer or any(reply.is_warning for reply in answer) else ""


def _ask_here(session: Session, server: Server) -> list[_Reply]:
    """On the session's own connection, whose replies stay in the inbox."""
    while server.cancels:
        gevent.sleep(0.002)
    size, server.unnamed = server.inbox.size, None
    answer = _ask(session, server)
    if answer:
        asides = b"".join(message(reply.kind, reply.body) for reply in answer if reply.kind == b"A")
        _splice(server, size, answer[-1].end, asides)
    return answer


def _ask_elsewhere(session: Session, busy: Server) -> list[_Reply]:
    """The session's connection is still at work, or in its next transaction. No pool may have another to lend."""
    context, pool = session.context, busy.pool
    node, level = session.cluster.view.node(pool.node), session.relay.session_settings.text("synchronous_commit")
    if node is None:
        return []
    try:
        target = pool.key.target
        credentials = credentials_for(context.config, target.alias, target.user, session.relay.credentials)
        done = connect(
            *(context.config, node.host, node.port, target.user, target.dbname, credentials),
            timeout=session.settings.for_node("connect_timeout", node.id) / 1000 or None,
            parameters={"synchronous_commit": level} if level else {},
            address=node.address,
        )
    except (OSError, PgError) as error:
        return [_Reply(0, 0, b"E", error_response(PgError("08006", str(error)))[5:])]
    server = Server(context.loop, done.stream.sock, done.stream.leftover(), pool)
    server.login = ServerLogin(busy.login.host, node.port, done.pid, done.secret, done.asked, done.reported)
    try:
        return _ask(session, server)
    finally:
        server.write(frontend.TERMINATE)
        server.flush()
        server.close()


def confirm_earlier(session: Session, server: Server, deadline: int) -> str:
    """Wait until the standbys have all that this idle connection's server has committed. If they may not, say why."""
    answer = _ask(session, server, _CONFIRM_AT_ANY_LEVEL, deadline)
    server.inbox.drop(server.inbox.size)
    server.unnamed = None
    if server.ended:
        raise ServerLost
    return "no synchronous standby has confirmed it" if _doubt_in(answer) else ""


def _ask(session: Session, server: Server, query: bytes = _CONFIRM, deadline: int = 0) -> list[_Reply]:
    """Commit, and return the replies to that. There are none if the connection had to be given up."""
    clock, start = session.context.clock, server.inbox.size
    server.write(query)
    since = clock.now()
    while not (answer := _await_ready(server, start, _POLL)) and not server.ended:
        cancelled = session.cancelled >= session.timer.began and clock.now() > since + _ANSWER_SECONDS * SECOND
        cancelled |= 0 < deadline < clock.now() or (session.resolving and session.interruption is not None)
        if cancelled or session.relay.closed or session.server is None or session.server.ended:
            server.pool.cancel(server)
            if not (answer := _await_ready(server, start, _ANSWER_SECONDS)):
                server.close()
            break
    return answer


def check_notice(session: Session, body: bytes) -> bool:
    """Returns whether the relay may pass the notice on."""
    if _ends_wait(body):
        session.relay.park(_withdraw_success)
    return not session.relay.parked


def _withdraw_success(session: Session) -> None:
    """The relay has stopped at the server's warning."""
    server = session.server
    assert server is not None
    session.relay.release_reply()
    _await_ready(server, 0, _ANSWER_SECONDS)
    session.raise_if_interrupted()
    if server.ended:
        _leave_to_recovery(session, server)
    else:
        _withdraw(session, server, 0, _CUT_SHORT)


def _withdraw(session: Session, server: Server, position: int, cause: str) -> None:
    """Put an error in place of the answer at that position in the inbox.

    An error tells a client that nothing behind it has run. If something has, the session has to end instead.
    """
    rest = _through_ready(server, position)
    kinds = b"".join(reply.kind for reply in rest if reply.kind not in _ASIDES)
    if not _LAST_ANSWER.fullmatch(kinds) or rest[-1].body != b"I":
        raise unknown_outcome(cause, "FATAL")
    error = unknown_outcome(cause)
    error.detail = "The primary has committed it, but a failover could lose it."
    session.log(logging.WARNING, error.message)
    kept = (reply for reply in rest if reply.kind in _ASIDES and not reply.is_warning)
    _splice(
        server, position, rest[-1].start, b"".join(message(it.kind, it.body) for it in kept) + error_response(error)
    )


def _leave_to_recovery(session: Session, server: Server) -> None:
    """The connection is lost, which the relay reports as it does for any commit in flight."""
    server.inbox.drop(server.inbox.size)
    session.transaction.assume_commit()


def cancel_and_tell(server: Server) -> bool:
    """Cancel a request. True only if the server then says that it failed, and nothing says that it committed."""
    gevent.spawn(server.pool.cancel, server)
    for reply in _await_ready(server, 0, _ANSWER_SECONDS, b"EZ"):
        if reply.is_warning or reply.is_commit:
            return False
        if reply.kind == b"E":
            return read_error(reply.body).severity == "ERROR"
    return False


def _replies(server: Server, position: int) -> Iterator[_Reply]:
    """The whole messages in the inbox, which stay there."""
    inbox = server.inbox
    while (
        position + 5 <= inbox.size and position + 5 <= (end := position + 1 + inbox.int32(position + 1)) <= inbox.size
    ):
        yield _Reply(position, end, inbox.peek(position, position + 1), inbox.peek(position + 5, end))
        position = end


def _through_ready(server: Server, position: int, last: bytes = b"Z") -> list[_Reply]:
    """The messages up to the first of the `last` kinds, or none if that has not come."""
    replies = []
    for reply in _replies(server, position):
        replies.append(reply)
        if reply.kind in last:
            return replies
    return []


def _await_ready(server: Server, position: int, seconds: float, last: bytes = b"Z") -> list[_Reply]:
    server.needed = max(server.needed, server.inbox.size + 8192)  # the inbox may be at its bound
    server.touch()
    with listening(server) as sleeper, at_most(seconds):
        while not _through_ready(server, position, last) and not server.ended:
            sleeper.sleep()
    server.needed = 0
    return _through_ready(server, position, last)


def _splice(server: Server, start: int, end: int, data: bytes) -> None:
    before = server.inbox.peek(0, start)
    server.inbox.drop(end)
    server.inbox.prepend(before + data)
