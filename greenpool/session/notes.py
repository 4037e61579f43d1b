"""Takes note, as a statement is sent, of what it may do to the session. The truth is read back afterwards."""

import re
from collections.abc import Iterable

from greenpool.catalog.dependencies import Dependencies
from greenpool.catalog.quoting import FIRST_USER_OID
from greenpool.catalog.rules import COMPUTED_NAME, UNKNOWN
from greenpool.errors import PgError
from greenpool.relay.pending_reply import PendingReply, Statement
from greenpool.routing import decision as places
from greenpool.routing.decision import Decision
from greenpool.routing.policy import claims_sequences_later, runs_prepared
from greenpool.session import commands, routes, sequences
from greenpool.session.knowledge import union
from greenpool.session.state import IDLE, Pending, State
from greenpool.sql.analyze import analyze
from greenpool.sql.builtins import SCOPING, TRANSACTION_SETTINGS, setting_name
from greenpool.sql.facts import ANY_FUNCTION, Facts, Kind, Name, Use
from greenpool.sql.guesses import MAX_GUESSES, custom_settings
from greenpool.wire.codec import Reader, decode, encode

_MAX_UNLEARNT = 2000  # names
ALL_CODE = Facts(uses=frozenset({ANY_FUNCTION}))
_SCANNED_BYTES = 64 * 1024
_DOTTED = re.compile(rb"(?<![\w$.])[A-Za-z_][\w$]{0,62}+(?:\.[A-Za-z_][\w$]{0,62}+){1,4}+")


def take_note(
    session: State, found: Decision, text: bytes, statement: Statement | None, arguments: bytes
) -> PendingReply | None:
    """Returns what is to watch the reply, if anything must."""
    pending = session.changes()
    if session.standby_transaction and places.SET_LOCAL <= found.place < places.END:
        _journal(session, (text, statement.types, arguments) if statement else (text, b"\0\0", None))
    facts: Facts | None = found.facts
    if facts is None:
        return None
    bound = _bound_names(facts, arguments) if statement and facts.setting_parameters else None
    _note_settings(session, pending, facts, bound, text + b" " + arguments[:_SCANNED_BYTES])
    note_dependencies(session, pending, found.dependencies)
    if found.blind:
        learn_later(session, pending, facts)
        if found.command is not None:
            _note_executed(session, pending, found.command)
    elif found.dependencies is UNKNOWN:
        pending.unparsed += 1
        session.read_back = True
    _note_pins(session, pending, facts)
    if found.ddl:
        suspect_anything(session, pending)
    if found.ddl or facts.only_temp_ddl:
        pending.ddl = pending.pins = session.read_back = session.has_temporary_code = True
        if len(session.guessed_settings) < MAX_GUESSES:  # a function that it defines may be gone by the look-up
            session.guessed_settings |= custom_settings(text[:_SCANNED_BYTES])
    if found.rescopes and (bound is None or bound & SCOPING or (facts.sets | facts.sets_locally) & SCOPING):
        _rescope(session, blind=found.ddl)
    elif found.ddl:
        _rescope(session, blind=True)
    session.careful |= session.read_back
    claims = not statement and not session.standby_transaction and claims_sequences_later(facts, found.dependencies)
    watcher = commands.watcher(session, facts, None if statement else text, claims)
    if found.ddl and not session.standby_transaction:
        sequences.spoil(session)
    if statement and commands.reads_sequences(facts):
        commands.bind_saved_values(session, statement)
    return watcher


def _note_executed(session: State, pending: Pending, command: Facts) -> None:
    """Of EXECUTE, where no decision could be made about the statements that it names."""
    bodies = {part.name: part.body for part in command.statements if part.kind is Kind.PREPARE}
    every = [command]
    for name in {part.name or "" for part in command.statements if runs_prepared(part)}:
        kept = session.statements.get(encode(name))
        texts = [bodies.get(name), kept and kept.text, kept and kept.origin and kept.origin.sql]
        every += [analyze(text) for text in texts if isinstance(text, bytes)]
        pending.unparsed += session.pinned and not any(texts)  # a function may have prepared it
    for facts in every:
        _note_settings(session, pending, facts, None, b"")
        _note_pins(session, pending, facts)
        _pin_for_computed(session, facts.unreadable or facts.computes_setting * COMPUTED_NAME)
        learn_later(session, pending, facts)
        pending.unparsed += bool(facts.unsure)


def note_types(session: State, statement: Statement) -> None:
    """A Bind makes values of the types that Parse declared, which runs a domain's CHECK."""
    types, table = statement.types, session.table
    oids = {int.from_bytes(types[at : at + 4]) for at in range(2, len(types) - 3, 4)}
    facts = Facts(uses=frozenset(Use("Y", Name(None, str(oid))) for oid in oids if oid >= FIRST_USER_OID))
    dependencies = (
        None if table.scope.blind else session.host.knowledge.catalog.known(table.scope.scope, facts, table.generation)
    )
    if dependencies is None:
        learn_later(session, session.changes(), facts)
    elif dependencies.runs_code or dependencies.volatile:
        note_dependencies(session, session.changes(), dependencies)
    if dependencies is None or dependencies.writes or dependencies.writes_unknown:
        session.wrote_anywhere = True
        session.changed = session.wrote = session.wrote or dependencies is not None
    session.careful |= session.read_back


def _journal(session: State, entry: tuple[bytes, bytes, bytes | None]) -> None:
    journal = session.changes().journal
    session.undo_on_retry(_JournalEntry(journal))
    journal.append(entry)
    if len(journal) >= routes.MAX_JOURNAL:
        session.version = -1


