"""Each class's running totals, and the state of its rate. All workers write the same row."""

import hashlib
from functools import lru_cache

from greenpool.ipc.rate import Rate
from greenpool.native.atomic_array import AtomicArray

COUNTERS = ("assignments", "connection_time", "wait_time", "delayed", "refused", "timeouts")  # times in nanoseconds
_ROWS = 8192  # for all the classes and rates that reloads bring; beyond that they share rows
_WIDTH = 8  # the number that claims a row, and then its words
BYTES = 8 * _ROWS * _WIDTH


@lru_cache(maxsize=256)
def class_number(name: str) -> int:
    """The same in every worker, whichever configuration it has. Never 0."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=7).digest()) + 1


class ClassCounters:
    def __init__(self, memory: memoryview) -> None:
        self._words = AtomicArray(memory)

    def add(self, name: str, **amounts: int) -> None:
        row = self._row(name)
        for counter, amount in amounts.items():
            self._words.add(row + COUNTERS.index(counter), amount)

    def totals(self, name: str) -> dict[str, int]:
        row = self._row(name)
        return {counter: self._words.get(row + index) for index, counter in enumerate(COUNTERS)}

    def rate(self, name: str, per_second: float) -> Rate:
        """A changed rate starts afresh."""
        return Rate(self._words, self._row(f"{name} {per_second}"), per_second)

    def _row(self, name: str) -> int:
        number = class_number(name)
        for step in range(64):
            at = (number + step) % _ROWS * _WIDTH
            if self._words.swap(at, 0, number) or self._words.get(at) == number:
                break
        return at + 1
