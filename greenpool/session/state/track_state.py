"""Takes note, as a statement is sent, of what it may do to the session. The truth is read back afterwards."""

import re
from collections.abc import Iterable

from greenpool.catalog.dependencies import Dependencies
from greenpool.catalog.quoting import FIRST_USER_OID
from greenpool.catalog.rules import COMPUTED_NAME, UNKNOWN
from greenpool.errors import PgError
from greenpool.relay.parts.pending_reply import PendingReply, PreparedStatement
from greenpool.routing import decision as places
from greenpool.routing.decision import Decision
from greenpool.routing.policy import claims_sequences_later, runs_prepared, unseen
from greenpool.session.catalog_client import union
from greenpool.session.session import Session
from greenpool.session.session_state import JournalEntry, PendingChanges
from greenpool.session.state import routes, sequences, sql_commands, statements
from greenpool.sql.analyze import analyze, scan_unsure
from greenpool.sql.builtins import SCOPING, TRANSACTION_SETTINGS, setting_name
from greenpool.sql.facts import ANY_FUNCTION, Facts, Kind, Name, Use
from greenpool.sql.guess_settings import MAX_GUESSES, custom_settings
from greenpool.wire.codec import Reader, decode, encode

_MAX_UNLEARNT = 2000  # names
ALL_CODE = Facts(uses=frozenset({ANY_FUNCTION}))
_PREPARED_UNSEEN = unseen("it was prepared inside a function")
_SCANNED_BYTES = 64 * 1024
_DOTTED = re.compile(rb"(?<![\w$.])[A-Za-z_][\w$]{0,62}+(?:\.[A-Za-z_][\w$]{0,62}+){1,4}+")


def facts_of(session: Session, text: bytes) -> Facts:
    reason = session.decisions.why_unreadable(text)
    return scan_unsure(text, reason) if reason else analyze(text)


def track(
    session: Session, decision: Decision, text: bytes, statement: PreparedStatement | None, arguments: bytes
) -> PendingReply | None:
    """Returns what is to watch the reply, if anything must."""
    pending = session.note_changes()
    if decision.local_settings is not None and _leaves_nothing(session, decision.local_settings):
        pending.in_flux = True  # one is built in, since the relay passes on known custom ones by itself
        return None
    if _may_hide_warnings(decision, text):
        session.transaction.suspect_hidden_warnings()
    if session.transaction.on_standby and places.SET_LOCAL <= decision.place < places.END:
        _journal(session, (text, statement.types, arguments) if statement else (text, b"\0\0", None))
    facts: Facts | None = decision.facts
    if facts is None:
        return None
    bound = _bound_names(facts, arguments) if statement and facts.setting_parameters else None
    _note_settings(session, pending, facts, bound, text + b" " + arguments[:_SCANNED_BYTES])
    note_dependencies(session, pending, decision.dependencies)
    if decision.blind:
        learn_later(session, pending, facts)
        if decision.command is not None:
            _note_executed(session, pending, decision.command)
    elif decision.dependencies is UNKNOWN:
        pending.unparsed += 1
        session.transaction.require_read_back()
    _note_pins(session, pending, facts)
    if decision.ddl:
        suspect_anything(session, pending)
    if decision.ddl or facts.only_temp_ddl:
        pending.ddl = pending.pins = True
        session.transaction.require_read_back()
        session.transaction.set_temporary_code(True)
        if len(session.state.guessed_settings) < MAX_GUESSES:  # a function that it defines may be gone by the look-up
            session.state.guessed_settings |= custom_settings(text[:_SCANNED_BYTES])
    if decision.rescopes and (bound is None or bound & SCOPING or (facts.sets | facts.sets_locally) & SCOPING):
        _rescope(session, blind=decision.ddl)
    elif decision.ddl:
        _rescope(session, blind=True)
    if session.transaction.read_back:
        session.pipeline.hold_next_batch()
    on_primary = not session.transaction.on_standby
    claims = on_primary and not statement and claims_sequences_later(facts, decision.dependencies)
    watcher = sql_commands.watcher(session, facts, None if statement else text, claims)
    if decision.ddl and not session.transaction.on_standby:
        sequences.spoil(session)
    if statement and sql_commands.reads_sequences(facts):
        sql_commands.bind_saved_values(session, statement)
    return watcher


def _leaves_nothing(session: Session, custom_names: frozenset[str]) -> bool:
    """Of a SET LOCAL, which many applications send in every transaction."""
    relay = session.relay
    return not relay.transaction.on_standby and relay.session_settings.values.keys() >= custom_names


