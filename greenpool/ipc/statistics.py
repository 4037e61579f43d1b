"""The shared memory of the statement statistics, and of the histograms of transactions and waits.

Each worker writes a part of its own, which outlives it and passes to the next worker of that index. Readers copy what
they need with pread, so that a page takes memory only once a worker has written to it. It is a file of its own: a
version that lays it out differently starts a new one, and need not refuse an online restart.
"""

import hashlib
import mmap
import os
import struct
import time
import zlib
from typing import NamedTuple

from greenpool.config.table.logs import MAX_STATEMENT_ROWS
from greenpool.ipc.limits import MAX_COUNTED_DATABASES, MAX_WORKERS
from greenpool.native.atomic_array import AtomicArray
from greenpool.native.memfd import reuse_or_create

# The words of a row. Times are in nanoseconds. KEY is 0 in a free row, and LEAST is one more than the shortest time.
KEY, VIEWER, LEAST, MOST, CALLS, ERRORS, ROWS, TIME, WAITED, STANDBY, CACHED, FIRST_BUCKET = range(12)
ROW_WORDS = 128
BUCKETS = ROW_WORDS - FIRST_BUCKET  # four to each doubling
UNIT_BITS = 11  # the narrowest bucket is 2 microseconds wide
OTHER_KEY = 2  # of the first row, into which others are folded. All other keys are odd

DURATION_BOUNDS = tuple(250_000 << step for step in range(20))  # nanoseconds, 0.25 ms to 131 s
HISTOGRAM_WORDS = len(DURATION_BOUNDS) + 2  # the buckets, one for the rest, and the sum
TRANSACTIONS, WAITS = 0, HISTOGRAM_WORDS  # where each begins among a database's words

RESET_AT = 2  # in the header, after the layout's digest: Unix time in microseconds
_FIRST_WORKER = 8  # then two words for each worker: the RESET_AT that its rows count from, and how many it has used

_NAME_BYTES = 127
_DESCRIPTION = struct.Struct("qqIH")  # the row's key, the shape's number, and the checksum and size of what follows
_DESCRIPTION_BYTES = 1408
ROW_BYTES = 8 * ROW_WORDS + _DESCRIPTION_BYTES
_DATABASE_BYTES = 512


