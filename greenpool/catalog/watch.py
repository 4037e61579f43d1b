"""Notices changes to a database's catalog that did not pass through greenpool. No I/O.

A fingerprint of the catalog is taken about once a second while the database is in use. When it differs from the last,
the catalog's generation rises, which voids every fact and cached result.
"""

from typing import NamedTuple

from greenpool.catalog.store import CatalogStore
from greenpool.ipc import plain
from greenpool.ipc.plain import record
from greenpool.ipc.write_times import DATABASE_SLOTS, MAX_AGE, WriteTimes
from greenpool.native.atomic_array import AtomicArray

DUE_AFTER = MAX_AGE // 2
_SMALL = 2000  # rows of the catalog, whose fingerprint takes about as long as a look-up
_EXTRA_EVERY, _EXTRA_BURST = DUE_AFTER // 4, 5 * DUE_AFTER  # the rate of fingerprints that are not due


@record("catalog_check")
class CatalogCheck(NamedTuple):
    """What a fingerprint showed."""

    as_of: int = 0  # it has every change that was committed before this time
    fingerprint: bytes = b""
    rows: int = 0
    snapshot: bytes = b""  # the primary's, under which it was taken
    since: int = 0  # when this fingerprint was first seen
    next_extra: int = 0  # when one that is not due can be afforded again

    @property
    def due(self) -> int:
        return self.as_of and self.as_of + DUE_AFTER

    @property
    def believed_until(self) -> int:
        return self.as_of and self.as_of + MAX_AGE

    def is_worth_repeating(self, now: int) -> bool:
        """Ahead of a look-up. A new name often means new DDL, which would otherwise void the answer a moment later."""
        return now >= self.due or (self.rows < _SMALL and now >= self.next_extra)


class CatalogWatch:
    """All workers share it. A check that the store has lost counts as a change."""

    def __init__(self, memory: memoryview, write_times: WriteTimes, worker: int) -> None:
        # For each database's slot: the last generation in which facts were fetched, plus 1.
        self._used = AtomicArray(memory[: 8 * DATABASE_SLOTS])
        self._store = CatalogStore(memory[8 * DATABASE_SLOTS :])
        self._write_times, self._worker = write_times, worker

    def last(self, database: str) -> CatalogCheck:
        stored = self._store.get(ascii(database).encode())
        return plain.loads(stored) if stored else CatalogCheck()

    def note_fetch(self, slot: int, generation: int) -> None:
        """Call this before facts are fetched."""
        self._used.raise_to(slot, generation + 1)

    def record(self, database: str, slot: int, check: CatalogCheck) -> bool:
        """False if a newer check differs from this one, as it does when a standby is behind."""
        last = self.last(database)
        if check.as_of < last.as_of:
            return check.fingerprint == last.fingerprint
        check = check._replace(next_extra=max(last.next_extra, check.as_of - _EXTRA_BURST) + _EXTRA_EVERY)
        if check.fingerprint == last.fingerprint:
            check = check._replace(since=last.since)
        else:
            if self._used.get(slot) > self._write_times.catalog_generation(slot):
                self.void(slot)
            check = check._replace(since=self._write_times.now())
        self._store.put(ascii(database).encode(), plain.dumps(check))
        return True

    def void(self, slot: int) -> None:
        now = self._write_times.now()
        self._write_times.stamp_catalog(slot, now)
        self._write_times.note_write(self._worker, now)  # so that the standbys are sampled again
