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
from greenpool.transport.channel import Actor, Doorbell, Loop

log = logging.getLogger(__name__)

_OUT_OF_ROOM = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_REST = 0.2
_DEFERENCE = 0.02  # seconds for which a worker in reserve leaves a client to the others
_LOG_EVERY = 30


class Listener(Actor):
    def __init__(self, acceptor: "Acceptor", loop: Loop, listener: socket.socket) -> None:
        Actor.__init__(self)
        self._acceptor, self.listener = acceptor, listener
        self.bell = Doorbell(loop, listener.fileno())
        self.bell.listen(False)
        self.bell.actor = self

    def run(self) -> int:
        if self.bell.fd >= 0:
            self._acceptor.rung(self.listener)
        return 0

    def crashed(self, error: Exception) -> None:
        log.error("internal error while accepting a client", exc_info=error)


class Acceptor:
    """A worker in reserve takes a client only if it has been left waiting while nobody else took any."""

    def __init__(
        self,
        loop: Loop,
        listeners: Sequence[socket.socket],
        arrive: Callable[[int, Any], None],
        progress: Callable[[], int],
    ) -> None:
        self.in_reserve = False
        self._doors = [Listener(self, loop, listener) for listener in listeners]
        self._arrive = arrive
        self._progress = progress  # changes when any worker lets a client in
        self._logged = -float(_LOG_EVERY)

    def configure(self, settings: Settings) -> None:
        for door in self._doors:
            tune(door.listener, settings)

    def start(self) -> None:
        self._listen(True)

    def close(self) -> None:
        for door in self._doors:
            door.bell.detach()
            door.listener.close()
        self._doors = []

    def rung(self, listener: socket.socket) -> None:
        if self.in_reserve:
            self._listen(False)
            gevent.spawn_later(_DEFERENCE, self._step_in, self._progress())
        else:
            self._accept(listener)

    def _listen(self, on: bool) -> None:
        for door in self._doors:
            door.bell.listen(on)

    def _step_in(self, progress: int) -> None:
        self._listen(True)
        if progress == self._progress() and any(self._accept(door.listener) for door in self._doors):
            self.in_reserve = False

    def _accept(self, listener: socket.socket) -> bool:
        """One at a time, so that the workers share the clients."""
        try:
            fd, address = listener._accept()  # type: ignore[attr-defined]  # accept() would make a socket object
        except OSError as error:
            if error.errno in _OUT_OF_ROOM:
                self._rest(error)
            return False
        self._arrive(fd, address)
        return True

    def _rest(self, error: OSError) -> None:
        if time.monotonic() - self._logged > _LOG_EVERY:
            self._logged = time.monotonic()
            hint = "Raise the limit on open files (ulimit -n, or LimitNOFILE), or lower max_client_conn."
            log.warning("cannot accept clients for now: %s", error.strerror, extra={"hint": hint})
        self._listen(False)
        gevent.spawn_later(_REST, self.start)
