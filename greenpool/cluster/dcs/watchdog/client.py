"""A client of the watchdog's local socket. The watchdog is another program, so nothing is imported from it."""

import json
import socket as system
import struct
from pathlib import Path
from typing import Any, Self

from gevent import socket

from greenpool.config import Settings
from greenpool.errors import UserError
from greenpool.net.socket_owner import require_listener, server_accounts

ATTACH, LIST_NODES, SERVE_ALONE = b"A", b"3", b"O"
_FAILED = b"6"
_HEADER = struct.Struct("!cI")


class WatchdogSocket:
    """Its methods raise OSError when the watchdog is not there, or goes."""

    def __init__(self, settings: Settings, timeout: float | None = None) -> None:
        if not settings.use_watchdog:
            raise UserError("use_watchdog is off in this configuration")
        builtin = settings.wd_arbiter == "builtin"
        number = settings.members[settings.node_id or 0].wd_port if builtin else settings.port
        self.path = Path(settings.wd_ipc_socket_dir, f".s.PGPOOLWD_CMD.{number}")
        self._key, self._accounts = settings.wd_authkey, server_accounts(settings)
        self._sock = socket.socket(system.AF_UNIX)
        self._sock.settimeout(timeout)
        self._file = self._sock.makefile("rb")

    def __enter__(self) -> Self:
        try:
            self._sock.connect(str(self.path))
            require_listener(self._sock, self.path, self._accounts)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        self._sock.close()

    def send(self, kind: bytes, body: dict[str, Any]) -> None:
        data = json.dumps(body).encode()
        self._sock.sendall(_HEADER.pack(kind, len(data)) + data)

    def receive(self) -> dict[str, Any]:
        """Raises UserError for a refusal."""
        kind, length = _HEADER.unpack(self._read(_HEADER.size))
        body: dict[str, Any] = json.loads(self._read(length).rstrip(b"\0"))
        if kind == _FAILED:
            raise UserError(f"the watchdog refuses: {body['MESSAGE']}")
        return body

    def _read(self, count: int) -> bytes:
        if len(data := self._file.read(count)) < count:
            raise ConnectionError("the watchdog closed the connection")
        return data

    def request(self, kind: bytes) -> dict[str, Any]:
        self.send(kind, {"IPCAuthKey": self._key})
        return self.receive()


def ask(settings: Settings, kind: bytes) -> dict[str, Any]:
    """One request from a command. Raises UserError."""
    watchdog = WatchdogSocket(settings, timeout=10)
    try:
        with watchdog:
            return watchdog.request(kind)
    except OSError as error:
        raise UserError(f"the watchdog does not answer on {watchdog.path}: {error.strerror or error}") from None
