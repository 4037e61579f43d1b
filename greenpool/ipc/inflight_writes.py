"""Writes in flight. Between a commit and its stamp a table looks unchanged, so until then it is marked.

A mark is a word with a bit for each worker, which makes a dead worker's marks easy to take back. A write whose reply
will never come is *in doubt*: its backend may still commit, so its database is held until that backend is idle or gone.
"""

from greenpool.ipc.limits import MAX_SERVER_CONNECTIONS, MAX_WORKERS
from greenpool.ipc.write_times import DATABASE_SLOTS, EVERY_DATABASE, TABLE_SLOTS
from greenpool.native.atomic_array import AtomicArray

HITS, MISSES, STORES = range(3)  # the query cache's counters
MAX_DOUBTS = 1024

_EVERY = EVERY_DATABASE
_LATEST_DOUBT = 0
_OVERFLOW = 1  # when a doubt last found no room
_HAS_MARKED = 8
_COUNTERS = _HAS_MARKED + MAX_WORKERS  # a cache line for each worker
_HELD = _COUNTERS + 8 * MAX_WORKERS  # when each database was last put in doubt; 0 once that is settled
_DOUBTS = _HELD + DATABASE_SLOTS + 8
_DATABASE = _DOUBTS + MAX_DOUBTS
_ANY_TABLE = _DATABASE + DATABASE_SLOTS + 8
_TABLE = _ANY_TABLE + DATABASE_SLOTS
_WRITERS = _TABLE + TABLE_SLOTS  # for each server connection: worker + 1 << 48 | database << 32 | its backend's pid
_END = _WRITERS + MAX_SERVER_CONNECTIONS
BYTES = 8 * _END


class InflightWrites:
    def __init__(self, memory: memoryview) -> None:
        self.words = AtomicArray(memory)
        self._memory = memory

    def busy(self, database: int, tables: tuple[int, ...] | None) -> bool:
        """Whether any of these tables may be changing. Ask first, and read the stamps afterwards."""
        if self.words.get(_DATABASE + database) or self.words.get(_DATABASE + _EVERY):
            return True
        if tables is None:
            if self.words.get(_ANY_TABLE + database):
                return True
        else:
            for table in tables:
                if self.words.get(_TABLE + table):
                    return True
        return self.words.get(_HELD + database) != 0 or self.words.get(_HELD + _EVERY) != 0

    def counters(self, worker: int) -> AtomicArray:
        return AtomicArray(self._memory[8 * (_COUNTERS + 8 * worker) :][:64])

    def total(self, counter: int) -> int:
        return sum([self.words.get(_COUNTERS + 8 * worker + counter) for worker in range(MAX_WORKERS)])

    def doubt(self, database: int, pid: int) -> None:
        for index in range(_DOUBTS, _DATABASE):
            if self.words.swap(index, 0, database << 32 | pid):
                break
        else:
            self.words.put(_OVERFLOW, self.words.now())
        self.words.put(_HELD + database, self.words.now())
        self.words.put(_LATEST_DOUBT, self.words.now())

    def latest_doubt(self) -> int:
        return self.words.get(_LATEST_DOUBT)

    def latest_overflow(self) -> int:
        return self.words.get(_OVERFLOW)

    def held(self) -> dict[int, int]:
        """The databases in doubt, and since when. Read it before the doubts."""
        times = [self.words.get(_HELD + database) for database in range(_EVERY + 1)]
        return {database: time for database, time in enumerate(times) if time}

    def doubts(self) -> dict[int, tuple[int, int]]:
        """Each one's database and pid, by its number."""
        found = [self.words.get(index) for index in range(_DOUBTS, _DATABASE)]
        return {number: (word >> 32, word & 0x7FFFFFFF) for number, word in enumerate(found) if word}

    def settle(self, number: int) -> None:
        self.words.put(_DOUBTS + number, 0)

    def release(self, database: int, held_since: int) -> bool:
        """Stamp the database first. False if there has been another doubt since."""
        return self.words.swap(_HELD + database, held_since, 0)

    def reap(self, worker: int) -> None:
        """Stamp everything first."""
        if not self.words.get(_HAS_MARKED + worker):
            return
        for index in range(_WRITERS, _END):
            word = self.words.get(index)
            if word >> 48 == worker + 1:
                self.doubt(word >> 32 & 0xFFFF, word & 0x7FFFFFFF)
                self.words.swap(index, word, 0)
        for index in range(_DATABASE, _WRITERS):
            if self.words.get(index):
                self.words.set_bit(index, worker, False)
        self.words.put(_HAS_MARKED + worker, 0)


class WorkerWrites:
    """One worker's marks. Each session keeps its own in a set; a bit stays while any of them has it."""

    def __init__(self, inflight_writes: InflightWrites, worker: int) -> None:
        self._words = inflight_writes.words
        self._worker = worker
        self._holders: dict[int, int] = {}
        self._words.put(_HAS_MARKED + worker, 1)

    def mark(self, own: set[int], database: int, tables: set[int] | None) -> int:
        """None stands for every table of the database."""
        if tables is None:
            return self._add(own, _DATABASE + database)
        for table in tables:
            self._add(own, _TABLE + table)
        return self._add(own, _ANY_TABLE + database)

    def _add(self, own: set[int], word: int) -> int:
        if word not in own:
            own.add(word)
            self._holders[word] = self._holders.get(word, 0) + 1
            self._words.set_bit(word, self._worker, True)
        return 0

    def unmark(self, own: set[int]) -> int:
        for word in own:
            self._holders[word] -= 1
            if not self._holders[word]:
                del self._holders[word]
                self._words.set_bit(word, self._worker, False)
        own.clear()
        return 0

    def enter(self, slot: int, database: int, pid: int) -> int:
        """Say which backend is writing, in case this worker dies."""
        return self._words.put(_WRITERS + slot, (self._worker + 1) << 48 | database << 32 | pid)

    def leave(self, slot: int, pid: int) -> int:
        word = self._words.get(_WRITERS + slot)
        if word & 0x7FFFFFFF == pid:  # a lost connection's slot may be another's by now
            self._words.swap(_WRITERS + slot, word, 0)
        return 0
