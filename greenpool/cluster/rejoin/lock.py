"""Only one rejoin at a time works in a data folder. The lock is on the folder itself, so it leaves no file behind."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from greenpool.errors import UserError

_PATIENCE = 1.0  # `is_locked` holds the lock for a moment


@contextmanager
def locked(folder: Path) -> Iterator[tuple[int, ...]]:
    """Gives the descriptors that hold the lock: none for a folder that has yet to be made."""
    if not folder.is_dir():
        yield ()
        return
    descriptor, deadline = os.open(folder, os.O_RDONLY), time.monotonic() + _PATIENCE
    try:
        while not _take(descriptor, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise UserError(f"another rejoin is at work in {folder}; `greenpool status` shows an automatic one")
            time.sleep(0.05)
        yield (descriptor,)
    finally:
        os.close(descriptor)


def is_locked(folder: Path) -> bool:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        return not _take(descriptor, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


def _take(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # NFS cannot lock a folder
        return True
    return True
