"""Takes note, as a statement is sent, of what it may do to the session. The truth is read back afterwards."""

import re

from greenpool.cache.reach import Reach
from greenpool.errors import PgError
from greenpool.relay.owed import Owed, Statement
from greenpool.routing import decision as places
from greenpool.routing.decision import Decision
from greenpool.routing.policy import SCOPING, claims_sequences_later
from greenpool.session import commands, routes
from greenpool.session.knowledge import union
from greenpool.session.state import IDLE, Pending, State
from greenpool.sql.bodies import MAX_GUESSES
from greenpool.sql.builtins import TRANSACTION_SETTINGS, setting_name
from greenpool.sql.facts import Facts, Kind
from greenpool.wire.codec import Reader, decode

_MAX_UNLEARNT = 2000  # names
_SCANNED_BYTES = 64 * 1024
_DOTTED = re.compile(rb"(?<![\w$.])[A-Za-z_][\w$]{0,62}+(?:\.[A-Za-z_][\w$]{0,62}+){1,4}+")


def take_note(
    session: State, found: Decision, text: bytes, statement: Statement | None, arguments: bytes
) -> Owed | None:
    """Returns what is to watch the reply, if anything must."""
    pending = session.changes()
    if session.standby_transaction and places.SET_LOCAL <= found.place < places.END:
        _journal(session, found, (text, statement.types, arguments) if statement else (text, b"\0\0", None))
    facts: Facts | None = found.facts
    if facts is None:
        return None
    bound = _bound_names(facts, arguments) if statement and facts.setting_parameters else None
    _note_settings(session, pending, facts, bound, text + b" " + arguments[:_SCANNED_BYTES])
    if found.reach is None:
        _learn_later(session, pending, facts)
    else:
        note_reach(session, pending, found.reach)
    _note_pins(session, pending, facts)
    if found.ddl:  # it may run a default, an index's expression or an event trigger, which no look-up has followed
        suspect_anything(session, pending)
    if found.rescopes and (bound is None or bound & SCOPING or (facts.sets | facts.sets_locally) & SCOPING):
        _rescope(session, blind=found.ddl)
    elif found.ddl:
        _rescope(session, blind=True)
    session.careful |= session.read_back
    claims = not statement and not session.standby_transaction and claims_sequences_later(facts, found.reach)
    watcher = commands.watcher(session, facts, None if statement else text, claims)
    if found.ddl and not session.standby_transaction:
        commands.spoil_sequences(session)
    return watcher


def _journal(session: State, found: Decision, entry: tuple[bytes, bytes, bytes | None]) -> None:
    journal = session.changes().journal
    session.fixed |= found.place == places.BEGIN_SNAPSHOT
    session.undo_on_retry(_JournalEntry(journal))
    journal.append(entry)
    if len(journal) >= routes.MAX_JOURNAL:
        session.version = -1


class _JournalEntry(Owed):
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
    if "*" in lasting or facts.opaque:
        suspect_anything(session, pending)
    pending.in_flux |= facts.resets_all or any("." not in name for name in lasting | local)
    # A custom setting comes into being with its first SET LOCAL, and is '' from then on.
    names = lasting | {name for name in local if "." in name and name not in session.profile.values}
    names -= {"*", "", *TRANSACTION_SETTINGS}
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


def note_reach(session: State, pending: Pending, reach: Reach) -> None:
    if reach.settings:  # as by a trigger
        pending.names |= reach.settings
        session.read_back = True
    if reach.opaque:
        suspect_anything(session, pending)
    if reach.may_pin:
        pending.pins = pending.locks = session.read_back = True
    _pin_for_good(session, reach.pins_for_good)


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


def _learn_later(session: State, pending: Pending, facts: Facts) -> None:
    outset = session.table.scope
    names = union(pending.unlearnt.get(outset, Facts()), facts)
    session.read_back = True
    if len(names.reads) + len(names.operations) + len(names.functions) > _MAX_UNLEARNT:
        suspect_anything(session, pending)
        session.altered = True
    else:
        pending.unlearnt[outset] = names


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
