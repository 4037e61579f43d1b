"""Which workers take new clients, and when one passes busy clients to another. No I/O.

One busy worker costs less for each query than several that are half idle: it finds more sockets ready at each
wake-up, and its pool has one queue. So clients are packed on as few workers as their load needs, in order of number.
"""

import random
from collections.abc import Sequence
from typing import NamedTuple

from greenpool.config import Config
from greenpool.ipc.workers import WorkerLoad

FULL = 0.75  # of a CPU. The load that each worker in use is meant to stay under
ROOMY = 0.6  # a worker is emptied only if the others would stay under this; the gap prevents flapping
_UNEVEN = 0.25
_SILENCE = 1_000_000_000  # nanoseconds without a report, after which a worker counts as stuck


class Move(NamedTuple):
    target: int
    share: float  # of the busy clients
    urgent: bool  # the worker is overloaded, where otherwise it is only being emptied


def packs(config: Config) -> bool:
    """Not where clients could not be moved once they became busy: with TLS, or in session mode."""
    modes = {config.settings.pool_mode, *(options.get("pool_mode") for options in config.pools.values())}
    modes.update(entry.pool_mode for entry in config.databases.values())
    return config.settings.client_placement == "packed" and not config.settings.ssl and "session" not in modes


def is_fit(load: WorkerLoad, now: int) -> bool:
    return not load.retiring and load.room > 0 and now - load.reported < _SILENCE


def in_use(serving: Sequence[WorkerLoad]) -> Sequence[WorkerLoad]:
    """`serving` are the fit workers, in order of number."""
    return _enough(serving, FULL)


def _enough(serving: Sequence[WorkerLoad], each: float) -> Sequence[WorkerLoad]:
    return serving[: int(sum(load.busy for load in serving) / each) + 1]


def move_for(me: WorkerLoad, serving: Sequence[WorkerLoad]) -> Move | None:
    if me.busy >= FULL:
        lighter = [load for load in in_use(serving) if me.busy - load.busy >= _UNEVEN]
        if lighter:
            target = random.choice(lighter)  # so that several overloaded workers do not all pick one
            return Move(target.index, (me.busy - target.busy) / (2 * me.busy), urgent=True)
    staying = _enough(serving, ROOMY)
    if me in staying:
        return None
    target = min(staying, key=lambda load: load.busy)
    return Move(target.index, 1.0, urgent=False)
