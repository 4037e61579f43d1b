"""Files that live in memory alone. Some builds of Python, conda-forge's among them, lack os.memfd_create."""

import ctypes
import os

_MFD_CLOEXEC = 1
_libc = ctypes.CDLL(None, use_errno=True)


def memfd_create(name: str) -> int:
    fd: int = _libc.memfd_create(name.encode(), _MFD_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def reuse_or_create(fd: int | None, name: str, layout: bytes, offset: int) -> tuple[int, bool]:
    """Keeps `fd` if it has `layout` at `offset`, or else closes it and makes a file that has. Says if it made one."""
    if fd is not None:
        if os.pread(fd, len(layout), offset) == layout:
            return fd, False
        os.close(fd)
    fd = memfd_create(name)
    os.pwrite(fd, layout, offset)
    return fd, True