def _whole_pages(size: int) -> int:
    return -(-size // mmap.PAGESIZE) * mmap.PAGESIZE


_ROWS_START = _whole_pages(MAX_COUNTED_DATABASES * _DATABASE_BYTES)  # in a worker's part, after its histograms
_DESCRIPTIONS_START = _ROWS_START + _whole_pages((MAX_STATEMENT_ROWS + 1) * 8 * ROW_WORDS)
_PART_BYTES = _DESCRIPTIONS_START + _whole_pages((MAX_STATEMENT_ROWS + 1) * _DESCRIPTION_BYTES)
_FORMAT = 1  # raise it when the meaning of a word changes
_LAYOUT = hashlib.sha256(repr((_FORMAT, _PART_BYTES, ROW_WORDS, DURATION_BOUNDS)).encode()).digest()[:16]


class Description(NamedTuple):
    number: int
    database: str
    user: str
    application: str
    statement: str


def bucket_bounds(bucket: int) -> tuple[int, int]:
    shift = max(bucket // 4 - 1, 0)
    units = bucket - 4 * shift
    return units << (shift + UNIT_BITS), (units + 1) << (shift + UNIT_BITS)


class Statistics:
    """Made by the supervisor before it forks. Given `fd`, it goes on with the figures of the one that went before."""

    def __init__(self, secret: bytes, fd: int | None = None) -> None:
        self._secret = secret
        self.fd, new = reuse_or_create(fd, "greenpool-statistics", _LAYOUT, 0)
        os.posix_fallocate(self.fd, 0, mmap.PAGESIZE)
        self.header = AtomicArray(memoryview(mmap.mmap(self.fd, mmap.PAGESIZE)))
        if new:
            self.reset()

    @property
    def since(self) -> float:
        """The Unix time from which the statements are counted."""
        return self.header.get(RESET_AT) / 1e6

    def reset(self) -> None:
        """Readers pass over older rows at once. Each worker empties its own before it next counts."""
        self.header.put(RESET_AT, max(time.time_ns() // 1000, self.header.get(RESET_AT) + 1))

    def number_for(self, *names: str) -> int:
        """Keyed, so that no client can choose names that share another's rows."""
        data = "\0".join(names).encode("utf-8", "surrogateescape")
        return int.from_bytes(hashlib.blake2b(data, digest_size=8, key=self._secret).digest()) >> 1

    def rows_used(self, worker: int) -> int:
        """Since the last reset. Some of them may be free again."""
        word = _FIRST_WORKER + 2 * worker
        return self.header.get(word + 1) if self.header.get(word) == self.header.get(RESET_AT) else 0

    def rows(self, worker: int) -> memoryview:
        """A copy of their words."""
        size = self.rows_used(worker) * 8 * ROW_WORDS
        return memoryview(os.pread(self.fd, size, _start_of(worker) + _ROWS_START) if size else b"").cast("q")

    def description(self, worker: int, row: int, key: int) -> Description | None:
        """None if the row has been given to another statement meanwhile."""
        data = os.pread(self.fd, _DESCRIPTION_BYTES, _start_of(worker) + _DESCRIPTIONS_START + row * _DESCRIPTION_BYTES)
        found, number, checksum, size = _DESCRIPTION.unpack_from(data)
        body = data[_DESCRIPTION.size :][:size]
        if found != key or not body or zlib.crc32(body) != checksum:
            return None
        return Description(number, *body.decode("utf-8", "replace").split("\0"))

    def histograms(self, databases: int) -> list[list[int]]:
        """The words of the first so many databases of ipc/counters.py, summed over all workers."""
        size, step = databases * _DATABASE_BYTES, _DATABASE_BYTES // 8
        copies = (os.pread(self.fd, size, _start_of(worker)) for worker in range(MAX_WORKERS))
        parts = [memoryview(copy).cast("q") for copy in (bytes(size), *copies) if len(copy) == size]
        totals = list(map(sum, zip(*parts, strict=True)))
        return [totals[start : start + 2 * HISTOGRAM_WORDS] for start in range(0, len(totals), step)]


class WorkerPart:
    """What one worker writes."""

    def __init__(self, statistics: Statistics, worker: int) -> None:
        self._header, self._word = statistics.header, _FIRST_WORKER + 2 * worker
        os.posix_fallocate(statistics.fd, _start_of(worker + 1) - 1, 1)  # unlike ftruncate, it never shortens a file
        self._map = mmap.mmap(statistics.fd, _PART_BYTES, offset=_start_of(worker))
        self._memory = memoryview(self._map)
        self.rows = AtomicArray(self._memory[_ROWS_START:_DESCRIPTIONS_START])

    def histograms(self, database: int) -> AtomicArray:
        return AtomicArray(self._memory[database * _DATABASE_BYTES :][:_DATABASE_BYTES])

    def set_rows_used(self, count: int) -> None:
        self._header.put(self._word + 1, count)

    def empty(self, reset_at: int) -> None:
        """Give the rows' memory back, and count from that reset."""
        self.set_rows_used(0)
        self._map.madvise(mmap.MADV_REMOVE, _ROWS_START)
        self._header.put(self._word, reset_at)

    def describe(self, row: int, key: int, description: Description) -> None:
        number, *names, statement = description
        fields = [name.encode("utf-8", "surrogateescape")[:_NAME_BYTES] for name in names]
        body = b"\0".join([*fields, statement.encode()])[: _DESCRIPTION_BYTES - _DESCRIPTION.size]
        data = _DESCRIPTION.pack(key, number, zlib.crc32(body), len(body)) + body
        start = _DESCRIPTIONS_START + row * _DESCRIPTION_BYTES
        self._memory[start : start + len(data)] = data


def _start_of(worker: int) -> int:
    return mmap.PAGESIZE + worker * _PART_BYTES
