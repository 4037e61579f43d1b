"""A worker's part in the placing of clients: it reports its load, and acts on everyone's."""

import os
import resource
import time

from greenpool.ipc.workers import WorkerLoad
from greenpool.pool.pool import SECOND
from greenpool.runtime import system
from greenpool.runtime.worker import placement
from greenpool.runtime.worker.accepting import ClientAcceptor
from greenpool.session.session import Clients
from greenpool.session.work import migration

_SETTLING = 4 * SECOND // 10  # for the loads to reflect a move
_AFTER_STEPPING_IN = 2 * SECOND  # after stepping in for a worker, until it would be known to be stuck
_MOVES_AT_ONCE = 256


class Placer:
    def __init__(self, clients: Clients, acceptor: ClientAcceptor, tick: float) -> None:
        self._clients, context = clients, clients.context
        self._context, self._acceptor, self._tick = context, acceptor, tick * SECOND
        self._last_tick, self._last_cpu = context.clock.now(), time.process_time()
        self._busy, self._cpus = 0.0, system.usable_cpus()
        self._in_reserve = False
        self._turnover = placement.Turnover()
        self._settled = 0  # no move before this time
        self._move_wanted_since = 0  # since when there has been reason for one
        self._own_descriptors = len(os.listdir("/proc/self/fd"))

    def tick(self, now: int) -> None:
        cpu = time.process_time()
        self._busy = (self._busy + (cpu - self._last_cpu) * SECOND / max(now - self._last_tick, self._tick)) / 2
        self._context.shared.workers.report(self._context.index, self._busy, self._room(), now)
        if self._in_reserve and not self._acceptor.in_reserve:
            self._settled = now + _AFTER_STEPPING_IN
        self._acceptor.in_reserve = self._in_reserve = self._place(now)
        self._last_tick, self._last_cpu = now, cpu

    def _room(self) -> int:
        """For more clients. A tenth of the descriptors is kept for logins and new server connections."""
        used = len(self._clients.sessions) + sum(len(pool.servers) for pool in self._context.active_pools())
        return resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 9 // 10 - self._own_descriptors - used

    def _place(self, now: int) -> bool:
        """Returns whether to leave new clients to the others."""
        context = self._context
        fit = {load.index: load for load in context.shared.workers.loads() if placement.is_fit(load, now)}
        packing = context.settings.client_placement == "packed" and not (context.stopping or context.retiring)
        if not packing or context.index not in fit:
            context.bound_for = None
            return packing and bool(fit)
        quota = placement.quota(context.config, self._cpus)
        if now > self._settled:
            context.bound_for = None
            self._consider_moving(fit, quota, now)
        left = context.shared.workers.served() - sum(load.clients for load in fit.values())
        handshakes = context.settings.ssl and self._turnover.is_high(left, now)
        return fit[context.index] not in placement.accepting(list(fit.values()), quota, handshakes)

    def _consider_moving(self, fit: dict[int, WorkerLoad], quota: int | None, now: int) -> None:
        """Clients go only to a worker that has shown signs of life since they were first meant to go."""
        me = fit[self._context.index]
        move = placement.move_for(me, list(fit.values()), quota) if me.clients else None
        if move is None:
            self._move_wanted_since = 0
        elif not self._move_wanted_since:
            self._move_wanted_since = now
        elif (target := fit[move.target]).reported > self._move_wanted_since:
            most = min(_MOVES_AT_ONCE, target.room // len(fit))  # the others may send some too
            migration.divert(self._clients, *move, most=most, since=self._last_tick)
            self._move_wanted_since, self._settled = 0, now + _SETTLING
