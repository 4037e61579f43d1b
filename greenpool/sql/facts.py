"""What the text of a query says about it, before any catalog is asked."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from greenpool.sql.builtins import SCOPING


class Kind(Enum):
    EMPTY = auto()
    READ = auto()  # SELECT, VALUES, TABLE, SHOW or COPY TO STDOUT, with no INTO, row lock or writing WITH
    WRITE = auto()  # INSERT, UPDATE, DELETE, MERGE, TRUNCATE, COPY FROM, a writing WITH; EXPLAIN ANALYZE of these
    BEGIN = auto()
    COMMIT = auto()  # END too; with AND CHAIN, see Statement.chains
    ROLLBACK = auto()  # ABORT too, but not ROLLBACK TO
    SET = auto()  # SET and RESET of settings, ROLE and SESSION AUTHORIZATION; not SET TRANSACTION or CONSTRAINTS
    PREPARE = auto()
    EXECUTE = auto()
    DEALLOCATE = auto()
    DISCARD = auto()
    DDL = auto()  # changes the catalog: CREATE, ALTER, DROP, GRANT, SELECT INTO, REFRESH...
    LOCAL = auto()  # needs the primary, changes no table: row locks, LOCK, SAVEPOINT, cursors, LISTEN, SET TRANSACTION
    OTHER = auto()  # may do anything: DO, CALL, COMMIT PREPARED
    ADMIN = auto()  # ours to answer: SHOW POOL_..., PGPOOL ..., PAUSE...


class Survey(NamedTuple):
    """What one pass over a text shows that its parse tree does not."""

    tokens: int
    depth: int  # no parse tree of the text has more levels than a small multiple of this
    leading_space: bool
    leading_comment: bool
    names_a_time: bool  # a string may be read as 'now', 'today', 'tomorrow' or 'yesterday'
    unicode_escapes: bool
    hints: frozenset[str]


class Name(NamedTuple):
    schema: str | None
    name: str


class Use(NamedTuple):
    """A name to look up in the catalog, and what a statement does with it.

    r        reads the relation                          f  calls the function
    i u d t  inserts, updates, deletes or truncates      o  applies the operator
    m        rebuilds or checks it, as REINDEX does      y  makes a value of the type; Y if it is given by its oid
    c        selects a row's field, which may be a call: PostgreSQL reads `u.f` as `f(u)`
    e        likewise, of a value of any type
    """

    kind: str
    name: Name


# These stand for no one name.
ANY_RELATION = Use("R", Name(None, ""))  # a relation, a column or a type whose name is computed
ANY_FUNCTION = Use("F", Name(None, ""))
EVENT_TRIGGERS = Use("E", Name(None, ""))
IMPLICIT_CODE = Use("K", Name(None, ""))  # users' casts between built-in types, and their operator classes


@dataclass(frozen=True, slots=True)
class Statement:
    """One statement of a query. It is answered by exactly one CommandComplete, unless it is EMPTY or fails."""

    kind: Kind
    why: str = ""  # for a person: why this is not a plain read, such as "a standby cannot lock rows"
    counter: str = "other"  # its column in SHOW POOL_BACKEND_STATS: select, insert, update, delete, ddl or other
    # PREPARE, EXECUTE (inside EXPLAIN or CREATE TABLE AS too), DEALLOCATE: the name; None for DEALLOCATE ALL.
    # DISCARD: "all", "plans", "sequences" or "temp".
    name: str | None = None
    text: bytes = b""  # PREPARE: this statement's own text
    body: bytes = b""  # PREPARE: the text of the statement that it prepares
    types: frozenset[Use] = frozenset()  # PREPARE: those that it declares for its parameters
    isolation: str | None = None  # BEGIN: the declared level, in lower case
    read_only: bool | None = None  # BEGIN: as declared
    resets: str = ""  # the setting that it gives its default for the session; "*" for all
    chains: bool = False  # COMMIT or ROLLBACK AND CHAIN
    stands_alone: bool = False  # it may commit, or refuse a transaction block: CALL, DO, VACUUM, DDL


@dataclass(frozen=True, slots=True)
class Facts:
    """The facts of a whole Query or Parse message: the union over its statements."""

    statements: tuple[Statement, ...] = ()
    unsure: str = ""  # why the text was not understood; then nothing below can be relied on
    by_literal: bool = False  # another text of the same shape may have other facts (PREPARE, DO, COPY, ADMIN)

    # Names to look up. WITH names are left out. A PREPARE's body adds none: it is analysed when it is executed.
    reads: frozenset[Name] = frozenset()
    writes: frozenset[Name] = frozenset()
    functions: frozenset[Name] = frozenset()  # set_config is described below instead
    operators: frozenset[Name] = frozenset()
    # How each of writes is changed: i(nsert, or a column's default), u(pdate), d(elete), t(runcate).
    operations: frozenset[tuple[Name, str]] = frozenset()
    uses: frozenset[Use] = frozenset()  # those that need not exist: types, fields, and the names in DDL or a DO body

    # Settings, by lower-case name; "role" and "session_authorization" included.
    sets: frozenset[str] = frozenset()  # for the session: SET, RESET, set_config(..., false); names seen in a DO body
    sets_locally: frozenset[str] = frozenset()  # SET LOCAL, set_config(..., true). "*" in either: a computed name
    setting_parameters: tuple[int, ...] = ()  # set_config($n, ...): the n whose bound values are settings' names
    parameters_set_locally: bool = False  # every set_config($n, ...) lasts for the transaction only
    computes_setting: bool = False  # it may set a custom setting for the session, under a name that cannot be known
    reads_settings: frozenset[str] = frozenset()  # custom ones, by current_setting or SHOW; "*" for a computed name
    resets_all: bool = False  # RESET ALL, DISCARD ALL: no name is listed, yet every setting may have changed
    resets: bool = False  # RESET, SET ... TO DEFAULT, DISCARD ALL: a start-up value may have to be put back

    # State that cannot be replayed.
    may_pin: bool = False  # takes or releases temp objects, session advisory locks, LISTEN or held cursors
    pins_for_good: str = ""  # a reason that no catalog shows afterwards: setseed, LOAD
    opaque: bool = False  # the whole session must be read back after it: DO, CALL
    unreadable: str = ""  # why some of the code that it runs cannot be known, such as SQL that is put together
    languages: frozenset[str] = frozenset()  # of its DO blocks, other than PL/pgSQL
    runs_ddl: bool = False  # the body of a DO block does
    reads_sequence_state: bool = False  # currval, lastval
    lists_prepared: bool = False  # names pg_prepared_statements

    copies_in: bool = False  # COPY FROM STDIN
    bound_to_transaction: bool = False  # its time, id or snapshot: now(), CURRENT_DATE, 'now', pg_export_snapshot()...
    only_temp_ddl: bool = False  # all its DDL creates temporary objects, so other sessions' catalog facts stand
    frees_database: str | None = None  # DROP DATABASE, RENAME, SET TABLESPACE, or CREATE DATABASE's template
    changes_logins: bool = False  # ALTER or DROP ROLE, ALTER DATABASE: open connections may be out of date
    leading_comment: bool = False
    leading_space: bool = False
    hints: frozenset[str] = frozenset()  # "NO LOAD BALANCE", "NO QUERY CACHE", "FORCE QUERY CACHE"
    not_cacheable: str = ""  # why the text alone forbids caching its result

    @property
    def rescopes(self) -> bool:
        """It may change the search path or the role."""
        return bool((self.sets | self.sets_locally) & SCOPING or self.resets_all or self.setting_parameters)

    def all_uses(self) -> frozenset[Use]:
        return self.uses | {
            *(Use(operation, name) for name, operation in self.operations),
            *(Use("r", name) for name in self.reads),
            *(Use("f", name) for name in self.functions),
            *(Use("o", name) for name in self.operators),
        }
