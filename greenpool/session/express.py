"""The short way in, for a client that repeats a login which needed no password a moment ago.

It runs in the hub, with no greenlet and no gevent socket. At anything unusual the client goes the long way, from its
first unanswered byte. The server is still asked whether it would let the user in.
"""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import gevent

from greenpool.auth.credentials import Credentials
from greenpool.net.peer import Peer
from greenpool.pool.dial import PoolKey, begin_standing
from greenpool.pool.hidden import ServerLost, await_ready
from greenpool.pool.pool import SECOND
from greenpool.pool.queue import Waiter
from greenpool.pool.server import Server
from greenpool.session import cancel
from greenpool.session.host import Host
from greenpool.session.session import Session
from greenpool.session.state import Identity
from greenpool.transport.channel import Channel
from greenpool.wire.frontend import GSSENC_REQUEST, SSL_REQUEST

log = logging.getLogger(__name__)

_GOOD_FOR = SECOND  # after which pool_hba.conf is matched again: a host name may have come to mean another address
_MAX_TICKETS = 1024
_MAX_ARRIVALS = 64  # and none for longer than a tick. The long way has the limits on strangers
_UNCHECKED = Credentials()


@dataclass(slots=True)
class Ticket:
    """The outcome of a login."""

    identity: Identity
    told: Mapping[bytes, bytes]
    words: bytes
    issued: int
    confirmed: int  # when a server was last asked


class Express:
    def __init__(self, host: Host, long_way: Callable[[int, Any, bytes], None]) -> None:
        self.host = host
        self.long_way = long_way  # takes the descriptor, its address, and what has been read from it
        self.tickets: dict[tuple[bytes, str], Ticket] = {}  # by the start-up packet and the client's address
        self.arrivals: dict[Arrival, None] = {}  # those that have yet to say who they are
        self.checking = 0

    def is_open(self) -> bool:
        settings = self.host.settings
        special = settings.ssl or settings.proxy_protocol_from or settings.auth_user or settings.log_connections
        return not special and settings.relcache_query_target == "primary"

    def arrive(self, fd: int, address: Any) -> None:
        if len(self.arrivals) >= _MAX_ARRIVALS:
            next(iter(self.arrivals)).turn_away()
        self.arrivals[Arrival(self, fd, address)] = None

    def issue(self, packet: bytes, session: Session, words: bytes, since: int) -> None:
        if len(self.tickets) >= _MAX_TICKETS:
            self.tickets.clear()
        self.tickets[packet, session.identity.peer.host] = Ticket(session.identity, session.told, words, since, since)

    def clear(self) -> None:
        for arrival in list(self.arrivals):
            arrival.turn_away()


class Arrival(Waiter):
    def __init__(self, express: Express, fd: int, address: Any) -> None:
        Waiter.__init__(self)
        self._express, self._address = express, address
        self._peer = Peer.accepted(None, address)  # type: ignore[arg-type]
        self._client = Channel(express.host.loop, fd)
        self._client.actor = self
        self._requests = [SSL_REQUEST, GSSENC_REQUEST]
        self._check: tuple[Ticket, Server, bytes, int] | None = None  # with the answer that means yes, and the time

    def run(self) -> int:
        if self._check is not None:
            self._hear(*self._check)
        elif self in self._express.arrivals:
            self._read()
        return 0

    def _read(self) -> None:
        client, host = self._client, self._express.host
        packet = client.inbox.peek(0, client.inbox.size)
        if packet in self._requests and not client.ended:
            self._requests.remove(packet)
            client.inbox.drop(len(packet))
            client.write(b"N")
            return
        ticket, now = self._express.tickets.get((packet, self._peer.host)), host.clock.now()
        host.catch_up()
        if ticket is None or not self._holds(ticket, now):
            self.turn_away()
        elif now - ticket.confirmed < host.settings.login_check_interval * SECOND:
            self._admit(ticket)
        else:
            self._ask(ticket, now)

    def _holds(self, ticket: Ticket, now: int) -> bool:
        host = self._express.host
        busy = host.stopping or host.view.logins_held or host.view.held
        return not busy and host.logins_changed < ticket.issued > now - _GOOD_FOR

    def _ask(self, ticket: Ticket, now: int) -> None:
        host, identity = self._express.host, ticket.identity
        node = host.view.primary
        pool = (
            None if node is None else host.pools.find(PoolKey(node, identity.user, identity.database, identity.fixed))
        )
        self.profile = identity.startup
        server = None if pool is None else pool.take(self)
        if pool is None or server is None:
            self.turn_away()
            return
        usual = server.profile is identity.startup and not server.guarded and server.connected > host.logins_changed
        consent = begin_standing(server) if usual and server.login.defaults == identity.defaults else None
        if consent is None:
            pool.release(server)
            self.turn_away()
            return
        del self._express.arrivals[self]
        self._express.checking += 1
        self._check = ticket, server, consent, now

    def _hear(self, ticket: Ticket, server: Server, consent: bytes, asked: int) -> None:
        answer = server.inbox.peek(0, server.inbox.size)
        if answer != consent and consent.startswith(answer) and not server.ended:
            return
        self._check = server.actor = None
        if answer != consent:
            self._express.tickets.clear()
            gevent.spawn_raw(self._hear_out, server)
            return
        server.inbox.drop(len(answer))
        server.pool.release(server)
        self._express.checking -= 1
        ticket.confirmed = asked
        self._admit(ticket)

    def _hear_out(self, server: Server) -> None:
        with suppress(ServerLost):
            await_ready(server)
        server.pool.release(server) if not server.ended else server.pool.retire(server)
        self._express.checking -= 1
        self.turn_away()

    def _admit(self, ticket: Ticket) -> None:
        host, client = self._express.host, self._client
        if not host.seats.try_to_take(ticket.identity.seated):
            self.turn_away()
            return
        self._express.arrivals.pop(self, None)
        client.inbox.drop(client.inbox.int32(0))
        identity = ticket.identity.again(self._peer, cancel.new_key(host), time.time())
        Session(host, client, identity, _UNCHECKED).welcome(ticket.told, ticket.words)

    def turn_away(self) -> None:
        client = self._client
        self._express.arrivals.pop(self, None)
        client.flush()
        self._express.long_way(client.detach(), self._address, client.inbox.peek(0, client.inbox.size))

    def crashed(self, error: Exception) -> None:
        self._express.tickets.clear()
        self._express.arrivals.pop(self, None)
        self._client.close()
        log.error("internal error in a login", exc_info=error)
