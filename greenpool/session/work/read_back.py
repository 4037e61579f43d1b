"""After a transaction that may have changed the session, asks the server what the session now is."""

import logging
from contextlib import suppress
from itertools import filterfalse

import gevent

from greenpool.errors import PgError
from greenpool.ipc.bus import BusError
from greenpool.pool.internal_query import CANCELLED, OURS, InternalQuery, Rows, reading
from greenpool.pool.replay import MAX_SETTINGS, MAX_SETTINGS_BYTES, Change, add_gets, add_sets
from greenpool.pool.server import UNKNOWN, Server
from greenpool.pool.session_settings import IDENTITY, intern_settings
from greenpool.relay import replies
from greenpool.session.session import Session
from greenpool.session.session_state import PendingChanges
from greenpool.session.state import routes, statements, track_state
from greenpool.session.work import catalog_lookup, listening, save_sequences
from greenpool.sql.builtins import TRANSACTION_SETTINGS, setting_name
from greenpool.sql.facts import EVENT_TRIGGERS, Facts
from greenpool.wire.codec import decode, encode


def _qualified(sql: str) -> str:
    return sql.replace(" = ", " OPERATOR(@=) ").replace("@", "pg_catalog.")


_SETTINGS = _qualified("""
SELECT @convert_to(name, 'SQL_ASCII'), @convert_to(@current_setting(name), 'SQL_ASCII')
FROM @pg_settings WHERE source = 'session'
""")
_PINS = _qualified("""
SELECT EXISTS (SELECT FROM @pg_depend
               WHERE refclassid = '@pg_namespace'::@regclass::@oid AND refobjid = @pg_my_temp_schema()),
       EXISTS (SELECT FROM @pg_locks WHERE locktype = 'advisory' AND pid = @pg_backend_pid()),
       EXISTS (SELECT FROM @pg_listening_channels()),
       EXISTS (SELECT FROM @pg_cursors WHERE is_holdable),
       EXISTS (SELECT FROM @pg_event_trigger WHERE NOT evtevent = 'login' AND NOT evtenabled = 'D'),
       EXISTS (SELECT FROM @pg_depend
               WHERE refclassid = '@pg_namespace'::@regclass::@oid AND refobjid = @pg_my_temp_schema()
                 AND (NOT classid = '@pg_class'::@regclass::@oid
                      OR (SELECT relhasrules OR relhastriggers FROM @pg_class WHERE oid = objid)))
""")
_REASONS = ("temporary objects", "advisory locks", listening.PIN, "held cursors")
_PREPARED = _qualified("SELECT @convert_to(name, 'SQL_ASCII') FROM @pg_prepared_statement()")
_UNHURRIED = _qualified("SELECT @current_setting('statement_timeout'), @set_config('statement_timeout', '0', true)")


def read_back(session: Session) -> None:
    """The relay has stopped at the server's ReadyForQuery."""
    server = session.server
    assert server is not None
    session.concluding = True
    while server.cancels:  # it could land on our query
        gevent.sleep(0.002)
    if session.state.changes is None:  # only a ParameterStatus has told us
        session.note_changes().everything = True
    pending = session.note_changes()
    with reading(server):
        _settle(session, server, pending)
    listening.settle(session)
    session.concluding = False
    replies.conclude(session.relay)


def _settle(session: Session, server: Server, pending: PendingChanges) -> None:
    try:
        save_sequences.save(session)
        if pending.unparsed:
            track_state.learn_later(session, pending, track_state.ALL_CODE)
        is_pinned = session.slot.pinned and session.relay.listener is None
        if pending.names or pending.everything or pending.pins or is_pinned:
            _read(session, server, pending)
        if pending.undescribed:
            _describe(session, server, pending)
        if pending.unlearnt:
            _learn(session, server, pending)
    except PgError as error:
        if session.server_is_standby():
            raise error.fatal() from None
        session.log(logging.WARNING, f"the session keeps its connection, since its state could not be read: {error}")
        _pin(session, "its state could not be read")
        pending.pins = pending.everything = True
        server.note_unchecked(session.relay.id, None)
        return
    session.transaction.clear_read_back()
    if pending.logins:
        session.cluster.write_times.stamp_everything()  # roles belong to no one database
        with suppress(BusError):
            session.context.bus.gather("logins_changed", session.context.clock.now())


