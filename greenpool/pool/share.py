"""Who competes for a pool's connections: groups of clients, each with a queue of its own."""

import heapq
from collections import deque
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from greenpool.config.classes import DEFAULT_CLASS, ServiceClass
from greenpool.ipc.usage import Standing, Usage

_LEAST_CHARGE = 5_000_000  # nanoseconds of connection time that are worth a write to shared memory
_since = attrgetter("since")


class Group:
    """The clients of one user, database and application, in one worker."""

    def __init__(self, user: str, database: str, application: str, service_class: ServiceClass) -> None:
        self.user, self.database, self.application = user, database, application
        self.assign(service_class)

    def assign(self, service_class: ServiceClass) -> None:
        self.service_class = service_class
        self.has_rate = service_class.rate > 0


NO_GROUP = Group("", "", "", DEFAULT_CLASS)  # greenpool's own work, such as auth_query
OWN_WORK = ""  # in place of a class's name for that group, so that the default class's maximum does not hold it up


class Share(Standing):
    """A group's part in one pool of one worker."""

    def __init__(self, group: Group, usage: Usage, now: int) -> None:
        Standing.__init__(self)
        self.group = group
        self.queue: deque[Any] = deque()
        self.entry = -1  # its place in the shared queue
        self.gated = 0  # the limit by which the classes' rules hold it back, as last seen
        self.room = 0  # and how many more connections they allow its class
        self.served = 0  # when one of its waiters last got a connection
        self.released = 0  # when it last gave one back
        self.eager = False  # it last asked again straight after that
        self.made = now
        self.assignments = self.connection_time = self.wait_time = 0  # since it was made
        self._usage = usage
        self._uncharged = 0
        self._counted = self._charged = now

    def hold(self, change: int, now: int) -> int:
        """It has one connection more or fewer from now on."""
        if now > self._counted:
            self._uncharged += self.held * (now - self._counted)
            self._counted = now
        self.held += change
        return 0

    def charge(self, now: int, interval: int) -> int:
        """Tell all workers of the time that it has had, running statements included. With no interval, of all of it."""
        if now - self._charged < interval:
            return 0
        self.hold(0, now)
        if self._uncharged > (_LEAST_CHARGE if interval else 0):
            self._usage.charge(self, self._uncharged, now)
            self.connection_time += self._uncharged
            self._uncharged, self._charged = 0, now
        return 0


class Waiters:
    """All who wait at a pool. They are listed in order of arrival, which is not the order of their turns."""

    def __init__(self) -> None:
        self.shares: list[Share] = []  # those that have a waiter
        self.count = 0

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        queues = [share.queue for share in self.shares]
        return iter(queues[0] if len(queues) == 1 else heapq.merge(*queues, key=_since))

    @property
    def since(self) -> int:
        """When the oldest came; 0 if there is none."""
        return min(map(_since, self.shares), default=0)

    def add(self, share: Share, waiter: Any) -> int:
        if not share.count:
            self.shares.append(share)
        share.queue.append(waiter)
        share.count += 1
        self.count += 1
        return 0

    def pop(self, share: Share) -> Any:
        self._count_out(share)
        return share.queue.popleft()

    def share_with(self, waiter: Any) -> Share | None:
        for share in self.shares:
            if waiter in share.queue:
                return share
        return None

    def remove(self, share: Share, waiter: Any) -> None:
        share.queue.remove(waiter)
        self._count_out(share)

    def _count_out(self, share: Share) -> int:
        share.count -= 1
        self.count -= 1
        if not share.count:
            self.shares.remove(share)
        return 0

    def of_class(self, service_class: int) -> int:
        count = 0
        for share in self.shares:
            if share.service_class == service_class:
                count += share.count
        return count
