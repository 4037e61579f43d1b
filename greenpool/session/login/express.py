"""The short way in, for a client that repeats a login which needed no password a moment ago.

It runs in the hub, with no greenlet and no gevent socket. At anything unusual the client goes the long way, from its
first unanswered byte. The server is still asked whether it would let the user in, and an answer counts for every client
that had connected when the question was sent.
"""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

import gevent

from greenpool.auth.credentials import Credentials
from greenpool.net.peer import Peer
from greenpool.pool.inspection import begin_login_fingerprint
from greenpool.pool.internal_query import ServerLost, await_ready
from greenpool.pool.pool import SECOND
from greenpool.pool.queue import Waiter
from greenpool.pool.server import Server
from greenpool.routing.balancer import is_by_chance
from greenpool.session import cancel, routes
from greenpool.session.context import WorkerContext
from greenpool.session.session import Session
from greenpool.session.state import Identity
from greenpool.transport.channel import Actor, Channel
from greenpool.wire.frontend import GSSENC_REQUEST, SSL_REQUEST

log = logging.getLogger(__name__)

_GOOD_FOR = SECOND  # after which pool_hba.conf is matched again: a host name may have come to mean another address
_PATIENCE = SECOND // 10  # for an arrival. The long way has the limits on strangers
_MAX_TICKETS = 1024
_MAX_ARRIVALS = 64
_UNCHECKED = Credentials()
_SSL_REQUEST, _GSSENC_REQUEST = SSL_REQUEST, GSSENC_REQUEST


class Ticket(Waiter):
    """The outcome of a login. It borrows a connection to ask whether that still stands."""

    def __init__(
        self, express: "Express", identity: Identity, told: Mapping[bytes, bytes], words: bytes, issued: int
    ) -> None:
        Waiter.__init__(self)
        host = self._host = express.host
        self._express, self._identity, self._words = express, identity, words
        self._issued = self._confirmed = issued  # and when the last question to get a yes was sent
        self._interval = int(host.settings.login_check_interval * SECOND)
        self._by_chance = False
        self._model = Session(host, None, identity, _UNCHECKED)  # type: ignore[arg-type]  # it only keeps the routes
        self._model.tell(told)
        self._waiting: list[Arrival] = []
        self._server: Server | None = None
        self._consent = b""  # the answer that means yes
        self._asked = 0
        self.repeated = False  # the last two logins from its address were by this ticket
        self.session_settings = identity.startup

    def holds(self, now: int) -> bool:
        host = self._host
        host.catch_up()
        if now - self._issued > _GOOD_FOR or host.logins_changed >= self._issued or host.stopping:
            return False
        if self._model.version != host.version:
            routes.refresh(self._model)
            self._by_chance = is_by_chance(host.view, host.settings)
        return self._model.primary is not None and not host.view.logins_held

    def anticipate(self, now: int) -> int:
        """Ask while the client is still saying who it is."""
        if self._server is None and self._confirmed < now - self._interval and self.holds(now):
            self._ask(now)
        return 0

    def present(self, arrival: "Arrival", now: int) -> int:
        if not self.holds(now):
            return arrival.turn_away()
        if self._confirmed >= arrival.accepted - self._interval:
            return self._admit(arrival)
        if self._server is None and not self._ask(now):
            return arrival.turn_away()
        self._waiting.append(arrival)
        return 0

    def _ask(self, now: int) -> bool:
        pool = self._model.primary
        server = None if pool is None else pool.take(self)
        if pool is None or server is None:
            return False
        usual = server.session_settings is self.session_settings and not server.guarded
        consent = (
            begin_login_fingerprint(server) if usual and server.login.defaults == self._identity.defaults else None
        )
        if consent is None:
            pool.release(server)
            return False
        self._server, self._consent, self._asked = server, consent, now
        self._express.checking += 1
        return True

    def run(self) -> int:
        server = self._server
        if server is None or server.actor is not self:
            return 0
        answer = server.inbox.peek(0, server.inbox.size)
        if answer == self._consent:
            server.inbox.drop(server.inbox.size)
            self._confirmed = self._asked
            self._conclude(server)
        elif server.ended or not self._consent.startswith(answer):
            server.actor = None
            self._issued = 0
            self._express.forget()
            gevent.spawn_raw(self._hear_out, server)
        return 0

    def _hear_out(self, server: Server) -> None:
        try:  # noqa: SIM105 - it is compiled
            await_ready(server)
        except ServerLost:
            pass
        self._conclude(server)

    def _conclude(self, server: Server) -> int:
        self._server = None
        self._express.checking -= 1
        server.pool.retire(server) if server.ended else server.pool.release(server)
        waiting, self._waiting = self._waiting, []
        now = self._host.clock.now()
        for arrival in waiting:
            if arrival.client is not None:
                self.present(arrival, now)
        return 0

    def _admit(self, arrival: "Arrival") -> int:
        host = self._host
        if not host.seats.try_to_take(self._model.keeps):
            return arrival.turn_away()
        client = arrival.leave()
        client.inbox.drop(client.inbox.int32(0))
        identity = self._identity.again(arrival.peer, cancel.new_key(host), time.time())
        session = Session(host, client, identity, _UNCHECKED)
        session.take_after(self._model)
        if self._by_chance:
            routes.redraw(session)
        session.welcome(self._words)
        return 0

    def crashed(self, error: Exception) -> None:
        self._express.crashed(error)


