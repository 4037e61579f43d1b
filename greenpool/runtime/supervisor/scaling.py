"""How many workers there should be, and which are worn out. No I/O.

Pgpool has a process for each client; one of our workers stands for many. So its parameters are read in *seats*:
each of the `worker_processes` workers has an equal share of num_init_children, and an empty seat is a spare child.
"""

import math
from collections.abc import Sequence

from greenpool.config import Settings
from greenpool.ipc.workers import WorkerLoad

BUSY = 0.75  # the workers' mean share of a CPU at which another is added
QUIET = 0.5  # and the share that those left must stay under for one to be spare
PATIENCE = {"aggressive": 3.0, "gentle": 30.0, "lazy": 300.0}  # seconds for which a worker must have been spare


class Scaler:
    def __init__(self, most: int) -> None:
        self.most = most
        self._wanted = 0
        self._spare_since: float | None = None

    def wanted(self, settings: Settings, serving: Sequence[WorkerLoad], clients: int, now: float) -> int:
        """`serving` leaves out the retiring workers, whose clients `clients` still counts."""
        if settings.process_management_mode != "dynamic":
            self._wanted = self.most
            return self.most
        busy = sum(load.busy for load in serving)
        seats = self._seats(settings)
        needed = max(math.ceil((clients + settings.min_spare_children) / seats), math.ceil(busy / BUSY))
        self._wanted = max(self._wanted, min(needed, self.most))
        # No fewer than load asks for, nor than leave max_spare_children; the gap to `needed` prevents flapping.
        enough = max(needed, math.ceil(busy / QUIET), (clients + settings.max_spare_children) // seats)
        if enough >= self._wanted:
            self._spare_since = None
        elif self._spare_since is None:
            self._spare_since = now
        elif now - self._spare_since >= PATIENCE[settings.process_management_strategy]:
            self._wanted = enough if settings.process_management_strategy == "aggressive" else self._wanted - 1
            self._spare_since = None
        return self._wanted

    def worn_out(self, settings: Settings, load: WorkerLoad, unix_time: float) -> str | None:
        """Why this worker is due to be replaced, if it is."""
        # Only clients who have left count. Those handed on by a retiring worker would wear out the next at once.
        finished = load.served - load.clients
        if 0 < settings.child_max_connections * self._seats(settings) <= finished:
            return f"it has served {finished} clients (child_max_connections)"
        # last_active is in whole seconds.
        if load.served and not load.clients and 0 < settings.child_life_time < unix_time - load.last_active - 1:
            return f"it has had no client for {settings.child_life_time} s (child_life_time)"
        return None

    def _seats(self, settings: Settings) -> int:
        return math.ceil(settings.num_init_children / self.most)
