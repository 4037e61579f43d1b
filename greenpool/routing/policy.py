"""From what is known of a statement to the decision that the relay acts on."""

import copy
from dataclasses import replace
from functools import cache, lru_cache

from greenpool.catalog.dependencies import Dependencies
from greenpool.catalog.extensions import stateless
from greenpool.catalog.rules import COMPUTED_NAME, UNKNOWN, merge, unproven
from greenpool.catalog.versions import Version
from greenpool.config import Patterns, Settings
from greenpool.ipc.counters import NODE_COUNTERS
from greenpool.ipc.write_times import table_slot
from greenpool.routing import decision as places
from greenpool.routing.decision import CLOSES, COMMITS, ENDS_FIRST, OPENS, READS, WRITES, Decision
from greenpool.sql.facts import Facts, Kind, Name, Statement
from greenpool.sql.statement_shape import ADMIN, FUNCTION_CALL

NOT_LOOKED_UP = "its names cannot be looked up in the middle of a transaction"

_ABOUT_PREPARED = frozenset({Kind.PREPARE, Kind.EXECUTE, Kind.DEALLOCATE})
_WRITING = frozenset({Kind.WRITE, Kind.DDL, Kind.OTHER})
_ENDS = frozenset({Kind.COMMIT, Kind.ROLLBACK})
# What is assumed until the names have been looked up, which happens before the connection changes hands.
_BLIND = Dependencies(primary_only=NOT_LOOKED_UP, reads_unknown=True, writes_unknown=True, uses_sequences=True)
_UNFOLLOWED = replace(_BLIND, primary_only="it runs a prepared statement that cannot be followed", opaque=True)


def decide(
    facts: Facts, dependencies: Dependencies | None, settings: Settings, database: int, may_be_ddl: bool = True
) -> Decision:
    """Dependencies of None have not been looked up. `may_be_ddl` counts only for a text that was not understood."""
    kinds = {statement.kind for statement in facts.statements}
    if Kind.ADMIN in kinds:
        return local()
    executes = len(facts.statements) == 1 and runs_prepared(facts.statements[0])
    if facts.unsure:
        dependencies = UNKNOWN
    elif not executes and any(map(runs_prepared, facts.statements)):
        dependencies = _UNFOLLOWED
    blind = dependencies is None or dependencies is _UNFOLLOWED
    dependencies = _with_blocks(facts, dependencies or _BLIND, settings)
    writer = _writing_function(facts, dependencies, settings)
    place, why = _place(facts, dependencies, settings, writer)
    decision = Decision(why)
    decision.place, decision.executes = place, executes
    decision.counter = NODE_COUNTERS.index(facts.statements[0].counter)
    decision.access = _access(facts, dependencies, kinds)
    decision.ddl = may_be_ddl if facts.unsure else _changes_catalog(facts, dependencies, blind)
    suspect = bool(writer and settings.write_function_list) or not facts.functions.isdisjoint(dependencies.missing)
    _add_writes(decision, kinds, dependencies, database, suspect)
    decision.changes = decision.writes or bool(writer) or Kind.LOCAL in kinds or dependencies.uses_sequences
    decision.control = _control(facts, decision.changes)
    decision.plain = _repeatable(facts, dependencies, kinds) and not decision.changes
    decision.uses_sequences = _uses_sequences(facts, dependencies) and not claims_sequences_later(facts, dependencies)
    decision.reads = (
        None if dependencies.reads_unknown else tuple({table_slot(database, oid) for oid in dependencies.reads})
    )
    decision.needs_preparing = bool(
        any(statement.name and statement.kind is not Kind.DISCARD for statement in facts.statements)
        or facts.lists_prepared
        or dependencies.lists_prepared
        or facts.frees_database
    )
    decision.advances = dependencies if dependencies.uses_sequences else None
    decision.stands_alone = any(statement.stands_alone for statement in facts.statements)
    decision.needs_facts = bool(facts.all_uses() or decision.control & OPENS or executes)
    decision.only_begins = [statement.kind for statement in facts.statements] == [Kind.BEGIN]
    decision.only_controls = len(facts.statements) == 1 and place >= places.BEGIN
    decision.runs_code = dependencies.runs_code
    decision.versions = (
        _interned(dependencies.versions)
        if dependencies.runs_code or dependencies.rewritten or dependencies.writes
        else None
    )
    decision.reads_settings = facts.reads_settings | dependencies.reads_settings or None
    decision.expires = dependencies.expires
    _add_notes(decision, facts, dependencies, kinds, blind)
    return decision


