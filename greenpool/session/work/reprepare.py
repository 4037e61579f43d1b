"""Makes a connection agree with the session about prepared statements, preparing again those that it lacks."""

from contextlib import suppress

from greenpool.errors import PgError
from greenpool.ipc.bus import BusError
from greenpool.pool.internal_query import OURS, InternalQuery, InternalResult
from greenpool.pool.replay import add_gets, add_sets
from greenpool.pool.server import UNKNOWN, Server
from greenpool.relay import forwarding
from greenpool.relay.parts.pending_reply import PreparedStatement
from greenpool.routing.decision import Decision
from greenpool.routing.transaction import FAILED
from greenpool.session.session import Session
from greenpool.session.state import statements
from greenpool.session.state.sql_commands import WITH_EFFECTS
from greenpool.session.state.statements import SETTING_NAMES, Origin, digest_columns, least_used, parse_settings
from greenpool.sql.facts import Facts, Kind
from greenpool.wire.backend import NO_DATA
from greenpool.wire.codec import encode, message


def arrange(session: Session, decision: Decision, statement: PreparedStatement | None) -> None:
    """Get the server ready for a message, and start the relay again."""
    server, facts = session.server, decision.command if not session.prepared.arranged else None
    assert server is not None
    copies = _arrange_names(session, server, facts, decision) if facts else []
    if statement is not None and not facts:
        if _describe_from_memory(session, statement):
            return
        copies.append((statement, statement.alias))
    if copies and session.pipeline.owed:
        session.relay.settle()  # the relay comes back here once the replies are in
        session.prepared.set_arranged(False)
    elif copies or (facts and facts.frees_database):
        # Parsing takes a snapshot, which would be too early for a BEGIN ISOLATION LEVEL in the same Query or pipeline.
        # And PostgreSQL 18 does not commit a Query that follows an Execute of ours with no Sync between them.
        simple = session.client.inbox.byte(0) in b"DQ" and not session.pipeline.is_open()
        leads = simple or (decision.stands_alone and not session.pipeline.has_bound())
        apart = leads and not session.in_transaction
        session.relay.park(_prepare_slowly, server, copies, facts and facts.frees_database, bool(apart))
    else:
        session.prepared.set_arranged(True)
        session.relay.resume()


def _describe_from_memory(session: Session, statement: PreparedStatement) -> bool:
    """In a failed transaction a statement without a result can still be described, though it cannot be parsed."""
    inbox, origin = session.client.inbox, statement.origin
    describes = session.transaction.status == FAILED and inbox.byte(0) == ord("D") and not session.pipeline.owed
    if not describes or not origin or origin.columns != b"":
        return False
    session.relay.say(message(b"t", origin.parameters) + NO_DATA)
    forwarding.discard(session.relay, inbox.int32(1) + 1)
    session.relay.resume()
    return True


def _arrange_names(
    session: Session, server: Server, facts: Facts, decision: Decision
) -> list[tuple[PreparedStatement, bytes]]:
    """Make the server agree with the session about the names that a command uses. Returns the copies still needed."""
    named: dict[bytes, bool] = {}  # whether it is run, by its first mention
    for part in facts.statements:
        if part.name is not None and part.kind is not Kind.DISCARD:
            named.setdefault(encode(part.name), part.kind not in WITH_EFFECTS)
    lists = facts.lists_prepared or (not named and not facts.frees_database)
    if lists:
        named.update({name: True for name, kept in session.prepared.named.items() if kept.origin and kept.alias})
    copies = [
        (statement, name)
        for name, runs in named.items()
        if runs and (statement := session.prepared.named.get(name)) and statement.alias
        if server.prepared.get(name) != statement.origin.own
    ]
    if copies:
        return copies
    statements.close_leftovers(session, server)
    for name, runs in named.items():
        if name in session.prepared.named and not runs:
            statements.occupy(session, server, name)
        elif name not in session.prepared.named and name in server.prepared:
            statements.close_copy(session, server, name)
    for name in [name for name in server.prepared if name not in session.prepared.named] if lists else ():
        statements.close_copy(session, server, name)
    return []


def _prepare_slowly(
    session: Session, server: Server, copies: list[tuple[PreparedStatement, bytes]], database: str | None, apart: bool
) -> None:
    for statement, name in copies:
        _prepare_again(session, server, statement, name)
    if copies and apart:
        _end_pipeline(session, server)
    if database is not None and not copies:
        with suppress(BusError):
            session.context.bus.gather("free_database", database)
        session.prepared.set_arranged(True)
    session.raise_if_interrupted()


def _prepare_again(session: Session, server: Server, statement: PreparedStatement, name: bytes) -> None:
    """Make a copy under this name, inside the client's pipeline. After a failure the server awaits a Sync."""
    origin: Origin = statement.origin or Origin()
    shared = name.startswith(OURS)
    query = InternalQuery(server)
    evicted = [old for old in least_used(session, server) if old != name] if shared else []
    for old in evicted:
        server.prepared[old] = UNKNOWN
        query.close(old)
    in_flux = session.state.changes is not None and session.state.changes.in_flux
    other_settings = bool(origin.settings) and (in_flux or origin.settings != parse_settings(session, statement.text))
    other_settings &= session.transaction.status != FAILED
    if other_settings:
        add_sets(add_gets(query, SETTING_NAMES), zip(SETTING_NAMES, origin.settings, strict=True), local=True)
    if name:
        server.prepared.pop(name, None)
        server.prepared[name] = UNKNOWN
    else:
        server.unnamed = UNKNOWN
    if name and not shared:
        origin.has_own_copies, server.private_to = True, session.slot.token
    if origin.sql is None:
        query.parse(name, statement.text, origin.parameters or statement.types)
    else:
        query.close(name).execute(origin.sql)
    outcome = _flush(session, query.describe(name) if origin.columns is not None else query)
    for old in evicted:
        server.prepared.pop(old, None)
    if other_settings:
        before = [value for (value,) in outcome.results[0]]
        _flush(session, add_sets(InternalQuery(server), zip(SETTING_NAMES, before, strict=True), local=True))
    if origin.columns is not None and digest_columns(*outcome.described[-1]) != origin.columns:
        fields = {"F": "plancache.c", "R": "RevalidateCachedQuery"}  # by which drivers know to prepare afresh
        raise PgError("0A000", "cached plan must not change result type", fields=fields)
    if name:
        server.prepared[name] = statement.identity if name == statement.alias else origin.own
    else:
        server.unnamed = statement


class ServerRefused(PgError):
    """The server's own error, met inside the client's pipeline."""


def _flush(session: Session, query: InternalQuery) -> InternalResult:
    session.preparing = True
    try:
        outcome = query.flush()
    finally:
        session.preparing = False
    session.pipeline.open()  # only now: if the server is lost, the client's message can still go to another
    if (error := outcome.error) is not None:
        raise ServerRefused(error.sqlstate, error.message, error.detail, error.hint, error.severity, error.fields)
    return outcome


def _end_pipeline(session: Session, server: Server) -> None:
    """End a transaction that holds only our own work."""
    session.pipeline.close()
    InternalQuery(server).sync()
