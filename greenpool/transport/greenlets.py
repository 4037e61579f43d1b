"""Greenlets that are used again. Python maps a stack for each new one, which costs more than a short task does."""

from collections.abc import Callable

import gevent
from greenlet import greenlet

_MOST_IDLE = 16


class GreenletPool:
    def __init__(self) -> None:
        self._hub = gevent.get_hub()
        self._idle: list[greenlet] = []
        self._task: Callable[[], None] | None = None

    def run(self, task: Callable[[], None]) -> None:
        """Only for the hub to call. It returns when the task first waits, or has ended."""
        self._task = task
        (self._idle.pop() if self._idle else greenlet(self._work, self._hub)).switch()

    def _work(self) -> None:
        while True:
            self._take()()
            if len(self._idle) >= _MOST_IDLE:
                return
            self._idle.append(gevent.getcurrent())
            while self._task is None:
                self._hub.switch()

    def _take(self) -> Callable[[], None]:
        task, self._task = self._task, None
        assert task is not None
        return task
