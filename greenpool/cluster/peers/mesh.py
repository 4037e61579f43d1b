"""This instance's connections with all the others, and the bound on how old its knowledge of their writes can be."""

import logging
import math
import os
import socket
from typing import Any

import gevent

from greenpool.cluster.peers.base import Json, Peers
from greenpool.cluster.peers.connection import PeerConnection, Rejected, authenticated, pack
from greenpool.cluster.peers.peer import RemoteInstance, serve
from greenpool.config import Settings
from greenpool.config.table.fleet import uses_etcd
from greenpool.errors import UserError
from greenpool.ipc.write_times import WriteTimes

log = logging.getLogger(__name__)

# With the 50 ms for which a sender gathers its writes, these keep the bound under the second that the docs state.
_MAX_SILENCE = 0.75
_CHECK_PERIOD = 0.1
_RESPAWN = 10.0  # a port that has been closed for longer is not a control process being replaced
_MAX_UNAUTHENTICATED = 64

Place = tuple[str, int]


class Mesh(Peers):
    def __init__(self, name: str, settings: Settings, write_times: WriteTimes) -> None:
        super().__init__()
        self.name, self.settings, self._write_times = name, settings, write_times
        self.list_is_stale = (0.0, 0.0)  # between these times there may be instances that we do not know of
        self._listener = _listen(settings.fleet_address, settings.fleet_port)
        self._peers: dict[Place, tuple[RemoteInstance, gevent.Greenlet[..., None]]] = {}
        self._incoming: set[PeerConnection] = set()
        self._unauthenticated: dict[gevent.Greenlet[..., None], None] = {}  # oldest first
        self._tasks: list[gevent.Greenlet[..., None]] = []
        self._invalidated_at = self._logged_at = -math.inf

    @property
    def secret(self) -> bytes:
        scope = self.settings.wd_etcd_prefix.rstrip("/") if uses_etcd(self.settings) else ""
        return os.fsencode(f"{scope}\0{self.settings.wd_authkey}")

    def now(self) -> float:
        return self._write_times.now() / 1e9

    def start(self) -> None:
        self._tasks = [gevent.spawn(self._accept), gevent.spawn(self._keep_the_bound)]

    def stop(self) -> None:
        gevent.killall([*self._tasks, *self._unauthenticated, *(task for _, task in self._peers.values())])
        for connection in self._incoming:
            connection.disconnect()
        self._listener.close()

    def follow(self, places: set[Place]) -> None:
        """Keep in touch with these, one of which may be this instance. Never switches greenlets."""
        for place in self._peers.keys() - places:
            self._peers.pop(place)[1].kill(block=False)
            self.assume_missed_writes()
        for place in places - self._peers.keys():
            peer = RemoteInstance(*place, self)
            self._peers[place] = peer, gevent.spawn(peer.run)

    @property
    def others(self) -> list[RemoteInstance]:
        return [peer for peer, _ in self._peers.values() if not peer.is_us]

    def peer_named(self, name: str) -> RemoteInstance | None:
        return next((peer for peer in self.others if name and peer.name == name), None)

    def warnings(self) -> list[str]:
        return [peer.warning for peer in self.others if peer.warning]

    # Messages

    def tell_others(self, name: str, *args: Json) -> None:
        message = pack("notify", name, *args)
        for connection in self._incoming:
            connection.send(message)

    def _ask(self, name: str, args: tuple[Json, ...]) -> "list[gevent.Greenlet[..., Any]]":
        def ask(peer: RemoteInstance) -> Json:
            try:
                return peer.call(name, *args)
            except UserError as error:
                return error

        # By name, since one instance may be listed under two addresses.
        return [gevent.spawn(ask, peer) for peer in {peer.name: peer for peer in self.others if peer.name}.values()]

    def ask_others(self, name: str, *args: Json) -> list[Json]:
        if not uses_etcd(self.settings):  # each instance of fleet_peers is its own DCS
            return []
        answers = [call.get() for call in self._ask(name, args)]
        for answer in answers:
            if isinstance(answer, UserError):
                raise answer
        return answers

    def any_other(self, name: str, *args: Json) -> bool:
        """Returns as soon as one says True, so an instance that has just been cut off delays nothing."""
        with gevent.iwait(self._ask(name, args)) as finished:
            return any(call.value is True for call in finished)

    # The bound

    def assume_missed_writes(self) -> None:
        """Take everything as just written, which is right whatever we have missed."""
        self._invalidated_at = self.now()
        self._write_times.stamp_everything()

    @property
    def hears_everyone(self) -> bool:
        return self._informed_as_of() > self.now() - _MAX_SILENCE

    def _informed_as_of(self) -> float:
        now = self.now()
        if self.list_is_stale[0] < now < self.list_is_stale[1]:
            return -math.inf
        listed = not uses_etcd(self.settings)  # etcd says who has stopped; of a mere list, only a closed port does
        running = (
            peer for peer in self.others if not (listed and peer.refuses and now > peer.disconnected_at + _RESPAWN)
        )
        return min((peer.heard for peer in running), default=now)

    def _keep_the_bound(self) -> None:
        while True:
            if max(self._informed_as_of(), self._invalidated_at) <= self.now() - _MAX_SILENCE:
                self.assume_missed_writes()
            gevent.sleep(_CHECK_PERIOD)

    # Listening

    def _accept(self) -> None:
        while True:
            try:
                sock, source = self._listener.accept()
            except OSError:  # out of descriptors, or the caller has gone already
                gevent.sleep(_CHECK_PERIOD)
                continue
            if (
                len(self._unauthenticated) >= _MAX_UNAUTHENTICATED
            ):  # the oldest goes, so that idle sockets keep no peer out
                oldest = next(iter(self._unauthenticated))
                del self._unauthenticated[oldest]
                oldest.kill(block=False)
            self._unauthenticated[gevent.spawn(self._serve, sock, source[0])] = None
            gevent.sleep(0)

    def _serve(self, sock: socket.socket, source: str) -> None:
        me: Any = gevent.getcurrent()
        try:
            with sock, authenticated(sock, self.secret, outgoing=False) as connection:
                self._unauthenticated.pop(me, None)
                connection.send(pack(self.name))
                self._incoming.add(connection)
                try:
                    serve(connection, self)
                finally:
                    self._incoming.remove(connection)
        except OSError as error:
            if isinstance(error, Rejected) and self.now() > self._logged_at + 60:
                self._logged_at = self.now()
                log.warning("refused a connection to fleet_port from %s: %s", source, error)
        finally:
            self._unauthenticated.pop(me, None)


def _listen(host: str, port: int) -> socket.socket:
    try:
        if not host:
            both = socket.has_dualstack_ipv6()
            return socket.create_server(
                ("", port), family=socket.AF_INET6 if both else socket.AF_INET, dualstack_ipv6=both
            )
        family, _, _, _, place = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first
        return socket.create_server(place, family=family)
    except (OSError, UnicodeError) as error:
        where = f"{host}, port {port}" if host else f"port {port}"
        raise UserError(f"cannot listen for other instances on {where} (fleet_address, fleet_port): {error}") from None
