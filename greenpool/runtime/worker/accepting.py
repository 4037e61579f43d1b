"""A worker's share of the listening sockets."""

import errno
import logging
import socket
import time
from collections.abc import Callable, Sequence
from typing import Any

import gevent

from greenpool.config import Settings
from greenpool.net import tune
from greenpool.transport.channel import Actor, ListeningChannel, Loop

log = logging.getLogger(__name__)

_OUT_OF_ROOM = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_PAUSE = 0.2
_RESERVE_DELAY = 0.02  # seconds for which a worker in reserve leaves a client to the others
_LOG_EVERY = 30


class Listener(Actor):
    def __init__(self, acceptor: "ClientAcceptor", loop: Loop, sock: socket.socket) -> None:
        Actor.__init__(self)
        self._acceptor, self.socket = acceptor, sock
        self.channel = ListeningChannel(loop, sock.fileno())
        self.channel.listen(False)
        self.channel.actor = self

    def run(self) -> int:
        if self.channel.fd >= 0:
            self._acceptor.on_readable(self.socket)
        return 0

    def crashed(self, error: Exception) -> None:
        log.error("internal error while accepting a client", exc_info=error)


class ClientAcceptor:
    """A worker in reserve takes a client only if it has been left waiting while nobody else took any."""

    def __init__(
        self,
        loop: Loop,
        listeners: Sequence[socket.socket],
        arrive: Callable[[int, Any], None],
        progress: Callable[[], int],
    ) -> None:
        self.in_reserve = False
        self._listeners = [Listener(self, loop, sock) for sock in listeners]
        self._arrive = arrive
        self._progress = progress  # changes when any worker lets a client in
        self._logged = -float(_LOG_EVERY)

    def configure(self, settings: Settings) -> None:
        for listener in self._listeners:
            tune(listener.socket, settings)

    def start(self) -> None:
        self._listen(True)

    def close(self, keep_unix: bool = False) -> None:
        for listener in [it for it in self._listeners if not (keep_unix and it.socket.family == socket.AF_UNIX)]:
            listener.channel.detach()
            listener.socket.close()
            self._listeners.remove(listener)

    def on_readable(self, sock: socket.socket) -> None:
        if self.in_reserve:
            self._listen(False)
            gevent.spawn_later(_RESERVE_DELAY, self._step_in, self._progress())
        else:
            self._accept(sock)

    def _listen(self, on: bool) -> None:
        for listener in self._listeners:
            listener.channel.listen(on)

    def _step_in(self, progress: int) -> None:
        self._listen(True)
        if progress == self._progress() and any(self._accept(listener.socket) for listener in self._listeners):
            self.in_reserve = False

    def _accept(self, sock: socket.socket) -> bool:
        """One at a time, so that the workers share the clients."""
        try:
            fd, address = sock._accept()  # type: ignore[attr-defined]  # accept() would make a socket object
        except OSError as error:
            if error.errno in _OUT_OF_ROOM:
                self._pause(error)
            return False
        self._arrive(fd, address)
        return True

    def _pause(self, error: OSError) -> None:
        if time.monotonic() - self._logged > _LOG_EVERY:
            self._logged = time.monotonic()
            hint = "Raise the limit on open files (ulimit -n, or LimitNOFILE), or lower max_client_conn."
            log.warning("cannot accept clients for now: %s", error.strerror, extra={"hint": hint})
        self._listen(False)
        gevent.spawn_later(_PAUSE, self.start)
