"""The log's account of a session's statements and messages."""

import logging
import re

from greenpool import log as logs
from greenpool.config import Settings
from greenpool.errors import PgError
from greenpool.ipc.statement_table import BY_CACHE, BY_PRIMARY, BY_STANDBY, NOT_SENT, Call
from greenpool.session.session import Session
from greenpool.wire.backend import notice_response
from greenpool.wire.codec import decode


def _by_letter(names: str) -> dict[str, str]:
    return {item[0]: item[2:] for item in names.split()}


_FROM_CLIENT = _by_letter(
    "Q:Query P:Parse B:Bind E:Execute D:Describe C:Close S:Sync H:Flush F:FunctionCall d:CopyData c:CopyDone f:CopyFail"
)
_FROM_SERVER = _by_letter(
    """1:ParseComplete 2:BindComplete 3:CloseComplete A:NotificationResponse C:CommandComplete D:DataRow
    E:ErrorResponse G:CopyInResponse H:CopyOutResponse I:EmptyQueryResponse N:NoticeResponse S:ParameterStatus
    T:RowDescription V:FunctionCallResponse Z:ReadyForQuery c:CopyDone d:CopyData n:NoData s:PortalSuspended
    t:ParameterDescription"""
)
# All that follows goes, since where a password ends hangs on how it was quoted.
_PASSWORD = re.compile(
    r"(passw(?:or)?d\b\s*(?:/\*.*?\*/\s*)*(?:=|to\b|(?=(?:[eu]&?)?['$]))).*", re.IGNORECASE | re.DOTALL
)
_SOURCES = {BY_PRIMARY: "primary", BY_STANDBY: "standby", BY_CACHE: "cache", NOT_SENT: "none"}


def is_wanted(settings: Settings) -> bool:
    statements = settings.log_statement or settings.log_per_node_statement or settings.notice_per_node_statement
    return statements or settings.log_client_messages or settings.log_backend_messages != "none"


def trace(session: Session, what: str, kind: int, content: bytes) -> None:
    if what == "statement":
        _statement(session, content)
    elif what == "cache":
        _cache_hit(session, content)
    elif what == "backend":
        _from_server(session, kind)
    elif session.settings.log_client_messages:
        session.log(logging.INFO, f"{_FROM_CLIENT.get(chr(kind), 'An unknown')} message from frontend.")


def _shown(text: bytes) -> str:
    return _PASSWORD.sub(r"\1 (withheld)", decode(text)) if text else "(empty, or too large to show)"


def log_statement(session: Session, text: bytes) -> None:
    if session.settings.log_statement:
        session.log(logging.INFO, f"statement: {_shown(text)}")


def slow_statement(session: Session, call: Call) -> None:
    database, user, application = session.relay.owner.names
    times = f"{(call.time + call.waited) / 1e6:.3f} ms (waited {call.waited / 1e6:.3f} ms)"
    outcome = f"{'failed' if call.failed else f'rows={call.rows}'} source={_SOURCES[call.source]}"
    who = f'database={database} user={user} application="{application}"'
    session.log(logging.INFO, f"slow statement: {times} {outcome} {who} id={call.shape.id}: {call.shape.text}")


def _cache_hit(session: Session, text: bytes) -> None:
    log_statement(session, text)
    if session.settings.log_per_node_statement:
        session.log(logging.INFO, f"query result fetched from cache. statement: {_shown(text)}")


def _statement(session: Session, text: bytes) -> None:
    settings, server = session.settings, session.server
    assert server is not None
    if not session.retry.second_try:
        log_statement(session, text)
    if settings.log_per_node_statement:
        line = f"DB node id: {server.pool.node} backend pid: {server.login.pid} statement: {_shown(text)}"
        session.log(logging.INFO, line)
    if settings.notice_per_node_statement and logs.is_sent_to_client("NOTICE", settings.client_min_messages):
        line = f"DB node id: {server.pool.node} statement: {decode(text)}"
        session.relay.say(notice_response(PgError("00000", line)))


def _from_server(session: Session, kind: int) -> None:
    style = session.settings.log_backend_messages
    if style == "none" or session.server is None:
        return
    node, (before, repeats) = session.server.pool.node, session.traced
    if style == "terse" and kind == before and kind != ord("Z"):
        session.traced = kind, repeats + 1
        return
    if repeats:
        session.log(logging.INFO, f"last {_name(before)} message from backend {node} repeated {repeats} times")
    session.traced = kind, 0
    session.log(logging.INFO, f"{_name(kind)} message from backend {node}")


def _name(kind: int) -> str:
    return _FROM_SERVER.get(chr(kind), "An unknown")
