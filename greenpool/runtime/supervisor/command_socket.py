"""The socket beside the pid file, over which `greenpool reload` and `restart` hear how it went, as a signal cannot.

A request is one word and a reply one line of JSON. Only the server's user and root may connect.
"""

import json
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from greenpool.errors import UserError
from greenpool.runtime.supervisor.listeners import bind_socket_file

_REPLY_SECONDS = 180.0
_CALLER_SECONDS = 2.0


def socket_path(pid_file: Path) -> Path:
    return pid_file.with_name(pid_file.name + ".sock")


@contextmanager
def _short(path: Path) -> Iterator[str]:
    """The path in a form that fits a socket address, however deep its folder is."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def listen(pid_file: Path) -> socket.socket:
    try:
        with _short(socket_path(pid_file)) as path:
            sock = bind_socket_file(path, 16)
    except OSError as error:
        raise UserError(f'could not create the socket "{socket_path(pid_file)}": {error.strerror or error}') from None
    sock.setblocking(False)
    return sock


def accept(listener: socket.socket) -> tuple[socket.socket, str] | None:
    """The next caller and its request."""
    try:
        caller, _ = listener.accept()
    except OSError:
        return None
    caller.settimeout(_CALLER_SECONDS)
    with suppress(OSError):
        if request := caller.recv(64):
            return caller, request.decode(errors="replace").strip()
    caller.close()
    return None


def reply(caller: socket.socket, outcome: Sequence[str] | UserError) -> None:
    content = {"error": str(outcome)} if isinstance(outcome, UserError) else {"warnings": list(outcome)}
    with caller, suppress(OSError):
        caller.settimeout(_CALLER_SECONDS)
        caller.sendall(json.dumps(content).encode() + b"\n")


def ask(pid_file: Path, request: str) -> list[str]:
    """Have the server do something. Returns its warnings, and raises its error."""
    try:
        with socket.socket(socket.AF_UNIX) as sock, _short(socket_path(pid_file)) as path:
            sock.settimeout(_REPLY_SECONDS)
            sock.connect(path)
            sock.sendall(request.encode() + b"\n")
            with sock.makefile("rb") as replies:
                line = replies.readline()
    except TimeoutError:
        raise UserError(f"the server has not finished the {request} after {_REPLY_SECONDS:g} s; see its log") from None
    except OSError as error:
        raise UserError(f'could not reach the server at "{socket_path(pid_file)}": {error.strerror}') from None
    if not line.endswith(b"\n"):
        raise UserError(f"the server ended during the {request}; see its log")
    content = json.loads(line)
    if "error" in content:
        raise UserError(content["error"])
    return list(content["warnings"])
