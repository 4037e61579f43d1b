"""When each table was last written, and how recent each standby is known to be.

Times are CLOCK_BOOTTIME in nanoseconds. Databases and tables share words by hash, so a collision makes
something look more recently written than it is, never less.

All clusters share the times of writes, which go by the database's name on its server. Two entries may reach one server
under different host names, and each must see the other's writes.
"""

import zlib

from greenpool.ipc.invalidations import Invalidations
from greenpool.ipc.limits import MAX_NODES, MAX_WORKERS
from greenpool.native.atomic_array import AtomicArray

DATABASE_SLOTS = 1024
TABLE_SLOTS = 32768
EVERY_DATABASE = DATABASE_SLOTS  # in place of a slot
MAX_AGE = 2_000_000_000  # how long a write that bypassed greenpool may stay unseen, under read_your_writes = all

_MAX_AGE = MAX_AGE  # as a C integer
_EVERYTHING = 1
_LATEST = 8  # a cache line for each worker
_CATALOG = _LATEST + 8 * MAX_WORKERS
_DATABASE = _CATALOG + DATABASE_SLOTS
_ANY_TABLE = _DATABASE + DATABASE_SLOTS
_TABLE = _ANY_TABLE + DATABASE_SLOTS
_UNSENT = _TABLE + TABLE_SLOTS  # a bit for each word above: it was stamped here, and other instances have not heard
_END = _UNSENT + _UNSENT // 64 + 1
BYTES = 8 * _END

# The words that each cluster has for itself
_ENOUGH = 0
_NEXT_QUESTION = 1
_FRESH = 8
_POSITION = _FRESH + MAX_NODES
STANDBYS_BYTES = 8 * (_POSITION + MAX_NODES)


def database_slot(name: str) -> int:
    return zlib.crc32(name.encode("utf-8", "surrogateescape")) % DATABASE_SLOTS


def table_slot(database: int, oid: int) -> int:
    return (oid + database * 7919) % TABLE_SLOTS


