"""Which area of shared memory belongs to which cluster. Area 0 is that of pgpool.conf's nodes.

A cluster keeps its area after it has left the configuration, since transactions may still be running on it.
"""

import hashlib
from collections.abc import Iterable
from functools import lru_cache

from greenpool.ipc.limits import MAX_AREAS
from greenpool.native.atomic_array import AtomicArray

_NAMES, _CONFIGURED = 0, MAX_AREAS  # for each area: a hash of its cluster's name, and when a file last had that
_SEEN_DOWN = 2 * MAX_AREAS  # and when a worker last found the cluster down
_LAST_ASSIGNED = _CONFIGURED  # the word of area 0, which is in every configuration
BYTES = 8 * 3 * MAX_AREAS


class ClusterAreas:
    def __init__(self, memory: memoryview) -> None:
        self._words = AtomicArray(memory)
        self._found: dict[int, int] = {}

    def find(self, cluster: str) -> int:
        """Raises KeyError."""
        name = _hash(cluster)
        if self._words.get(_NAMES + self._found.get(name, 0)) != name:
            self._found = self._taken()
        return self._found[name]

    def assign(self, clusters: Iterable[str]) -> list[int]:
        """Only the supervisor calls it. Returns the areas that were taken from the clusters that left longest ago."""
        taken, now = self._taken(), self._words.now()
        wanted = dict.fromkeys(map(_hash, clusters))
        self._words.put(_LAST_ASSIGNED, now)
        for name in wanted.keys() & taken.keys():
            self._words.put(_CONFIGURED + taken[name], now)
        oldest_first = sorted(range(1, MAX_AREAS), key=lambda area: self._words.get(_CONFIGURED + area))
        reused = []
        for name, area in zip([name for name in wanted if name not in taken], oldest_first, strict=False):
            if self._words.get(_NAMES + area):
                reused.append(area)
            self._words.put(_SEEN_DOWN + area, 0)
            self._words.put(_NAMES + area, name)
            self._words.put(_CONFIGURED + area, now)
        return reused

    def left(self, clusters: Iterable[str]) -> list[int]:
        """The areas of those that an earlier configuration had, but not the last."""
        taken, last = self._taken(), self._words.get(_LAST_ASSIGNED)
        areas = (taken[name] for name in map(_hash, clusters) if name in taken)
        return [area for area in areas if self._words.get(_CONFIGURED + area) < last]

    def note_down(self, cluster: str) -> None:
        self._words.put(_SEEN_DOWN + self.find(cluster), self._words.now())

    def last_down(self, cluster: str) -> int:
        """0 if it never was."""
        return self._words.get(_SEEN_DOWN + self.find(cluster))

    def _taken(self) -> dict[int, int]:
        return {name: area for area in range(1, MAX_AREAS) if (name := self._words.get(_NAMES + area))}


@lru_cache(maxsize=MAX_AREAS)
def _hash(cluster: str) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(cluster).encode(), digest_size=7).digest()) + 1
