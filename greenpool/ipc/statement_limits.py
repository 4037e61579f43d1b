"""The limits that administrators have put on statements' shapes, and how many of each are running.

Each worker counts its running statements in a word of its own. It counts one in first and adds up afterwards, so two
workers can never both take the last place.

A statement takes its place once it has a connection, or it could keep the place from the client whose connection it
waits for. Before that it needs a ticket, of which there are as many, so that the others wait without a connection.
"""

import time
from dataclasses import dataclass, replace

from greenpool.ipc.limits import MAX_WORKERS
from greenpool.ipc.rate import Rate
from greenpool.native.atomic_array import AtomicArray

MAX_LIMITS = 100
_VERSION = 0
_SHAPE, _BLOCKED, _RATE, _CONCURRENCY, _SINCE, _NEXT_TURN, _DELAYED, _REFUSED = range(8)  # the words of a row
_RUNNING = 8
_WAITING = _RUNNING + MAX_WORKERS  # since when each worker's first statement waits for a place
_TICKETS = 2 * MAX_WORKERS  # the same two sets of words for the tickets lie this much further on
_WIDTH = _RUNNING + 2 * _TICKETS
_ROWS = range(1, 1 + MAX_LIMITS * _WIDTH, _WIDTH)
_RATE_UNIT = 1_000_000
BYTES = 8 * _ROWS.stop


@dataclass(frozen=True, slots=True)
class StatementLimit:
    """A rate or a concurrency of 0 is none."""

    row: int
    shape: int
    blocked: bool
    rate: float
    concurrency: int
    since: int  # Unix time

    @property
    def tickets(self) -> "StatementLimit":
        """They are taken and waited for as the places of this limit."""
        return replace(self, row=self.row + _TICKETS)


class StatementLimits:
    def __init__(self, memory: memoryview) -> None:
        self._words = AtomicArray(memory)

    def version(self) -> int:
        return self._words.get(_VERSION)

    def in_force(self) -> list[StatementLimit]:
        limits = []
        for row in _ROWS:
            if self._words.get(row + _SINCE):
                shape, blocked, rate, concurrency, since = map(self._words.get, range(row, row + _NEXT_TURN))
                limits.append(StatementLimit(row, shape, bool(blocked), rate / _RATE_UNIT, concurrency, since))
        return limits

    def impose(self, shape: int, blocked: bool, rate: float, concurrency: int) -> bool:
        """In place of the shape's present limit. False if there is no room."""
        words = self._words
        row = next((row for row in _ROWS if words.get(row) == shape), None)
        if row is None:
            row = next((row for row in sorted(_ROWS, key=self._running) if words.swap(row, 0, shape)), None)
            if row is None:
                return False
            words.put(row + _DELAYED, 0)
            words.put(row + _REFUSED, 0)
        values = blocked, round(rate * _RATE_UNIT), concurrency, int(time.time()), 0
        for column, value in enumerate(values, start=_BLOCKED):
            words.put(row + column, value)
        words.add(_VERSION, 1)
        return True

    def lift(self, shape: int | None) -> int:
        """None stands for all. Returns how many limits there were."""
        rows = [row for row in _ROWS if self._words.get(row) and shape in (None, self._words.get(row))]
        for row in rows:
            self._words.put(row + _SINCE, 0)
            self._words.put(row + _SHAPE, 0)
        self._words.add(_VERSION, 1)
        return len(rows)

    def rate(self, limit: StatementLimit) -> Rate:
        return Rate(self._words, limit.row + _NEXT_TURN, limit.rate)

    # Running statements

    def enter(self, limit: StatementLimit, worker: int, since: int) -> bool:
        """Take a place, unless there is none beside those for other workers' statements that have waited longer."""
        words, row = self._words, limit.row
        older = 0
        if words.total(row + _WAITING, 1, MAX_WORKERS):
            older = sum(0 < words.get(row + _WAITING + each) < since for each in range(MAX_WORKERS) if each != worker)
        words.add(row + _RUNNING + worker, 1)
        if self._running(row) + older <= limit.concurrency:
            return True
        self.leave(row, worker)
        return False

    def leave(self, row: int, worker: int) -> None:
        self._words.add(row + _RUNNING + worker, -1)

    def set_waiting(self, row: int, worker: int, since: int) -> None:
        self._words.put(row + _WAITING + worker, since)

    def _running(self, row: int) -> int:
        return self._words.total(row + _RUNNING, 1, MAX_WORKERS)

    def reap(self, worker: int) -> None:
        for row in _ROWS:
            for word in range(row + _RUNNING + worker, row + _WIDTH, MAX_WORKERS):
                if self._words.get(word):
                    self._words.put(word, 0)

    # Totals

    def count(self, limit: StatementLimit, refused: bool) -> None:
        self._words.add(limit.row + (_REFUSED if refused else _DELAYED), 1)

    def figures(self, limit: StatementLimit) -> dict[str, int]:
        delayed, refused = self._words.get(limit.row + _DELAYED), self._words.get(limit.row + _REFUSED)
        return {"running": self._running(limit.row), "delayed": delayed, "refused": refused}
