"""Adds and replaces entries of pool_passwd."""

import errno
import fcntl
import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from greenpool.config.passwords import split_field
from greenpool.config.textfile import read_lines


def store(path: Path, secrets: Mapping[str, str]) -> None:
    """Every other line stays as it is. Editors take turns, so that none loses another's entry."""
    path = path.resolve()
    lock = os.open(path.parent, os.O_RDONLY)  # the folder, since the file itself is replaced
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        lines = _updated(read_lines(path) if path.exists() else [], secrets)
        _write(path, "".join(f"{line}\n" for line in lines).encode("utf-8", "surrogateescape"))
    finally:
        os.close(lock)


def _updated(lines: list[str], secrets: Mapping[str, str]) -> list[str]:
    pending = dict(secrets)
    kept = []
    for line in lines:
        user, rest = split_field(line)
        if rest is None or line.lstrip().startswith("#") or user not in secrets:
            kept.append(line)
        elif user in pending:  # a later line for the same user holds an old password, and goes
            kept.append(_entry(user, pending.pop(user)))
    return kept + [_entry(user, secret) for user, secret in pending.items()]


def _entry(user: str, secret: str) -> str:
    return re.sub(r"[\\:#]", r"\\\g<0>", user) + ":" + secret


def _write(path: Path, data: bytes) -> None:
    try:
        _replace(path, data)
    except OSError as error:
        # The file may be ours to write although its folder or its owner's name is not, or be a mount of its own.
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EROFS):
            raise
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(data)
            file.truncate()


def _replace(path: Path, data: bytes) -> None:
    """A running server sees the old file or the new, never a part, and can still read it."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            if path.exists():
                old = path.stat()
                os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, old.st_mode & 0o777)
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(name, path)
    finally:
        Path(name).unlink(missing_ok=True)
