"""What the catalog adds to a statement's facts."""

from dataclasses import dataclass
from typing import NamedTuple

from greenpool.sql.facts import Name


class Scope(NamedTuple):
    """All that decides what a name means."""

    database: str
    user: str
    role: str  # "" unless SET ROLE or SET SESSION AUTHORIZATION is in force
    search_path: str | None  # "" for the login's default; None if unknown, and then a name stands for all that bear it


@dataclass(frozen=True, slots=True)
class Reach:
    """Everything that a statement can touch, through views, rules, policies, partitions, cascades and triggers."""

    missing: tuple[Name, ...] = ()  # names that the catalog lacks; nothing about them is kept
    primary_only: str = ""  # why a standby cannot answer: an unlogged, temporary or foreign table, a sequence...
    unlogged_only: bool = False  # primary_only is due to unlogged tables alone (see check_unlogged_table)
    volatile: frozenset[Name] = frozenset()  # volatile functions that it reaches, with their schemas
    functions: frozenset[Name] = frozenset()  # all functions that it reaches, with their schemas
    reads: frozenset[int] = frozenset()  # oids of the tables that it may read
    reads_unknown: bool = False  # a user's function may read any table
    writes: frozenset[int] = frozenset()  # oids of the tables that it may change
    writes_unknown: bool = False  # a trigger or a volatile user's function may change any table
    relations: frozenset[Name] = frozenset()  # every table and view that it reads, with their schemas
    opaque: bool = False  # calls a user's function that may leave state in the session
    may_change_catalog: bool = False  # such a function's body may run DDL
    may_pin: bool = False  # a view or a trigger takes a session advisory lock or makes a temporary object
    settings: frozenset[str] = frozenset()  # custom setting names found in the bodies that it reaches
    uses_sequences: bool = False  # may call nextval, setval, currval or lastval: defaults, identity, triggers too
    bound_to_transaction: bool = False  # a view reads the transaction's time or id
    not_cacheable: str = ""  # why its result must not be cached
    views_or_unlogged: frozenset[Name] = frozenset()  # for cache_safe_memqcache_table_list
    reads_sequence_state: bool = False  # a view or a function's body calls currval or lastval
    pins_for_good: str = ""  # a view or a function's body leaves state that no catalog shows, as setseed does
    lists_prepared: bool = False  # reaches pg_prepared_statements
    expires: int = 0  # when relcache_expire ends it, in nanoseconds of CLOCK_BOOTTIME; 0 for never
