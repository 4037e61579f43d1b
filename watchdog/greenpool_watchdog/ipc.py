"""The local socket, in Pgpool's framing: a type byte, the body's length, and JSON.

Besides Pgpool's requests for outside life checks, it has two of our own: ATTACH and SERVE_ALONE.
"""

import hmac
import json
import os
import socket as system
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import gevent
from gevent import socket

from greenpool.config import json_codec
from greenpool.errors import UserError
from greenpool_watchdog.sockets import SocketAcceptor, read_exactly

REGISTER, NODE_STATUS, LIST_NODES, NODES_CHANGED = b"0", b"2", b"3", b"4"
FAILED, SUCCESS = b"6", b"7"
ATTACH = b"A"  # the connection then belongs to the control process
SERVE_ALONE = b"O"

MAX_BODY = 1 << 18
_HEADER = struct.Struct("!cI")
_BODY_TIMEOUT = 10.0
_DEAD, _ALIVE = 1, 2


class Service(Protocol):
    @property
    def authkey(self) -> str: ...
    def describe(self) -> dict[str, Any]: ...
    def set_liveness(self, member: int, dead: bool, why: str) -> None: ...
    def serve_alone(self) -> None: ...
    def attach(self, connection: socket.socket) -> None: ...


def read_message(sock: socket.socket) -> tuple[bytes, dict[str, Any]]:
    """Raises ValueError, after which the stream cannot be trusted."""
    kind, length = _HEADER.unpack(read_exactly(sock, _HEADER.size))
    if length > MAX_BODY:
        raise ValueError(f"the request claims {length} bytes, and the limit is {MAX_BODY}")
    with gevent.Timeout(_BODY_TIMEOUT, TimeoutError):
        body = json_codec.parse(read_exactly(sock, length).rstrip(b"\0") or b"{}")
    if not isinstance(body, dict):
        raise ValueError("the request is not a JSON object")
    return kind, body


def message(kind: bytes, body: dict[str, Any]) -> bytes:
    data = json.dumps(body).encode() + b"\0"
    return _HEADER.pack(kind, len(data)) + data


class LocalSocket:
    def __init__(self, path: Path, service: Service) -> None:
        self._path = path
        self._service = service
        self._subscribers: set[socket.socket] = set()
        self._acceptor = SocketAcceptor([_listen(path)], self._serve, limit=64)

    def tasks(self) -> list[Callable[[], None]]:
        return self._acceptor.tasks()

    def close(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def notify(self, info: dict[str, Any]) -> None:
        """Tell those who registered that a member's state changed. One that does not read is dropped."""
        data = message(NODES_CHANGED, info)
        for subscriber in list(self._subscribers):
            with suppress(OSError):
                if os.write(subscriber.fileno(), data) == len(data):
                    continue
            subscriber.close()

    def _serve(self, connection: socket.socket, _: object) -> None:
        _, uid, _ = struct.unpack("iII", connection.getsockopt(system.SOL_SOCKET, system.SO_PEERCRED, 12))
        try:
            while True:
                kind, request = read_message(connection)
                try:
                    self._authorize(kind, request, is_owner=uid in (0, os.geteuid()))
                    self._acceptor.trust(connection)
                    if kind == ATTACH:
                        self._service.attach(connection)
                        return
                    if (reply := self._answer(kind, request, connection)) is not None:
                        connection.sendall(message(SUCCESS, reply))
                except UserError as error:
                    connection.sendall(message(FAILED, {"MESSAGE": str(error)}))
                gevent.sleep(0)
        except ValueError as error:
            connection.sendall(message(FAILED, {"MESSAGE": f"invalid request: {error}"}))
        finally:
            self._subscribers.discard(connection)

    def _authorize(self, kind: bytes, request: dict[str, Any], is_owner: bool) -> None:
        key = self._service.authkey
        if kind in (ATTACH, SERVE_ALONE) or not key:
            if not is_owner:
                raise UserError("only root and the watchdog's own account may ask this")
        elif not hmac.compare_digest(json.dumps(request.get("IPCAuthKey")), json.dumps(key)):
            raise UserError("authentication failed: IPCAuthKey must be wd_authkey")

    def _answer(self, kind: bytes, request: dict[str, Any], connection: socket.socket) -> dict[str, Any] | None:
        if kind == LIST_NODES:
            return _select(self._service.describe(), _number(request, "NodeID", default=-1))
        if kind == SERVE_ALONE:
            self._service.serve_alone()
            return {}
        if kind == NODE_STATUS:
            if (status := _number(request, "NodeStatus")) not in (_DEAD, _ALIVE):
                raise UserError(f"NodeStatus must be {_DEAD} (dead) or {_ALIVE} (alive)")
            self._service.set_liveness(
                _number(request, "NodeID"), status == _DEAD, str(request.get("Message", ""))[:200]
            )
        elif kind == REGISTER:
            self._subscribers.add(connection)
        else:
            raise UserError(f"there is no request of type {kind.decode('latin-1')!r}")
        return None


def _number(request: dict[str, Any], key: str, default: int | None = None) -> int:
    if type(value := request.get(key, default)) is not int:
        raise UserError(f"{key} must be an integer")
    return value


def _select(info: dict[str, Any], member: int) -> dict[str, Any]:
    chosen = [node for node in info["WatchdogNodes"] if member in (-1, node["ID"])]
    if not chosen:
        raise UserError(f"there is no watchdog member {member}")
    return info | {"NodeCount": len(chosen), "WatchdogNodes": chosen}


def _listen(path: Path) -> socket.socket:
    listener = socket.socket(system.AF_UNIX)
    try:
        if path.is_socket():
            with system.socket(system.AF_UNIX) as probe:
                probe.settimeout(1)
                if probe.connect_ex(str(path)) == 0:
                    raise UserError(f"another watchdog is listening on {path}")
            path.unlink()
        listener.bind(str(path))
        path.chmod(0o777)  # each request is checked against the caller's account or key
        listener.listen(64)
    except OSError as error:
        raise UserError(f"cannot create the socket {path} (wd_ipc_socket_dir): {error.strerror or error}") from None
    return listener
