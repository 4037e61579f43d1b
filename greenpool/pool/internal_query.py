"""Our own work on a server connection, which its client does not see.

It uses a named statement and a named portal, since a simple Query would destroy the client's unnamed ones.
"""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache

from greenpool.errors import PgError
from greenpool.pool.server import UNKNOWN, Server
from greenpool.transport.waiting import listening
from greenpool.wire import frontend
from greenpool.wire.backend import read_data_row, read_error
from greenpool.wire.codec import Text, cstring, encode, message

log = logging.getLogger(__name__)

OURS = b"greenpool_"  # begins the name of every statement that belongs to no one client
SCRATCH = OURS + b"scratch"
CANCELLED = "57014"  # by a request, or by statement_timeout
ABORTING = b"greenpool fails this transaction on purpose"
_CLOSE_PORTAL = frontend.close("P", SCRATCH)
_EXECUTE = frontend.execute(SCRATCH)

Rows = list[list[bytes | None]]


class ServerLost(Exception):
    """The connection ended under us. Its `fatal_error` says why, if the server did."""


@contextmanager
def reading(server: Server, *also: type[Exception]) -> Iterator[None]:
    """Around code that takes a reply apart. After one of the wrong form, nothing on that connection can be trusted."""
    signs: tuple[type[Exception], ...] = (ValueError, LookupError, *also)
    try:
        yield
    except signs:
        log.warning("closing a connection to node %d: a reply was malformed", server.pool.node)
        server.close()
        raise ServerLost from None


@dataclass(slots=True)
class InternalResult:
    results: list[Rows] = field(default_factory=list)  # one for each statement that completed
    described: list[tuple[int, bytes]] = field(default_factory=list)
    notices: list[PgError] = field(default_factory=list)
    error: PgError | None = None

    def rows(self) -> Rows:
        """Of the last statement."""
        if self.error is not None:
            raise self.error
        return self.results[-1] if self.results else []


class InternalQuery:
    """Extended-protocol messages, to be sent together."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._parts: list[bytes] = []
        self._closes = self._statements = 0
        self._kept: list[bytes] = []

    def __bool__(self) -> bool:
        return bool(self._parts)

    def close(self, name: bytes) -> "InternalQuery":
        self._parts.append(frontend.close("S", name))
        self._closes += 1
        return self

    def parse(self, name: bytes, text: bytes, types: bytes = b"\0\0") -> "InternalQuery":
        """`types` is the end of a Parse message: a count, then the oids."""
        self.close(name)._parts.append(message(b"P", cstring(name) + cstring(text) + types))
        return self

    def abort(self) -> "InternalQuery":
        """Fail, as the client's own statement would have."""
        return self.parse(SCRATCH, ABORTING)

    def describe(self, name: bytes) -> "InternalQuery":
        self._parts.append(frontend.describe("S", name))
        return self

    def execute(self, sql: Text, values: Sequence[Text | None] = (), *, binary: bool = False) -> "InternalQuery":
        self.parse(SCRATCH, encode(sql))
        return self._run(frontend.bind(SCRATCH, SCRATCH, values, (), (1,) if binary else ())).close(SCRATCH)

    def execute_kept(self, sql: str, values: Sequence[Text | None] = (), *, binary: bool = True) -> "InternalQuery":
        """Like `execute`, but the statement stays prepared for the next time."""
        name = _kept_name(sql)
        if self._server.prepared.get(name) != name and name not in self._kept:
            self._server.prepared[name] = UNKNOWN
            self._kept.append(name)
            self.parse(name, encode(sql))
        return self._run(frontend.bind(SCRATCH, name, values, (), (1,) if binary else ()))

    def execute_bound(self, text: bytes, types: bytes, arguments: bytes) -> "InternalQuery":
        """`arguments` is the end of a client's Bind message, after the two names."""
        self.parse(SCRATCH, text, types)
        return self._run(message(b"B", cstring(SCRATCH) * 2 + arguments)).close(SCRATCH)

    def _run(self, bind: bytes) -> "InternalQuery":
        self._parts += (_CLOSE_PORTAL, bind, _EXECUTE, _CLOSE_PORTAL)
        self._closes += 2
        self._statements += 1
        return self

    def sync(self) -> InternalResult:
        """Run it, ending in a Sync of its own."""
        return self._finish(_converse(self._server, b"".join(self._parts) + frontend.SYNC, -1))

    def flush(self) -> InternalResult:
        """Run it inside the client's pipeline. After an error the server skips everything up to a Sync."""
        data = b"".join(self._parts) + _CLOSE_PORTAL + frontend.FLUSH
        return self._finish(_converse(self._server, data, self._closes + 1))

    def _finish(self, result: InternalResult) -> InternalResult:
        prepared = self._server.prepared
        if result.error is None:
            with reading(self._server):
                if len(result.results) != self._statements:
                    raise ValueError("not one result for each statement")
            prepared.update((name, name) for name in self._kept)
        else:
            prepared.update((name, UNKNOWN) for name, identity in list(prepared.items()) if name == identity)
            prepared[SCRATCH] = UNKNOWN
        return result


