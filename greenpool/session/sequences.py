"""What currval and lastval say. PostgreSQL keeps that in the connection, and has no way to set it.

No session meets another's values: they are discarded before it uses a sequence. After an autocommit statement has
drawn values, its session keeps the connection for a moment, and reads them before it lets go. A later call of currval
or lastval is then rewritten to give what was read.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import gevent

from greenpool.catalog.dependencies import Dependencies
from greenpool.ipc.plain import record
from greenpool.pool.internal_query import SCRATCH, InternalQuery, hidden_command, reading
from greenpool.pool.server import UNKNOWN, Server
from greenpool.relay.pending_reply import PendingReply
from greenpool.routing.decision import Decision
from greenpool.session import statements
from greenpool.session.state import IDLE, State
from greenpool.sql.scanner import tokens
from greenpool.wire import frontend
from greenpool.wire.codec import encode

LASTVAL = 0  # in place of a sequence's oid
_HOLD = 0.005
_MAX_SEQUENCES = 100
_DISCARD = hidden_command(b"DISCARD SEQUENCES")
_DRAWS = re.compile(rb"(?:next|set)val", re.I)
_NAMED = re.compile(rb"(?:next|set)val\s*+\(\s*+'([ -&(-\[\]-~]{1,140})'(?:::[a-z]++)?\s*+[,)]", re.I)
# Either function fails if it has no value to give. INFO reaches us whatever client_min_messages says.
_READ = """DO $$DECLARE s pg_catalog.text; BEGIN
  BEGIN RAISE INFO '0 %% -', pg_catalog.lastval(); EXCEPTION WHEN OTHERS THEN END;
  FOREACH s IN ARRAY '{%s}'::pg_catalog.text[] LOOP
    DECLARE r pg_catalog.regclass; BEGIN
      r := pg_catalog.regclassin(pg_catalog.textout(
        pg_catalog.convert_from(pg_catalog.decode(s, 'hex'), 'SQL_ASCII')));
      RAISE INFO '%% %% %%', r::pg_catalog.oid, pg_catalog.currval(r), r;
    EXCEPTION WHEN OTHERS THEN END;
  END LOOP; END$$"""


@record("sequence_values")
@dataclass(slots=True)
class SequenceValues:
    saved: dict[int, int] = field(default_factory=dict)  # by the sequence's oid
    unsaved: set[bytes] = field(default_factory=set)  # the oids or names of those that only the connection knows
    names: dict[int, bytes] = field(default_factory=dict)  # in lower case, without their schemas
    just_used: bool = False  # by the last statement


# Keeping other sessions' values away


def is_claimed(session: State) -> bool:
    return session.server is not None and session.server.sequences == session.sequences != 0


def claim(session: State, simple: bool) -> None:
    """Discard another session's values, in the same flight as the client's statement."""
    server = session.server
    assert server is not None
    session.careful |= bool(server.sequences)  # the DISCARD may be skipped, or fail
    if server.sequences and simple:
        server.write(frontend.query("DISCARD SEQUENCES"))
        session.expect(_Discarding(session, server, "Q"))
    elif server.sequences:
        for request, data in _DISCARD:
            statements.send(session, data, _Discarding(session, server, request))
    own(session)


def claim_apart(session: State) -> None:
    """In a transaction of its own. Behind an Execute of ours, a procedure could not commit, nor VACUUM run."""
    assert session.server is not None
    session.open = False
    session.sync(InternalQuery(session.server).execute("DISCARD SEQUENCES")).rows()
    own(session)
    session.just_granted = True


def own(session: State) -> None:
    assert session.server is not None
    session.server.sequences = session.sequences = session.host.token()
    session.wants_last_server = True


def spoil(session: State) -> None:
    """DDL may draw values, as for a new serial column. A DISCARD ahead of it would break CONCURRENTLY."""
    server = session.server
    if server is not None and not is_claimed(session):
        unused, server.sequences = not server.sequences, session.host.token()
        if unused and not session.sequences:
            session.sequences = server.sequences


def forget(session: State) -> None:
    """The client has discarded its values. They may still be on a connection that it used before."""
    session.sequence_values, session.holds_sequences = None, False
    own(session)


class _Discarding(PendingReply):
    def __init__(self, session: State, server: Server, request: str) -> None:
        PendingReply.__init__(self, request, hidden=True)
        self._session, self._server = session, server

    def undo(self, failed: bool) -> None:
        self._session.sequences = 0
        self._server.prepared[SCRATCH] = UNKNOWN


# Carrying the session's own


def advancing(session: State, found: Decision, text: bytes) -> None:
    """A statement that may draw values is about to be sent."""
    values: SequenceValues | None = session.sequence_values
    dependencies: Dependencies = found.advances
    if values is not None and values.saved:
        for oid in _may_draw_from(values, dependencies, text):
            values.saved.pop(oid, None)
    autocommit = session.status == IDLE and not session.control and not found.ddl
    if autocommit and not session.pinned and session.settings.carry_sequence_values:
        values = session.sequence_values = values or SequenceValues()
        values.just_used = session.holds_sequences = True
        if len(values.unsaved) < _MAX_SEQUENCES:
            values.unsaved.update([b"%d" % oid for oid in dependencies.sequences], _NAMED.findall(text, 0, 4096)[:10])


def _may_draw_from(values: SequenceValues, dependencies: Dependencies, text: bytes) -> list[int]:
    named = _NAMED.findall(text)
    computed = (
        dependencies.computes_sequence
        or dependencies.opaque
        or dependencies.writes_unknown
        or len(_DRAWS.findall(text)) > len(named)
    )
    if computed or not (dependencies.sequences or named):
        return list(values.saved)
    spelled = b" ".join(named).lower()
    return [LASTVAL, *dependencies.sequences, *(oid for oid, name in values.names.items() if name in spelled)]


def hold(session: State) -> None:
    """In place of letting the connection go. A loop of inserts, or a lastval that comes at once, needs no saving."""
    server, values, host = session.server, session.sequence_values, session.host
    assert server is not None
    pool, just_used, values.just_used = server.pool, values.just_used, False
    wanted = pool.waiters or pool.paused or pool.budget.anyone_waits() or server.close_needed
    if (wanted or not just_used or session.active >= server.expires) and not session.parked:
        session.start(save_and_let_go)
        return
    if not host.holding:
        gevent.spawn_later(_HOLD, _end_holds, host.holding)
    host.holding.add(session)


def _end_holds(holding: set[State]) -> None:
    for session in list(holding):
        if not session.holds_sequences or not session.at_rest():
            holding.remove(session)
        elif session.host.clock.now() - session.active > _HOLD * 1e9:
            holding.remove(session)
            session.start(save_and_let_go)
    if holding:
        gevent.spawn_later(_HOLD, _end_holds, holding)


def save_and_let_go(session: State) -> None:
    save(session)
    if not session.pinned:
        session.detach()


def save(session: State) -> None:
    """Read the values that only the connection knows, if it has any. Between transactions."""
    server, values = session.server, session.sequence_values
    held, session.holds_sequences = session.holds_sequences, False
    if not held or server is None or not is_claimed(session):
        return
    names, values.unsaved = values.unsaved, set()
    outcome = session.sync(InternalQuery(server).execute(_READ % ",".join(name.hex() for name in names)))
    if len(values.saved) > _MAX_SEQUENCES:
        values.saved.clear()
        values.names.clear()
    with reading(server):
        for oid, value, name in (it.message.split(" ", 2) for it in outcome.notices if it.severity == "INFO"):
            values.saved[int(oid)] = int(value)
            values.names[int(oid)] = encode(name).rpartition(b".")[2].strip(b'"').lower()


def with_saved_values(session: State, text: bytes) -> bytes | None:
    """The text with the session's saved values in its calls of currval and lastval. None if it needs none.

    A CASE takes its column's name from the call in its ELSE.
    """
    values: SequenceValues | None = session.sequence_values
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
        result, done = (
            b"%b%bCAST(CASE %b ELSE %b END AS bigint)" % (result, text[done:start], test, text[start:end]),
            end,
        )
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