def _read(session: Session, server: Server, pending: PendingChanges) -> None:
    pending.names |= session.state.guessed_settings
    # No look-up sees what a temporary view or trigger has run.
    if pending.pins and _REASONS[0] in session.slot.pin_reason:
        track_state.suspect_anything(session, pending)
        server.note_unchecked(session.relay.id, None)
    pins = pending.pins or session.slot.pin_reason == "its state could not be read"
    values, extra = _ask(session, server, pending, _names_to_ask(session, pending), pins)
    values.update(_restore(session, server, pending, values))
    too_many = len(values) > MAX_SETTINGS or sum(map(len, values.values())) > MAX_SETTINGS_BYTES
    if too_many:
        track_state.suspect_anything(session, pending)
        if session.server_is_standby():  # it cannot be pinned here, and must not go on without them
            limit = f"{MAX_SETTINGS} settings or {MAX_SETTINGS_BYTES >> 20} MB of them"
            raise PgError("54000", f"the session has made more than {limit} on a standby")
        session.slot.set_lasting_pin("more settings than can follow it")
    elif (session_settings := intern_settings(values)) is not session.relay.session_settings:
        session.relay.session_settings = session_settings
        routes.refresh(session)
    server.session_settings = session.relay.session_settings
    unknown = filterfalse(server.custom_settings.__contains__, session.relay.session_settings.values)
    server.custom_settings.update(name for name in unknown if "." in name)
    if pins or too_many:
        found = _take_in_pins(session, server, pending, *extra) if pins else []
        _pin(session, ", ".join(filter(None, [*found, session.slot.lasting_pin])))


def _take_in_pins(session: Session, server: Server, pending: PendingChanges, answer: Rows, prepared: Rows) -> list[str]:
    """From the answers to _PINS and _PREPARED. Returns the reasons for a pin."""
    *flags, has_event_triggers, has_temporary_code = (flag == b"\1" for flag in answer[0])
    session.transaction.set_temporary_code(has_temporary_code)
    if not has_temporary_code:
        session.state.guessed_settings = frozenset()
    found = [reason for reason, flag in zip(_REASONS, flags, strict=True) if flag]
    if has_event_triggers and pending.ddl:
        track_state.learn_later(session, pending, Facts(uses=frozenset({EVENT_TRIGGERS})))
    if _REASONS[0] in found:
        server.note_unchecked(session.relay.id, None)
    if _reconcile(session, server, {name or b"" for (name,) in prepared}):
        found.append("statements prepared inside a function")
    return found


def _describe(session: Session, server: Server, pending: PendingChanges) -> None:
    """A failed transaction can describe a statement that has no result, but cannot prepare it again to find out."""
    while pending.undescribed:
        name = pending.undescribed.pop()
        statement = session.prepared.named.get(name)
        if statement is not None and server.prepared.get(name) == statement.origin.own:
            described = dict(InternalQuery(server).describe(name).sync().described)
            if ord("n") in described:
                statement.origin.parameters, statement.origin.columns = described[ord("t")], b""


def _names_to_ask(session: Session, pending: PendingChanges) -> list[str]:
    if pending.simple and not pending.everything:
        return sorted(pending.names)
    configured = map(setting_name, session.settings.custom_settings)
    return sorted(name for name in {*session.relay.session_settings.values, *pending.names, *configured} if "." in name)