def _access(facts: Facts, dependencies: Dependencies, kinds: set[Kind]) -> int:
    """A SELECT reads unless it is seen to write. That it is suspected of more is what an operator wants to learn."""
    if dependencies.writes or not kinds.isdisjoint(_WRITING):
        return WRITES
    return READS if Kind.READ in kinds or any(each.counter == "select" for each in facts.statements) else 0


@lru_cache(maxsize=1024)
def _interned(versions: frozenset[Version]) -> frozenset[Version] | None:
    """A connection collects these in a set, where equal ones would be compared item by item."""
    return versions or None


def _with_blocks(facts: Facts, dependencies: Dependencies, settings: Settings) -> Dependencies:
    """Add the code in the statement itself that cannot be followed."""
    notes = [unproven(facts.unreadable), {"computes_setting": facts.unreadable}] if facts.unreadable else []
    for language in sorted(facts.languages):
        why = f"a DO block in {language}"
        notes += [unproven(why), {"pins_for_good": "" if language in stateless(settings.stateless_extensions) else why}]
    if facts.computes_setting:
        notes.append({"computes_setting": COMPUTED_NAME})
    return merge([dependencies, *(Dependencies(**each) for each in notes)]) if notes else dependencies


def _uses_sequences(facts: Facts, dependencies: Dependencies) -> bool:
    return (
        dependencies.uses_sequences or dependencies.reads_sequence_state or facts.opaque or facts.reads_sequence_state
    )


def claims_sequences_later(facts: Facts, dependencies: Dependencies) -> bool:
    """A DISCARD ahead of this Query could take the snapshot too early, or be refused by a failed transaction."""
    leads_in = len(facts.statements) > 1 and facts.statements[0].kind in (Kind.LOCAL, Kind.SET, *_ENDS)
    return leads_in and _uses_sequences(facts, dependencies)


def local() -> Decision:
    decision = Decision("greenpool answers it")
    decision.local, decision.shape = True, ADMIN
    return decision


@cache
def unseen(why: str = "it is too large to look at") -> Decision:
    """For a statement that may do anything."""
    facts = Facts(
        (Statement(Kind.OTHER, why, stands_alone=True),), unsure=why, may_pin=True, opaque=True, not_cacheable=why
    )
    return decide(facts, UNKNOWN, Settings(), 0)


# lo_create, lo_import and lo_export; lo_open to lo_tell; lo_unlink; the rest that libpq calls.
_LARGE_OBJECT_OIDS = frozenset({715, 764, 765, 767, *range(952, 959), 964, 1004, 3170, 3171, 3172})
_LARGE_OBJECT = Decision("it uses a large object")
_LARGE_OBJECT.changes = True
_LARGE_OBJECT.counter = NODE_COUNTERS.index("other")


def function_call(oid: int) -> Decision:
    decision = _LARGE_OBJECT if oid in _LARGE_OBJECT_OIDS else unseen("it calls a function by its number")
    decision.shape = FUNCTION_CALL
    return decision


@cache
def _unfollowed() -> Decision:
    return decide(Facts((Statement(Kind.WRITE, _UNFOLLOWED.primary_only),)), _UNFOLLOWED, Settings(), 0)


def executing(outer: Decision, inner: Decision | None) -> Decision:
    """SQL EXECUTE: the prepared statement's decision, with that of the arguments added. None stands for unknown."""
    shape = outer.shape if inner is None else inner.shape
    if inner is None or inner.executes or inner.local or inner.needs_preparing or (outer.noted and inner.noted):
        inner = _unfollowed()
    decision = copy.copy(inner)
    decision.needs_preparing, decision.command, decision.shape = True, outer.facts, shape
    if outer.place != places.READ and outer.place != places.READ_ALONE:
        decision.place, decision.why = places.PRIMARY, outer.why
    elif decision.place == places.READ:
        decision.place = outer.place
    elif decision.place != places.READ_ALONE:
        decision.place = places.PRIMARY
    decision.access |= outer.access
    decision.plain &= outer.plain
    decision.changes |= outer.changes
    decision.writes |= outer.writes
    decision.ddl |= outer.ddl
    decision.rescopes |= outer.rescopes
    decision.uses_sequences |= outer.uses_sequences
    decision.reads = None if None in (outer.reads, inner.reads) else (*(outer.reads or ()), *(inner.reads or ()))
    decision.written = None if outer.written != () else inner.written
    decision.cache = None
    decision.needs_facts = True
    decision.runs_code |= outer.runs_code
    decision.versions = frozenset().union(inner.versions or (), outer.versions or ()) or None
    decision.reads_settings = frozenset().union(inner.reads_settings or (), outer.reads_settings or ()) or None
    decision.advances = UNKNOWN if outer.advances else inner.advances
    if outer.noted and not inner.noted:
        decision.noted, decision.facts, decision.dependencies, decision.blind = (
            True,
            outer.facts,
            outer.dependencies,
            outer.blind,
        )
    return decision


