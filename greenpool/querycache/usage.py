"""Where the results in shared memory are, and how much of the cache is in use."""

from collections.abc import Callable
from dataclasses import dataclass

from greenpool.config import Settings
from greenpool.ipc.inflight_writes import HITS, MISSES, STORES
from greenpool.ipc.memory import Shared
from greenpool.ipc.write_times import DATABASE_SLOTS, TABLE_SLOTS
from greenpool.native.ring import Ring, index_bytes

_SMALL_RECORD = 96  # bytes; more slots than such records would never be used


@dataclass(frozen=True, slots=True)
class CacheUsage:
    """With memcached, only the first three are known."""

    hits: int = 0
    misses: int = 0
    stores: int = 0
    slots: int = 0
    used_slots: int = 0
    entries: int = 0  # those that would be served
    used_bytes: int = 0
    free_bytes: int = 0
    dead_bytes: int = 0  # of results that are out of date, and will be overwritten in their turn


def open_ring(shared: Shared, settings: Settings) -> Ring | None:
    """None with the cache off, or no room. With memcached it holds no results, only a note of each that was stored."""
    slots = min(settings.memqcache_max_num_cache, settings.memqcache_total_size // _SMALL_RECORD)
    if not settings.memory_cache_enabled or not slots:
        return None
    return Ring(*shared.results(index_bytes(slots), settings.memqcache_total_size))


def validity_limits(shared: Shared, settings: Settings) -> Callable[[int, tuple[int, ...] | None], tuple[int, int]]:
    """For Ring.survey. A record that is being overwritten may name any slot."""
    write_times = shared.write_times
    oldest = write_times.now() - settings.memqcache_expire * 1_000_000_000 if settings.memqcache_expire else 0

    def limits(database: int, tables: tuple[int, ...] | None) -> tuple[int, int]:
        slots = tables and tuple(table % TABLE_SLOTS for table in tables)
        return write_times.written(database % DATABASE_SLOTS, slots), oldest

    return limits


def usage(shared: Shared, settings: Settings) -> CacheUsage:
    hits, misses, stores = (shared.inflight_writes.total(counter) for counter in (HITS, MISSES, STORES))
    ring = open_ring(shared, settings) if settings.memqcache_method == "shmem" else None
    if ring is None:
        return CacheUsage(hits, misses, stores)
    used_slots, entries, used, free = ring.survey(validity_limits(shared, settings))
    return CacheUsage(
        hits, misses, stores, ring.slots, used_slots, entries, used, free, max(0, ring.capacity - used - free)
    )
