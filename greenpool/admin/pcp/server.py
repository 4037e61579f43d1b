"""Accepts PCP connections, logs them in, and passes their requests on."""

import logging
import os
import socket
import struct
from collections.abc import Iterable
from contextlib import closing, suppress

import gevent
import gevent.pool

from greenpool.admin.pcp import frames
from greenpool.admin.pcp.frames import refusal
from greenpool.admin.pcp.logins import read_logins
from greenpool.admin.pcp.requests import Requests
from greenpool.cluster.manager import Manager
from greenpool.cluster.tasks import guarded
from greenpool.config import ConfigError
from greenpool.errors import PgError, UserError
from greenpool.net.stream import Stream

log = logging.getLogger(__name__)

MAX_STRANGERS = 64  # connections that have not logged in; beyond it the oldest is dropped
MAX_CONNECTIONS = 256  # the checks need descriptors too
_SEND_SECONDS = 30.0
_PEER_CREDENTIALS = struct.Struct("iII")


class PcpServer:
    def __init__(self, manager: Manager, listeners: Iterable[socket.socket]) -> None:
        self._cluster, self._handlers = manager.cluster, Requests(manager).handlers
        self._listeners = list(listeners)
        self._acceptors = gevent.pool.Group()
        self._connections = gevent.pool.Group()
        self._strangers: dict[socket.socket, None] = {}  # in the order of their arrival

    def start(self) -> None:
        for listener in self._listeners:
            listener.setblocking(True)
            self._acceptors.spawn(self._accept, listener)

    def stop(self) -> None:
        self._acceptors.kill()

    def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                sock, address = listener.accept()
            except OSError as error:
                log.warning("could not accept a PCP connection: %s", error.strerror or error)
                gevent.sleep(0.5)
                continue
            if len(self._strangers) >= MAX_STRANGERS:
                self._drop_oldest_stranger()
            self._strangers[sock] = None
            self._connections.spawn(guarded, self._serve, sock, address[0] if address else "a Unix socket")
            gevent.sleep(0)

    def _drop_oldest_stranger(self) -> None:
        """So that connections which say nothing cannot keep an operator out."""
        oldest = next(iter(self._strangers))
        del self._strangers[oldest]
        with suppress(OSError):
            oldest.shutdown(socket.SHUT_RDWR)

    def _serve(self, sock: socket.socket, peer: str) -> None:
        with closing(Stream(sock)) as stream, suppress(OSError):
            try:
                with gevent.Timeout(self._cluster.settings.authentication_timeout or None, TimeoutError()):
                    user = self._log_in(stream)
                self._strangers.pop(sock, None)
                if user is not None:
                    self._converse(stream, user)
            except PgError as error:
                log.warning("PCP connection from %s: %s", peer, error.message)
                if error.message.startswith("authentication failed"):
                    self._cluster.events.failed_login("the admin port", peer)
                _send(stream, frames.error_frame(error))
            finally:
                self._strangers.pop(sock, None)

    def _log_in(self, stream: Stream) -> str | None:
        """The user's name, or None if the client leaves first."""
        kind, body = _read(stream)
        salt = b""
        while kind == b"M":
            salt = os.urandom(4)
            _send(stream, frames.frame(b"m", salt))
            kind, body = _read(stream)
        if kind == b"X":
            return None
        if kind == b"R" and salt:
            user = self._check_password(body, salt)
        elif kind == frames.LOCAL_LOGIN:
            user = _check_peer(stream.sock)
        else:
            raise refusal("authentication failed for new PCP connection", "connection not authorized", fatal=True)
        if len(self._connections) > MAX_CONNECTIONS:
            raise refusal(f"there are {MAX_CONNECTIONS} PCP connections already", fatal=True)
        _send(stream, frames.reply(b"r", frames.ACCEPTED))
        return user

    def _check_password(self, body: bytes, salt: bytes) -> str:
        user, response, *_ = [*frames.unpack(body), "", ""]
        try:
            logins = read_logins(self._cluster.config.paths.pcp)
        except ConfigError as error:
            log.warning("%s", error)
        else:
            if logins.accept(user, response, salt):
                return user
            for problem in logins.problems[:5]:
                log.warning("%s", problem)
        raise refusal(f'authentication failed for user "{user}"', "username and/or password does not match", fatal=True)

    def _converse(self, stream: Stream, user: str) -> None:
        while (request := _read(stream))[0] != b"X":
            kind, body = request
            if kind not in self._handlers:
                raise refusal(f"unknown PCP request type {kind[0]:#04x}", fatal=True)
            log.debug('PCP request %s from "%s"', kind.decode(), user)
            try:
                answer = self._handlers[kind](body)
            except PgError as error:
                answer = frames.error_frame(error)
            except UserError as error:
                answer = frames.error_frame(refusal(str(error)))
            _send(stream, answer)
            gevent.sleep(0)  # a client that sends without pause must not delay the checks


def _check_peer(sock: socket.socket) -> str:
    """Root and our own account could stop the server or rewrite pcp.conf anyway, so they need no password."""
    if sock.family == socket.AF_UNIX:
        _, uid, _ = _PEER_CREDENTIALS.unpack(sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if uid in (0, os.geteuid()):
            return f"uid {uid}"
    detail = "Log in with -U and a password from pcp.conf."
    raise refusal("only root and the server's own account may connect without a password", detail, fatal=True)


def _read(stream: Stream) -> tuple[bytes, bytes]:
    kind, length = frames.HEADER.unpack(stream.read(frames.HEADER.size))
    if not 4 <= length <= frames.MAX_REQUEST_LENGTH:
        raise refusal(f"invalid PCP request length {length}", "Is this a PCP client?", fatal=True)
    return kind, stream.read(length - 4)


def _send(stream: Stream, data: bytes) -> None:
    with gevent.Timeout(_SEND_SECONDS, TimeoutError()):
        stream.send(data)
