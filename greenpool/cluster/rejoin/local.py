"""Whether a node is on this host, and what its data folder shows. It runs no program, and changes nothing."""

import ipaddress
import os
import socket
import struct
from pathlib import Path

from greenpool.cluster.model.auto_rejoin import LocalNode, ServerState
from greenpool.cluster.rejoin.folder import LocalServer
from greenpool.cluster.rejoin.lock import is_locked
from greenpool.cluster.rejoin.programs import account
from greenpool.cluster.rejoin.replacement import UNSOUND, OwnFiles
from greenpool.errors import UserError

# pg_control begins with the system identifier, two version numbers, and the DBState.
_CONTROL = struct.Struct("=QIIi")
_SHUT_DOWN = (1, 2)  # DB_SHUTDOWNED and DB_SHUTDOWNED_IN_RECOVERY


def is_local(address: str) -> bool:
    """Whether this host has that IP address. No packet is sent.

    Binding alone proves nothing under ip_nonlocal_bind, which hosts with a virtual IP often have. The kernel still
    refuses to route from an IPv4 address that it does not have, and reaches an IPv6 address of its own from itself.
    """
    try:
        wanted = ipaddress.ip_address(address.partition("%")[0])
        family, kind, _, _, place = socket.getaddrinfo(address, 9, 0, socket.SOCK_DGRAM, 0, socket.AI_NUMERICHOST)[0]
        with socket.socket(family, kind) as sock:
            if wanted.version == 4:
                sock.bind((address, 0))
            sock.connect(place)
            return ipaddress.ip_address(sock.getsockname()[0].partition("%")[0]) == wanted
    except (OSError, ValueError):
        return False


def look_at(folder: Path) -> LocalNode:
    """Raises UserError if the folder cannot be read."""
    try:
        return _look_at(folder.resolve())
    except OSError as error:
        raise UserError(f"its data folder {folder} cannot be read: {error.strerror}") from None


def _look_at(folder: Path) -> LocalNode:
    locked, names = is_locked(folder), os.listdir(folder)
    # In this order: a server that shuts down marks pg_control before it removes its pid file.
    status, control = LocalServer(folder).status(), _read_control(folder)
    if status:
        server = ServerState.STOPPING if status == "stopping" else ServerState.RUNNING
    elif control is None:
        server = ServerState.MISSING
    else:
        server = ServerState.STOPPED if control[1] in _SHUT_DOWN else ServerState.CRASHED
    own_files = OwnFiles(folder, Path(account(folder.stat().st_uid).pw_dir))
    return LocalNode(
        server,
        str(control[0]) if control else "",
        standby="standby.signal" in names,
        restoring="recovery.signal" in names,
        half_written=UNSOUND in names or own_files.stranded,
        locked=locked,
    )


def _read_control(folder: Path) -> tuple[int, int] | None:
    try:
        with (folder / "global/pg_control").open("rb") as file:
            system_id, _, _, state = _CONTROL.unpack(file.read(_CONTROL.size))
    except (FileNotFoundError, struct.error):
        return None
    return system_id, state
