"""The protocol's side of the commands that greenpool answers itself."""

import struct
from collections.abc import Sequence

from greenpool import log as logs
from greenpool.config import Settings
from greenpool.errors import PgError
from greenpool.relay.pending_reply import PendingReply, Statement
from greenpool.routing.decision import Decision
from greenpool.session import caching, errors, explain, statements, tracing
from greenpool.session.console import Column, Result
from greenpool.session.state import State
from greenpool.sql.analyze import analyze
from greenpool.sql.facts import Kind
from greenpool.wire import backend
from greenpool.wire.codec import Reader, decode

_INT8, _INT4, _NUMERIC = 20, 23, 1700
_NAME_BYTES = 63
_MAX_PORTALS = 1000


class Caller:
    """The session, as the console sees it."""

    def __init__(self, session: State) -> None:
        self._session = session
        self.user, self.database = session.identity.user, session.identity.database
        self.is_admin = session.identity.superuser or self.user in session.settings.admin_users
        self.was_superuser = session.identity.was_superuser and session.identity.baseline is None
        self.read_node = session.drawn

    @property
    def settings(self) -> Settings:
        return self._session.settings

    def override(self, name: str, value: object) -> None:
        self._set({**(self._session.overrides or {}), name: value})

    def forget_override(self, name: str | None) -> None:
        self._set({key: value for key, value in (self._session.overrides or {}).items() if name not in (None, key)})

    def _set(self, overrides: dict[str, object]) -> None:
        session = self._session
        session.overrides = overrides or None
        (session.host.timed.add if "client_idle_limit" in overrides else session.host.timed.discard)(session)
        session.on_stale_routes()

    def let_go(self) -> bool:
        session = self._session
        if session.status != ord("I") or session.pinned or session.open:
            return session.server is None
        session.detach()
        return True

    def notice(self, text: str, detail: str) -> None:
        if logs.is_sent_to_client("NOTICE", self.settings.client_min_messages):
            self._session.say(backend.notice_response(PgError("00000", text, detail)))

    def nap(self, seconds: float) -> None:
        self._session.nap(seconds)

    def explain(self, statement: str) -> Sequence[tuple[str, str, str]]:
        return explain.explain(self._session, statement)

    def forget_cached(self, text: str) -> bool:
        return caching.forget(self._session, text)


class _Portal(PendingReply):
    def __init__(self, text: bytes, formats: list[int]) -> None:
        PendingReply.__init__(self, "E")
        self.local = True
        self.text, self.formats = text, formats
        self.result: Result | None = None
        self.sent = 0


def answer(session: State, found: Decision | None) -> None:
    """Deal with the message that the relay has stopped at."""
    inbox = session.client.inbox
    kind, total = inbox.byte(0), inbox.int32(1) + 1
    if total > inbox.size:
        raise PgError("54000", "this message is too large for a command of greenpool's own")
    body = Reader(inbox.peek(5, total))
    if kind == ord("Q"):
        _execute(session, _Portal(body.cstring(), []), 0, describe=True)
        session.unnamed = session.parsed_unnamed = None
        errors.finish_query(session)
        return
    if kind == ord("P"):
        _parse(session, body.cstring()[:_NAME_BYTES], Statement(body.cstring(), b"\0\0"))
    elif kind == ord("B"):
        _bind(session, body)
    elif kind == ord("E"):
        _execute(session, _portal(session, body), body.int32())
    elif kind == ord("C"):
        body.take(1)
        del session.portals[body.cstring()[:_NAME_BYTES]]
        session.say(backend.CLOSE_COMPLETE)
    elif body.take(1) == b"S":
        session.say(backend.parameter_description() + _describe(session, _statement(session, body).text, []))
    else:
        portal = _portal(session, body)
        session.say(_describe(session, portal.text, portal.formats))
    session.discard(total)


def _statement(session: State, body: Reader) -> Statement:
    name = body.cstring()[:_NAME_BYTES]
    statement = session.statements[name] if name else session.unnamed
    assert statement is not None
    return statement


def _portal(session: State, body: Reader) -> _Portal:
    portal = session.portals[body.cstring()[:_NAME_BYTES]]
    assert isinstance(portal, _Portal)
    return portal


def _parse(session: State, name: bytes, statement: Statement) -> None:
    _describe(session, statement.text, [])
    if name in session.statements:
        raise PgError("42P05", f'prepared statement "{decode(name)}" already exists')
    if not name:
        session.unnamed = session.parsed_unnamed = statement
    elif error := statements.over_limit(session, statement.text):
        raise error
    else:
        statement.origin = statements.Origin()
        statements.remember(session, name, statement)
    session.say(backend.PARSE_COMPLETE)


def _bind(session: State, body: Reader) -> None:
    name, text = body.cstring()[:_NAME_BYTES], _statement(session, body).text
    body.take(2 * body.uint16())
    if body.uint16():
        raise PgError("08P01", "greenpool's own commands take no parameters")
    if len(session.portals) >= _MAX_PORTALS:
        raise PgError("54000", f"a session can have at most {_MAX_PORTALS} open portals for greenpool's own commands")
    session.portals[name] = _Portal(text, [body.int16() for _ in range(body.uint16())])
    session.say(backend.BIND_COMPLETE)


def _ignored(session: State, text: bytes) -> Result | None:
    """Drivers send these on connecting, to the console too."""
    if not session.is_console or len(text) > 1000:
        return None
    kinds = {part.kind for part in analyze(text).statements}
    return Result("SET") if kinds == {Kind.SET} else Result("") if kinds == {Kind.EMPTY} else None


def _describe(session: State, text: bytes, formats: list[int]) -> bytes:
    columns = None if _ignored(session, text) else session.host.console.columns(decode(text), Caller(session))
    return backend.NO_DATA if columns is None else _description(columns, formats)


def _description(columns: Sequence[Column], formats: list[int]) -> bytes:
    return backend.row_description([(column.name, column.type_oid) for column in columns], formats)


def _execute(session: State, portal: _Portal, limit: int, describe: bool = False) -> None:
    result = portal.result
    if result is None:
        tracing.log_statement(session, portal.text)
        result = _ignored(session, portal.text) or session.host.console.run(decode(portal.text), Caller(session))
        portal.result = result
        if logs.is_sent_to_client("NOTICE", session.settings.client_min_messages):
            session.say(b"".join(backend.notice_response(PgError("00000", notice)) for notice in result.notices))
    if describe and result.columns is not None:
        session.say(_description(result.columns, []))
    rows = result.rows[portal.sent : portal.sent + limit if limit > 0 else None]
    portal.sent += len(rows)
    session.say(b"".join(backend.data_row(_encoded(row, result.columns or (), portal.formats)) for row in rows))
    if portal.sent < len(result.rows):
        session.say(backend.PORTAL_SUSPENDED)
    else:
        session.say(backend.command_complete(result.tag) if result.tag else backend.EMPTY_QUERY_RESPONSE)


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
    if type_oid != _NUMERIC:
        return value
    whole = str(abs(int(value)))  # ours are whole numbers
    whole = whole.zfill(-(-len(whole) // 4) * 4)
    digits = [int(whole[at : at + 4]) for at in range(0, len(whole), 4)]
    return struct.pack(f"!hhHh{len(digits)}h", len(digits), len(digits) - 1, 0x4000 * (int(value) < 0), 0, *digits)
