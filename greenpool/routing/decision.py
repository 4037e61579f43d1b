"""All that the relay needs to know about a statement, and the table that keeps it by shape."""

import itertools
from typing import Any

from greenpool.sql.statement_shape import NOT_PARSED, StatementShape

# Decision.place: where a statement may run besides the primary.
PRIMARY = 0
READ = 1
READ_ALONE = 2  # on a standby only outside a transaction, since it could not be moved afterwards
SET = 3  # likewise
SET_LOCAL = 4  # on a standby inside a transaction; it is run again if the transaction moves
BEGIN = 5  # as the session's default isolation allows
BEGIN_MOVABLE = 6
END = 7
ANYWHERE = 8  # an empty query

# Decision.control: how it leaves the transaction, as bits.
OPENS = 1
CLOSES = 2
COMMITS = 4
ENDS_FIRST = 8  # it begins with COMMIT or ROLLBACK

# Decision.access: what the counts of reads take it for, as bits. Transaction control and SET have neither.
READS = 1
WRITES = 2

_stamps = itertools.count(1)


class Decision:
    def __init__(self, why: str) -> None:
        self.place = PRIMARY
        self.why = why
        self.counter = 0  # its index in NODE_COUNTERS
        self.control = 0
        self.access = 0
        self.plain = False  # it changes nothing, so it may be sent a second time
        self.changes = False  # its effects outlast a commit
        self.writes = False  # standbys must catch up with it
        self.ddl = False
        self.reads: tuple[int, ...] | None = ()  # slots in WriteTimes; None for any table
        self.written: tuple[int, ...] | None = ()
        self.uses_sequences = False
        self.advances: Any = None  # its dependencies, if it may draw values from a sequence
        self.stands_alone = False  # it may commit, or refuse to run, behind another statement of its pipeline
        self.needs_facts = False  # it rests on the catalog, or begins a transaction whose statements will
        self.versions: Any = None  # of the catalog's rows, to be checked before its connection serves another client
        self.only_begins = False  # it is a lone BEGIN
        self.only_controls = False  # it does nothing but begin or end a transaction
        self.runs_code = False  # that check is never left out
        self.reads_settings: Any = None  # the names of custom ones
        self.rescopes = False  # names may mean something else after it
        self.noted = False  # the session must take note of it as it is sent
        self.local_settings: Any = None  # if it is noted only for SET LOCAL: the custom ones among its names
        self.needs_preparing = False  # the session has work to do on the server first
        self.executes = False  # SQL EXECUTE: the rest depends on the statement that it names
        self.local = False  # greenpool answers it
        self.by_literal = False  # stands in for a shape whose decisions are kept by exact text
        self.expires = 0
        self.facts: Any = None  # kept only where the session needs them
        self.dependencies: Any = None  # beside facts
        self.blind = False  # its names were not looked up, so `dependencies` is only what is assumed until they are
        self.command: Any = None  # the facts that say what preparation it needs
        self.cache: Any = None
        self.shape: StatementShape = NOT_PARSED
        self.query_reply: Any = None  # these two are made once, by relay/counting.py
        self.bind_reply: Any = None

    def __copy__(self) -> "Decision":
        twin = Decision(self.why)
        for name in _FIELDS:
            setattr(twin, name, getattr(self, name))
        return twin


_FIELDS = (
    *("place", "counter", "control", "plain", "changes", "writes", "ddl", "reads", "written", "uses_sequences"),
    *(
        "rescopes",
        "noted",
        "needs_preparing",
        "executes",
        "local",
        "expires",
        "facts",
        "dependencies",
        "command",
        "cache",
        "access",
    ),
    *(
        "advances",
        "stands_alone",
        "needs_facts",
        "versions",
        "runs_code",
        "reads_settings",
        "blind",
        "only_begins",
        "only_controls",
        "shape",
    ),
)


class DecisionTable:
    """Two generations: what has not been used between two calls of `age` is forgotten."""

    def __init__(self, scope: Any, generation: int) -> None:
        self.scope = scope
        self.due = 0  # when the catalog must be checked for changes
        self.reset(generation)

    def reset(self, generation: int) -> None:
        self.generation = generation  # of the catalog
        self.stamp: int = next(_stamps)  # tells a prepared statement whether the decision it holds is still ours
        self._recent: dict[bytes, Decision] = {}
        self._older: dict[bytes, Decision] = {}

    def get(self, key: bytes) -> Decision | None:
        decision = self._recent.get(key)
        if decision is None and self._older:
            decision = self._older.pop(key, None)
            if decision is not None:
                self._recent[key] = decision
        return decision

    def put(self, key: bytes, decision: Decision) -> None:
        self._recent[key] = decision

    def age(self) -> None:
        self._older, self._recent = self._recent, {}

    def __len__(self) -> int:
        return len(self._recent) + len(self._older)
