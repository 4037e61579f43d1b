"""Who does the sleeping: gevent's hub, or the relay.

The relay's sockets are in an epoll set of their own. While traffic is light, that set is one of the hub's descriptors,
and a wake-up passes through both. While it is dense the two change places: the relay sleeps, the hub's set is one of
its descriptors, and the hub takes a turn whenever it has work, and every 8 ms for its timers.
"""

import os
from typing import Any

from gevent import get_hub

from greenpool.native.poller import Poller

_ROUNDS = 8  # turns in a row, while the hub does the sleeping
_DENSE = 200  # wake-ups in a period
_PERIOD = 500_000_000  # changing places takes time for each socket, so it is decided only this often
_STINT = 8_000_000  # between the hub's turns
# Milliseconds. A timer is late by at most this and a stint. A shorter sleep would end before the kernel's next tick,
# and setting the hardware's timer for that costs as much as all this saves.
_SLEEP = 8
_EARLY_DESCRIPTORS = 128


def _is_epoll(fd: int) -> bool:
    try:
        return os.readlink(f"/proc/self/fd/{fd}") == "anon_inode:[eventpoll]"
    except OSError:
        return False


class Pacer:
    def __init__(self) -> None:
        self._poller = Poller()
        self.yield_soon = False  # a greenlet has been given work, or has run
        self.leads = False  # the relay does the sleeping
        self._hub_loop: Any = get_hub().loop
        self._found: int | None = None
        self._wakes = self._period_ends = 0
        self._has_led = False
        self._watchers: list[Any] = []
        self._follow()

    def _serve(self, count: int) -> int:
        """Act on the poller's events. One for a descriptor that is not its own is the hub's."""
        raise NotImplementedError

    def _follow(self) -> None:
        self._replace_watchers([(self._hub_loop.io(self._poller.fd, 1), self._poll)])
        self.leads = False

    def hub_set(self) -> int | None:
        """The descriptor of the hub's epoll set. Debian's gevent does not tell, so there it is the only other one."""
        loop = self._hub_loop
        if "libev" not in type(loop).__module__ or loop.backend != "epoll":
            return None
        if loop.fileno() is not None:
            return int(loop.fileno())
        if self._found is None or not _is_epoll(self._found):
            others = [fd for fd in range(_EARLY_DESCRIPTORS) if fd != self._poller.fd and _is_epoll(fd)]
            self._found = others[0] if len(others) == 1 else None
        return self._found

    def _take_the_lead(self, hub_set: int) -> None:
        # An idle watcher runs only in a turn in which the hub has done nothing else, so nothing is waiting for the
        # next. The check watcher runs in every turn, after it.
        loop = self._hub_loop
        self._replace_watchers([(loop.idle(priority=-1), self._lead), (loop.check(priority=-2), self._keep_up)])
        try:
            self._poller.enclose(hub_set)
        except OSError:
            self._follow()
        else:
            self.leads = True

    def _replace_watchers(self, wanted: list[tuple[Any, Any]]) -> None:
        for watcher in self._watchers:
            watcher.stop()
            watcher.close()
        self._watchers = []
        for watcher, callback in wanted:
            watcher.start(callback)
            self._watchers.append(watcher)

    def _review(self, now: int) -> int:
        dense = self._wakes >= _DENSE and now < self._period_ends + _PERIOD
        self._wakes, self._period_ends = 0, now + _PERIOD
        hub_set = self.hub_set() if dense or self.leads else None
        if self.leads and hub_set is not None:
            self._poller.release(hub_set)
        if dense and hub_set is not None:
            self._take_the_lead(hub_set)  # again, too: libev now and then makes its set anew
        elif self.leads:
            self._follow()
        return 0

    def _poll(self) -> int:
        self.yield_soon = False
        for _round in range(_ROUNDS):
            count = self._poller.wait(0)
            if count == 0:
                break
            self._wakes += 1
            self._serve(count)
            if self.yield_soon:
                break
        now = self._poller.now()
        return self._review(now) if now > self._period_ends else 0

    def _keep_up(self) -> int:
        has_led, self._has_led = self._has_led, False
        return 0 if has_led else self._poll()

    def _lead(self) -> int:
        self._has_led, self.yield_soon = True, False
        now = self._poller.now()
        until, callbacks = now + _STINT, self._hub_loop._callbacks
        while now < until and not self.yield_soon and not callbacks:
            count = self._poller.wait(_SLEEP)
            if count:
                self._wakes += 1
                self._serve(count)
            now = self._poller.now()
        return self._review(now) if now > self._period_ends else 0
