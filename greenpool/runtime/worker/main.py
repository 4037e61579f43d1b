"""A worker process: takes clients, answers the other processes, and keeps house."""

import gc
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import gevent
from gevent.event import Event

from greenpool.admin.sql import Console
from greenpool.config import Config
from greenpool.config.databases import DEFAULT_CLUSTER
from greenpool.ipc.inbox import close_all
from greenpool.pool.pool import SECOND
from greenpool.pool.trimming import trim
from greenpool.runtime.child import Child
from greenpool.runtime.worker.accepting import ClientAcceptor
from greenpool.runtime.worker.address_clients import AddressClients
from greenpool.runtime.worker.placer import Placer
from greenpool.session import (
    activity,
    cancel,
    class_census,
    connection_list,
    factory,
    holders,
    kill,
    listener_list,
    pause,
    timeouts,
)
from greenpool.session.context import WorkerContext
from greenpool.session.listener_upkeep import ListenerUpkeep
from greenpool.session.lock_check import ClientLockCheck
from greenpool.session.login.logins import Logins
from greenpool.session.overload import Overload
from greenpool.session.session import Clients, session_of
from greenpool.session.session_state import SessionSnapshot
from greenpool.session.warm_pools import WarmPools
from greenpool.session.work import close, listener_moves, migration

log = logging.getLogger(__name__)

_TICK = 0.25
_BRISK = 0.02  # while something is being waited out
_LAST_WORDS = 2.0  # seconds for closing connections at the end
_STRAGGLERS = 0.3  # seconds in which another worker may still be sending us a session or a connection


def main(child: Child) -> int:
    worker = Worker(child)
    gc.freeze()
    child.bus.start()
    worker.acceptor.start()
    child.ready()
    worker.run()
    return 0