def _ask(
    session: Session, server: Server, pending: PendingChanges, names: list[str], pins: bool
) -> tuple[dict[str, bytes], list[Rows]]:
    """The settings that differ from a new connection's; and, if asked for, the pins and the prepared statements."""
    scan = pending.everything or not pending.simple
    names = [*names, *(name for name in (*IDENTITY, *pending.resets) if scan and name not in names and _unlisted(name))]

    def build(query: InternalQuery) -> InternalQuery:
        add_gets(query, names)
        if scan:
            query.execute_kept(_SETTINGS)
        return query.execute_kept(_PINS).execute_kept(_PREPARED) if pins else query

    outcome, timeout = build(InternalQuery(server)).sync(), None
    if outcome.error and outcome.error.sqlstate == CANCELLED:
        outcome = build(InternalQuery(server).execute(_UNHURRIED)).sync()
        timeout = outcome.results.pop(0)[0][0] if outcome.results else None
    outcome.rows()
    asked, *rest = outcome.results
    values = {setting_name(decode(name or b"")): value or b"" for name, value in rest.pop(0)} if scan else None
    if values is None:
        values = dict(session.relay.session_settings.values)
    values.update({name: value for name, (value,) in zip(names, asked, strict=True) if value is not None})
    server.custom_settings -= {name for name, (value,) in zip(names, asked, strict=True) if value is None}
    if timeout is not None and "statement_timeout" in values:
        values["statement_timeout"] = timeout
    for name in TRANSACTION_SETTINGS:
        values.pop(name, None)
    if values.get("session_authorization") == encode(session.identity.target.user):
        del values["session_authorization"]
    if values.get("role") == server.login.role and "session_authorization" not in values:
        del values["role"]
    return values, rest


def _unlisted(name: str) -> bool:
    return "." in name or name in IDENTITY


def _restore(session: Session, server: Server, pending: PendingChanges, values: dict[str, bytes]) -> dict[str, bytes]:
    """RESET goes back to a start-up value, which a shared connection does not have. Returns those put back."""
    if not pending.resets and not pending.everything:
        return {}
    changes: list[Change] = []
    for name, value in session.identity.startup.values.items():
        # For these, there is no telling a reset from a SET to the default, but by what the statement was.
        if (name in pending.resets and not values.get(name)) if _unlisted(name) else name not in values:
            changes.append((name, value))
    if changes:
        changes.sort(key=lambda change: change[0] in IDENTITY)
        add_sets(InternalQuery(server), changes).sync().rows()
    return {name: value or b"" for name, value in changes}


def _reconcile(session: Session, server: Server, present: set[bytes]) -> bool:
    """Take in what a function did to prepared statements. Returns whether it has made any."""
    for name, identity in list(server.prepared.items()):
        if name not in present and name.isascii():
            del server.prepared[name]
            if identity != UNKNOWN and name in session.prepared.named:
                statements.forget(session, name)
    return any(name.isascii() and not name.startswith(OURS) and name not in server.prepared for name in present)


def _pin(session: Session, reason: str) -> None:
    if reason and session.server_is_standby():  # it cannot stay here, and what it leaves must not reach another
        track_state.suspect_anything(session, session.note_changes())
        reason = ""
    if reason == listening.PIN and listening.may_share(session):
        session.slot.keep(reason)
        return
    if bool(reason) != session.slot.pinned:
        session.log(logging.DEBUG, f"pinned to its connection by {reason}" if reason else "no longer pinned")
        session.routes.invalidate()  # its database may have moved meanwhile
    session.slot.pin(reason)


def _learn(session: Session, server: Server, pending: PendingChanges) -> None:
    """Look up the names that could not be looked up in the transaction, and act on what they turn out to do."""
    unlearnt, after = pending.unlearnt, PendingChanges()
    pending.unlearnt = {}
    session.transaction.clear_read_back()
    routes.catch_up(session)
    for decision_scope, facts in unlearnt.items():
        scope = decision_scope.scope
        if session.state.scope is None or scope != session.state.scope.scope:
            scope = scope.widened()
        try:
            dependencies = catalog_lookup.recall_or_fetch(session, server, scope, facts)
        except PgError:
            dependencies = None
        if dependencies is None or not facts.functions.isdisjoint(dependencies.missing):
            track_state.suspect_anything(session, after)
            server.note_unchecked(session.relay.id, None)
        if dependencies is not None:
            track_state.note_dependencies(session, after, dependencies)
        may_be_ddl = dependencies is None or dependencies.may_change_catalog
        if may_be_ddl and not session.transaction.altered and not session.server_is_standby():
            session.transaction.assume_ddl()
            session.relay.stamp()
    if session.transaction.read_back:
        after.pins |= pending.pins
        _read(session, server, after)
