"""Adds up the workers' rows of the statement statistics. Any process may do so, without asking the workers."""

import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, TypeVar

from greenpool.ipc import statistics as layout
from greenpool.ipc.limits import MAX_WORKERS
from greenpool.ipc.statistics import ROW_WORDS, Description, Statistics
from greenpool.sql.statement_shape import format_id

T = TypeVar("T")

_ROWS_AT_ONCE = 200
_MILLISECOND = 1e6


@dataclass(frozen=True, slots=True)
class StatementTotals:
    id: str  # empty, like the three names, in the row that others were folded into
    database: str
    user: str
    application: str
    calls: int
    total_ms: float
    wait_ms: float
    mean_ms: float
    median_ms: float
    p99_ms: float
    max_ms: float
    rows: int
    errors: int
    standby_share: float
    cache_share: float
    statement: str


class _Row(NamedTuple):
    worker: int
    number: int
    words: memoryview


def read(
    statistics: Statistics, limit: int | None = None, viewer: tuple[str, str] | None = None, order: int = layout.TIME
) -> list[StatementTotals]:
    """By the word `order` of their rows, the greatest first. `viewer` is a database and a user: only their rows."""
    rows: dict[int, list[_Row]] = {}
    ranks = Counter[int]()
    only = None if viewer is None else statistics.number_for(*viewer)
    for row in _politely(_all_rows(statistics)):
        if only is None or row.words[layout.VIEWER] == only:
            rows.setdefault(key := row.words[layout.KEY], []).append(row)
            ranks[key] += row.words[order]
    found: list[StatementTotals] = []
    for key, _ in _politely(ranks.most_common()):
        if len(found) == limit:
            break
        descriptions = (statistics.description(row.worker, row.number, key) for row in rows[key])
        if any(row.words[layout.CALLS] for row in rows[key]) and (
            description := next(filter(None, descriptions), None)
        ):
            found.append(_totals(description, [row.words for row in rows[key]]))
    return found


def text_of(statistics: Statistics, shape_id: str) -> str | None:
    """None if no statement of that shape is counted."""
    for row in _politely(_all_rows(statistics)):
        description = statistics.description(row.worker, row.number, row.words[layout.KEY])
        if description and description.number and format_id(description.number) == shape_id:
            return description.statement
    return None


def _all_rows(statistics: Statistics) -> Iterator[_Row]:
    for worker in range(MAX_WORKERS):
        if statistics.rows_used(worker):
            words = statistics.rows(worker)
            for start in range(0, len(words), ROW_WORDS):
                if words[start + layout.KEY]:
                    yield _Row(worker, start // ROW_WORDS, words[start : start + ROW_WORDS])


def _politely(items: Iterable[T]) -> Iterator[T]:
    """The process has clients to serve, or nodes to check. In a child, time.sleep is gevent's."""
    for count, item in enumerate(items, 1):
        if count % _ROWS_AT_ONCE == 0:
            time.sleep(0.0001)
        yield item


def _totals(description: Description, parts: Sequence[memoryview]) -> StatementTotals:
    words = parts[0].tolist() if len(parts) == 1 else list(map(sum, zip(*parts, strict=True)))
    least = min((part[layout.LEAST] - 1 for part in parts if part[layout.LEAST]), default=0)
    most = max(part[layout.MOST] for part in parts)
    calls, running = words[layout.CALLS], list(accumulate(words[layout.FIRST_BUCKET :]))
    return StatementTotals(
        id=format_id(description.number) if description.number else "",
        database=description.database,
        user=description.user,
        application=description.application,
        calls=calls,
        total_ms=_milliseconds(words[layout.TIME]),
        wait_ms=_milliseconds(words[layout.WAITED]),
        mean_ms=_milliseconds(words[layout.TIME] / max(running[-1], 1)),
        median_ms=_milliseconds(_percentile(running, 0.5, least, most)),
        p99_ms=_milliseconds(_percentile(running, 0.99, least, most)),
        max_ms=_milliseconds(most),
        rows=words[layout.ROWS],
        errors=words[layout.ERRORS],
        standby_share=round(words[layout.STANDBY] / calls, 3),
        cache_share=round(words[layout.CACHED] / calls, 3),
        statement=description.statement,
    )


def _percentile(running: Sequence[int], share: float, least: int, most: int) -> float:
    """`running` has the number of calls up to the end of each bucket. Those in one bucket are taken to lie evenly."""
    if not running[-1]:
        return 0.0
    rank = share * running[-1]
    bucket = bisect_left(running, rank)
    before = running[bucket - 1] if bucket else 0
    low, high = layout.bucket_bounds(bucket)
    low, high = max(low, least), most if bucket == layout.BUCKETS - 1 else min(high, most)
    return low + (high - low) * (rank - before) / (running[bucket] - before)


def _milliseconds(nanoseconds: float) -> float:
    return round(nanoseconds / _MILLISECOND, 3)