class _JournalEntry(PendingReply):
    def __init__(self, journal: list[tuple[bytes, bytes, bytes | None]]) -> None:
        self._journal, self._length = journal, len(journal)

    def undo(self, failed: bool) -> None:
        del self._journal[self._length :]


def _bound_names(facts: Facts, arguments: bytes) -> set[str] | None:
    """The names that a Bind gives to set_config. None if they cannot be read."""
    reader = Reader(arguments)
    try:
        reader.take(2 * reader.uint16())
        values = [reader.counted() for _ in range(min(reader.uint16(), max(facts.setting_parameters)))]
        return {setting_name(decode(values[number - 1] or b"")) for number in facts.setting_parameters}
    except (PgError, IndexError):
        return None


def _note_settings(session: State, pending: Pending, facts: Facts, bound: set[str] | None, text: bytes) -> None:
    lasting, local = set(facts.sets), set(facts.sets_locally)
    if facts.setting_parameters:
        (local if facts.parameters_set_locally else lasting).update({"*"} if bound is None else bound)
    if "*" in lasting or "*" in local:
        guesses = _DOTTED.findall(text[: 2 * _SCANNED_BYTES])[:MAX_GUESSES]
        pending.names.update(setting_name(decode(name)) for name in guesses)
        session.read_back = True
    if "*" in lasting and bound is None and facts.setting_parameters:
        _pin_for_computed(session, "set_config() is given a name that cannot be read")
    if "*" in lasting or facts.opaque:
        suspect_anything(session, pending)
    pending.in_flux |= facts.resets_all or any("." not in name for name in lasting | local)
    # A custom setting comes into being with its first SET LOCAL, and is '' from then on.
    names = lasting | {name for name in local if "." in name and name not in session.session_settings.values}
    names -= {"*", "", *TRANSACTION_SETTINGS}
    _note_custom(session, names)
    if names or facts.resets_all:
        session.read_back = True
        pending.names |= names
        pending.everything |= facts.resets_all
        alone = session.status == IDLE and not session.control and len(facts.statements) == 1
        sure = alone and facts.statements[0].kind is Kind.SET
        pending.simple &= not facts.resets and (sure or all("." in name for name in names))
    if facts.resets:
        startup = session.identity.startup.values.keys()
        pending.resets |= startup if facts.resets_all else startup & lasting


def note_dependencies(session: State, pending: Pending, dependencies: Dependencies) -> None:
    if dependencies.settings:  # as by a trigger
        pending.names |= dependencies.settings
        _note_custom(session, dependencies.settings)
        session.read_back = True
    if dependencies.opaque:
        suspect_anything(session, pending)
    if dependencies.may_pin:
        pending.pins = pending.locks = session.read_back = True
    if dependencies.runs_code and session.server is not None:
        session.server.note_unchecked(session.id, dependencies.versions or None)
    _pin_for_good(session, dependencies.pins_for_good)
    _pin_for_computed(session, dependencies.computes_setting)


def _note_custom(session: State, names: Iterable[str]) -> None:
    if session.server is not None:
        session.server.custom_settings.update(name for name in names if "." in name)


def _pin_for_computed(session: State, reason: str) -> None:
    """PostgreSQL cannot list custom settings, so one whose name is not known cannot follow the session."""
    if reason and session.settings.pin_for_computed_settings:
        _pin_for_good(session, session.pin_for_good or reason)
    elif reason and session.server is not None:
        session.server.note_unchecked(session.id, None)


def suspect_anything(session: State, pending: Pending) -> None:
    """Code that we cannot see is about to run, or has."""
    pending.everything = pending.pins = pending.opaque = pending.in_flux = session.read_back = True
    if session.server is not None:
        session.server.dirtied_by, session.server.private_to = session.id, session.token


def _note_pins(session: State, pending: Pending, facts: Facts) -> None:
    if facts.may_pin:
        pending.pins = session.read_back = True
        pending.locks |= any(statement.kind in (Kind.READ, Kind.LOCAL, Kind.WRITE) for statement in facts.statements)
    if facts.changes_logins:
        pending.logins = session.read_back = True
    _pin_for_good(session, facts.pins_for_good)


def _pin_for_good(session: State, reason: str) -> None:
    if reason and session.server is not None:
        session.pin_for_good = reason
        session.server.close_needed = session.read_back = session.changes().pins = True


def learn_later(session: State, pending: Pending, facts: Facts) -> None:
    outset = session.table.scope
    names = union(pending.unlearnt.get(outset, Facts()), facts)
    session.read_back = True
    if len(names.all_uses()) > _MAX_UNLEARNT:
        suspect_anything(session, pending)
        session.altered, names = True, ALL_CODE
    pending.unlearnt[outset] = names


def distrust_facts(session: State) -> None:
    """Until the transaction ends, since the catalog cannot be checked before then."""
    session.changes()
    outset = session.table.scope
    routes.use_table(session, outset._replace(blind=True))
    session.one_offs.clear()


def _rescope(session: State, blind: bool) -> None:
    """Until the transaction ends, a name stands for everything that bears it; after DDL, for anything at all."""
    outset = session.table.scope
    wider = outset._replace(scope=outset.scope._replace(search_path=None, role=""), blind=blind or outset.blind)
    if wider != outset:
        routes.use_table(session, wider)
        session.one_offs.clear()


def end_transaction(session: State) -> None:
    pending = session.pending
    if pending is not None and len(pending.journal) >= routes.MAX_JOURNAL:
        session.version = -1
    if session.read_back and pending is not None:  # it failed, and is tried again after the next transaction
        pending.journal.clear()
        session.noted = True
    else:
        session.pending = None
    session.rewind = None
    if session.outset is not None and session.table.scope != session.outset:
        routes.use_table(session, session.outset)
