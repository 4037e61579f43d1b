"""Keeps the right children running: those that the settings and the load call for, or fewer and fewer on a stop."""

import logging
import time

from greenpool.config import Config, Settings
from greenpool.ipc.inbox import CONTROL
from greenpool.ipc.limits import MAX_WORKERS
from greenpool.runtime import system
from greenpool.runtime.supervisor.children import WATCHDOG, Children, Process
from greenpool.runtime.supervisor.resources import is_witness
from greenpool.runtime.supervisor.scaling import Scaler

log = logging.getLogger(__name__)


def worker_limit(settings: Settings) -> int:
    """Left to itself it takes at most half of the places, so that an online restart has room for both sets."""
    return settings.worker_processes or min(system.usable_cpus(), MAX_WORKERS // 2)


class WorkerManager:
    def __init__(self, children: Children, settings: Settings) -> None:
        self._children = children
        self._rows = children.resources.shared.workers
        self._scaler = Scaler(worker_limit(settings))
        self.wanted = 0

    def adjust(self, config: Config) -> bool:
        """Take the next steps. True if every child that should run is ready, and none waits to be replaced."""
        processes = self._children.processes
        singles = [] if is_witness(config.settings) else [CONTROL]
        if CONTROL in singles and CONTROL not in processes:
            self._children.spawn(CONTROL, config)
        if self._children.first and not all(address in processes and processes[address].ready for address in singles):
            return False  # the others start from the control process's first view of the cluster
        if config.settings.use_watchdog:
            singles.append(WATCHDOG)
            if WATCHDOG not in processes:
                self._children.spawn(WATCHDOG, config)
        if CONTROL in singles and not self._adjust_workers(config):
            return False
        if CONTROL in processes and processes[CONTROL].outdated:
            self._children.dismiss(processes[CONTROL], "smart")
            return False
        return all(address in processes and processes[address].ready for address in singles)

    def serving(self) -> list[Process]:
        """The workers that take new clients, or will when they are ready."""
        return [worker for worker in self._children.workers() if not self._rows.load(worker.address).retiring]

    def _adjust_workers(self, config: Config) -> bool:
        serving = self.serving()
        self._mark_worn_out(config.settings, serving)
        self._choose_number(config.settings, serving)
        current = [worker for worker in serving if not worker.outdated]
        for index in self._children.free_indexes()[: max(self.wanted - len(current), 0)]:
            self._children.spawn(index, config)
        if sum(worker.ready for worker in current) < self.wanted:
            return False
        # Only now, so that someone is always accepting.
        current.sort(key=lambda worker: self._rows.load(worker.address).clients, reverse=True)
        spare = [worker for worker in current[self.wanted :] if self._may_drain(worker)]
        for worker in spare + [worker for worker in serving if worker.outdated]:
            self._children.dismiss(worker, "retire")
        return True

    def _choose_number(self, settings: Settings, serving: list[Process]) -> None:
        clients = sum(load.clients + load.queued for load in self._rows.loads())
        # A worker that is still importing its modules is busy, but not with clients.
        loads = [self._rows.load(worker.address) for worker in serving if worker.ready]
        wanted = self._scaler.wanted(settings, [load for load in loads if load.clients], clients, time.monotonic())
        if self.wanted and wanted != self.wanted:
            log.info("going from %d to %d workers, with %d clients", self.wanted, wanted, clients)
        self.wanted = wanted

    def _mark_worn_out(self, settings: Settings, serving: list[Process]) -> None:
        if any(worker.outdated for worker in serving) or not self._children.free_indexes():
            return
        for worker in serving:
            reason = self._scaler.worn_out(settings, self._rows.load(worker.address), time.time())
            if reason and self._may_drain(worker):
                log.info("replacing %s: %s", worker, reason)
                worker.outdated = True
                return

    def _may_drain(self, worker: Process) -> bool:
        """A client that cannot move keeps its retired worker alive, so their number needs a bound."""
        draining = sum(load.retiring for load in self._rows.loads())
        room = min(self._scaler.most, (MAX_WORKERS - self._scaler.most) // 2)
        return draining < room or not self._rows.load(worker.address).clients

    def wind_down(self, mode: str) -> None:
        """Workers first: until they have gone, their clients need failover, the serving lease and the virtual IP."""
        workers = self._children.workers()
        for process in workers or list(self._children.processes.values()):
            self._children.dismiss(process, mode)
