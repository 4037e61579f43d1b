"""What the catalog adds to a statement's facts."""

from dataclasses import dataclass
from typing import NamedTuple

from greenpool.catalog.versions import Version
from greenpool.ipc.plain import record
from greenpool.sql.facts import Name, Use

record("name")(Name)
record("use")(Use)


class Scope(NamedTuple):
    """All that decides what a name means."""

    database: str
    user: str
    role: str  # "" unless SET ROLE or SET SESSION AUTHORIZATION is in force
    search_path: str | None  # "" for the login's default; None if unknown, and then a name stands for all that bear it

    def widened(self) -> "Scope":
        return self._replace(search_path=None, role="")


@record("dependencies")
@dataclass(frozen=True, slots=True)
class Dependencies:
    """Everything that a statement can touch, through all that the catalog attaches to its names."""

    missing: tuple[Name, ...] = ()  # names that the catalog lacks, such as those of temporary tables
    primary_only: str = ""  # why a standby cannot answer: an unlogged, temporary or foreign table, a sequence...
    unlogged_only: bool = False  # primary_only is due to unlogged tables alone (see check_unlogged_table)
    volatile: frozenset[Name] = frozenset()  # volatile functions that it reaches, with their schemas
    functions: frozenset[Name] = frozenset()  # all functions that it reaches, with their schemas
    reads: frozenset[int] = frozenset()  # oids of the tables that it may read; a partition counts as its root
    reads_unknown: bool = False  # it runs code that may read any table
    writes: frozenset[int] = frozenset()  # oids of the tables that it may change
    writes_unknown: bool = False  # or change any
    relations: frozenset[Name] = frozenset()  # every table and view that it reads, with their schemas
    opaque: bool = False  # it may leave state in the session
    may_change_catalog: bool = False  # it may run DDL
    may_pin: bool = False  # a view or a trigger takes a session advisory lock or makes a temporary object
    settings: frozenset[str] = frozenset()  # those that it is seen to set, if only for the transaction
    computes_setting: str = ""  # why it may set a custom setting under a name that cannot be known
    reads_settings: frozenset[str] = frozenset()  # custom ones; "*" for any
    rescopes: bool = False  # it may change what the statement's other names mean
    uses_sequences: bool = False  # may call nextval or setval: by defaults, identity and triggers too
    sequences: frozenset[int] = frozenset()  # oids of those that it is seen to use
    computes_sequence: bool = False  # a function's body may use any other
    bound_to_transaction: bool = False  # a view reads the transaction's time or id
    not_cacheable: str = ""  # why its result must not be cached
    views_or_unlogged: frozenset[Name] = frozenset()  # for cache_safe_memqcache_table_list
    reads_sequence_state: bool = False  # may call currval or lastval
    pins_for_good: str = ""  # why it may leave state that no catalog shows and nothing clears, as dblink does
    lists_prepared: bool = False  # reaches pg_prepared_statements
    runs_code: bool = False  # a user's function
    rewritten: bool = False  # by a user's view, rule or policy
    versions: frozenset[Version] = frozenset()  # the catalog's rows that all this rests on
    expires: int = 0  # when relcache_expire ends it, in nanoseconds of CLOCK_BOOTTIME; 0 for never
