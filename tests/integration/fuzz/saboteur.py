"""A server that answers as PostgreSQL does, by asking one, until it is told to damage a reply."""

import select
import socket
import threading
from contextlib import suppress

from tests.support import messages


class Saboteur:
    """Stands in for `server`. Only connections to `database` are ever damaged."""

    def __init__(self, server, database):
        self.server, self.database = server, database
        self.listener = socket.create_server((server.host, 0))
        self.host, self.port, self.data, self.name = server.host, self.listener.getsockname()[1], server.data, "mock"
        self.damaged = 0
        self._plan, self._lock = None, threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def arm(self, skip, damage):
        """After `skip` more messages, send damage(message) in place of one."""
        with self._lock:
            self._plan = [skip, damage]

    def disarm(self):
        with self._lock:
            self._plan = None

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self.listener.accept()[0]], daemon=True).start()

    def _serve(self, caller):
        with caller, suppress(OSError), socket.socket(socket.AF_UNIX) as real:
            caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            real.connect(f"{self.server.directory}/.s.PGSQL.{self.server.port}")
            real.sendall(hello := caller.recv(10_000))
            is_victim, pending, patience = messages.string(self.database) in hello, b"", None
            # A damaged length can leave the proxy waiting for ever, and rightly, so a quiet moment then ends the call.
            while ready := select.select([caller, real], [], [], patience)[0]:
                if not (data := ready[0].recv(1 << 16)):
                    return
                if ready[0] is caller:
                    real.sendall(data)
                    continue
                pending, whole = pending + data, []
                while len(pending) >= 5 and len(pending) >= (size := 1 + int.from_bytes(pending[1:5])):
                    message, pending = pending[:size], pending[size:]
                    if is_victim and (damage := self._turn()) and (damaged := damage(message)) != message:
                        message, patience = damaged, 0.03
                    whole.append(message)
                caller.sendall(b"".join(whole))

    def _turn(self):
        with self._lock:
            if self._plan is None:
                return None
            self._plan[0] -= 1
            if self._plan[0] >= 0:
                return None
            (_, damage), self._plan = self._plan, None
            self.damaged += 1
            return damage
