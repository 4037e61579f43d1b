"""PgBouncer's SHOW STATS, and Pgpool-II's SHOW POOL_CACHE."""

from collections.abc import Mapping

from greenpool.admin.tables.cells import Row, row
from greenpool.querycache.usage import Usage

Totals = Mapping[str, Mapping[str, int]]  # by database, then by counter

_COUNTERS = (
    *("server_assignment_count", "xact_count", "query_count", "received", "sent", "xact_time", "query_time"),
    *("wait_time", "client_parse_count", "server_parse_count", "bind_count"),
)
_TIME_PER = {"xact_time": "xact_count", "query_time": "query_count", "wait_time": "server_assignment_count"}
STATS = (
    "database",
    *(f"total_{name}" for name in _COUNTERS),
    *(f"avg_{name.replace('received', 'recv')}" for name in _COUNTERS),
)
POOL_CACHE = (
    *("num_cache_hits", "num_selects", "cache_hit_ratio", "num_hash_entries", "used_hash_entries"),
    *("num_cache_entries", "used_cache_entries_size", "free_cache_entries_size", "fragment_cache_entries_size"),
)


class Averages:
    """Rates over the time between the last two samples; all 0 until there are two."""

    def __init__(self, totals: Totals, now: float) -> None:
        self._older = self._newer = totals
        self._sampled = now
        self._seconds = 0.0

    def sample(self, totals: Totals, now: float) -> None:
        self._older, self._newer = self._newer, totals
        self._seconds, self._sampled = now - self._sampled, now

    def of(self, database: str, counter: str) -> int:
        """A count for each second, or a time in microseconds for each event."""
        if counter in _TIME_PER:
            return self._growth(database, counter) // max(self._growth(database, _TIME_PER[counter]), 1) // 1000
        return round(self._growth(database, counter) / self._seconds) if self._seconds > 0 else 0

    def _growth(self, database: str, counter: str) -> int:
        return self._newer.get(database, {}).get(counter, 0) - self._older.get(database, {}).get(counter, 0)


def stats(totals: Totals, averages: Averages) -> list[Row]:
    return [
        row(
            database,
            *(counts[name] // 1000 if name in _TIME_PER else counts[name] for name in _COUNTERS),
            *(averages.of(database, name) for name in _COUNTERS),
        )
        for database, counts in sorted(totals.items())
    ]


def pool_cache(use: Usage) -> list[Row]:
    """Pgpool-II's num_selects counts only the misses."""
    ratio = f"{use.hits / max(use.hits + use.misses, 1):.2f}"
    room = (use.slots, use.used_slots, use.entries, use.used_bytes, use.free_bytes, use.dead_bytes)
    return [row(use.hits, use.misses, ratio, *room)]
