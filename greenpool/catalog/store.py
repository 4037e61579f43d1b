"""Keys and values in shared memory, on the same ring as the query cache. Any value may be lost, which is a miss."""

import mmap
from hashlib import blake2b

from greenpool.native.ring import Ring, index_bytes

Memory = mmap.mmap | memoryview | bytearray

_BYTES_PER_SLOT = 256


class CatalogStore:
    def __init__(self, memory: Memory) -> None:
        view, index = memoryview(memory), index_bytes(len(memory) // _BYTES_PER_SLOT)
        self._ring = Ring(view[:index], view[index:])

    def get(self, key: bytes) -> bytes | None:
        return self._ring.get(_digest(key), 0, 0)

    def put(self, key: bytes, value: bytes) -> None:
        digest = _digest(key)
        self._ring.put(digest, digest, value, 1, 1, 0, ())  # with times that `get` never finds too old


def _digest(key: bytes) -> bytes:
    return blake2b(key, digest_size=16).digest()