def hidden_command(command: bytes) -> list[tuple[str, bytes]]:
    """The messages, each with its kind, that run a command of ours inside the client's pipeline."""
    close_statement, close_portal = ("C", frontend.close("S", SCRATCH)), ("C", _CLOSE_PORTAL)
    run = ("B", frontend.bind(SCRATCH, SCRATCH)), ("E", _EXECUTE)
    return [close_statement, ("P", frontend.parse(SCRATCH, command)), close_portal, *run, close_portal, close_statement]


def simple(server: Server, sql: Text) -> InternalResult:
    """A simple Query, for when no client has an unnamed statement or portal to lose."""
    server.unnamed = None
    return _converse(server, frontend.query(sql), -1)


def ask_kept(server: Server, sql: str) -> InternalResult:
    """Like `execute_kept`, in the fewest messages. Only between transactions, where no portal can be lost."""
    name, data = _asking(sql)
    if server.prepared.get(name) == name and (result := _converse(server, data, -1)).error is None:
        return result
    server.prepared.pop(name, None)
    return InternalQuery(server).execute_kept(sql).sync()


@lru_cache(maxsize=256)
def _asking(sql: str) -> tuple[bytes, bytes]:
    name = _kept_name(sql)
    return name, frontend.bind(b"", name, (), (), (1,)) + frontend.execute() + frontend.SYNC


@lru_cache(maxsize=64)
def _kept_name(sql: str) -> bytes:
    return OURS + hashlib.blake2b(sql.encode(), digest_size=8).hexdigest().encode()


def _converse(server: Server, data: bytes, closes: int) -> InternalResult:
    """Send, then read up to ReadyForQuery; or, if `closes` is positive, up to that many CloseComplete or an error."""
    result, inbox = InternalResult(), server.inbox
    rows: Rows = []
    server.write(data)
    with listening(server) as sleeper, reading(server, PgError):
        while True:
            while inbox.size < 5 or inbox.size <= inbox.int32(1):
                if server.ended:
                    raise ServerLost
                if inbox.size >= 5:
                    server.needed = inbox.int32(1) + 1
                    server.touch()
                sleeper.sleep()
            total = inbox.int32(1) + 1
            if total < 5:
                server.close()
                raise ServerLost
            kind, body = inbox.byte(0), inbox.peek(5, total)
            inbox.drop(total)
            if kind == ord("3"):
                closes -= 1
            elif kind == ord("D"):
                rows.append(read_data_row(body))
            elif kind in b"CI":  # CommandComplete, or EmptyQueryResponse
                result.results.append(rows)
                rows = []
            elif kind not in b"12Z":
                _take_note(server, result, kind, body)
            if kind == ord("Z") or closes == 0 or (closes > 0 and result.error is not None):
                server.needed = 0
                server.touch()
                return result


def _take_note(server: Server, result: InternalResult, kind: int, body: bytes) -> None:
    if kind == ord("E"):
        error = read_error(body)
        if error.severity in ("FATAL", "PANIC"):
            server.fatal_error = error
            raise ServerLost
        result.error = result.error or error
    elif kind == ord("S"):
        name, _, value = body[:-1].partition(b"\0")
        server.reported[name] = value.partition(b"\0")[0]
        server.reported_changed = True
    elif kind == ord("A") and hasattr(server.client, "notified"):  # a session's relay
        server.client.notified(server, message(b"A", body))
    elif kind == ord("N"):
        result.notices.append(read_error(body))
    elif kind in b"tTn":
        result.described.append((kind, body))