def _may_hide_warnings(decision: Decision, text: bytes) -> bool:
    """A statement may turn warnings off for its own transaction. work/commits.py says why that matters."""
    facts, dependencies = decision.facts, decision.dependencies
    names = {*(facts.sets | facts.sets_locally if facts else ()), *(dependencies.settings if dependencies else ())}
    return "client_min_messages" in names or "*" in names or b"client_min_messages" in text.lower()


def track_unknown_statement(session: Session, name: bytes) -> None:
    """The client uses a prepared statement that we do not know. On a pinned connection a function may have made it."""
    statements.make_absent(session, name)
    if session.slot.pinned and name:
        track(session, _PREPARED_UNSEEN, b"", None, b"")
        session.transaction.assume_write()


def _note_executed(session: Session, pending: PendingChanges, command: Facts) -> None:
    """Of EXECUTE, where no decision could be made about the statements that it names."""
    bodies = {part.name: part.body for part in command.statements if part.kind is Kind.PREPARE}
    every = [command]
    for name in {part.name or "" for part in command.statements if runs_prepared(part)}:
        kept = session.prepared.named.get(encode(name))
        texts = [bodies.get(name), kept and kept.text, kept and kept.origin and kept.origin.sql]
        every += [facts_of(session, text) for text in texts if isinstance(text, bytes)]
        pending.unparsed += session.slot.pinned and not any(texts)  # a function may have prepared it
    for facts in every:
        _note_settings(session, pending, facts, None, b"")
        _note_pins(session, pending, facts)
        _pin_for_computed(session, facts.unreadable or facts.computes_setting * COMPUTED_NAME)
        learn_later(session, pending, facts)
        pending.unparsed += bool(facts.unsure)


def track_types(session: Session, statement: PreparedStatement) -> None:
    """A Bind makes values of the types that Parse declared, which runs a domain's CHECK."""
    types, table = statement.types, session.decisions.table
    oids = {int.from_bytes(types[at : at + 4]) for at in range(2, len(types) - 3, 4)}
    facts = Facts(uses=frozenset(Use("Y", Name(None, str(oid))) for oid in oids if oid >= FIRST_USER_OID))
    dependencies = None if table.scope.blind else session.known_dependencies(facts)
    if dependencies is None:
        learn_later(session, session.note_changes(), facts)
    elif dependencies.runs_code or dependencies.volatile:
        note_dependencies(session, session.note_changes(), dependencies)
    if dependencies is None:
        session.transaction.assume_any_table()
    elif dependencies.writes or dependencies.writes_unknown:
        session.transaction.assume_write()
    if session.transaction.read_back:
        session.pipeline.hold_next_batch()


def _journal(session: Session, entry: JournalEntry) -> None:
    journal = session.note_changes().journal
    session.retry.on_rewind(journal.pop)
    journal.append(entry)
    if len(journal) >= routes.MAX_JOURNAL:
        session.routes.invalidate()


def _bound_names(facts: Facts, arguments: bytes) -> set[str] | None:
    """The names that a Bind gives to set_config. None if they cannot be read."""
    reader = Reader(arguments)
    try:
        reader.take(2 * reader.uint16())
        values = [reader.counted() for _ in range(min(reader.uint16(), max(facts.setting_parameters)))]
        return {setting_name(decode(values[number - 1] or b"")) for number in facts.setting_parameters}
    except (PgError, IndexError):
        return None


def _note_settings(
    session: Session, pending: PendingChanges, facts: Facts, bound: set[str] | None, text: bytes
) -> None:
    lasting, local = set(facts.sets), set(facts.sets_locally)
    if facts.setting_parameters:
        (local if facts.parameters_set_locally else lasting).update({"*"} if bound is None else bound)
    if "*" in lasting or "*" in local:
        guesses = _DOTTED.findall(text[: 2 * _SCANNED_BYTES])[:MAX_GUESSES]
        pending.names.update(setting_name(decode(name)) for name in guesses)
        session.transaction.require_read_back()
    if "*" in lasting and bound is None and facts.setting_parameters:
        _pin_for_computed(session, "set_config() is given a name that cannot be read")
    if "*" in lasting or facts.opaque:
        suspect_anything(session, pending)
    pending.in_flux |= facts.resets_all or any("." not in name for name in lasting | local)
    # A custom setting comes into being with its first SET LOCAL, and is '' from then on.
    names = lasting | {name for name in local if "." in name and name not in session.relay.session_settings.values}
    names -= {"*", "", *TRANSACTION_SETTINGS}
    _note_custom(session, names)
    if names or facts.resets_all:
        session.transaction.require_read_back()
        pending.names |= names
        pending.everything |= facts.resets_all
        alone = not session.in_transaction and not session.transaction.control and len(facts.statements) == 1
        sure = alone and facts.statements[0].kind is Kind.SET
        pending.simple &= not facts.resets and (sure or all("." in name for name in names))
    if facts.resets:
        startup = session.identity.startup.values.keys()
        pending.resets |= startup if facts.resets_all else startup & lasting


