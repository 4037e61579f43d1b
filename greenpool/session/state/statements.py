"""A session's prepared statements, and their copies on servers.

In transaction mode equal statements share one copy on each connection, under a name of ours. A client's Parse is
always really parsed, so its errors and its description are PostgreSQL's own. Whenever the statement is prepared
again elsewhere, the description is compared with that first one.
"""

import hashlib
import re
from dataclasses import dataclass

from greenpool.errors import PgError
from greenpool.ipc.plain import record
from greenpool.pool.internal_query import ABORTING, OURS, SCRATCH
from greenpool.pool.pool import SECOND, Pool
from greenpool.pool.server import UNKNOWN, Server
from greenpool.relay.parts.pending_reply import PendingReply, PreparedStatement
from greenpool.routing.decision import Decision
from greenpool.session.session import Session
from greenpool.sql.facts import Use
from greenpool.wire import frontend
from greenpool.wire.backend import CLOSE_COMPLETE, PARSE_COMPLETE
from greenpool.wire.codec import Reader, cstring, message

MAX_STATEMENTS = 100_000
MAX_STATEMENT_BYTES = 256 * 1024 * 1024
_MAX_REMEMBERED = 1024  # descriptions
_REMEMBERED_FOR = 10 * SECOND

# Settings that parsing reads: those that servers report, by their spelling, and the others.
_REPORTED = (b"client_encoding", b"DateStyle", b"IntervalStyle", b"standard_conforming_strings", b"TimeZone")
_UNREPORTED = (
    *("array_nulls", "backslash_quote", "lc_monetary", "timezone_abbreviations", "transform_null_equals", "xmloption"),
)
SETTING_NAMES = (*(name.decode().lower() for name in _REPORTED), *_UNREPORTED)
_READS_SETTINGS = re.compile(rb"['\x80-\xff]|\$\D|=\s*null|null\s*=", re.I)
_FROZEN_TIME = re.compile(rb"'\s*(?:now|today|tomorrow|yesterday)", re.I)  # read when it is parsed
_SCOPE = ("search_path", "role", "session_authorization")
_HIDDEN_CLOSE, _HIDDEN_PARSE, _REFUSED = (
    PendingReply("C", hidden=True),
    PendingReply("P", hidden=True),
    PendingReply("P", watched=True),
)

ParseSettings = tuple[bytes | None, ...]


@record("statement_origin")
@dataclass(slots=True)
class Origin:
    """What it takes to prepare a statement again as it first was."""

    own: bytes = b""  # the identity of a copy under the client's own name
    settings: ParseSettings = ()
    parameters: bytes | None = None  # their types, as the server resolved them
    columns: bytes | None = None
    sql: bytes | None = None  # the PREPARE that made it
    has_own_copies: bool = False
    types: frozenset[Use] = frozenset()  # those that PREPARE declared


def parse_settings(session: Session, text: bytes) -> ParseSettings:
    if not _READS_SETTINGS.search(text):
        return ()
    reported = session.state.reported if session.server is None else session.server.reported
    return (*map(reported.get, _REPORTED), *map(session.relay.session_settings.values.get, _UNREPORTED))


def new_origin(session: Session, text: bytes) -> Origin:
    return Origin(b"%d" % session.context.token(), parse_settings(session, text))


def over_limit(session: Session, text: bytes) -> PgError | None:
    if len(session.prepared.named) < MAX_STATEMENTS and session.prepared.text_bytes + len(text) <= MAX_STATEMENT_BYTES:
        return None
    limit = f"{MAX_STATEMENTS} prepared statements, with {MAX_STATEMENT_BYTES >> 20} MB of text"
    return PgError("54000", f"a session can have at most {limit}", hint="Close or DEALLOCATE those that are done with.")


def forget(session: Session, name: bytes) -> None:
    statement = session.prepared.remove(name)
    if statement is not None and statement.origin is not None and statement.origin.has_own_copies:
        session.slot.renew_token(session.context.token())


def send(session: Session, data: bytes, reply: PendingReply) -> None:
    assert session.server is not None
    session.server.write(data)
    session.pipeline.sent_hidden(reply)


def close_copy(session: Session, server: Server, name: bytes) -> None:
    server.prepared.pop(name, None)
    send(session, frontend.close("S", name), _Closing(server, name))


class _Closing(PendingReply):
    def __init__(self, server: Server, name: bytes) -> None:
        PendingReply.__init__(self, "C", hidden=True)
        self._server, self._name = server, name

    def undo(self, failed: bool) -> None:
        self._server.prepared[self._name] = UNKNOWN


