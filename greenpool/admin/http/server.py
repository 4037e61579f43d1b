"""Accepts HTTP connections, within bounds: this process also runs the failover."""

import logging
import socket
from collections.abc import Iterable
from contextlib import suppress

import gevent
import gevent.pool

from greenpool.admin.http.messages import Exchange, HttpError, Response, text
from greenpool.admin.http.routes import HttpRoutes
from greenpool.cluster.entry_clusters import EntryClusters
from greenpool.cluster.manager import Manager
from greenpool.cluster.monitor.write_check import WriteCheck

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 128
_PEER_SECONDS = 10.0  # to send the request, and again to take the response
_STOP_SECONDS = 1.0


class HttpServer:
    def __init__(
        self, manager: Manager, others: EntryClusters, writes: WriteCheck, listeners: Iterable[socket.socket]
    ) -> None:
        self._routes = HttpRoutes(manager, others, writes)
        self._listeners = list(listeners)
        self._tasks = gevent.pool.Group()
        self._connections = gevent.pool.Group()
        self._slow: dict[socket.socket, None] = {}  # those that we are waiting for, the oldest first

    def start(self) -> None:
        if self._listeners:
            self._tasks.spawn(self._routes.monitor.run)
        for listener in self._listeners:
            self._tasks.spawn(self._accept, listener)

    def stopping(self, _mode: str) -> None:
        """The server has begun to stop. We go on answering until its last client has left."""
        self._routes.health.stopping = True

    def stop(self) -> None:
        self._tasks.kill()
        self._connections.join(_STOP_SECONDS)

    def _accept(self, listener: socket.socket) -> None:
        listener.setblocking(True)
        while True:
            try:
                sock, address = listener.accept()
            except OSError as error:
                log.warning("could not accept an HTTP connection: %s", error.strerror or error)
                gevent.sleep(0.5)
                continue
            if len(self._connections) >= MAX_CONNECTIONS and not self._drop_slowest():
                sock.close()
            else:
                self._slow[sock] = None
                self._connections.spawn(self._serve, sock, address[0])
            gevent.sleep(0)

    def _drop_slowest(self) -> bool:
        """So that connections which say nothing cannot make a health check fail."""
        if (oldest := next(iter(self._slow), None)) is None:
            return False
        del self._slow[oldest]
        with suppress(OSError):
            oldest.shutdown(socket.SHUT_RDWR)
        return True

    def _serve(self, sock: socket.socket, peer: str) -> None:
        exchange = Exchange(sock, peer)
        try:
            with sock, suppress(OSError):
                if response := self._respond(sock, exchange):
                    self._slow[sock] = None
                    with gevent.Timeout(_PEER_SECONDS, TimeoutError()):
                        exchange.write(response)
        finally:
            self._slow.pop(sock, None)

    def _respond(self, sock: socket.socket, exchange: Exchange) -> Response | None:
        try:
            with gevent.Timeout(_PEER_SECONDS, TimeoutError()):
                request = exchange.read()
            self._slow.pop(sock, None)
            return self._routes.answer(request) if request else None
        except HttpError as refusal:
            return refusal.response
        except OSError:
            return None
        except Exception:
            log.exception("internal error in an HTTP request")
            return text(500, "internal error; see the log")
