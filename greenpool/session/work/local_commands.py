"""The protocol's side of the commands that greenpool answers itself."""

import struct
from collections.abc import Sequence

from greenpool import log as logs
from greenpool.config import Settings
from greenpool.config.databases import CONSOLE, DEFAULT_CLUSTER
from greenpool.errors import PgError
from greenpool.relay import forwarding
from greenpool.relay.forwarding import NAME_BYTES
from greenpool.relay.parts.pending_reply import PendingReply, PreparedStatement
from greenpool.session import tracing
from greenpool.session.console import Column, Result, Viewer
from greenpool.session.identity import Identity
from greenpool.session.session import Session
from greenpool.session.state import cache_identity, routes, statements
from greenpool.session.work import errors, explain
from greenpool.wire import backend
from greenpool.wire.codec import Reader, decode

_INT8, _INT4, _FLOAT8, _NUMERIC = 20, 23, 701, 1700
_MAX_PORTALS = 1000


class SessionCaller:
    """The session, as the console sees it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.user, self.database = session.identity.user, session.identity.database
        self.cluster = session.identity.target.cluster
        self.is_admin, self.may_monitor, self.was_superuser = _rights(session.identity, session.settings)
        self.viewer = Viewer(self.may_monitor, self.cluster, self.user, session.identity.target.user)
        self.read_node = session.routes.drawn

    @property
    def settings(self) -> Settings:
        return self._session.settings

    def override(self, name: str, value: object) -> None:
        self._set({**(self._session.state.overrides or {}), name: value})

    def forget_override(self, name: str | None) -> None:
        overrides = self._session.state.overrides or {}
        self._set({key: value for key, value in overrides.items() if name not in (None, key)})

    def _set(self, overrides: dict[str, object]) -> None:
        routes.set_overrides(self._session, overrides)
        routes.refresh(self._session)

    def let_go(self) -> bool:
        session = self._session
        if session.transaction.status != ord("I") or session.slot.pinned or session.pipeline.is_open():
            return session.server is None
        session.slot.release()
        return True

    def notice(self, text: str, detail: str) -> None:
        if logs.is_sent_to_client("NOTICE", self.settings.client_min_messages):
            self._session.relay.say(backend.notice_response(PgError("00000", text, detail)))

    def nap(self, seconds: float) -> None:
        self._session.wait(seconds)

    def explain(self, statement: str) -> Sequence[tuple[str, str, str]]:
        return explain.explain(self._session, statement)

    def forget_cached(self, text: str) -> bool:
        return cache_identity.forget(self._session, text)


def _rights(identity: Identity, settings: Settings) -> tuple[bool, bool, bool]:
    """Whether the client is an administrator, whether it is a monitor, and whether it was a superuser last time."""
    if settings.auth_type == "server":
        # Whoever administers an entry's server, or is lent an entry's role, does not thereby administer greenpool.
        by_name = identity.target.cluster == DEFAULT_CLUSTER and not identity.forced_user
        by_role = by_name and bool(settings.backends)
    else:  # as in PgBouncer, whose rules for the admin database must not be got round through another
        by_name, by_role = identity.database == CONSOLE, False
    is_admin = (by_role and identity.superuser) or (by_name and identity.user in settings.admin_users)
    is_admin |= identity.own_account
    may_monitor = is_admin or (by_name and (identity.user in settings.stats_users or settings.auth_type == "any"))
    return is_admin, may_monitor, by_role and identity.was_superuser and identity.baseline is None


class _Portal(PendingReply):
    def __init__(self, text: bytes, formats: list[int]) -> None:
        PendingReply.__init__(self, "E")
        self.local = True
        self.text, self.formats = text, formats
        self.result: Result | None = None
        self.sent = 0


def answer(session: Session) -> None:
    """Deal with the message that the relay has stopped at."""
    inbox = session.client.inbox
    kind, total = inbox.byte(0), inbox.int32(1) + 1
    if total > inbox.size:
        raise PgError("54000", "this message is too large for a command of greenpool's own")
    body = Reader(inbox.peek(5, total))
    if kind == ord("Q"):
        _execute(session, _Portal(body.cstring(), []), 0, describe=True)
        session.prepared.set_unnamed(None)
        errors.finish_query(session)
        return
    if kind == ord("P"):
        _parse(session, body.cstring()[:NAME_BYTES], PreparedStatement(body.cstring(), b"\0\0"))
    elif kind == ord("B"):
        _bind(session, body)
    elif kind == ord("E"):
        _execute(session, _portal(session, body), body.int32())
    elif kind == ord("C"):
        body.take(1)
        session.prepared.close_portal(body.cstring()[:NAME_BYTES])
        session.relay.say(backend.CLOSE_COMPLETE)
    elif body.take(1) == b"S":
        session.relay.say(backend.parameter_description() + _describe(session, _statement(session, body).text, []))
    else:
        portal = _portal(session, body)
        session.relay.say(_describe(session, portal.text, portal.formats))
    forwarding.discard(session.relay, total)


def _statement(session: Session, body: Reader) -> PreparedStatement:
    name = body.cstring()[:NAME_BYTES]
    statement = session.prepared.named[name] if name else session.prepared.unnamed
    assert statement is not None
    return statement


def _portal(session: Session, body: Reader) -> _Portal:
    portal = session.prepared.portals[body.cstring()[:NAME_BYTES]]
    assert isinstance(portal, _Portal)
    return portal


def _parse(session: Session, name: bytes, statement: PreparedStatement) -> None:
    _describe(session, statement.text, [])
    if name in session.prepared.named:
        raise PgError("42P05", f'prepared statement "{decode(name)}" already exists')
    if not name:
        session.prepared.set_unnamed(statement)
    elif error := statements.over_limit(session, statement.text):
        raise error
    else:
        statement.origin = statements.Origin()
        session.prepared.add(name, statement)
    session.relay.say(backend.PARSE_COMPLETE)


def _bind(session: Session, body: Reader) -> None:
    name, text = body.cstring()[:NAME_BYTES], _statement(session, body).text
    body.take(2 * body.uint16())
    if body.uint16():
        raise PgError("08P01", "greenpool's own commands take no parameters")
    if len(session.prepared.portals) >= _MAX_PORTALS:
        raise PgError("54000", f"a session can have at most {_MAX_PORTALS} open portals for greenpool's own commands")
    session.prepared.watch_portal(name, _Portal(text, [body.int16() for _ in range(body.uint16())]))
    session.relay.say(backend.BIND_COMPLETE)


def _describe(session: Session, text: bytes, formats: list[int]) -> bytes:
    columns = session.context.console.columns(decode(text), SessionCaller(session))
    return backend.NO_DATA if columns is None else _description(columns, formats)


def _description(columns: Sequence[Column], formats: list[int]) -> bytes:
    return backend.row_description([(column.name, column.type_oid) for column in columns], formats)


def _execute(session: Session, portal: _Portal, limit: int, describe: bool = False) -> None:
    result = portal.result
    if result is None:
        tracing.log_statement(session, portal.text)
        caller = SessionCaller(session)
        result = session.context.console.run(decode(portal.text), caller)
        portal.result = result
        if logs.is_sent_to_client("NOTICE", session.settings.client_min_messages):
            session.relay.say(b"".join(backend.notice_response(PgError("00000", notice)) for notice in result.notices))
    if describe and result.columns is not None:
        session.relay.say(_description(result.columns, []))
    rows = result.rows[portal.sent : portal.sent + limit if limit > 0 else None]
    portal.sent += len(rows)
    session.relay.say(b"".join(backend.data_row(_encoded(row, result.columns or (), portal.formats)) for row in rows))
    if portal.sent < len(result.rows):
        session.relay.say(backend.PORTAL_SUSPENDED)
    else:
        session.relay.say(backend.command_complete(result.tag) if result.tag else backend.EMPTY_QUERY_RESPONSE)


def _encoded(row: Sequence[str | None], columns: Sequence[Column], formats: list[int]) -> Sequence[str | bytes | None]:
    if not any(formats):
        return row
    wanted = [formats[min(index, len(formats) - 1)] for index in range(len(row))]
    return [
        _binary(value, column.type_oid) if binary and value is not None else value
        for value, column, binary in zip(row, columns, wanted, strict=True)
    ]


def _binary(value: str, type_oid: int) -> str | bytes:
    if type_oid in (_INT4, _INT8):
        return int(value).to_bytes(4 if type_oid == _INT4 else 8, "big", signed=True)
    if type_oid == _FLOAT8:
        return struct.pack("!d", float(value))
    if type_oid != _NUMERIC:
        return value
    whole = str(abs(int(value)))  # ours are whole numbers
    whole = whole.zfill(-(-len(whole) // 4) * 4)
    digits = [int(whole[at : at + 4]) for at in range(0, len(whole), 4)]
    return struct.pack(f"!hhHh{len(digits)}h", len(digits), len(digits) - 1, 0x4000 * (int(value) < 0), 0, *digits)