def parse_hidden(session: Session, name: bytes, text: bytes, types: bytes = b"\0\0") -> None:
    """In place of whatever the server has under that name."""
    send(session, frontend.close("S", name), _HIDDEN_CLOSE)
    send(session, _parse_message(name, text, types), _HIDDEN_PARSE)


def occupy(session: Session, server: Server, name: bytes) -> None:
    """Have something under this name on the server, for the client to collide with or to deallocate."""
    if server.prepared.get(name, UNKNOWN) == UNKNOWN:
        parse_hidden(session, name, b"")
        server.prepared[name], server.private_to = UNKNOWN, session.slot.token


def close_leftovers(session: Session, server: Server) -> None:
    for name in session.prepared.take_leftovers():
        if server.prepared.get(name) == UNKNOWN:
            close_copy(session, server, name)


def provoke(session: Session, error: PgError) -> None:
    """Have the server fail at this point of the conversation, and say this error in place of its own."""
    session.substitute = error
    send(session, frontend.parse(SCRATCH, ABORTING), _REFUSED)


def parse(session: Session, name: bytes, statement: PreparedStatement, decision: Decision) -> None:
    server = session.server
    assert server is not None
    close_leftovers(session, server)
    if name in session.prepared.named:
        occupy(session, server, name)
        send(session, _parse_message(name, statement.text, statement.types), _REFUSED)
        return
    if error := over_limit(session, statement.text):
        provoke(session, error)
        return
    origin = statement.origin = new_origin(session, statement.text)
    statement.alias, statement.identity = _alias(session, name, statement, decision), origin.own
    if statement.alias == name:
        origin.has_own_copies, server.private_to = True, session.slot.token
    if statement.alias in server.prepared:
        close_copy(session, server, statement.alias)
    for old in least_used(session, server):
        close_copy(session, server, old)
    server.prepared[statement.alias] = statement.identity
    session.prepared.add(name, statement)
    parsing = _Parsing(session, server, name, statement)
    parsing.shape = decision.shape
    session.retry.on_rewind(lambda: parsing.undo(False))
    send(session, _parse_message(statement.alias, statement.text, statement.types), parsing)
    send(session, frontend.describe("S", statement.alias), Describing(session, statement, hidden=True))


def parse_from_memory(session: Session, name: bytes, statement: PreparedStatement, decision: Decision) -> bool:
    """Answer a lone Parse that would have to wait for a connection, if a server has just parsed the same.

    Clients block on a Parse, and their other sessions may be what holds the connections.
    """
    pool = session.slot.queued_at
    if not isinstance(pool, Pool) or pool.opening:
        return False
    if name in session.prepared.named or over_limit(session, statement.text):
        return False
    origin = statement.origin = new_origin(session, statement.text)
    alias = _alias(session, name, statement, decision)
    known = session.context.descriptions.get((*session.identity.owner, alias))
    generation, now = session.decisions.table.generation, session.timer.active
    if known is None or known[0] != generation or now - known[1] > _REMEMBERED_FOR:
        return False
    origin.parameters, origin.columns = known[2:]
    statement.alias, statement.identity = alias, _identity(*known[2:])
    session.leave_queue()
    session.prepared.add(name, statement)
    session.relay.say(PARSE_COMPLETE)
    return True


def _parse_message(name: bytes, text: bytes, types: bytes) -> bytes:
    return message(b"P", b"%b\0%b\0%b" % (name, text, types))


def _alias(session: Session, name: bytes, statement: PreparedStatement, decision: Decision) -> bytes:
    if name.startswith(OURS):
        return b"%bown_%b" % (OURS, statement.origin.own)
    settings = statement.origin.settings
    in_flux = session.state.changes is not None and session.state.changes.in_flux
    if session.slot.session_mode or decision.needs_preparing or not session.settings.max_prepared_statements:
        return name
    if settings and (in_flux or _FROZEN_TIME.search(statement.text)):
        return name
    digest = hashlib.blake2b(statement.text, digest_size=16, key=session.context.shared.key)
    digest.update(ascii((statement.types, settings, *map(session.relay.session_settings.values.get, _SCOPE))).encode())
    return OURS + digest.hexdigest().encode()


def least_used(session: Session, server: Server) -> list[bytes]:
    """The shared statements that must go to make room for one more."""
    excess = len(server.prepared) + 1 - session.settings.max_prepared_statements
    if excess <= 0 or session.slot.session_mode:
        return []
    shared = [name for name, identity in server.prepared.items() if name.startswith(OURS) and identity != name]
    return shared[: max(len(shared) + 1 - session.settings.max_prepared_statements, 0)]