class Arrival(Actor):
    def __init__(self, express: "Express", fd: int, address: Any, now: int) -> None:
        self._express, self._address = express, address
        self._asked_for_tls = self._asked_for_gss = self._spoken = False
        self.accepted = now
        self.peer = Peer.accepted(None, address)  # type: ignore[arg-type]
        self.client: Channel | None = Channel(express.host.loop, fd)
        self.client.actor = self

    def run(self) -> int:
        client = self.client
        if client is None or self._spoken:
            return 0
        packet = client.inbox.peek(0, client.inbox.size)
        if client.ended:
            return self.turn_away()
        if packet == _SSL_REQUEST and not self._asked_for_tls:
            self._asked_for_tls = True
        elif packet == _GSSENC_REQUEST and not self._asked_for_gss:
            self._asked_for_gss = True
        else:
            self._spoken = True
            return self._express.look_up(self, packet)
        client.inbox.drop(client.inbox.size)
        return client.write(b"N")

    def leave(self) -> Channel:
        client, self.client = self.client, None
        assert client is not None
        del self._express.arrivals[self]
        return client

    def turn_away(self) -> int:
        client = self.leave()
        client.flush()
        self._express.long_way(client.detach(), self._address, client.inbox.peek(0, client.inbox.size))
        return 0

    def crashed(self, error: Exception) -> None:
        if self.client is not None:
            self.leave().close()
        self._express.crashed(error)


class Express:
    def __init__(self, host: WorkerContext, long_way: Callable[[int, Any, bytes], None]) -> None:
        self.host = host
        self.long_way = long_way  # takes the descriptor, its address, and what has been read from it
        self.arrivals: dict[Arrival, None] = {}  # oldest first
        self.checking = 0
        self._tickets: dict[tuple[bytes, str], Ticket] = {}  # by the start-up packet and the client's address
        self._latest: dict[str, Ticket] = {}  # by address

    def arrive(self, fd: int, address: Any) -> None:
        if not self._tickets:
            self.long_way(fd, address, b"")
            return
        if len(self.arrivals) >= _MAX_ARRIVALS:
            oldest = next(iter(self.arrivals))
            oldest.turn_away()
        arrival = Arrival(self, fd, address, self.host.clock.now())
        self.arrivals[arrival] = None
        ticket = self._latest.get(arrival.peer.host)
        if ticket is not None and ticket.repeated:
            ticket.anticipate(arrival.accepted)

    def look_up(self, arrival: Arrival, packet: bytes) -> int:
        address = arrival.peer.host
        ticket = self._tickets.get((packet, address))
        if ticket is None:
            self._latest.pop(address, None)
            return arrival.turn_away()
        ticket.repeated = self._latest.get(address) is ticket
        self._latest[address] = ticket
        return ticket.present(arrival, self.host.clock.now())

    def issue(self, packet: bytes, session: Session, words: bytes, since: int) -> None:
        settings = self.host.settings
        special = settings.ssl or settings.proxy_protocol_from or settings.auth_user or settings.log_connections
        if special or settings.relcache_query_target != "primary" or since <= self.host.logins_changed:
            return
        if len(self._tickets) >= _MAX_TICKETS:
            self.forget()
        identity = session.identity
        self._tickets[packet, identity.peer.host] = Ticket(self, identity, session.told, words, since)

    def forget(self) -> None:
        self._tickets.clear()
        self._latest.clear()

    def expire(self, now: int) -> None:
        for key, ticket in list(self._tickets.items()):
            if now - ticket._issued > _GOOD_FOR:
                del self._tickets[key]
                self._latest.pop(key[1], None)
        for arrival in list(self.arrivals):
            if now - arrival.accepted > _PATIENCE:
                arrival.turn_away()

    def close(self) -> None:
        """Send everyone the long way, until the next ticket."""
        self.forget()
        for arrival in list(self.arrivals):
            arrival.turn_away()

    def crashed(self, error: Exception) -> None:
        self.forget()
        log.error("internal error in a login", exc_info=error)
