"""Carries frames between members: over TCP to wd_port, and as UDP heartbeats on every configured link.

Each frame goes out on all of them, so members stay in touch while any one works. Sending never waits.
"""

import logging
import socket as system
import struct
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from itertools import zip_longest
from typing import Any

import gevent
from gevent import socket
from gevent.event import Event

from greenpool.config import Member, Settings
from greenpool.errors import UserError
from greenpool_watchdog.codec import MAX_FRAME
from greenpool_watchdog.core.rules import Timing
from greenpool_watchdog.sockets import SocketAcceptor, read_exactly
from greenpool_watchdog.tasks import running

log = logging.getLogger(__name__)

Deliver = Callable[[bytes, str], bool]  # a frame and where it came from -> whether it was a member's
_LENGTH = struct.Struct("!I")
_MAX_DATAGRAM = 65000
_BACKLOG = 32  # frames that wait for one member; older ones have been superseded
_LOOKUP_PERIOD = 30.0


class Links:
    def __init__(self, settings: Settings, me: Member, timing: Timing, deliver: Deliver) -> None:
        self._deliver = deliver
        self._timing = timing
        others = [member for member in settings.members.values() if member.id != me.id]
        self._heartbeats = settings.wd_lifecheck_method == "heartbeat"
        self._routes: dict[Member, list[_TcpLink | _UdpLink]] = {}
        self._routes_changed = Event()
        self.reach(others)
        host, port = settings.wd_listen_address or me.host, settings.wd_listen_port or me.wd_port
        listeners = _bind(host, port, system.SOCK_STREAM, "wd_port")
        self._acceptor = SocketAcceptor(listeners, self._read_stream, limit=4 * len(others) + 32)
        self._receivers: list[socket.socket] = []
        if self._heartbeats:
            self._open_heartbeats(settings, me, others)

    def reach(self, others: Iterable[Member]) -> None:
        """From now on, these members and no others."""
        self._routes = {member: self._routes.get(member) or self._routes_to(member) for member in others}
        self._routes_changed.set()

    def _routes_to(self, member: Member) -> "list[_TcpLink | _UdpLink]":
        routes: list[_TcpLink | _UdpLink] = [_TcpLink(member, self._timing)]
        for host, device in zip_longest(member.heartbeat_hosts, member.heartbeat_devices, fillvalue=""):
            if self._heartbeats and host and member.heartbeat_port:
                routes.append(_UdpLink(host, member.heartbeat_port, device))
        return routes

    def _run_routes(self) -> None:
        started: dict[_TcpLink | _UdpLink, ExitStack] = {}
        try:
            while True:
                self._routes_changed.clear()
                wanted = {route for routes in self._routes.values() for route in routes}
                for route in wanted - started.keys():
                    started.setdefault(route, ExitStack()).enter_context(running([route.run]))
                for route in started.keys() - wanted:
                    started.pop(route).close()
                    route.close()
                self._routes_changed.wait()
        finally:
            for stack in started.values():
                stack.close()

    def _open_heartbeats(self, settings: Settings, me: Member, others: list[Member]) -> None:
        hosts = me.heartbeat_hosts
        if any(len(member.heartbeat_hosts) > len(hosts) for member in others):
            hosts = ("*",)  # files from before Pgpool-II 4.2 list every link's far end, but never our own
        if port := settings.wd_heartbeat_listen_port or me.heartbeat_port:
            for host in dict.fromkeys(settings.wd_heartbeat_listen_addresses or hosts):
                self._receivers += _bind(host, port, system.SOCK_DGRAM, "heartbeat_port")

    def tasks(self) -> list[Callable[[], None]]:
        receivers = [self._datagram_reader(receiver) for receiver in self._receivers]
        return [self._run_routes, *receivers, *self._acceptor.tasks()]

    def send(self, member: int, frame: bytes) -> None:
        for route in next((routes for each, routes in self._routes.items() if each.id == member), ()):
            route.send(frame)

    def is_flushed(self) -> bool:
        return all(route.is_flushed() for routes in self._routes.values() for route in routes)

    def _datagram_reader(self, receiver: socket.socket) -> Callable[[], None]:
        def read() -> None:
            while True:
                with suppress(OSError):
                    frame, source = receiver.recvfrom(_MAX_DATAGRAM)
                    self._deliver(frame, source[0])
                gevent.sleep(0)  # a flood must not starve the timers

        return read

    def _read_stream(self, connection: socket.socket, source: Any) -> None:
        while True:
            with gevent.Timeout(self._timing.promise, TimeoutError):
                header = read_exactly(connection, _LENGTH.size)
                (length,) = _LENGTH.unpack(header)
                frame = read_exactly(connection, length) if length <= MAX_FRAME else header
            if not self._deliver(frame, source[0]):
                return
            self._acceptor.trust(connection)
            gevent.sleep(0)


