"""PgBouncer's SHOW STATS and its variants, and Pgpool-II's SHOW POOL_CACHE."""

from collections.abc import Collection, Mapping

from greenpool.admin.tables.cells import Row, row
from greenpool.querycache.usage import CacheUsage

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
STATS_HALF = ("database", *(f"bytes_{name}" if name in ("received", "sent") else name for name in _COUNTERS))
_IN_TOTALS = {  # the counters that SHOW TOTALS names otherwise
    "received": "client_bytes",
    "sent": "server_bytes",
    **{name: f"ps_{name}" for name in ("client_parse_count", "server_parse_count", "bind_count")},
}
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

    def of(self, databases: Collection[str]) -> dict[str, int]:
        """Over these together: counts for each second, and times in microseconds for each event."""
        newer, older = _summed(self._newer, databases), _summed(self._older, databases)
        growth = {name: newer[name] - older[name] for name in _COUNTERS}

        def average(name: str) -> int:
            if name in _TIME_PER:
                return growth[name] // max(growth[_TIME_PER[name]], 1) // 1000
            return round(growth[name] / self._seconds) if self._seconds > 0 else 0

        return {name: average(name) for name in _COUNTERS}


def _summed(totals: Totals, databases: Collection[str]) -> dict[str, int]:
    parts = [totals[database] for database in databases if database in totals]
    return {name: sum(part[name] for part in parts) for name in _COUNTERS}


def _since_start(counts: Mapping[str, int]) -> list[int]:
    return [counts[name] // 1000 if name in _TIME_PER else counts[name] for name in _COUNTERS]


def stats(totals: Totals, averages: Averages) -> list[Row]:
    return [
        row(database, *_since_start(totals[database]), *averages.of([database]).values()) for database in sorted(totals)
    ]


def stats_totals(totals: Totals) -> list[Row]:
    return [row(database, *_since_start(totals[database])) for database in sorted(totals)]


def stats_averages(totals: Totals, averages: Averages) -> list[Row]:
    return [row(database, *averages.of([database]).values()) for database in sorted(totals)]


def grand_totals(totals: Totals, averages: Averages) -> list[Row]:
    names = [f"{kind}_{_IN_TOTALS.get(name, name)}" for kind in ("total", "avg") for name in _COUNTERS]
    values = *_since_start(_summed(totals, totals)), *averages.of(totals).values()
    return [row(*pair) for pair in zip(names, values, strict=True)]


def pool_cache(use: CacheUsage) -> list[Row]:
    """Pgpool-II's num_selects counts only the misses."""
    ratio = f"{use.hits / max(use.hits + use.misses, 1):.2f}"
    room = (use.slots, use.used_slots, use.entries, use.used_bytes, use.free_bytes, use.dead_bytes)
    return [row(use.hits, use.misses, ratio, *room)]
