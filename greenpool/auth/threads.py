"""Threads for work that would otherwise hold up every session of a worker."""

from collections.abc import Callable
from typing import TypeVar, cast

from gevent.lock import BoundedSemaphore
from gevent.threadpool import ThreadPool

T = TypeVar("T")


class Lane:
    """Threads for one kind of work, so that a queue for it delays neither DNS nor the other kinds."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._pool: ThreadPool | None = None
        self._turns = BoundedSemaphore(threads)

    def run(self, work: Callable[[], T]) -> T:
        """The work must not raise. A caller that times out while it queues leaves nothing behind."""
        if self._pool is None:
            self._pool = ThreadPool(self._threads)
        with self._turns:
            return cast(T, self._pool.spawn(work).get())
