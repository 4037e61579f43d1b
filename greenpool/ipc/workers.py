"""A row for each worker: whether it lives, and how loaded it is. The rows also keep the limit on clients."""

import time
from dataclasses import dataclass

from greenpool.ipc.limits import MAX_WORKERS
from greenpool.native.atomic_array import AtomicArray

(
    _PID,
    _STARTED,
    _RETIRING,
    _CLIENTS,
    _CHILDREN,
    _SERVED,
    _QUEUED,
    _QUEUED_SINCE,
    _BUSY,
    _ACTIVE,
    _ROOM,
    _REPORTED,
) = range(12)
_ROW = 16
_ROWS_USED = MAX_WORKERS * _ROW
BYTES = 8 * (_ROWS_USED + 8)


@dataclass(frozen=True, slots=True)
class WorkerLoad:
    index: int
    pid: int
    started: float  # Unix time
    retiring: bool
    clients: int  # logged in, or about to be
    queued: int  # waiting for one of num_init_children
    served: int  # clients since this process started
    busy: float  # the share of its time that it has lately spent on a CPU
    last_active: float  # Unix time at which it last had a client
    room: int = 0  # for how many more clients it has descriptors
    reported: int = 0  # when it last said so, on the shared clock


class Workers:
    def __init__(self, memory: memoryview) -> None:
        self._words = AtomicArray(memory)

    def started(self, index: int, pid: int) -> None:
        self._words.raise_to(_ROWS_USED, index + 1)
        self._words.put(index * _ROW + _STARTED, int(time.time()))
        self.report(index, 0.0, 1, self._words.now())  # so that those who boot sooner leave the clients to it
        self._words.put(index * _ROW + _PID, pid)

    def retire(self, index: int) -> None:
        self._words.put(index * _ROW + _RETIRING, 1)

    def ended(self, index: int) -> None:
        for column in range(_ROW):
            self._words.put(index * _ROW + column, 0)

    def rows_used(self) -> int:
        """One more than the highest index that a worker has ever had."""
        return self._words.get(_ROWS_USED)

    def live(self) -> list[int]:
        return [index for index in range(self.rows_used()) if self._words.get(index * _ROW + _PID)]

    def load(self, index: int) -> WorkerLoad:
        row = [self._words.get(index * _ROW + column) for column in range(_ROW)]
        return WorkerLoad(
            index=index,
            pid=row[_PID],
            started=row[_STARTED],
            retiring=bool(row[_RETIRING]),
            clients=row[_CLIENTS],
            queued=row[_QUEUED],
            served=row[_SERVED],
            busy=row[_BUSY] / 1000,
            last_active=row[_ACTIVE],
            room=row[_ROOM],
            reported=row[_REPORTED],
        )

    def loads(self) -> list[WorkerLoad]:
        return [self.load(index) for index in self.live()]

    def report(self, index: int, busy: float, room: int, now: int) -> None:
        self._words.put(index * _ROW + _ROOM, room)
        self._words.put(index * _ROW + _REPORTED, now)
        self._words.put(index * _ROW + _BUSY, round(busy * 1000))
        if self._words.get(index * _ROW + _CLIENTS):
            self._words.put(index * _ROW + _ACTIVE, int(time.time()))

    def admit(self, index: int, takes_child: bool, limit: int | None) -> bool:
        """Count one more client, unless that passes the limit. Those that take one of num_init_children count apart.

        The count comes before the look at the others' rows, so two workers can never both take the last place.
        """
        self._count(index, takes_child, 1)
        children = self._total(_CHILDREN)
        if limit is not None and (children if takes_child else self._total(_CLIENTS) - children) > limit:
            self._count(index, takes_child, -1)
            return False
        self._words.tally(index * _ROW + _SERVED, 1)
        self._words.put(index * _ROW + _ACTIVE, int(time.time()))
        return True

    def dismiss(self, index: int, takes_child: bool) -> None:
        self._count(index, takes_child, -1)

    def pass_on(self, index: int) -> None:
        """A client is about to go to another worker, which counts it as served."""
        self._words.tally(index * _ROW + _SERVED, -1)

    def served(self) -> int:
        return self._total(_SERVED)

    def queue(self, index: int, clients: int, since: int) -> None:
        """Say how many clients wait here for one of num_init_children, and since when the first does (0 for none)."""
        self._words.put(index * _ROW + _QUEUED, clients)
        self._words.put(index * _ROW + _QUEUED_SINCE, since)

    def first_in_queue(self) -> int | None:
        """The worker whose client has waited longest for one of num_init_children."""
        times = [(self._words.get(index * _ROW + _QUEUED_SINCE), index) for index in range(self.rows_used())]
        return min((pair for pair in times if pair[0]), default=(0, None))[1]

    def _count(self, index: int, takes_child: bool, amount: int) -> None:
        self._words.add(index * _ROW + _CLIENTS, amount)
        if takes_child:
            self._words.add(index * _ROW + _CHILDREN, amount)

    def _total(self, column: int) -> int:
        return self._words.total(column, _ROW, self.rows_used())