def _bind(host: str, port: int, kind: int, parameter: str) -> list[socket.socket]:
    """A socket for each of the host's addresses that exists here."""
    bound, problem = [], ""
    try:
        places = system.getaddrinfo(None if host == "*" else host, port, type=kind, flags=system.AI_PASSIVE)
    except (OSError, UnicodeError) as error:
        places, problem = [], str(error)
    for family, _, _, _, place in dict.fromkeys(places):
        try:
            bound.append(_bound_socket(family, kind, place))
        except OSError as error:
            problem = error.strerror or str(error)
    if not bound:
        raise UserError(
            f"the watchdog cannot listen on {host}, port {port} ({parameter}): {problem}. "
            "Check that pgpool_node_id names this host, and that no other watchdog runs here."
        )
    return bound


def _bound_socket(family: int, kind: int, place: Any) -> socket.socket:
    sock = socket.socket(family, kind)
    try:
        if family == system.AF_INET6:
            sock.setsockopt(system.IPPROTO_IPV6, system.IPV6_V6ONLY, 1)
        if kind == system.SOCK_STREAM:
            sock.setsockopt(system.SOL_SOCKET, system.SO_REUSEADDR, 1)
        sock.bind(place)
        if kind == system.SOCK_STREAM:
            sock.listen(64)
    except OSError:
        sock.close()
        raise
    return sock


class _TcpLink:
    """Our connection to one member. It carries frames one way; the member answers on a connection of its own."""

    def __init__(self, member: Member, timing: Timing) -> None:
        self._place = (member.host, member.wd_port)
        self._patience = max(1.0, timing.deadtime / 2)
        self._frames: deque[bytes] = deque(maxlen=_BACKLOG)
        self._wanted = Event()
        self._busy = False
        self._sock: socket.socket | None = None

    def send(self, frame: bytes) -> None:
        self._frames.append(frame)
        self._wanted.set()

    def is_flushed(self) -> bool:
        return self._sock is None or not (self._frames or self._busy)

    def run(self) -> None:
        while True:
            self._wanted.wait()
            self._wanted.clear()
            self._busy = True
            frames = b"".join(_LENGTH.pack(len(frame)) + frame for frame in self._frames)
            self._frames.clear()
            try:
                self._connection().sendall(frames)
            except (OSError, UnicodeError) as error:
                log.debug("cannot send to %s, port %d: %s", *self._place, error)
                self.close()
            self._busy = False

    def _connection(self) -> socket.socket:
        if self._sock is not None and self._was_closed(self._sock):
            self.close()
        if self._sock is None:
            self._sock = socket.create_connection(self._place, self._patience)
            self._sock.setsockopt(system.IPPROTO_TCP, system.TCP_NODELAY, 1)
            # Otherwise TCP's growing pauses between retransmissions would outlast a cut by many seconds.
            self._sock.setsockopt(system.IPPROTO_TCP, system.TCP_USER_TIMEOUT, int(min(self._patience, 600) * 1000))
        return self._sock

    @staticmethod
    def _was_closed(sock: socket.socket) -> bool:
        established = b"\x01"
        return sock.getsockopt(system.IPPROTO_TCP, system.TCP_INFO, 1) != established

    def close(self) -> None:
        if self._sock is not None:
            self._sock.close()
            self._sock = None


class _UdpLink:
    """Heartbeats to one address of one member."""

    def __init__(self, host: str, port: int, device: str) -> None:
        self._host, self._port, self._device = host, port, device
        self._sock: system.socket | None = None
        self._place: Any = None
        self._problem = ""

    def send(self, frame: bytes) -> None:
        if self._sock is not None and len(frame) <= _MAX_DATAGRAM:
            with suppress(OSError):  # a link that is down is what the other links are for
                self._sock.sendto(frame, self._place)

    def is_flushed(self) -> bool:
        return True

    def run(self) -> None:
        """Look the name up again now and then, away from the path that sends."""
        while True:
            try:
                self._open()
                self._problem = ""
            except (OSError, UnicodeError) as error:
                if self._problem != str(error):
                    through = f" through {self._device}" if self._device else ""
                    log.warning("cannot send heartbeats to %s%s: %s", self._host, through, error)
                self._problem = str(error)
            gevent.sleep(1.0 if self._problem else _LOOKUP_PERIOD)

    def close(self) -> None:
        if self._sock is not None:
            self._sock.close()

    def _open(self) -> None:
        family, kind, _, _, place = socket.getaddrinfo(self._host, self._port, type=system.SOCK_DGRAM)[0]
        sock = system.socket(family, kind)
        try:
            sock.setblocking(False)
            if self._device:
                sock.setsockopt(system.SOL_SOCKET, system.SO_BINDTODEVICE, self._device.encode())
        except OSError:
            sock.close()
            raise
        self.close()
        self._sock, self._place = sock, place