def runs_prepared(statement: Statement) -> bool:
    """EXECUTE, alone or inside EXPLAIN or CREATE TABLE AS."""
    return statement.name is not None and statement.kind not in (Kind.PREPARE, Kind.DEALLOCATE, Kind.DISCARD)


def _control(facts: Facts, changes: bool) -> int:
    if facts.unsure:
        return COMMITS
    control = 0
    for statement in facts.statements:
        two_phase = statement.kind is Kind.OTHER and not facts.opaque
        if statement.kind is Kind.BEGIN or statement.chains:
            control = control & COMMITS | OPENS
        elif statement.kind in _ENDS or two_phase:
            control = control & COMMITS | CLOSES
        elif changes and control & CLOSES:  # behind a ROLLBACK, it commits by itself
            control |= COMMITS
        if statement.kind is Kind.COMMIT or two_phase:
            control |= COMMITS
    return control | (ENDS_FIRST if facts.statements[0].kind in _ENDS else 0)


def _changes_catalog(facts: Facts, dependencies: Dependencies, blind: bool) -> bool:
    kinds = {statement.kind for statement in facts.statements}
    # CALL and DO are judged by their bodies. COMMIT PREPARED has none to go by.
    unseen = Kind.OTHER in kinds and (facts.runs_ddl or not facts.opaque or bool(dependencies.missing) or blind)
    return (Kind.DDL in kinds and not facts.only_temp_ddl) or unseen or dependencies.may_change_catalog


def _add_writes(decision: Decision, kinds: set[Kind], dependencies: Dependencies, database: int, suspect: bool) -> None:
    unknown = dependencies.writes_unknown or suspect or decision.ddl or Kind.OTHER in kinds
    unknown |= bool(dependencies.missing) and not kinds.isdisjoint(_WRITING)
    decision.writes = unknown or bool(dependencies.writes) or Kind.WRITE in kinds
    decision.written = None if unknown else tuple({table_slot(database, oid) for oid in dependencies.writes})


def _repeatable(facts: Facts, dependencies: Dependencies, kinds: set[Kind]) -> bool:
    harmless = kinds <= {Kind.READ, Kind.EMPTY, Kind.BEGIN, Kind.SET, Kind.EXECUTE, *_ENDS}
    return harmless and not (
        facts.may_pin or dependencies.may_pin or dependencies.opaque or dependencies.volatile or dependencies.missing
    )


def _add_notes(decision: Decision, facts: Facts, dependencies: Dependencies, kinds: set[Kind], blind: bool) -> None:
    opaque = facts.opaque or dependencies.opaque
    names = facts.sets | facts.sets_locally
    decision.rescopes = facts.rescopes or opaque
    noted_anyway = bool(
        (blind or decision.ddl or decision.rescopes or dependencies.settings or facts.copies_in or facts.changes_logins)
        or (
            facts.may_pin
            or dependencies.may_pin
            or facts.pins_for_good
            or dependencies.pins_for_good
            or dependencies.computes_setting
        )
        or facts.reads_sequence_state
        or not kinds.isdisjoint({Kind.PREPARE, Kind.DEALLOCATE, Kind.DISCARD})
        or claims_sequences_later(facts, dependencies)
    )
    decision.noted = noted_anyway or bool(names)
    if names and not (noted_anyway or decision.executes) and _only_sets_locally(facts, dependencies):
        decision.local_settings = frozenset(name for name in names if "." in name)
    if decision.noted or decision.executes:
        decision.facts, decision.dependencies, decision.blind = facts, dependencies, blind
    if decision.needs_preparing:
        decision.command = facts


def _only_sets_locally(facts: Facts, dependencies: Dependencies) -> bool:
    lasts = facts.sets or facts.resets or facts.only_temp_ddl or facts.unsure or dependencies.runs_code
    return not lasts and facts.sets_locally.isdisjoint({"*", "client_min_messages"})


