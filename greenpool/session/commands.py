"""SQL commands that concern what greenpool keeps for a session: PREPARE, EXECUTE, DEALLOCATE, DISCARD, sequences."""

from contextlib import suppress

from greenpool.ipc.bus import BusError
from greenpool.pool.hidden import OURS, SCRATCH
from greenpool.pool.server import UNKNOWN, Server
from greenpool.relay.owed import Owed, Statement
from greenpool.routing import policy
from greenpool.routing.decision import Decision
from greenpool.session import resets, statements
from greenpool.session.copies import end_pipeline, prepare_again
from greenpool.session.state import FAILED, IDLE, State
from greenpool.sql import facts as sql
from greenpool.sql.facts import Facts, Kind
from greenpool.wire import frontend
from greenpool.wire.backend import NO_DATA
from greenpool.wire.codec import encode, message

_WITH_EFFECTS = (Kind.PREPARE, Kind.DEALLOCATE, Kind.DISCARD)
_BY_TAG = {  # for a text that was not understood
    b"DEALLOCATE ALL\0": sql.Statement(Kind.DEALLOCATE),
    b"DISCARD ALL\0": sql.Statement(Kind.DISCARD, name="all"),
}


def _hidden(command: bytes) -> list[tuple[str, bytes]]:
    """The messages that run a command of ours inside the client's pipeline."""
    close_statement, close_portal = ("C", frontend.close("S", SCRATCH)), ("C", frontend.close("P", SCRATCH))
    run = ("B", frontend.bind(SCRATCH, SCRATCH)), ("E", frontend.execute(SCRATCH))
    return [close_statement, ("P", frontend.parse(SCRATCH, command)), close_portal, *run, close_portal, close_statement]


_DISCARD_SEQUENCES = _hidden(b"DISCARD SEQUENCES")


def executed(session: State, outer: Decision) -> Decision | None:
    """The decision for an EXECUTE. None if the session has yet to work out that of the statement that it names."""
    statement = session.statements.get(encode(outer.command.statements[0].name))
    inner = None if statement is None else session.known(statement.text)
    if statement is not None and inner is None:
        if session.settle():
            session.need_decision(statement.text)
        return None
    return policy.executing(outer, inner)


def prepare_for(session: State, found: Decision, statement: Statement | None) -> None:
    """Get the server ready for a message, and start the relay again."""
    server, facts = session.server, found.command if not session.prepared else None
    assert server is not None
    copies = _arrange(session, server, facts, found) if facts else []
    if statement is not None and not facts:
        if _describe_from_memory(session, statement):
            return
        copies.append((statement, statement.alias))
    if copies and session.owes():
        session.settle()  # the relay comes back here once the replies are in
        session.prepared = False
    elif copies or (facts and facts.frees_database):
        # Parsing takes a snapshot, which would be too early for a BEGIN ISOLATION LEVEL in the same Query or pipeline.
        # And PostgreSQL 18 does not commit a Query that follows an Execute of ours with no Sync between them.
        leads = session.client.inbox.byte(0) in b"DQ"
        apart = leads and session.status == IDLE and not session.open
        session.start(_prepare_slowly, server, copies, facts and facts.frees_database, bool(apart))
    else:
        session.prepared = True
        session.host.loop.schedule(session)


def _describe_from_memory(session: State, statement: Statement) -> bool:
    """In a failed transaction a statement without a result can still be described, though it cannot be parsed."""
    inbox, origin = session.client.inbox, statement.origin
    if session.status != FAILED or inbox.byte(0) != ord("D") or not origin or origin.columns != b"" or session.owes():
        return False
    session.say(message(b"t", origin.parameters) + NO_DATA)
    session.discard(inbox.int32(1) + 1)
    session.host.loop.schedule(session)
    return True


def _arrange(session: State, server: Server, facts: Facts, found: Decision) -> list[tuple[Statement, bytes]]:
    """Make the server agree with the session about the names that a command uses. Returns the copies still needed."""
    named: dict[bytes, bool] = {}  # whether it is run, by its first mention
    for part in facts.statements:
        if part.name is not None and part.kind is not Kind.DISCARD:
            named.setdefault(encode(part.name), part.kind not in _WITH_EFFECTS)
    lists = facts.lists_prepared or (not named and not facts.frees_database)
    if lists:
        named.update({name: True for name, kept in session.statements.items() if kept.origin and kept.alias})
    copies = [
        (statement, name)
        for name, runs in named.items()
        if runs and (statement := session.statements.get(name)) and statement.alias
        if server.prepared.get(name) != statement.origin.own
    ]
    if copies:
        return copies
    statements.close_leftovers(session, server)
    for name, runs in named.items():
        if name in session.statements and not runs:
            statements.occupy(session, server, name)
        elif name not in session.statements and name in server.prepared:
            statements.close_copy(session, server, name)
    for name in [name for name in server.prepared if name not in session.statements] if lists else ():
        statements.close_copy(session, server, name)
    return []


def _prepare_slowly(
    session: State, server: Server, copies: list[tuple[Statement, bytes]], database: str | None, apart: bool
) -> None:
    for statement, name in copies:
        prepare_again(session, server, statement, name)
    if copies and apart:
        end_pipeline(session, server)
    if database is not None and not copies:
        with suppress(BusError):
            session.host.bus.gather("free_database", database)
        session.prepared = True
    session.check()


