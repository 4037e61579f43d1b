"""The reports that the status page shows as tables. Each is kept for a while, however many people look."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Generic, TypeVar

import gevent.lock

from greenpool.admin.tables.classes import class_rows, limit_rows
from greenpool.admin.tables.listeners import take_channels
from greenpool.cluster.context import ClusterContext
from greenpool.ipc import statement_totals

T = TypeVar("T")

_STATEMENTS, _CHANNELS = 10, 100
_NO_TEXT = {"id": None, "statement": None}  # the id is a hash of the text, by which a guess could be tested
_SHORTEST_KEEP, _LONGEST_KEEP = 0.25, 10.0
_REST = 20  # times as long as the report took to make


class Kept(Generic[T]):
    def __init__(self, make: Callable[[], T]) -> None:
        self._make, self._making, self._due = make, gevent.lock.Semaphore(), 0.0
        self._value: T

    def get(self) -> T:
        with self._making:
            if (began := time.monotonic()) >= self._due:
                self._value, now = self._make(), time.monotonic()
                self._due = now + min(max(_REST * (now - began), _SHORTEST_KEEP), _LONGEST_KEEP)
        return self._value


class Cards:
    def __init__(self, cluster: ClusterContext) -> None:
        self._cluster = cluster
        self._statements = Kept(lambda: statement_totals.read(cluster.shared.statistics, limit=_STATEMENTS))
        self._channels = Kept(lambda: take_channels(cluster.bus))
        self.classes = Kept(lambda: class_rows(cluster.bus, cluster.shared, cluster.config))
        self._limits = Kept(lambda: limit_rows(cluster.shared))

    def statement_limits(self, with_text: bool) -> list[dict[str, Any]]:
        """Their ids are no secret: the events have them."""
        return [limit | ({} if with_text else {"statement": None}) for limit in self._limits.get()]

    def listeners(self, with_text: bool) -> dict[str, Any]:
        """The longest queues first. A channel's name is part of a statement's text."""
        channels = sorted(self._channels.get(), key=lambda channel: -channel.longest_queue_bytes)
        hidden = {} if with_text else {"channel": None}
        return {
            "channels": [asdict(channel) | hidden for channel in channels[:_CHANNELS]],
            "omitted": max(len(channels) - _CHANNELS, 0),
        }

    def statements(self, with_text: bool) -> dict[str, Any]:
        hidden = {} if with_text else _NO_TEXT
        return {
            "since": self._cluster.shared.statistics.since,
            "top": [asdict(totals) | hidden for totals in self._statements.get()],
        }
