"""A worker's share of the listening sockets."""

import errno
import logging
import os
import socket
import time
from collections.abc import Callable, Sequence
from typing import Any

import gevent

from greenpool.config import Settings
from greenpool.net import tune

log = logging.getLogger(__name__)

_OUT_OF_ROOM = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_REST = 0.2
_LOG_EVERY = 30


class Acceptor:
    def __init__(self, listeners: Sequence[socket.socket], arrive: Callable[[int, Any], None]) -> None:
        self._listeners = list(listeners)
        self._arrive = arrive
        self._watchers = [gevent.get_hub().loop.io(listener.fileno(), 1) for listener in listeners]
        self._logged = -float(_LOG_EVERY)

    def configure(self, settings: Settings) -> None:
        for listener in self._listeners:
            tune(listener, settings)

    def start(self) -> None:
        for watcher, listener in zip(self._watchers, self._listeners, strict=True):
            watcher.start(self._accept, listener)

    def close(self) -> None:
        for watcher, listener in zip(self._watchers, self._listeners, strict=True):
            watcher.stop()
            watcher.close()
            listener.close()
        self._watchers, self._listeners = [], []

    def _accept(self, listener: socket.socket) -> None:
        """One at a time, so that the workers share the clients."""
        try:
            fd, address = listener._accept()  # type: ignore[attr-defined]  # accept() would make a socket object
        except OSError as error:
            if error.errno in _OUT_OF_ROOM:
                self._rest(error)
            return
        os.set_blocking(fd, False)
        self._arrive(fd, address)

    def _rest(self, error: OSError) -> None:
        if time.monotonic() - self._logged > _LOG_EVERY:
            self._logged = time.monotonic()
            hint = "Raise the limit on open files (ulimit -n, or LimitNOFILE), or lower max_client_conn."
            log.warning("cannot accept clients for now: %s", error.strerror, extra={"hint": hint})
        for watcher in self._watchers:
            watcher.stop()
        gevent.spawn_later(_REST, self.start)