def watcher(session: State, facts: Facts, query: bytes | None, claims: bool) -> Owed | None:
    """What is to follow the replies to these statements, if the next message depends on how they go.

    `query` is their text if they come in a Query. With `claims`, they use sequences and have yet to claim them.
    """
    effects = Effects(session, facts, "E" if query is None else "Q")
    if query is None:
        effects.follow_up = resets.restoring(session, facts.statements[0])
    else:
        restores = len(facts.statements) > 1 or session.status != IDLE  # else the read-back is soon enough
        additions = [
            resets.restoring(session, it) if restores and it.kind is Kind.SET else [] for it in facts.statements
        ]
        claims = claims and not _has_sequences(session)
        if claims and session.server is not None and session.server.sequences and (lead := resets.lead_in(query)):
            additions[min(lead, len(additions)) - 1].append(b"DISCARD SEQUENCES")
            effects.discards = True
        effects.spliced = resets.spliced(query, additions)
        if claims and effects.discards and effects.spliced:
            _own_sequences(session)
        elif claims:
            claim_sequences(session, not session.open)
    watched = facts.unsure or facts.copies_in or effects.follow_up or effects.spliced
    return effects if watched or any(part.kind in _WITH_EFFECTS for part in facts.statements) else None


class Effects(Owed):
    """Takes in each statement's effect as it completes. No rollback undoes these."""

    def __init__(self, session: State, facts: Facts, request: str) -> None:
        Owed.__init__(self, request, watched=True)
        self._session, self._unsure, self._left = session, facts.unsure, iter(facts.statements)
        self._ours = 0  # how many of the next completions are of statements that we put in
        self.follow_up: list[bytes] = []
        self.discards = False  # DISCARD SEQUENCES is among those that we put in
        self.spliced: tuple[bytes, list[int], list[tuple[int, int]]] | None = None

    def instead(self) -> bytes | None:
        return frontend.query(self.spliced[0]) if self.spliced else None

    def undo(self, failed: bool) -> None:
        if self.discards:
            self._session.sequences = 0

    def position_for_client(self, position: int) -> int:
        return position - sum(size for start, size in (self.spliced[2] if self.spliced else ()) if start < position)

    def hear(self, kind: int, body: bytes) -> bool:
        if kind != ord("C") or self._session.server is None:
            return False
        if self._ours:
            self._ours -= 1
            return True
        if self.spliced and self.spliced[1]:
            self._ours = self.spliced[1].pop(0)
        self._completed(self._session, self._session.server, body)
        for command in self.follow_up:
            for request, data in _hidden(command):
                statements.send(self._session, data, Owed(request, hidden=True))
        return False

    def _completed(self, session: State, server: Server, tag: bytes) -> None:
        part = _BY_TAG.get(tag) if self._unsure else next(self._left, None)
        if part is None or part.kind not in _WITH_EFFECTS:
            return
        if part.kind is Kind.PREPARE:
            _prepared(session, server, part)
        elif part.kind is Kind.DEALLOCATE and part.name is not None:
            statements.forget(session, encode(part.name))
            server.prepared.pop(encode(part.name), None)
        elif part.kind is Kind.DEALLOCATE or part.name == "all":
            session.statements.clear()
            session.statement_bytes = 0
            server.prepared.clear()
            statements.disown_copies(session)
        if part.kind is Kind.DISCARD and part.name == "all":
            session.pin_for_good = ""
            session.portals.clear()


def _prepared(session: State, server: Server, part: sql.Statement) -> None:
    name = encode(part.name or "")
    if statements.over_limit(session, part.text) or name.startswith(OURS):
        session.pin_for_good = "prepared statements that cannot follow it"
        session.read_back = session.changes().pins = True
        server.dirtied_by, server.private_to = session.id, session.token
        return
    statement = Statement(part.body, b"\0\0")
    origin = statement.origin = statements.new_origin(session, part.text)
    origin.sql, origin.has_own_copies = part.text, True
    statement.alias, statement.identity = name, origin.own
    statements.remember(session, name, statement)
    server.prepared[name], server.private_to = origin.own, session.token


def claim_sequences(session: State, simple: bool) -> None:
    """What currval and lastval would say on this connection is another session's, or out of date."""
    server = session.server
    assert server is not None
    session.careful |= bool(server.sequences)  # the DISCARD may be skipped, or fail
    if server.sequences and simple:
        server.write(frontend.query("DISCARD SEQUENCES"))
        session.expect(_Discarding(session, server, "Q"))
    elif server.sequences:
        for request, data in _DISCARD_SEQUENCES:
            statements.send(session, data, _Discarding(session, server, request))
    _own_sequences(session)


def _has_sequences(session: State) -> bool:
    return session.server is not None and session.server.sequences == session.sequences != 0


def _own_sequences(session: State) -> None:
    assert session.server is not None
    session.server.sequences = session.sequences = session.host.token()
    session.wants_last_server = True


def spoil_sequences(session: State) -> None:
    """DDL may draw values, as for a new serial column. A DISCARD ahead of it would break CONCURRENTLY."""
    server = session.server
    if server is not None and not _has_sequences(session):
        unused, server.sequences = not server.sequences, session.host.token()
        if unused and not session.sequences:
            session.sequences = server.sequences


class _Discarding(Owed):
    def __init__(self, session: State, server: Server, request: str) -> None:
        Owed.__init__(self, request, hidden=True)
        self._session, self._server = session, server

    def undo(self, failed: bool) -> None:
        self._session.sequences = 0
        self._server.prepared[SCRATCH] = UNKNOWN
