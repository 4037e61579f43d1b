"""A table in shared memory that takes no lock: an index of slots, and a ring of values that it points into.

Every value is stored behind a checksum of its key and itself. Two writers that race, a writer that is killed, and a
ring that has come round all leave bytes that fail the check, and that is only a miss.
"""

import mmap
import struct
from hashlib import blake2b

STORE_BYTES = 16 << 20

Memory = mmap.mmap | memoryview | bytearray

_CURSOR = struct.Struct("<Q")
_SLOT = struct.Struct("<8sII")  # the key's tag; the value's offset and length
_WAYS = 8
_CHECKSUM_BYTES = 16


class Store:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._buckets = max(1, len(memory) // 16 // (_WAYS * _SLOT.size))
        self._ring = _CURSOR.size + self._buckets * _WAYS * _SLOT.size

    def get(self, key: bytes) -> bytes | None:
        digest = blake2b(key, digest_size=32).digest()
        for slot in self._slots(digest):
            tag, offset, length = _SLOT.unpack_from(self._memory, slot)
            if tag == digest[:8]:
                record = bytes(self._memory[offset : offset + length])  # copied first: it may change under us
                value = record[_CHECKSUM_BYTES:]
                if record[:_CHECKSUM_BYTES] == _checksum(digest, value):
                    return value
        return None

    def put(self, key: bytes, value: bytes) -> None:
        digest = blake2b(key, digest_size=32).digest()
        record = _checksum(digest, value) + value
        if len(record) > (len(self._memory) - self._ring) // 4:
            return
        (offset,) = _CURSOR.unpack_from(self._memory)
        if not self._ring <= offset <= len(self._memory) - len(record):
            offset = self._ring
        self._memory[: _CURSOR.size] = _CURSOR.pack(offset + len(record))
        self._memory[offset : offset + len(record)] = record
        slot = self._victim(digest, offset)
        self._memory[slot : slot + _SLOT.size] = _SLOT.pack(digest[:8], offset, len(record))

    def _slots(self, digest: bytes) -> range:
        first = _CURSOR.size + int.from_bytes(digest[8:16], "little") % self._buckets * _WAYS * _SLOT.size
        return range(first, first + _WAYS * _SLOT.size, _SLOT.size)

    def _victim(self, digest: bytes, cursor: int) -> int:
        """The key's own slot, else an empty one, else the one whose value the ring will overwrite next."""

        def rank(slot: int) -> tuple[bool, bool, int]:
            tag, offset, length = _SLOT.unpack_from(self._memory, slot)
            return tag != digest[:8], length != 0, (offset - cursor) % len(self._memory)

        return min(self._slots(digest), key=rank)


def _checksum(digest: bytes, value: bytes) -> bytes:
    return blake2b(value, digest_size=_CHECKSUM_BYTES, key=digest).digest()
