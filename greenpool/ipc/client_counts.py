"""How many clients each user and each database has, over all workers.

A worker has a row of words, which it alone writes. Each holds a name's hash and that worker's count for it.
"""

import hashlib

from greenpool.ipc.limits import MAX_WORKERS
from greenpool.native.atomic_array import AtomicArray

_NAMES = 32767  # that one worker can count at once
_ROW = 1 + _NAMES  # the first word says how many of the others have ever been used
_COUNT_BITS = 20
_COUNT_MASK = (1 << _COUNT_BITS) - 1
_ROWS_USED = MAX_WORKERS * _ROW
BYTES = 8 * (_ROWS_USED + 1)

Name = tuple[str, str]  # "user" or "database", and its name


class ClientCounts:
    def __init__(self, memory: memoryview, secret: bytes) -> None:
        self._words = AtomicArray(memory)
        self._secret = secret
        self._places: dict[Name, int] = {}  # in the row of the worker that this process is
        self._free: list[int] = []

    def add(self, worker: int, name: Name) -> bool:
        """Count a client in. False if the worker's row is full."""
        words = self._words
        if name not in self._places:
            used = words.get(worker * _ROW)
            if not self._free and used == _NAMES:
                return False
            self._places[name] = place = self._free.pop() if self._free else worker * _ROW + 1 + used
            words.put(place, self._hash(name) << _COUNT_BITS)
            words.raise_to(worker * _ROW, place - worker * _ROW)
            words.raise_to(_ROWS_USED, worker + 1)
        words.add(self._places[name], 1)
        return True

    def remove(self, name: Name) -> None:
        place = self._places.get(name)
        if place is not None and not self._words.add(place, -1) & _COUNT_MASK:
            self._free.append(self._places.pop(name))

    def total(self, name: Name) -> int:
        get, wanted = self._words.get, self._hash(name)
        rows = range(0, get(_ROWS_USED) * _ROW, _ROW)
        words = (get(place) for row in rows for place in range(row + 1, row + 1 + get(row)))
        return sum(word & _COUNT_MASK for word in words if word >> _COUNT_BITS == wanted)

    def reap(self, worker: int) -> None:
        self._words.put(worker * _ROW, 0)

    def _hash(self, name: Name) -> int:
        return int.from_bytes(hashlib.blake2b(ascii(name).encode(), digest_size=5, key=self._secret).digest())
