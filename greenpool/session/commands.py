"""SQL commands that concern what greenpool keeps for a session: PREPARE, EXECUTE, DEALLOCATE and DISCARD."""

from contextlib import suppress

from greenpool.ipc.bus import BusError
from greenpool.pool.internal_query import OURS, hidden_command
from greenpool.pool.server import UNKNOWN, Server
from greenpool.relay.pending_reply import PendingReply, Statement
from greenpool.routing import policy
from greenpool.routing.decision import Decision
from greenpool.session import resets, sequences, statements
from greenpool.session.copies import end_pipeline, prepare_again
from greenpool.session.state import FAILED, IDLE, State
from greenpool.sql import facts as sql
from greenpool.sql.facts import Facts, Kind
from greenpool.wire import frontend
from greenpool.wire.backend import NO_DATA
from greenpool.wire.codec import encode, message

_WITH_EFFECTS = (Kind.PREPARE, Kind.DEALLOCATE, Kind.DISCARD)
_STORING = (Kind.DDL, Kind.PREPARE)
_STAND_IN = OURS + b"stand_in"
_BY_TAG = {  # for a text that was not understood
    b"DEALLOCATE ALL\0": sql.Statement(Kind.DEALLOCATE),
    b"DISCARD ALL\0": sql.Statement(Kind.DISCARD, name="all"),
    b"DISCARD SEQUENCES\0": sql.Statement(Kind.DISCARD, name="sequences"),
}


def executed(session: State, outer: Decision) -> Decision | None:
    """The decision for an EXECUTE. None if the session has yet to work out that of the statement that it names."""
    statement = session.statements.get(encode(outer.command.statements[0].name))
    if statement is None or _types_may_run_code(session, statement):
        return policy.executing(outer, None)
    inner = session.known(statement.text)
    if inner is None:
        if session.settle():
            session.need_decision(statement.text)
        return None
    return policy.executing(outer, inner)


def _types_may_run_code(session: State, statement: Statement) -> bool:
    """As a domain's CHECK does."""
    if not statement.origin or not statement.origin.types:
        return False
    table = session.table
    dependencies = session.host.knowledge.catalog.known(
        table.scope.scope, Facts(uses=statement.origin.types), table.generation
    )
    return dependencies is None or dependencies.runs_code or bool(dependencies.volatile)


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
        leads = (session.client.inbox.byte(0) in b"DQ" and not session.open) or (
            found.stands_alone and not session.bound
        )
        apart = leads and session.status == IDLE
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


def watcher(session: State, facts: Facts, query: bytes | None, claims: bool) -> PendingReply | None:
    """What is to follow the replies to these statements, if the next message depends on how they go.

    `query` is their text if they come in a Query. With `claims`, they use sequences and have yet to claim them.
    """
    effects = Effects(session, facts, "E" if query is None else "Q")
    if query is None:
        effects.follow_up = resets.restoring(session, facts.statements[0])
    else:
        effects.rewritten = sequences.with_saved_values(session, query) if reads_sequences(facts) else None
        query = effects.rewritten or query
        restores = len(facts.statements) > 1 or session.status != IDLE  # else the read-back is soon enough
        additions = [
            resets.restoring(session, it) if restores and it.kind is Kind.SET else [] for it in facts.statements
        ]
        claims = claims and not sequences.is_claimed(session)
        if claims and session.server is not None and session.server.sequences and (lead := resets.lead_in(query)):
            additions[min(lead, len(additions)) - 1].append(b"DISCARD SEQUENCES")
            effects.discards = True
        effects.spliced = resets.spliced(query, additions)
        if claims and effects.discards and effects.spliced:
            sequences.own(session)
        elif claims:
            sequences.claim(session, not session.open)
    watched = facts.unsure or facts.copies_in or effects.follow_up or effects.spliced or effects.rewritten
    return effects if watched or any(part.kind in _WITH_EFFECTS for part in facts.statements) else None


def reads_sequences(facts: Facts) -> bool:
    """Whether it calls currval or lastval, and does not store such a call for later."""
    return facts.reads_sequence_state and all(part.kind not in _STORING for part in facts.statements)


def bind_saved_values(session: State, statement: Statement) -> None:
    """Have the relay bind a copy of the statement that gives the session's own currval and lastval."""
    assert session.server is not None
    if text := sequences.with_saved_values(session, statement.text):
        types = (statement.origin and statement.origin.parameters) or statement.types
        session.server.prepared[_STAND_IN], session.stand_in = UNKNOWN, _STAND_IN
        statements.parse_hidden(session, _STAND_IN, text, types)


class Effects(PendingReply):
    """Takes in each statement's effect as it completes. No rollback undoes these."""

    def __init__(self, session: State, facts: Facts, request: str) -> None:
        PendingReply.__init__(self, request, watched=True)
        self._session, self._unsure, self._left = session, facts.unsure, iter(facts.statements)
        self.is_unparsed_and_unanswered = bool(self._unsure)
        self.rewritten: bytes | None = None
        self._ours = 0  # how many of the next completions are of statements that we put in
        self.follow_up: list[bytes] = []
        self.discards = False  # DISCARD SEQUENCES is among those that we put in
        self.spliced: tuple[bytes, list[int], list[tuple[int, int]]] | None = None

    def instead(self) -> bytes | None:
        text = self.spliced[0] if self.spliced else self.rewritten
        return text and frontend.query(text)

    def undo(self, failed: bool) -> None:
        if self.discards:
            self._session.sequences = 0

    def position_for_client(self, position: int) -> int:
        return position - sum(size for start, size in (self.spliced[2] if self.spliced else ()) if start < position)

    def hear(self, kind: int, body: bytes) -> bool:
        if kind != ord("C") or self._session.server is None:
            return False
        self.is_unparsed_and_unanswered = False
        if self._ours:
            self._ours -= 1
            return True
        if self.spliced and self.spliced[1]:
            self._ours = self.spliced[1].pop(0)
        self._completed(self._session, self._session.server, body)
        for command in self.follow_up:
            for request, data in hidden_command(command):
                statements.send(self._session, data, PendingReply(request, hidden=True))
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
        if part.kind is Kind.DISCARD and part.name in ("all", "sequences"):
            sequences.forget(session)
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
    origin.sql, origin.has_own_copies, origin.types = part.text, True, part.types
    statement.alias, statement.identity = name, origin.own
    statements.remember(session, name, statement)
    server.prepared[name], server.private_to = origin.own, session.token
    if part.body[:6].lower() != b"select":
        session.changes().undescribed.add(name)
        session.read_back = True