def _writing_function(facts: Facts, dependencies: Dependencies, settings: Settings) -> str:
    """Why one of its functions counts as writing, by Pgpool's lists or else by volatility."""
    read_only, writing = settings.read_only_function_list, settings.write_function_list
    if read_only:
        named = {name.name for name in facts.functions}
        suspects = dependencies.volatile | {name for name in dependencies.functions if name.name in named}
        culprits, why = {name for name in suspects if not _listed(read_only, name)}, "is not in read_only_function_list"
    elif writing:
        culprits, why = {name for name in dependencies.functions if _listed(writing, name)}, "is in write_function_list"
    else:
        culprits, why = set(dependencies.volatile), "is volatile"
    return f"{min(name.name for name in culprits)}() {why}" if culprits else ""


def _listed(patterns: Patterns, name: Name) -> bool:
    return patterns.matches(name.name) or patterns.matches(f"{name.schema}.{name.name}")


def _place(facts: Facts, dependencies: Dependencies, settings: Settings, writer: str) -> tuple[int, str]:
    *before, last = facts.statements
    if facts.unsure:
        return places.PRIMARY, facts.unsure
    if "NO LOAD BALANCE" in facts.hints:
        return places.PRIMARY, "a comment says NO LOAD BALANCE"
    if all(statement.kind is Kind.READ for statement in before) and last.kind is Kind.READ:
        return _place_of_read(facts, dependencies, settings, writer)
    if before:
        if all(statement.kind is Kind.READ for statement in before) and last.kind in _ENDS and not last.chains:
            place, why = _place_of_read(facts, dependencies, settings, writer)
            return places.END if place == places.READ else places.PRIMARY, why
        return places.PRIMARY, "it holds several statements, and not only reads"
    if last.kind is Kind.EXECUTE and not last.why:
        return _place_of_read(facts, dependencies, settings, writer)
    if last.kind is Kind.EMPTY:
        return places.ANYWHERE, "it is empty"
    if last.kind is Kind.BEGIN:
        return _place_of_begin(last)
    if last.kind in _ENDS and not last.chains:
        return places.END, "it ends the transaction where that runs"
    if last.kind is Kind.SET and not any(name.startswith("default_transaction_") for name in facts.sets):
        only_local = not facts.sets and not facts.resets_all
        return places.SET_LOCAL if only_local else places.SET, "its effect follows the session to every node"
    return places.PRIMARY, last.why


def _place_of_begin(begin: Statement) -> tuple[int, str]:
    if begin.read_only is False:
        return places.PRIMARY, "the transaction is declared READ WRITE"
    if begin.isolation is None:
        return places.BEGIN, "a READ COMMITTED transaction can move to the primary when it must"
    if begin.isolation in ("read committed", "read uncommitted"):
        return places.BEGIN_MOVABLE, "a READ COMMITTED transaction can move to the primary when it must"
    return places.PRIMARY, f"a {begin.isolation.upper()} transaction cannot move to the primary later"


def _place_of_read(facts: Facts, dependencies: Dependencies, settings: Settings, writer: str) -> tuple[int, str]:
    if why := _against_standby(facts, dependencies, settings) or writer:
        return places.PRIMARY, why
    if facts.sets_locally or facts.setting_parameters:
        if (
            facts.reads
            or dependencies.reads_unknown
            or dependencies.volatile
            or dependencies.opaque
            or facts.bound_to_transaction
        ):
            return places.PRIMARY, "it sets a value that could not be worked out again"
        return places.SET_LOCAL, "it sets a value for the transaction, and can do so again on the primary"
    if facts.bound_to_transaction or dependencies.bound_to_transaction or dependencies.opaque:
        return places.READ_ALONE, "it only reads, but ties a transaction to its server"
    return places.READ, "it only reads"


def _against_standby(facts: Facts, dependencies: Dependencies, settings: Settings) -> str:
    if dependencies.missing:
        return f'"{dependencies.missing[0].name}" is temporary, or does not exist'
    if dependencies.primary_only and (settings.check_unlogged_table or not dependencies.unlogged_only):
        return dependencies.primary_only
    if dependencies.writes or dependencies.writes_unknown:
        return "a function that it calls writes"
    if facts.may_pin or dependencies.may_pin or dependencies.pins_for_good or dependencies.computes_setting:
        return "it may leave state on its connection"
    if facts.sets or (facts.setting_parameters and not facts.parameters_set_locally):
        return "it changes a setting"
    if facts.leading_comment and not settings.allow_sql_comments:
        return "it begins with a comment, and allow_sql_comments is off"
    return ""
