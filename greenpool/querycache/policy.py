"""Which results may be cached, and what a statement means for the cache's use in the rest of its transaction."""

import re
from dataclasses import dataclass

from greenpool.catalog.dependencies import Dependencies
from greenpool.config import Settings
from greenpool.config.patterns import Patterns
from greenpool.ipc.write_times import table_slot
from greenpool.sql.facts import Facts, Kind, Name

# CacheRule.course. In a transaction the cache is used only while each statement would see what it sees outside one.
ENDS_USE = 0
KEEPS_USE = 1
BEGINS_AS_DEFAULT = 2  # the session's default isolation decides
BEGINS_READ_COMMITTED = 3

_ABOUT_ROLES = re.compile(rb"revoke|(?:alter|drop)\W+(?:role|user|group|database)|reassign", re.I)


@dataclass(frozen=True, slots=True)
class CacheRule:
    why_not: str  # "" if its result may be cached
    tables: tuple[int, ...] | None  # the slots whose writes void it; None for all in the database
    course: int
    everywhere: bool  # if it writes, it may change what is answered in other databases too


def rule_for(text: bytes, facts: Facts, dependencies: Dependencies, database: int, settings: Settings) -> CacheRule:
    why_not = _impossible(facts, dependencies) or (
        "" if "FORCE QUERY CACHE" in facts.hints else _unwise(facts, dependencies, settings)
    )
    tables: tuple[int, ...] | None = ()
    if not why_not and settings.memqcache_auto_cache_invalidation:
        tables = (
            None
            if dependencies.reads_unknown
            else tuple(sorted({table_slot(database, oid) for oid in dependencies.reads}))
        )
    unseen = facts.opaque or bool(facts.unsure)
    two_phase = not unseen and facts.statements[-1].kind is Kind.OTHER  # what was prepared is not known here
    everywhere = facts.changes_logins or dependencies.may_change_catalog or (unseen and bool(_ABOUT_ROLES.search(text)))
    return CacheRule(why_not, tables, _course(facts, dependencies), everywhere or two_phase)


def _course(facts: Facts, dependencies: Dependencies) -> int:
    if len(facts.statements) == 1 and (begin := facts.statements[0]).kind is Kind.BEGIN:
        if begin.isolation is None:
            return BEGINS_AS_DEFAULT
        return BEGINS_READ_COMMITTED if begin.isolation in ("read committed", "read uncommitted") else ENDS_USE
    harmless = all(statement.kind in (Kind.READ, Kind.EMPTY) for statement in facts.statements)
    return KEEPS_USE if harmless and not _has_effects(facts, dependencies) else ENDS_USE


def _has_effects(facts: Facts, dependencies: Dependencies) -> bool:
    in_text = facts.sets or facts.sets_locally or facts.setting_parameters or facts.opaque or facts.may_pin
    in_catalog = (
        dependencies.writes
        or dependencies.writes_unknown
        or dependencies.opaque
        or dependencies.may_pin
        or dependencies.pins_for_good
    )
    return bool(in_text or in_catalog)


def _impossible(facts: Facts, dependencies: Dependencies) -> str:
    """What no comment can overrule."""
    if facts.unsure or len(facts.statements) != 1 or facts.statements[0].kind is not Kind.READ:
        return facts.not_cacheable or "it is not a plain read"
    if "NO QUERY CACHE" in facts.hints:
        return "a comment forbids it"
    if dependencies.missing:
        return f'the catalog has no lasting "{dependencies.missing[0].name}"'
    if _has_effects(facts, dependencies):
        return facts.not_cacheable or dependencies.not_cacheable or "it may change something"
    return ""


def _unwise(facts: Facts, dependencies: Dependencies, settings: Settings) -> str:
    if why := facts.not_cacheable or dependencies.not_cacheable:
        return why
    if dependencies.reads_unknown or dependencies.bound_to_transaction:
        return "it calls a function that depends on more than its arguments"
    if facts.leading_comment and not settings.allow_sql_comments:
        return "it begins with a comment, and allow_sql_comments is off"
    for name in sorted(dependencies.relations):
        if _listed(name, settings.cache_unsafe_memqcache_table_list):
            return f"{name.schema}.{name.name} is in cache_unsafe_memqcache_table_list"
    # Listing a view vouches for all that lies behind it.
    named = {name.name for name in facts.reads}
    for name in sorted(
        {name for name in dependencies.views_or_unlogged if name.name in named} or dependencies.views_or_unlogged
    ):
        if not _listed(name, settings.cache_safe_memqcache_table_list):
            return f"{name.schema}.{name.name} is a view or unlogged, and not in cache_safe_memqcache_table_list"
    return ""


def _listed(name: Name, patterns: Patterns) -> bool:
    return bool(patterns) and (patterns.matches(name.name) or patterns.matches(f"{name.schema}.{name.name}"))
