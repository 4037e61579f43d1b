# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""One worker's rows of the statement statistics. Each is for one shape, database, user and application."""

from array import array

from greenpool.ipc import statistics as layout
from greenpool.ipc.statistics import Description, Statistics, WorkerPart
from greenpool.native.atomic_array import AtomicArray
from greenpool.sql.statement_shape import StatementShape

# Who answered a call
BY_PRIMARY, BY_STANDBY, BY_CACHE, NOT_SENT = _BY_PRIMARY, _BY_STANDBY, _BY_CACHE, _NOT_SENT = range(4)

_KEY, _VIEWER, _LEAST, _MOST, _CALLS = layout.KEY, layout.VIEWER, layout.LEAST, layout.MOST, layout.CALLS
_ERRORS, _ROWS, _TIME, _WAITED = layout.ERRORS, layout.ROWS, layout.TIME, layout.WAITED
_STANDBY, _CACHED, _FIRST_BUCKET, _ROW_WORDS = layout.STANDBY, layout.CACHED, layout.FIRST_BUCKET, layout.ROW_WORDS
_UNIT_BITS, _RESET_AT, _TRANSACTIONS, _WAITS = layout.UNIT_BITS, layout.RESET_AT, layout.TRANSACTIONS, layout.WAITS
_FIRST_BOUND, _BOUNDS = layout.DURATION_BOUNDS[0], len(layout.DURATION_BOUNDS)
_HINT_MASK = (1 << 15) - 1
_OTHER = Description(0, "", "", "", "(other)")


class StatementOwner:
    """A database, a user and an application. Their sessions share one."""

    def __init__(self, statistics: Statistics, names: tuple[str, str, str], histograms: AtomicArray) -> None:
        self.names = names
        self.number = statistics.number_for(*names)
        self.viewer = statistics.number_for(names[0], names[1])
        self._histograms = histograms  # the database's

    def add_transaction(self, nanoseconds: int) -> int:
        return self._add(_TRANSACTIONS, nanoseconds)

    def add_wait(self, nanoseconds: int) -> int:
        return self._add(_WAITS, nanoseconds)

    def _add(self, first: int, nanoseconds: int) -> int:
        bucket = 0
        while nanoseconds > _FIRST_BOUND << bucket and bucket < _BOUNDS:
            bucket += 1
        self._histograms.tally(first + bucket, 1)
        return self._histograms.tally(first + _BOUNDS + 1, nanoseconds)


class Call:
    """One execution of a statement."""

    def __init__(self, shape: StatementShape) -> None:
        self.shape = shape
        self.time = self.waited = self.rows = 0
        self.source = _BY_PRIMARY
        self.failed = False
        self.continues = False  # it is a further step of a call that is counted apart, such as a second fetch


class StatementTable:
    """When it is full, the quarter of its rows with the least total time are added to the first, and are free again."""

    def __init__(self, statistics: Statistics, worker: int) -> None:
        self.part = WorkerPart(statistics, worker)
        self.limit = 1
        self._header = statistics.header
        self._words = self.part.rows
        self._hints = array("H", bytes(2 * (_HINT_MASK + 1)))  # by some bits of a key: the row that last had them
        self._reset_at = self._header.get(_RESET_AT)
        self._used = statistics.rows_used(worker)
        if not self._used:
            self._reset_at = 0  # so that the first call begins with an empty table
        self._rows: dict[int, int] = {}  # by key
        self._free: list[int] = []
        for row in range(1, self._used):
            if self._words[row * _ROW_WORDS + _KEY]:
                self._rows[self._words[row * _ROW_WORDS + _KEY]] = row
            else:
                self._free.append(row)

    def add(self, owner: StatementOwner, call: Call) -> int:
        if self._header.get(_RESET_AT) != self._reset_at:
            self._start_over()
        key = call.shape.number ^ owner.number | 1
        at = self._hints[key >> 1 & _HINT_MASK] * _ROW_WORDS
        if self._words[at + _KEY] != key:
            at = self._find(owner, call.shape, key) * _ROW_WORDS
        time = call.time
        self._words[at + _TIME] += time
        self._words[at + _ROWS] += call.rows
        if call.waited:
            self._words[at + _WAITED] += call.waited
        if call.failed:
            self._words[at + _ERRORS] += 1
        if call.continues:
            return 0
        self._words[at + _CALLS] += 1
        if call.source:
            if call.source == _NOT_SENT:  # it took no time, and would make the statement look quick
                return 0
            self._words[at + (_STANDBY if call.source == _BY_STANDBY else _CACHED)] += 1
        if time > self._words[at + _MOST]:
            self._words[at + _MOST] = time
        if time < self._words[at + _LEAST] or not self._words[at + _LEAST]:
            self._words[at + _LEAST] = time + 1
        bucket, units = _FIRST_BUCKET, max(time, 0) >> _UNIT_BITS
        while units >= 8:
            bucket += 4
            units >>= 1
        self._words[at + min(bucket + units, _ROW_WORDS - 1)] += 1
        return 0

    def _start_over(self) -> int:
        self._reset_at = self._header.get(_RESET_AT)
        self.part.empty(self._reset_at)
        self._rows, self._free, self._used = {}, [], 1
        self.part.describe(0, layout.OTHER_KEY, _OTHER)
        self._words[_KEY] = layout.OTHER_KEY
        self.part.set_rows_used(1)
        return 0

    def _find(self, owner: StatementOwner, shape: StatementShape, key: int) -> int:
        row = self._rows.get(key, 0)
        if not row:
            row = self._rows[key] = self._free_row()
            for word in range(row * _ROW_WORDS, (row + 1) * _ROW_WORDS):
                self._words[word] = 0
            self.part.describe(row, key, Description(shape.number, *owner.names, shape.text))
            self._words[row * _ROW_WORDS + _VIEWER] = owner.viewer
            self._words[row * _ROW_WORDS + _KEY] = key
        self._hints[key >> 1 & _HINT_MASK] = row
        return row

    def _free_row(self) -> int:
        if len(self._rows) >= self.limit:
            by_time = sorted([(self._words[row * _ROW_WORDS + _TIME], row) for row in self._rows.values()])
            for _, row in by_time[: len(by_time) - self.limit * 3 // 4]:
                self._fold(row)
        if self._free:
            return self._free.pop()
        self._used += 1
        self.part.set_rows_used(self._used)
        return self._used - 1

    def _fold(self, row: int) -> int:
        at = row * _ROW_WORDS
        del self._rows[self._words[at + _KEY]]
        self._free.append(row)
        self._words[at + _KEY] = 0
        for word in range(_CALLS, _ROW_WORDS):
            self._words[word] += self._words[at + word]
        self._words[_MOST] = max(self._words[_MOST], self._words[at + _MOST])
        if 0 < self._words[at + _LEAST] < self._words[_LEAST] or not self._words[_LEAST]:
            self._words[_LEAST] = self._words[at + _LEAST]
        return 0
