"""SQL commands that concern what greenpool keeps for a session: PREPARE, EXECUTE, DEALLOCATE and DISCARD."""

from greenpool.pool.internal_query import OURS, hidden_command
from greenpool.pool.server import UNKNOWN, Server
from greenpool.relay.parts.pending_reply import PendingReply, PreparedStatement
from greenpool.routing import policy
from greenpool.routing.decision import Decision
from greenpool.session.session import Session
from greenpool.session.state import resets, sequences, statements
from greenpool.sql import facts as sql
from greenpool.sql.facts import Facts, Kind
from greenpool.wire import frontend
from greenpool.wire.codec import encode

WITH_EFFECTS = (Kind.PREPARE, Kind.DEALLOCATE, Kind.DISCARD)
_STORING = (Kind.DDL, Kind.PREPARE)
_STAND_IN = OURS + b"stand_in"
_BY_TAG = {  # for a text that was not understood
    b"DEALLOCATE ALL\0": sql.Statement(Kind.DEALLOCATE),
    b"DISCARD ALL\0": sql.Statement(Kind.DISCARD, name="all"),
    b"DISCARD SEQUENCES\0": sql.Statement(Kind.DISCARD, name="sequences"),
}


def decide_execute(session: Session, outer: Decision) -> Decision | None:
    """The decision for an EXECUTE. None if the session has yet to work out that of the statement that it names."""
    statement = session.prepared.named.get(encode(outer.command.statements[0].name))
    if statement is None:
        return policy.executing(outer, None)
    inner = session.decisions.find(statement.text, session.timer.began)
    if inner is None:
        if session.relay.settle():
            session.relay.hooks.classify(session, statement.text)
        return None
    decision = policy.executing(outer, None if _types_may_run_code(session, statement) else inner)
    decision.shape = inner.shape
    return decision


def _types_may_run_code(session: Session, statement: PreparedStatement) -> bool:
    """As a domain's CHECK does."""
    if not statement.origin or not statement.origin.types:
        return False
    dependencies = session.known_dependencies(Facts(uses=statement.origin.types))
    return dependencies is None or dependencies.runs_code or bool(dependencies.volatile)


def watcher(session: Session, facts: Facts, query: bytes | None, claims: bool) -> PendingReply | None:
    """What is to follow the replies to these statements, if the next message depends on how they go.

    `query` is their text if they come in a Query. With `claims`, they use sequences and have yet to claim them.
    """
    effects = Effects(session, facts, "E" if query is None else "Q")
    if query is None:
        effects.follow_up = resets.restoring(session, facts.statements[0])
    else:
        effects.rewritten = sequences.with_saved_values(session, query) if reads_sequences(facts) else None
        query = effects.rewritten or query
        restores = len(facts.statements) > 1 or session.in_transaction  # else the read-back is soon enough
        additions = [
            resets.restoring(session, it) if restores and it.kind is Kind.SET else [] for it in facts.statements
        ]
        claims = claims and not session.slot.owns_sequences()
        if claims and session.server is not None and session.server.sequences and (lead := resets.lead_in(query)):
            additions[min(lead, len(additions)) - 1].append(b"DISCARD SEQUENCES")
            effects.discards = True
        effects.spliced = resets.spliced(query, additions)
        if claims and effects.discards and effects.spliced:
            sequences.own(session)
        elif claims:
            sequences.claim(session, not session.pipeline.is_open())
    watched = facts.unsure or facts.copies_in or effects.follow_up or effects.spliced or effects.rewritten
    return effects if watched or any(part.kind in WITH_EFFECTS for part in facts.statements) else None


def reads_sequences(facts: Facts) -> bool:
    """Whether it calls currval or lastval, and does not store such a call for later."""
    return facts.reads_sequence_state and all(part.kind not in _STORING for part in facts.statements)


def bind_saved_values(session: Session, statement: PreparedStatement) -> None:
    """Have the relay bind a copy of the statement that gives the session's own currval and lastval."""
    assert session.server is not None
    if text := sequences.with_saved_values(session, statement.text):
        types = (statement.origin and statement.origin.parameters) or statement.types
        session.server.prepared[_STAND_IN] = UNKNOWN
        session.prepared.set_stand_in(_STAND_IN)
        statements.parse_hidden(session, _STAND_IN, text, types)


class Effects(PendingReply):
    """Takes in each statement's effect as it completes. No rollback undoes these."""

    def __init__(self, session: Session, facts: Facts, request: str) -> None:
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
            self._session.slot.set_sequences(0)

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

    def _completed(self, session: Session, server: Server, tag: bytes) -> None:
        part = _BY_TAG.get(tag) if self._unsure else next(self._left, None)
        if part is None or part.kind not in WITH_EFFECTS:
            return
        if part.kind is Kind.PREPARE:
            _prepared(session, server, part)
        elif part.kind is Kind.DEALLOCATE and part.name is not None:
            statements.forget(session, encode(part.name))
            server.prepared.pop(encode(part.name), None)
        elif part.kind is Kind.DEALLOCATE or part.name == "all":
            session.prepared.remove_all()
            server.prepared.clear()
            session.slot.renew_token(session.context.token())
        if part.kind is Kind.DISCARD and part.name in ("all", "sequences"):
            sequences.forget(session)
        if part.kind is Kind.DISCARD and part.name == "all":
            session.slot.set_lasting_pin("")
            session.prepared.close_portals()


def _prepared(session: Session, server: Server, part: sql.Statement) -> None:
    name = encode(part.name or "")
    if statements.over_limit(session, part.text) or name.startswith(OURS):
        session.slot.set_lasting_pin("prepared statements that cannot follow it")
        session.note_changes().pins = True
        session.transaction.require_read_back()
        server.dirtied_by, server.private_to = session.relay.id, session.slot.token
        return
    statement = PreparedStatement(part.body, b"\0\0")
    origin = statement.origin = statements.new_origin(session, part.text)
    origin.sql, origin.has_own_copies, origin.types = part.text, True, part.types
    statement.alias, statement.identity = name, origin.own
    session.prepared.add(name, statement)
    server.prepared[name], server.private_to = origin.own, session.slot.token
    if part.body[:6].lower() != b"select":
        session.note_changes().undescribed.add(name)
        session.transaction.require_read_back()
