"""A limit on how often something may begin, over all workers. One word holds the time of the next free turn."""

from greenpool.native.atomic_array import AtomicArray

_BURST = 100_000_000  # turns that were not taken can be made up for this long


class Rate:
    def __init__(self, words: AtomicArray, index: int, per_second: float) -> None:
        self._words, self._index = words, index
        self._interval = round(1e9 / per_second)

    def book(self, now: int, latest: int) -> int | None:
        """Take the next turn and return its time, unless that is after `latest`."""
        while True:
            free = self._words.get(self._index)
            turn = max(free, now - _BURST)
            if turn > latest:
                return None
            if self._words.swap(self._index, free, turn + self._interval):
                return turn

    def give_back(self) -> None:
        """A booked turn will not be used. Otherwise clients that give up and retry would book all turns far ahead."""
        self._words.add(self._index, -self._interval)
