"""Which results may be cached, and what a statement means for the cache's use in the rest of its transaction."""

import re
from dataclasses import dataclass

from greenpool.catalog.dependencies import Dependencies
from greenpool.config import Settings
from greenpool.config.patterns import Patterns
from greenpool.ipc.clock import table_slot
from greenpool.sql.facts import Facts, Kind, Name

# Rule.course. In a transaction the cache is used only while each statement would see just what it sees outside one.
ENDS_USE = 0
KEEPS_USE = 1
BEGINS_AS_DEFAULT = 2  # the session's default isolation decides
BEGINS_READ_COMMITTED = 3

_ABOUT_ROLES = re.compile(rb"revoke|(?:alter|drop)\W+(?:role|user|group|database)|reassign", re.I)


@dataclass(frozen=True, slots=True)
class Rule:
    why_not: str  # "" if its result may be cached
    tables: tuple[int, ...] | None  # the slots whose writes void it; None for all in the database
    course: int
    everywhere: bool  # if it writes, it may change what is answered in other databases too


def rule_for(text: bytes, facts: Facts, reach: Dependencies, database: int, settings: Settings) -> Rule:
    why_not = _impossible(facts, reach) or (
        "" if "FORCE QUERY CACHE" in facts.hints else _unwise(facts, reach, settings)
    )
    tables: tuple[int, ...] | None = ()
    if not why_not and settings.memqcache_auto_cache_invalidation:
        tables = None if reach.reads_unknown else tuple(sorted({table_slot(database, oid) for oid in reach.reads}))
    unseen = facts.opaque or bool(facts.unsure)
    two_phase = not unseen and facts.statements[-1].kind is Kind.OTHER  # what was prepared is not known here
    everywhere = facts.changes_logins or reach.may_change_catalog or (unseen and bool(_ABOUT_ROLES.search(text)))
    return Rule(why_not, tables, _course(facts, reach), everywhere or two_phase)


def _course(facts: Facts, reach: Dependencies) -> int:
    if len(facts.statements) == 1 and (begin := facts.statements[0]).kind is Kind.BEGIN:
        if begin.isolation is None:
            return BEGINS_AS_DEFAULT
        return BEGINS_READ_COMMITTED if begin.isolation in ("read committed", "read uncommitted") else ENDS_USE
    harmless = all(statement.kind in (Kind.READ, Kind.EMPTY) for statement in facts.statements)
    return KEEPS_USE if harmless and not _has_effects(facts, reach) else ENDS_USE


def _has_effects(facts: Facts, reach: Dependencies) -> bool:
    in_text = facts.sets or facts.sets_locally or facts.setting_parameters or facts.opaque or facts.may_pin
    in_reach = reach.writes or reach.writes_unknown or reach.opaque or reach.may_pin or reach.pins_for_good
    return bool(in_text or in_reach)


def _impossible(facts: Facts, reach: Dependencies) -> str:
    """What no comment can overrule."""
    if facts.unsure or len(facts.statements) != 1 or facts.statements[0].kind is not Kind.READ:
        return facts.not_cacheable or "it is not a plain read"
    if "NO QUERY CACHE" in facts.hints:
        return "a comment forbids it"
    if reach.missing:
        return f'the catalog has no lasting "{reach.missing[0].name}"'
    if _has_effects(facts, reach):
        return facts.not_cacheable or reach.not_cacheable or "it may change something"
    return ""


def _unwise(facts: Facts, reach: Dependencies, settings: Settings) -> str:
    if why := facts.not_cacheable or reach.not_cacheable:
        return why
    if reach.reads_unknown or reach.bound_to_transaction:
        return "it calls a function that depends on more than its arguments"
    if facts.leading_comment and not settings.allow_sql_comments:
        return "it begins with a comment, and allow_sql_comments is off"
    for name in sorted(reach.relations):
        if _listed(name, settings.cache_unsafe_memqcache_table_list):
            return f"{name.schema}.{name.name} is in cache_unsafe_memqcache_table_list"
    # Listing a view vouches for all that lies behind it.
    named = {name.name for name in facts.reads}
    for name in sorted({name for name in reach.views_or_unlogged if name.name in named} or reach.views_or_unlogged):
        if not _listed(name, settings.cache_safe_memqcache_table_list):
            return f"{name.schema}.{name.name} is a view or unlogged, and not in cache_safe_memqcache_table_list"
    return ""


def _listed(name: Name, patterns: Patterns) -> bool:
    return bool(patterns) and (patterns.matches(name.name) or patterns.matches(f"{name.schema}.{name.name}"))
