"""What all the pools of one worker and cluster share."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gevent

from greenpool.config import Config
from greenpool.ipc.bus import CONTROL, Bus, BusError
from greenpool.ipc.memory import Shared
from greenpool.pool.alignment import Values
from greenpool.pool.budget_queue import BudgetQueue
from greenpool.pool.connect import PoolKey
from greenpool.pool.server import Server
from greenpool.transport.channel import Loop

_REPORT_INTERVAL = 200_000_000  # nanoseconds between reports of the same trouble with a node
_FIRST_READING = 3_000_000_000  # how long connections to a standby wait for its settings to be read


class PoolContext:
    def __init__(
        self,
        config: Config,
        shared: Shared,
        bus: Bus,
        index: int,
        loop: Loop,
        budget_queue: BudgetQueue,
        check_versions: Callable[[Server], None],
    ) -> None:
        self.config = config
        self.shared = shared
        self.bus = bus
        self.index = index
        self.loop = loop
        self.check_versions = check_versions  # takes a connection, and releases it again once that is done
        self.paused = shared.paused()
        self.stale_before = 0
        self.warned: dict[str, int] = {}  # when each kind of refusal by a server was last logged
        self.active: set[Any] = set()  # the pools with connections or waiters; others last while a session has them
        self.budget_queue = budget_queue  # which all clusters share
        self._reported: dict[tuple[int, str], int] = {}
        self._awaited_since: dict[int, int] = {}

    @property
    def has_physical_standbys(self) -> bool:
        return self.config.settings.backend_clustering_mode not in ("logical_replication", "slony")

    def is_paused(self, database: str) -> bool:
        return None in self.paused or database in self.paused

    def primary_values(self, key: PoolKey) -> Values:
        """The primary's settings that this pool's connections must have. On the primary itself there are none."""
        raise NotImplementedError

    def await_settings(self, node: int) -> None:
        """Just after a start, the control process has yet to compare a standby's settings with the primary's."""
        while True:
            view, now = self.shared.view.read(), self.shared.clock.now()
            primary = view.node(view.primary)
            watched = self.config.settings.load_balance_mode and view.balancing and primary and primary.usable
            if not watched or node == view.primary or node in dict(view.settings.digests):
                return
            if now > self._awaited_since.setdefault(node, now) + _FIRST_READING:
                return
            gevent.sleep(0.01)

    def report(self, node: int, kind: str, text: str) -> None:
        """Tell the control process, which checks the node before it acts."""
        if kind != "connect" and self.config.settings.memory_cache_enabled and node == self.shared.view.read().primary:
            self.shared.write_times.stamp_everything()  # after a crash it comes back without its asynchronous commits
        now = self.shared.clock.now()
        if now - self._reported.get((node, kind), 0) > _REPORT_INTERVAL:
            self._reported[node, kind] = now
            with suppress(BusError):
                self.bus.cast(CONTROL, "node_error", self.config.cluster, node, kind, text)

    def note_answer(self, node: int) -> None:
        """The node has taken a connection, so its next trouble is news, however soon it comes."""
        for key in [key for key in self._reported if key[0] == node]:
            del self._reported[key]

    def offer_idle(self) -> None:
        """Give idle connections, the longest unused first, to the pools that wait for the budget."""
        now = self.shared.clock.now()
        idle = [server for pool in self.active for server in pool.idle]
        for server in sorted(idle, key=lambda server: server.used):
            server.pool.offer(server, now)
