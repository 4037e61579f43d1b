"""What one worker knows of the classes and of the limits on statements."""

from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakValueDictionary

from greenpool.config.classes import Classes, class_of
from greenpool.ipc.fairness import Fairness
from greenpool.ipc.statement_limits import StatementLimit
from greenpool.pool.share import Group
from greenpool.sql.statement_shape import format_id

_NAME_LENGTH = 63  # PostgreSQL cuts application_name there


class InLine(NamedTuple):
    """A statement that waits for a place under its limit."""

    since: int
    wake: Callable[[], None]


class WorkerClasses:
    def __init__(self, classes: Classes, fairness: Fairness, worker: int, limits: dict[str, StatementLimit]) -> None:
        """It keeps `limits` up to date, by the shapes' ids."""
        self.counters, self.shared_limits = fairness.classes, fairness.statement_limits
        self.limits = limits
        self.delayed = Counter[str]()  # for each class, the statements that now wait for a rate or for a place
        self._classes, self._worker = classes, worker
        self._groups = WeakValueDictionary[tuple[str, str, str], Group]()
        self._lines: dict[int, deque[InLine]] = {}  # by the limit's row
        self._version = 0
        self.follow_limits()

    def group(self, user: str, database: str, application: str) -> Group:
        """`user` and `database` are as the client gave them."""
        names = user, database, application[:_NAME_LENGTH]
        group = self._groups.get(names)
        if group is None:
            group = self._groups[names] = Group(*names, class_of(self._classes, *names))
        return group

    def reconfigure(self, classes: Classes) -> None:
        self._classes = classes
        for names, group in self._groups.items():
            group.assign(class_of(classes, *names))

    def follow_limits(self) -> bool:
        """Returns whether they have changed."""
        version = self.shared_limits.version()
        if version == self._version:
            return False
        self._version = version
        self.limits.clear()
        self.limits.update({format_id(limit.shape): limit for limit in self.shared_limits.in_force()})
        return True

    # Places under a limit on concurrency

    def enter(self, limit: StatementLimit, now: int, waiter: InLine | None = None) -> bool:
        """Take a place, if one is free and nobody has waited longer for it."""
        line = self._lines.get(limit.row)
        if line and line[0] is not waiter:
            return False
        return self.shared_limits.enter(limit, self._worker, waiter.since if waiter else now)

    def leave(self, row: int) -> None:
        self.shared_limits.leave(row, self._worker)
        if line := self._lines.get(row):
            line[0].wake()

    def join_line(self, row: int, waiter: InLine) -> None:
        line = self._lines.setdefault(row, deque())
        line.append(waiter)
        self.shared_limits.set_waiting(row, self._worker, line[0].since)

    def is_first(self, row: int, waiter: InLine) -> bool:
        return self._lines[row][0] is waiter

    def leave_line(self, row: int, waiter: InLine) -> None:
        line = self._lines[row]
        line.remove(waiter)
        self.shared_limits.set_waiting(row, self._worker, line[0].since if line else 0)
        if line:
            line[0].wake()
        else:
            del self._lines[row]