class Worker:
    def __init__(self, child: Child) -> None:
        self._config = child.config  # the console's sampler may run while the context is being made
        console = Console(child.bus, child.shared, lambda: self._config)
        context = self.context = WorkerContext(child.config, child.shared, child.bus, child.index, console)
        clients = self.clients = Clients(context)
        self.logins = Logins(clients)
        self._address_clients = AddressClients(clients)
        self.acceptor = ClientAcceptor(context.loop, child.listeners, self._arrive, child.shared.workers.served)
        self.acceptor.configure(context.settings)
        self._placer = Placer(clients, self.acceptor, _TICK)
        self._warm_pools = WarmPools(clients)
        self._listeners = ListenerUpkeep(clients)
        self._overload = Overload(context)
        self._ending = Event()
        self._last_tick = context.clock.now()
        handlers: dict[str, Callable[..., object]] = {
            "config": self._reconfigure,
            "entries": self._follow_entries,
            "stop": self._stop,
            "retire": self._retire,
            "view": self._follow_view,
            "ended": self._worker_ended,
            "share": self._follow_share,
            "clients": lambda: connection_list.client_reports(clients),
            "servers": lambda: connection_list.server_reports(context),
            "activity": lambda busy_only: activity.reports(clients, busy_only),
            "holders": lambda limits: holders.here(context, limits),
            "locks": ClientLockCheck(clients).ask,
            "cancel_client": lambda client_id: cancel.cancel_by_id(clients, client_id),
            "open_transactions": lambda: connection_list.open_transactions(context),
            "class_census": lambda: class_census.take(clients, self._overload.classes()),
            "statement_limits": context.follow_statement_limits,
            "paused": lambda: pause.follow(context),
            "pause_holders": lambda database: pause.holders(context, database),
            "reconnect": self._reconnect,
            "headcount": lambda: connection_list.headcount(clients, self.logins.under_way),
            "kill": self._kill,
            "kill_client": lambda client_id: kill.kill_client(clients, client_id),
            "yet_to_close": lambda database: kill.yet_to_close(context, database),
            "disabled": self._follow_disabled,
            "free_database": self._free_database,
            "logins_changed": lambda when: setattr(context, "logins_changed", when),
            "drop_clients": lambda seconds: timeouts.drop_idle(clients, seconds),
            "other_clients": lambda: len(clients.sessions) - len(clients.of_cluster(DEFAULT_CLUSTER)),
            "drop_idle_clients": self._drop_idle_clients,
            "move_address": self._address_clients.obey,
            "address_moved": self._address_clients.release,
            "cancel": lambda pid, secret: cancel.cancel(clients, pid, secret),
            "client_left": context.client_limits.wake_first,
            "session": self._adopt_session,
            "expect_listeners": partial(listener_moves.expect, clients),
            "listener": self._adopt_listener,
            "listeners_sent": partial(listener_moves.all_sent, clients),
            "seal_listeners": context.feeds.seal_for_switchover,
            "resume_listeners": context.feeds.resume,
            "channels": lambda: listener_list.channel_reports(context),
        }
        for name, handler in handlers.items():
            child.bus.handle(name, handler)

    def run(self) -> None:
        context = self.context
        self._placer.tick(context.clock.now())
        while not self._ending.wait(_TICK):
            self._tick()
        quiet_since = time.monotonic()
        while (
            self.clients.sessions
            or self.clients.replication
            or self.logins.under_way
            or (self.clients.arrivals and not context.stopping)
            or time.monotonic() - quiet_since < self._linger()
        ):
            if self.clients.sessions or self.clients.replication or self.logins.under_way:
                quiet_since = time.monotonic()
            self._drain()
            gevent.sleep(_BRISK if len(self.clients.sessions) < 1000 else _TICK)
            if context.clock.now() - self._last_tick > _TICK * SECOND:
                self._tick()
        context.feeds.close()
        gevent.sleep(0.001)  # for their Terminate to go out
        deadline = time.monotonic() + _LAST_WORDS
        while (
            any(cluster.pools.holds_connections(None) for cluster in context.clusters) and time.monotonic() < deadline
        ):
            self._recycle(None)
            gevent.sleep(_BRISK)

    def _arrive(self, fd: int, address: Any) -> None:
        if not self._address_clients.turn_away(fd):
            self.logins.accept(fd, address)

    def _linger(self) -> float:
        return 0.0 if self.context.stopping else _STRAGGLERS

    def _tick(self) -> None:
        context, now = self.context, self.context.clock.now()
        try:
            self._follow_view()
            for cluster in context.clusters:
                cluster.tidy(now)
            context.clusters.adopt_orphans()
            self.logins.expire(now)
            self._address_clients.expire(now)
            for pool in context.active_pools():
                timeouts.check_waiters(context, pool, self._last_tick, now)
            timeouts.check_sessions(self.clients, now)
            self._overload.tick()
            context.follow_statement_limits()
            self._warm_pools.tick(now)
            self._placer.tick(now)
        except Exception:
            log.exception("internal error while keeping house")
        self._last_tick = now

    def _reconfigure(self, config: Config) -> None:
        self._config = config
        self.context.clusters.forget_unused({each.identity.target.cluster for each in self.clients.sessions.values()})
        self.context.reconfigure(config)
        self.acceptor.configure(config.settings)

    def _follow_entries(self, config: Config) -> None:
        """After an online restart. The sessions that cannot leave this worker must not go on writing to old servers."""
        if config.databases != self._config.databases:
            self._reconfigure(replace(self._config, databases=config.databases))

    def _follow_share(self) -> None:
        for cluster in self.context.clusters:
            cluster.pools.reconfigure(cluster.pools.config)

    def _follow_view(self) -> None:
        for cluster in self.context.clusters:
            cluster.catch_up()
        self._close_stale()
        self._listeners.tend()
        for link in list(self.clients.replication.values()):
            if link.node != self.context.cluster_of(link.identity.target).view.primary:
                link.close()

    def _close_stale(self) -> None:
        held = [server for pool in self.context.active_pools() for server in pool.servers if server.close_needed]
        for session in {session_of(server.client) for server in held}:
            if session is not None and session.slot.session_mode:
                session.release_stale_servers()

    def _worker_ended(self, _address: int) -> None:
        self.context.clusters.adopt_orphans()
        self.context.client_limits.wake_first()

    # Ending

    def _stop(self, mode: str) -> None:
        context = self.context
        context.stopping = True
        context.reroute()
        self.logins.abort_all()
        self._ending.set()
        if mode != "smart":
            self.acceptor.close()  # until then, cancel requests are still taken
            for session in list(self.clients.sessions.values()):
                close.end(session, close.SHUTTING_DOWN, quietly=True)

    def _retire(self) -> None:
        self.context.retiring = True
        self.context.reroute()
        self.acceptor.close()
        self._ending.set()

    def _drain(self) -> None:
        context = self.context
        for session in list(self.clients.sessions.values()):
            if context.stopping and session.at_rest():
                close.end(session, close.SHUTTING_DOWN, quietly=True)
            elif not context.stopping and not migration.send_away(session) and not session.slot.pinned:
                session.relay.diverted = session.client.tls is None or context.address_hold.holds(session.client)
        for link in list(self.clients.replication.values()) if context.stopping else ():
            link.close()

    def _drop_idle_clients(self) -> None:
        for session in list(self.clients.sessions.values()):
            if session.at_rest():
                close.end(session, close.SHUTTING_DOWN, quietly=True)

    def _adopt_session(self, snapshot: SessionSnapshot, fds: list[int]) -> None:
        if len(fds) != 1:
            close_all(fds)
            hint = "Raise the limit on open files (ulimit -n, or LimitNOFILE), or lower max_client_conn."
            log.warning("a client from another worker was lost, for want of a descriptor", extra={"hint": hint})
            return
        factory.adopt(self.clients, snapshot, fds[0])

    def _adopt_listener(
        self, snapshot: SessionSnapshot, channels: tuple[bytes, ...], marker: tuple[int, bytes], fds: list[int]
    ) -> None:
        listener_moves.await_marker(self.clients, marker)
        self._adopt_session(snapshot, fds)
        if (session := self.clients.sessions.get(snapshot.identity.key)) is not None:
            listener_moves.arrive(session, channels, marker)

    # Admin commands on the pools

    def _kill(self, database: str | None) -> None:
        pause.follow(self.context)
        kill.kill_database(self.clients, database)

    def _follow_disabled(self) -> None:
        self.logins.disabled = self.context.shared.disabled()
        if None in self.logins.disabled:
            self.acceptor.close(keep_unix=True)

    def _reconnect(self, database: str | None) -> None:
        self._recycle(database)
        self._close_stale()

    def _recycle(self, database: str | None) -> None:
        for pool in self.context.pools_of(database):
            pool.recycle()

    def _free_database(self, database: str) -> None:
        """Close the connections that no client is using. `database` is its name on the server."""
        pools = [pool for pool in self.context.pools_of(None) if pool.key.target.dbname == database]
        for pool in pools:
            pool.stale_before = self.context.clock.now()
            trim(pool, pool.stale_before)
        deadline = time.monotonic() + _LAST_WORDS
        while any(pool.closing for pool in pools) and time.monotonic() < deadline:
            gevent.sleep(0.005)
