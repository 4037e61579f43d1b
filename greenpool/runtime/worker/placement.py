"""Which workers take new clients, and when one passes busy clients to another. No I/O.

One busy worker costs less for each query than several that are half idle: it finds more sockets ready at each
wake-up, and its pool has one queue. So clients are packed on as few workers as their load needs, in order of number.

A client with TLS or in session mode cannot be moved once it has become busy. Where there may be such clients, a worker
also has a *quota*: that many of them bring the next worker into use, however idle they are.
"""

import random
from collections.abc import Sequence
from typing import NamedTuple

from greenpool.config import Config
from greenpool.ipc.workers import WorkerLoad

FULL = 0.75  # of a CPU. The load that each worker in use is meant to stay under
ROOMY = 0.6  # a worker is emptied only if the others would stay under this; the gap prevents flapping
_UNEVEN = 0.25
_QUOTAS = 1024  # of all CPUs together: the more CPUs there are to be left idle, the sooner the next is used
_LEAST_QUOTA = 16
_MANY_LEAVE, _TICKS_IN_A_ROW, _TURNOVER_LASTS = 8, 3, 5_000_000_000
_SILENCE = 1_000_000_000  # nanoseconds without a report, after which a worker counts as stuck


class Move(NamedTuple):
    target: int
    share: float  # of the busy clients
    urgent: bool  # the worker is overloaded, where otherwise it is only being emptied


class Turnover:
    """Whether clients come and go so fast that one worker's TLS handshakes would keep the next client waiting."""

    def __init__(self) -> None:
        self._left = self._streak = self._until = 0

    def is_high(self, left: int, now: int) -> bool:
        """Called at each tick, with how many clients have ever left. A crowd that leaves at once does not count."""
        self._streak = self._streak + 1 if left - self._left >= _MANY_LEAVE else 0
        self._left = left
        if self._streak >= _TICKS_IN_A_ROW:
            self._until = now + _TURNOVER_LASTS
        return now < self._until


def quota(config: Config, cpus: int) -> int | None:
    """None if all clients can be moved."""
    modes = {config.settings.pool_mode, *(options.get("pool_mode") for options in config.pools.values())}
    modes.update(entry.pool_mode for entry in config.databases.values())
    return max(_QUOTAS // cpus, _LEAST_QUOTA) if config.settings.ssl or "session" in modes else None


def is_fit(load: WorkerLoad, now: int) -> bool:
    return not load.retiring and load.room > 0 and now - load.reported < _SILENCE


def in_use(serving: Sequence[WorkerLoad], quota: int | None = None) -> Sequence[WorkerLoad]:
    """`serving` are the fit workers, in order of number."""
    return _enough(serving, FULL, quota)


def accepting(serving: Sequence[WorkerLoad], quota: int | None, handshakes: bool = False) -> Sequence[WorkerLoad]:
    """Those that take new clients. Clients that will have to stay go where there is room, if there is any."""
    used = in_use(serving, quota)
    if handshakes:  # one more shares them
        used = serving[: len(used) + 1]
    if quota is None:
        return used
    cool = [load for load in used if load.busy < FULL] or used
    return [load for load in cool if load.clients < quota] or cool


def _enough(serving: Sequence[WorkerLoad], each: float, quota: int | None) -> Sequence[WorkerLoad]:
    by_number = sum(load.clients for load in serving) // quota if quota else 0
    return serving[: max(int(sum(load.busy for load in serving) / each), by_number) + 1]


def move_for(me: WorkerLoad, serving: Sequence[WorkerLoad], quota: int | None = None) -> Move | None:
    if me.busy >= FULL:
        lighter = [load for load in in_use(serving, quota) if me.busy - load.busy >= _UNEVEN]
        if lighter:
            target = random.choice(lighter)  # so that several overloaded workers do not all pick one
            return Move(target.index, (me.busy - target.busy) / (2 * me.busy), urgent=True)
    staying = _enough(serving, ROOMY, quota)
    if me in staying:
        return None
    target = min(staying, key=lambda load: load.busy)
    return Move(target.index, 1.0, urgent=False)