class WriteTimes:
    def __init__(self, memory: memoryview, standbys: memoryview) -> None:
        self.words = AtomicArray(memory)
        self._standbys = AtomicArray(standbys)

    def now(self) -> int:
        return self.words.now()

    def fresh(self, node: int) -> int:
        """Like `proven`, but 0 if that is so long ago that the standby may not be read from."""
        time = self._standbys.get(_FRESH + node)
        return time if time > self.now() - _MAX_AGE or 0 < self._standbys.get(_ENOUGH) <= time else 0

    def proven(self, node: int) -> int:
        """The standby has replayed everything that was committed before this time. 0 if nothing is known."""
        return self._standbys.get(_FRESH + node)

    def set_fresh(self, node: int, time: int) -> None:
        """0 forgets all about the node."""
        self._standbys.put(_FRESH + node, time)
        if not time:
            self._standbys.put(_POSITION + node, 0)

    def set_enough(self, time: int) -> None:
        """Let a standby that is fresh as of this time count as fresh even past MAX_AGE. 0 lets none."""
        self._standbys.put(_ENOUGH, time)

    def position(self, node: int) -> int:
        """The WAL position that the standby's freshness rests on. A new connection to it must show as much."""
        return self._standbys.get(_POSITION + node)

    def raise_position(self, node: int, position: int) -> None:
        self._standbys.raise_to(_POSITION + node, position)

    def reserve_question(self, now: int, interval: int) -> int:
        """The time at which the caller may ask the primary for its position. All callers' times are this far apart."""
        while True:
            free = self._standbys.get(_NEXT_QUESTION)
            if self._standbys.swap(_NEXT_QUESTION, free, max(free, now) + interval):
                return max(free, now)

    def last_question(self) -> int:
        return self._standbys.get(_NEXT_QUESTION)

    def void(self) -> None:
        """A new primary: forget every sample, and take everything, the catalogs too, as just written."""
        for node in range(MAX_NODES):
            self.set_fresh(node, 0)
        self.stamp_everything()

    def stamp_everything(self) -> None:
        """Empty this instance's caches."""
        self.words.raise_to(_EVERYTHING, self.now())

    def stamp_everywhere(self) -> None:
        """Empty those of the other instances too."""
        self._stamp(_EVERYTHING, self.now())

    def emptied(self) -> int:
        return self.words.get(_EVERYTHING)

    def latest_write(self) -> int:
        """The last write by any client. Standbys need sampling until they are fresher than this."""
        return max([self.words.get(_EVERYTHING)] + [self.words.get(_LATEST + 8 * row) for row in range(MAX_WORKERS)])

    def note_write(self, worker: int, now: int) -> int:
        return self.words.raise_to(_LATEST + 8 * worker, now)

    def catalog_generation(self, database: int) -> int:
        """When the database's catalog last changed. Facts that were fetched under another value are void."""
        return max(self.words.get(_CATALOG + database), self.words.get(_EVERYTHING))

    def catalog_changes(self) -> dict[int, int]:
        """The time of the last DDL in each database that has had any."""
        changes = {}
        for database in range(_DATABASE - _CATALOG):
            if self.words.get(_CATALOG + database):
                changes[database] = self.words.get(_CATALOG + database)
        return changes

    def stamp_catalog(self, database: int, now: int) -> None:
        self.stamp_database(database, now)
        self._stamp(_CATALOG + database, now)

    def stamp_database(self, database: int, now: int) -> int:
        """A write whose tables are not known."""
        return self._stamp(_DATABASE + database, now)

    def stamp_tables(self, database: int, tables: set[int], now: int) -> int:
        for table in tables:
            self._stamp(_TABLE + table, now)
        return self._stamp(_ANY_TABLE + database, now)

    def _stamp(self, word: int, now: int) -> int:
        self.words.raise_to(word, now)
        if not self.words.get(_UNSENT + word // 64) >> word % 64 & 1:
            self.words.set_bit(_UNSENT + word // 64, word % 64, True)
        return 0

    def written(self, database: int, tables: tuple[int, ...] | None) -> int:
        """When any of these tables was last written. None stands for every table of the database."""
        latest = max(self.words.get(_EVERYTHING), self.words.get(_DATABASE + database))
        if tables is None:
            return max(latest, self.words.get(_ANY_TABLE + database))
        for table in tables:
            latest = max(latest, self.words.get(_TABLE + table))
        return latest

    def take_invalidations(self) -> Invalidations | None:
        """What has been stamped since the last call."""
        words = []
        for index in range(_UNSENT, _END):
            bits = self.words.get(index)
            while bits and not self.words.swap(index, bits, 0):
                bits = self.words.get(index)
            if bits:
                for bit in range(64):
                    if bits >> bit & 1:
                        words.append((index - _UNSENT) * 64 + bit)
        if not words:
            return None
        bounds = (_CATALOG, _DATABASE, _ANY_TABLE, _TABLE, _UNSENT)
        return Invalidations(
            _EVERYTHING in words, *[_between(words, bounds[part], bounds[part + 1]) for part in range(4)]
        )

    def take_in(self, changes: Invalidations) -> None:
        """Stamp what another instance has written. That is not passed on to others."""
        now = self.now()
        if changes.everything:
            self.words.raise_to(_EVERYTHING, now)
        for database in [*changes.catalogs, *changes.databases]:
            self.words.raise_to(_DATABASE + database % DATABASE_SLOTS, now)
        for database in changes.catalogs:
            self.words.raise_to(_CATALOG + database % DATABASE_SLOTS, now)
        for database in changes.homes:
            self.words.raise_to(_ANY_TABLE + database % DATABASE_SLOTS, now)
        for table in changes.tables:
            self.words.raise_to(_TABLE + table % TABLE_SLOTS, now)
        self.note_write(0, now)


def _between(words: list[int], start: int, stop: int) -> list[int]:
    return [word - start for word in words if start <= word < stop]
