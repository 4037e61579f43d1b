"""Prepares a statement again, on a connection that lacks it, as it was first prepared."""

from greenpool.errors import PgError
from greenpool.pool.internal_query import OURS, InternalQuery, InternalResult
from greenpool.pool.replay import add_gets, add_sets
from greenpool.pool.server import UNKNOWN, Server
from greenpool.relay.pending_reply import Statement
from greenpool.session.state import FAILED, State
from greenpool.session.statements import SETTING_NAMES, Origin, digest_columns, least_used, parse_settings


def prepare_again(session: State, server: Server, statement: Statement, name: bytes) -> None:
    """Make a copy under this name, inside the client's pipeline. After a failure the server awaits a Sync."""
    origin: Origin = statement.origin or Origin()
    shared = name.startswith(OURS)
    script = InternalQuery(server)
    evicted = [old for old in least_used(session, server) if old != name] if shared else []
    for old in evicted:
        server.prepared[old] = UNKNOWN
        script.close(old)
    in_flux = session.pending is not None and session.pending.in_flux
    dance = bool(origin.settings) and (in_flux or origin.settings != parse_settings(session, statement.text))
    dance &= session.status != FAILED
    if dance:
        add_sets(add_gets(script, SETTING_NAMES), zip(SETTING_NAMES, origin.settings, strict=True), local=True)
    if name:
        server.prepared.pop(name, None)
        server.prepared[name] = UNKNOWN
    else:
        server.unnamed = UNKNOWN
    if name and not shared:
        origin.has_own_copies, server.private_to = True, session.token
    if origin.sql is None:
        script.parse(name, statement.text, origin.parameters or statement.types)
    else:
        script.close(name).execute(origin.sql)
    outcome = _flush(session, script.describe(name) if origin.columns is not None else script)
    for old in evicted:
        server.prepared.pop(old, None)
    if dance:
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


def _flush(session: State, script: InternalQuery) -> InternalResult:
    session.preparing = True
    try:
        outcome = script.flush()
    finally:
        session.preparing = False
    session.open = True  # only now: if the server is lost, the client's message can still go to another
    if outcome.notifications:
        session.notify(outcome.notifications)
    if (error := outcome.error) is not None:
        raise ServerRefused(error.sqlstate, error.message, error.detail, error.hint, error.severity, error.fields)
    return outcome


def end_pipeline(session: State, server: Server) -> None:
    """End a transaction that holds only our own work."""
    session.open = False
    session.sync(InternalQuery(server))
