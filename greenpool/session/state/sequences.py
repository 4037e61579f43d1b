"""What currval and lastval say. PostgreSQL keeps that in the connection, and has no way to set it.

No session meets another's values: they are discarded before it uses a sequence. After an autocommit statement has
drawn values, its session keeps the connection for a moment, and reads them before it lets go. A later call of currval
or lastval is then rewritten to give what was read.
"""

import re
from collections.abc import Iterator

from greenpool.catalog.dependencies import Dependencies
from greenpool.pool.internal_query import SCRATCH, hidden_command
from greenpool.pool.server import UNKNOWN, Server
from greenpool.relay.parts.pending_reply import PendingReply
from greenpool.routing.decision import Decision
from greenpool.session.session import Session
from greenpool.session.session_state import SequenceValues
from greenpool.session.state import statements
from greenpool.sql.scanner import tokens
from greenpool.wire import frontend

LASTVAL = 0  # in place of a sequence's oid
MAX_SEQUENCES = 100
_DISCARD = hidden_command(b"DISCARD SEQUENCES")
_DRAWS = re.compile(rb"(?:next|set)val", re.I)
_NAMED = re.compile(rb"(?:next|set)val\s*+\(\s*+'([ -&(-\[\]-~]{1,140})'(?:::[a-z]++)?\s*+[,)]", re.I)


# Keeping other sessions' values away


def claim(session: Session, simple: bool) -> None:
    """Discard another session's values, in the same flight as the client's statement."""
    server = session.server
    assert server is not None
    if server.sequences:
        session.pipeline.hold_next_batch()  # the DISCARD may be skipped, or fail
    if server.sequences and simple:
        server.write(frontend.query("DISCARD SEQUENCES"))
        session.pipeline.expect(_Discarding(session, server, "Q"))
    elif server.sequences:
        for request, data in _DISCARD:
            statements.send(session, data, _Discarding(session, server, request))
    own(session)


def own(session: Session) -> None:
    assert session.server is not None
    session.server.sequences = session.context.token()
    session.slot.set_sequences(session.server.sequences)
    session.relay.wants_last_server = True


def spoil(session: Session) -> None:
    """DDL may draw values, as for a new serial column. A DISCARD ahead of it would break CONCURRENTLY."""
    server = session.server
    if server is not None and not session.slot.owns_sequences():
        unused, server.sequences = not server.sequences, session.context.token()
        if unused and not session.slot.sequences:
            session.slot.set_sequences(server.sequences)


def forget(session: Session) -> None:
    """The client has discarded its values. They may still be on a connection that it used before."""
    session.state.sequence_values = None
    session.slot.hold_for_sequences(False)
    own(session)


class _Discarding(PendingReply):
    def __init__(self, session: Session, server: Server, request: str) -> None:
        PendingReply.__init__(self, request, hidden=True)
        self._session, self._server = session, server

    def undo(self, failed: bool) -> None:
        self._session.slot.set_sequences(0)
        self._server.prepared[SCRATCH] = UNKNOWN


# Carrying the session's own


def advancing(session: Session, decision: Decision, text: bytes) -> None:
    """A statement that may draw values is about to be sent."""
    values = session.state.sequence_values
    dependencies: Dependencies = decision.advances
    if values is not None and values.saved:
        for oid in _may_draw_from(values, dependencies, text):
            values.saved.pop(oid, None)
    autocommit = not session.in_transaction and not session.transaction.control and not decision.ddl
    if autocommit and not session.slot.pinned and session.settings.carry_sequence_values:
        values = session.state.sequence_values = values or SequenceValues()
        values.just_used = True
        session.slot.hold_for_sequences(True)
        if len(values.unsaved) < MAX_SEQUENCES:
            values.unsaved.update([b"%d" % oid for oid in dependencies.sequences], _NAMED.findall(text, 0, 4096)[:10])


def _may_draw_from(values: SequenceValues, dependencies: Dependencies, text: bytes) -> list[int]:
    named = _NAMED.findall(text)
    unknown = dependencies.computes_sequence or dependencies.opaque or dependencies.writes_unknown
    computed = unknown or len(_DRAWS.findall(text)) > len(named)
    if computed or not (dependencies.sequences or named):
        return list(values.saved)
    spelled = b" ".join(named).lower()
    return [LASTVAL, *dependencies.sequences, *(oid for oid, name in values.names.items() if name in spelled)]


def with_saved_values(session: Session, text: bytes) -> bytes | None:
    """The text with the session's saved values in its calls of currval and lastval. None if it needs none.

    A CASE takes its column's name from the call in its ELSE.
    """
    values = session.state.sequence_values
    if values is None:
        return None
    values.just_used = True
    choices = b"".join(b" WHEN '%d' THEN %b" % (oid, _bigint(value)) for oid, value in values.saved.items() if oid)
    result, done = b"", 0
    for start, end, argument in _calls(text) if values.saved else ():
        if argument and choices:
            test = b"(%b)::pg_catalog.regclass::pg_catalog.oid%b" % (argument, choices)
        elif not argument and LASTVAL in values.saved:
            test = b"WHEN true THEN " + _bigint(values.saved[LASTVAL])
        else:
            continue
        result += b"%bCAST(CASE %b ELSE %b END AS bigint)" % (text[done:start], test, text[start:end])
        done = end
    return result + text[done:] if done else None


def _bigint(value: int) -> bytes:
    return b"'%d'::bigint" % value


def _calls(text: bytes) -> Iterator[tuple[int, int, bytes]]:
    """The start, the end and the argument of each call."""
    spans = [(start, end) for _, start, end in tokens(text) or ()]
    words = [text[start:end].lower().strip(b'"') for start, end in spans]
    at = 1
    while at + 2 < len(words):
        first = at - 2 if words[max(at - 2, 0) : at] == [b"pg_catalog", b"."] else at
        if words[at] in (b"currval", b"lastval") and words[at + 1] == b"(" and words[first - 1] not in (b".", b"join"):
            last, depth = at + 1, 1
            while depth and last + 1 < len(words):
                last += 1
                depth += (words[last] == b"(") - (words[last] == b")")
            argument = text[spans[at + 2][0] : spans[last - 1][1]] if last > at + 2 else b""
            yield spans[first][0], spans[last][1], argument
            at = last
        at += 1
