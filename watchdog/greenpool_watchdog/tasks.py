"""Greenlets that must not die unnoticed."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import gevent

from greenpool_watchdog import clock


@contextmanager
def running(parts: Iterable[Callable[[], None]]) -> Iterator[None]:
    """An error in any part is raised in the block: a lease must not outlive the task that keeps it."""
    tasks = [gevent.spawn(_guarded, part, gevent.getcurrent()) for part in parts]
    try:
        yield
    finally:
        gevent.killall(tasks)


def _guarded(part: Callable[[], None], main: Any) -> None:
    try:
        part()
    except Exception as error:
        gevent.kill(main, error)


def wait_for(condition: Callable[[], bool], timeout: float = math.inf) -> None:
    deadline = clock.now() + timeout
    while not condition() and clock.now() < deadline:
        gevent.sleep(0.005)
