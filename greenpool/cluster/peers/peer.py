"""The two ends of the standing connection that each instance opens to each other one.

The end that connects sends requests and pings. The other sends replies, and its own notifications. Since both share
one ordered stream, the reply to a ping shows that every notification from before that ping has arrived.
"""

import logging
import math
import socket
from itertools import count
from typing import Any, Protocol

import gevent
from gevent.event import AsyncResult

from greenpool.cluster.peers.base import Json, Peers
from greenpool.cluster.peers.connection import MAX_MESSAGE, PeerConnection, Rejected, authenticated, pack
from greenpool.cluster.tasks import guarded
from greenpool.config.table.fleet import join_place
from greenpool.errors import UserError

log = logging.getLogger(__name__)

_PING_PERIOD = 0.2


class LocalInstance(Protocol):
    name: str

    @property
    def secret(self) -> bytes: ...
    def now(self) -> float: ...
    def answer(self, name: str, *args: Json) -> Json: ...
    def assume_missed_writes(self) -> None: ...


def serve(connection: PeerConnection, peers: Peers) -> None:
    """Answer one peer until it goes. Raises OSError then."""
    while True:
        kind, number, *request = connection.receive()
        if kind == "ping":
            connection.send(pack("pong", number))
        elif kind == "call":
            gevent.spawn(_reply, connection, peers, number, request)


def _reply(connection: PeerConnection, peers: Peers, number: int, request: list[Json]) -> None:
    kind, value = peers.reply_to(request)
    if len(reply := pack(kind, number, value)) > MAX_MESSAGE:
        reply = pack("error", number, "the answer is too large to pass between instances")
    connection.send(reply)


class RemoteInstance:
    """Our connection to one other instance, opened again for as long as `run` runs."""

    def __init__(self, host: str, port: int, local: LocalInstance) -> None:
        self._place, self._local = (host, port), local
        self.address = join_place(host, port)
        self.name = ""  # its own, while it is connected
        self.is_us = False
        self.heard = local.now()  # we have all of its notifications from before this time
        self.disconnected_at = -math.inf
        self.refuses = False  # its host says that nothing listens there
        self.problem = ""
        self._connection: PeerConnection | None = None
        self._numbers = count()
        self._replies: dict[int, AsyncResult[Any]] = {}

    def run(self) -> None:
        while not self.is_us:
            try:
                with socket.create_connection(self._place, 1.0) as sock:
                    self.refuses = False
                    with authenticated(sock, self._local.secret, outgoing=True) as connection:
                        self._converse(connection)
            except (OSError, UnicodeError) as error:
                self.refuses = isinstance(error, ConnectionRefusedError)
                self._log_problem(error)
                gevent.sleep(_PING_PERIOD)

    def _log_problem(self, error: Exception) -> None:
        """The first of an outage, and then only a new reason for a rejection, which will not pass by itself."""
        problem = str(getattr(error, "strerror", None) or error)
        if not self.problem or (isinstance(error, Rejected) and problem != self.problem):
            self.problem = problem
            log.log(logging.INFO if self.refuses else logging.WARNING, "%s", self.warning)

    @property
    def warning(self) -> str:
        return self.problem and f"the instance at {self.address} is out of touch: {self.problem}"

    def _converse(self, connection: PeerConnection) -> None:
        name = str(connection.receive()[0])
        if name == self._local.name:
            self.is_us, self.problem = True, ""
            return
        log.info("the instance at %s is in touch", self.address)
        self.name, self.problem, self._connection = name, "", connection
        self._local.assume_missed_writes()
        pinger = gevent.spawn(self._ping, connection)
        try:
            while True:
                self._take(*connection.receive())
        finally:
            pinger.kill(block=False)
            self.name, self._connection, self.disconnected_at = "", None, self._local.now()
            for reply in self._replies.values():
                if not reply.ready():
                    text = f"the instance at {self.address} went away; it may or may not have acted"
                    reply.set_exception(UserError(text))

    def _ping(self, connection: PeerConnection) -> None:
        while True:
            connection.send(pack("ping", self._local.now()))
            gevent.sleep(_PING_PERIOD)

    def _take(self, kind: str, key: Any, *values: Json) -> None:
        if kind == "pong":
            self.heard = max(self.heard, key)
        elif kind == "notify":
            guarded(self._local.answer, key, *values)
        elif (reply := self._replies.get(key)) is not None:
            (value,) = values
            if kind == "result":
                reply.set(value)
            else:
                reply.set_exception(UserError(value))

    def call(self, name: str, *args: Json) -> Json:
        """However long it takes, while the peer answers its pings. Raises UserError."""
        if self._connection is None:
            raise UserError(f"the instance at {self.address} is out of touch")
        number = next(self._numbers)
        reply = self._replies[number] = AsyncResult()
        try:
            self._connection.send(pack("call", number, name, *args))
            return reply.get()
        finally:
            del self._replies[number]
