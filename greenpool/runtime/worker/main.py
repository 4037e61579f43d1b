"""A worker process: takes clients, answers the other processes, and keeps house."""

import gc
import logging
import time
from collections.abc import Callable

import gevent
from gevent.event import Event

from greenpool.admin.sql import Console
from greenpool.config import Config
from greenpool.ipc.inbox import close_all
from greenpool.pool.pool import SECOND
from greenpool.runtime.child import Child
from greenpool.runtime.worker.accepting import ClientAcceptor
from greenpool.runtime.worker.placer import Placer
from greenpool.session import cancel, census, leaving, migration, pause, routes, timeouts
from greenpool.session.context import WorkerContext
from greenpool.session.login.logins import Logins
from greenpool.session.session import Session, shared_parameters
from greenpool.session.state import State
from greenpool.transport.channel import Channel

log = logging.getLogger(__name__)

_TICK = 0.25
_BRISK = 0.02  # while something is being waited out
_LAST_WORDS = 2.0  # seconds for closing connections at the end
_STRAGGLERS = 0.3  # seconds in which another worker may still be sending us a session or a connection


def main(child: Child) -> int:
    worker = Worker(child)
    gc.collect()
    gc.freeze()
    child.bus.start()
    worker.acceptor.start()
    child.ready()
    worker.run()
    return 0


class Worker:
    def __init__(self, child: Child) -> None:
        self._config = child.config  # the console's sampler may run while the host is being made
        console = Console(child.bus, child.shared, lambda: self._config)
        host = self.host = WorkerContext(child.config, child.shared, child.bus, child.index, console)
        self.logins = Logins(host)
        self.acceptor = ClientAcceptor(host.loop, child.listeners, self.logins.accept, child.shared.workers.served)
        self.acceptor.configure(host.settings)
        self._placer = Placer(host, self.acceptor, _TICK)
        self._ending = Event()
        self._last_tick = host.clock.now()
        handlers: dict[str, Callable[..., object]] = {
            "config": self._reconfigure,
            "stop": self._stop,
            "retire": self._retire,
            "view": self._follow_view,
            "ended": self._mourn,
            "share": lambda: host.pools.reconfigure(host.config),
            "clients": lambda: census.clients(host),
            "servers": lambda: census.servers(host),
            "open_transactions": lambda: census.open_transactions(host),
            "paused": lambda: pause.follow(host),
            "pause_holders": lambda database: pause.holders(host, database),
            "reconnect": self._reconnect,
            "free_database": self._free_database,
            "logins_changed": lambda when: setattr(host, "logins_changed", when),
            "drop_clients": lambda seconds: timeouts.drop_idle(host, seconds),
            "drop_idle_clients": self._drop_idle_clients,
            "cancel": lambda pid, secret: cancel.cancel(host, pid, secret),
            "seat": host.seats.wake_first,
            "session": self._adopt_session,
        }
        for name, handler in handlers.items():
            child.bus.handle(name, handler)

    def run(self) -> None:
        host = self.host
        self._placer.tick(host.clock.now())
        while not self._ending.wait(_TICK):
            self._tick()
        quiet_since = time.monotonic()
        while (
            host.sessions
            or host.replications
            or self.logins.under_way
            or time.monotonic() - quiet_since < self._linger()
        ):
            if host.sessions or host.replications or self.logins.under_way:
                quiet_since = time.monotonic()
            self._drain()
            gevent.sleep(_BRISK if len(host.sessions) < 1000 else _TICK)
            if host.clock.now() - self._last_tick > _TICK * SECOND:
                self._tick()
        deadline = time.monotonic() + _LAST_WORDS
        while host.pools.holds_connections(None) and time.monotonic() < deadline:
            self._recycle(None)
            gevent.sleep(_BRISK)

    def _linger(self) -> float:
        return 0.0 if self.host.stopping else _STRAGGLERS

    def _tick(self) -> None:
        host, now = self.host, self.host.clock.now()
        try:
            self._follow_view()
            host.forgive(now)
            host.pools.tidy(now)
            self.logins.expire(now)
            for pool in list(host.pools.active):
                timeouts.check_waiters(host, pool, self._last_tick, now)
            timeouts.check_sessions(host, now)
            self._placer.tick(now)
        except Exception:
            log.exception("internal error while keeping house")
        self._last_tick = now

    def _reconfigure(self, config: Config) -> None:
        self._config = config
        self.host.reconfigure(config)
        self.acceptor.configure(config.settings)

    def _follow_view(self) -> None:
        host = self.host
        host.catch_up()
        self._close_stale()
        for link in [link for link in host.replications.values() if link.node != host.view.primary]:
            link.close()

    def _close_stale(self) -> None:
        held = [server for pool in self.host.pools.active for server in pool.servers if server.close_needed]
        for session in {server.client for server in held if isinstance(server.client, State)}:
            if session.keeps and not session.closed:
                routes.let_go_of_stale(session)

    def _mourn(self, _address: int) -> None:
        self.host.pools.adopt_orphans()
        self.host.seats.wake_first()

    # Ending

    def _stop(self, mode: str) -> None:
        host = self.host
        host.stopping = True
        host.reroute()
        self.logins.expel_all()
        self._ending.set()
        if mode != "smart":
            self.acceptor.close()  # until then, cancel requests are still taken
            for session in list(host.sessions.values()):
                leaving.end(session, leaving.SHUTTING_DOWN, quietly=True)

    def _retire(self) -> None:
        self.host.retiring = True
        self.host.reroute()
        self.acceptor.close()
        self._ending.set()

    def _drain(self) -> None:
        host = self.host
        for session in list(host.sessions.values()):
            if host.stopping and session.at_rest():
                leaving.end(session, leaving.SHUTTING_DOWN, quietly=True)
            elif not host.stopping and not migration.send_away(session) and not session.pinned:
                session.diverted = session.client.tls is None
        for link in list(host.replications.values()) if host.stopping else ():
            link.close()

    def _drop_idle_clients(self) -> None:
        for session in list(self.host.sessions.values()):
            if session.at_rest():
                leaving.end(session, leaving.SHUTTING_DOWN, quietly=True)

    def _adopt_session(self, luggage: migration.Luggage, fds: list[int]) -> None:
        if len(fds) != 1:
            close_all(fds)
            hint = "Raise the limit on open files (ulimit -n, or LimitNOFILE), or lower max_client_conn."
            log.warning("a client from another worker was lost, for want of a descriptor", extra={"hint": hint})
            return
        host = self.host
        host.seats.force(luggage.identity.seated)
        session = Session(host, Channel(host.loop, fds[0], luggage.unread), luggage.identity, luggage.credentials)
        migration.unpack(session, luggage)
        session.tell(shared_parameters(tuple(luggage.told.items())))
        routes.refresh(session)
        session.begin()

    # Steering the pools

    def _reconnect(self, database: str | None) -> None:
        self._recycle(database)
        self._close_stale()

    def _recycle(self, database: str | None) -> None:
        for pool in self.host.pools.of(database):
            pool.recycle()

    def _free_database(self, database: str) -> None:
        """Close the connections that no client is using."""
        pools = self.host.pools.of(database)
        for pool in pools:
            pool.stale_before = self.host.clock.now()
            pool.trim(pool.stale_before)
        deadline = time.monotonic() + _LAST_WORDS
        while any(pool.closing for pool in pools) and time.monotonic() < deadline:
            gevent.sleep(0.005)