def note_dependencies(session: Session, pending: PendingChanges, dependencies: Dependencies) -> None:
    if dependencies.settings:  # as by a trigger
        pending.names |= dependencies.settings
        _note_custom(session, dependencies.settings)
        session.transaction.require_read_back()
    if dependencies.opaque:
        suspect_anything(session, pending)
    if dependencies.may_pin:
        pending.pins = pending.locks = True
        session.transaction.require_read_back()
    if dependencies.runs_code and session.server is not None:
        session.server.note_unchecked(session.relay.id, dependencies.versions or None)
    _pin_for_good(session, dependencies.pins_for_good)
    _pin_for_computed(session, dependencies.computes_setting)


def _note_custom(session: Session, names: Iterable[str]) -> None:
    if session.server is not None:
        session.server.custom_settings.update(name for name in names if "." in name)


def _pin_for_computed(session: Session, reason: str) -> None:
    """PostgreSQL cannot list custom settings, so one whose name is not known cannot follow the session."""
    if reason and session.settings.pin_for_computed_settings:
        _pin_for_good(session, session.slot.lasting_pin or reason)
    elif reason and session.server is not None:
        session.server.note_unchecked(session.relay.id, None)


def suspect_anything(session: Session, pending: PendingChanges) -> None:
    """Code that we cannot see is about to run, or has."""
    pending.everything = pending.pins = pending.opaque = pending.in_flux = True
    session.transaction.require_read_back()
    if session.server is not None:
        session.server.dirtied_by, session.server.private_to = session.relay.id, session.slot.token


def _note_pins(session: Session, pending: PendingChanges, facts: Facts) -> None:
    if facts.may_pin:
        pending.pins = True
        session.transaction.require_read_back()
        pending.locks |= any(statement.kind in (Kind.READ, Kind.LOCAL, Kind.WRITE) for statement in facts.statements)
    if facts.changes_logins:
        pending.logins = True
        session.transaction.require_read_back()
    _pin_for_good(session, facts.pins_for_good)


def _pin_for_good(session: Session, reason: str) -> None:
    if reason and session.server is not None:
        session.slot.set_lasting_pin(reason)
        session.server.close_needed = session.note_changes().pins = True
        session.transaction.require_read_back()


def learn_later(session: Session, pending: PendingChanges, facts: Facts) -> None:
    decision_scope = session.decisions.table.scope
    names = union(pending.unlearnt.get(decision_scope, Facts()), facts)
    session.transaction.require_read_back()
    if len(names.all_uses()) > _MAX_UNLEARNT:
        suspect_anything(session, pending)
        session.transaction.assume_ddl()
        names = ALL_CODE
    pending.unlearnt[decision_scope] = names


def distrust_facts(session: Session) -> None:
    """Until the transaction ends, since the catalog cannot be checked before then."""
    session.note_changes()
    decision_scope = session.decisions.table.scope
    routes.use_table(session, decision_scope._replace(blind=True))
    session.decisions.forget_one_offs()


def _rescope(session: Session, blind: bool) -> None:
    """Until the transaction ends, a name stands for everything that bears it; after DDL, for anything at all."""
    decision_scope = session.decisions.table.scope
    wider = decision_scope._replace(scope=decision_scope.scope.widened(), blind=blind or decision_scope.blind)
    if wider != decision_scope:
        routes.use_table(session, wider)
        session.decisions.forget_one_offs()


def committed(session: Session) -> None:
    if session.state.changes is not None:
        session.state.changes.committed = True


def end_transaction(session: Session) -> None:
    pending = session.state.changes
    if pending is not None and len(pending.journal) >= routes.MAX_JOURNAL:
        session.routes.invalidate()
    if session.transaction.read_back and pending is not None:  # it failed, and is tried after the next transaction
        pending.journal.clear()
        session.transaction.note_changes()
    else:
        session.state.changes = None
    if session.state.scope is not None and session.decisions.table.scope != session.state.scope:
        routes.use_table(session, session.state.scope)
