"""What the members' port and the local socket have in common."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import gevent
from gevent import socket


def read_exactly(sock: socket.socket, count: int) -> bytes:
    data = bytearray()
    while len(data) < count:
        if not (chunk := sock.recv(count - len(data))):
            raise ConnectionError("the connection was closed")
        data += chunk
    return bytes(data)


class SocketAcceptor:
    """Serves each connection in a greenlet. At the limit the oldest stranger goes, so idlers cannot keep anyone out."""

    def __init__(
        self, listeners: Iterable[socket.socket], serve: Callable[[socket.socket, Any], None], limit: int
    ) -> None:
        self._listeners = list(listeners)
        self._serve = serve
        self._limit = limit
        self._strangers: dict[socket.socket, None] = {}  # oldest first

    def tasks(self) -> list[Callable[[], None]]:
        return [partial(self._accept, listener) for listener in self._listeners]

    def trust(self, connection: socket.socket) -> None:
        self._strangers.pop(connection, None)

    def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                connection, source = listener.accept()
            except OSError:  # out of descriptors, most likely
                gevent.sleep(0.1)
                continue
            if len(self._strangers) >= self._limit:
                oldest = next(iter(self._strangers))
                del self._strangers[oldest]
                oldest.close()
            self._strangers[connection] = None
            gevent.spawn(self._attend, connection, source)
            gevent.sleep(0)

    def _attend(self, connection: socket.socket, source: Any) -> None:
        try:
            self._serve(connection, source)
        except OSError:
            pass  # the other side went away or fell silent; if it matters, it connects again
        finally:
            self._strangers.pop(connection, None)
            connection.close()