class _Parsing(PendingReply):
    def __init__(self, session: Session, server: Server, name: bytes, statement: PreparedStatement) -> None:
        PendingReply.__init__(self, "P", watched=True)
        self._session, self._server, self._name, self._statement = session, server, name, statement

    def undo(self, failed: bool) -> None:
        self._server.prepared[self._statement.alias] = UNKNOWN
        if self._session.prepared.named.get(self._name) is self._statement:
            forget(self._session, self._name)


class Describing(PendingReply):
    def __init__(self, session: Session, statement: PreparedStatement, hidden: bool = False) -> None:
        assert session.server is not None
        PendingReply.__init__(self, "D", hidden, True)
        self._session, self._server, self._statement = session, session.server, statement

    def hear(self, kind: int, body: bytes) -> None:
        statement = self._statement
        origin = statement.origin = statement.origin or Origin()
        if kind == ord("t"):
            origin.parameters = body
            return
        origin.columns = digest_columns(kind, body)
        if statement.alias.startswith(OURS):
            statement.identity = _identity(origin.parameters, origin.columns)
            if self._server.prepared.get(statement.alias) == origin.own:
                self._server.prepared[statement.alias] = statement.identity
            session, known = self._session, self._session.context.descriptions
            if not session.transaction.noted:  # or its transaction may have changed what it means
                if len(known) >= _MAX_REMEMBERED:
                    known.clear()
                key = *session.identity.owner, statement.alias
                known[key] = session.decisions.table.generation, session.timer.active, origin.parameters, origin.columns


def digest_columns(kind: int, body: bytes) -> bytes:
    """What PostgreSQL compares when it says that a result type has changed: names, types and modifiers."""
    if kind != ord("T"):
        return b""
    reader, digest = Reader(body), hashlib.blake2b(digest_size=16)
    try:
        for _ in range(reader.uint16()):
            digest.update(cstring(reader.cstring()) + reader.take(18)[6:16])
    except PgError:
        digest.update(body)
    return digest.digest()


def _identity(parameters: bytes | None, columns: bytes) -> bytes:
    return hashlib.blake2b((parameters or b"") + columns, digest_size=16).digest()


def close(session: Session, name: bytes) -> None:
    server = session.server
    statement = session.prepared.get(name)
    if name:
        forget(session, name)
    else:
        session.prepared.propose_unnamed(None)
    if server is not None and session.pipeline.is_open():
        session.pipeline.hold_next_batch()
        copy = name if not name or (name in server.prepared and not name.startswith(OURS)) else SCRATCH
        closing = _ClientClosing(session, server, name, statement)
        session.retry.on_rewind(lambda: closing.undo(False))
        if not name:
            server.unnamed = None
        server.prepared.pop(copy, None)
        send(session, frontend.close("S", copy), closing)
        return
    if not name:
        session.prepared.confirm_unnamed(None)
    elif server is not None and name in server.prepared and not name.startswith(OURS):
        server.prepared[name] = UNKNOWN
        session.prepared.add_leftover(name)
    session.relay.say(CLOSE_COMPLETE)


class _ClientClosing(PendingReply):
    def __init__(self, session: Session, server: Server, name: bytes, statement: PreparedStatement | None) -> None:
        PendingReply.__init__(self, "C", watched=True)
        self._session, self._server, self._name, self._statement = session, server, name, statement
        self._had_copy = name in server.prepared

    def hear(self, kind: int, body: bytes) -> None:
        if not self._name:
            self._session.prepared.confirm_unnamed(None)

    def undo(self, failed: bool) -> None:
        session = self._session
        if not self._name:
            session.prepared.withdraw_unnamed()
            self._server.unnamed = UNKNOWN
        elif self._statement is not None and self._name not in session.prepared.named:
            session.prepared.add(self._name, self._statement)
        if self._had_copy:
            self._server.prepared[self._name], self._server.private_to = UNKNOWN, session.slot.token


def make_absent(session: Session, name: bytes) -> None:
    """The client names a statement that it does not have, so the server must not have one either."""
    server = session.server
    assert server is not None
    if not name:
        server.unnamed = UNKNOWN
        send(session, frontend.close("S", name), _HIDDEN_CLOSE)
    elif name in server.prepared:
        close_copy(session, server, name)


def named_by_client(session: Session, text: str) -> str:
    """Put the client's name for a statement in place of ours."""
    for name, statement in session.prepared.named.items():
        if statement.alias != name and statement.alias and (alias := statement.alias.decode()) in text:
            return text.replace(alias, name.decode("utf-8", "surrogateescape"))
    return text
