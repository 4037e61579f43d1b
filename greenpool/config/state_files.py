"""Reads and writes the files in work_dir. They say which server takes writes, so no other account may supply one."""

import errno
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

_MAX_BYTES = 1 << 22


def read_state(path: Path) -> bytes:
    """Raises OSError, whose strerror says why if the file is one that another account may have put there."""
    folder = path.parent.stat()
    shared = bool(folder.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
    if shared and path.is_symlink():
        raise OSError(errno.EPERM, "it is a link, in a folder that other accounts can write to")
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | (os.O_NOFOLLOW if shared else 0))
    try:
        if objection := _objection(os.fstat(descriptor), folder):
            raise OSError(errno.EPERM, objection)
        with open(descriptor, "rb", closefd=False) as file:
            return file.read(_MAX_BYTES)
    finally:
        os.close(descriptor)


def _objection(file: os.stat_result, folder: os.stat_result) -> str:
    # Root may be started on the folder of the account that the service usually runs as.
    if file.st_uid not in (0, os.geteuid() or folder.st_uid):
        return "it belongs to another account"
    if not stat.S_ISREG(file.st_mode):
        return "it is not a regular file"
    if folder.st_mode & stat.S_IWOTH and (file.st_nlink > 1 or file.st_mode & stat.S_IWOTH):
        return "it is a hard link" if file.st_nlink > 1 else "every account can write to it"
    return ""


def write_state(path: Path, data: bytes, mode: int = 0o600) -> None:
    """On return it would survive a power cut; a crash before that leaves the old file whole."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
    sync(path.parent)


def sync(path: Path) -> None:
    """Flush a file, or the entries of a folder, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
