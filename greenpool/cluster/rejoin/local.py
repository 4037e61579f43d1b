"""Whether a node is on this host, and what its data folder shows. It runs no program, and changes nothing."""

import os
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
