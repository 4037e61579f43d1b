"""Tells greenpool's own Unix sockets from those that another user has put under their names in /tmp."""

import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

from greenpool.config import Settings
from greenpool.config.work_dir import is_open_to_all, nearest_existing


def server_accounts(settings: Settings) -> frozenset[int]:
    """The user ids that the server of this configuration may be running under."""
    accounts = {0, os.geteuid()}
    for path in (nearest_existing(settings.pid_file_name), settings.work_dir):
        with suppress(OSError):
            accounts.add(path.stat().st_uid)
    return frozenset(accounts)


def require_listener(sock: socket.socket, path: Path, accounts: frozenset[int]) -> None:
    """Raises PermissionError if `sock` has reached some other account, in a folder where anyone can listen."""
    _, user, _ = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    if user not in accounts and is_open_to_all(path.parent):
        raise PermissionError(f"{path} belongs to another account (user id {user})")


def peer_process(sock: socket.socket) -> int:
    """The process id of a Unix socket's other end."""
    return int(struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])
