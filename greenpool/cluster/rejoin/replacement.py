"""Replacing what a folder holds, such that a failure or a kill at any point loses none of it."""

import os
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from greenpool.config.state_files import sync
from greenpool.errors import UserError

PREFIX = ".rejoin"
# pg_rewind and pg_basebackup bring the primary's, with its port, addresses and keys.
_OWN_FILES = ("*.conf", "conf.d", "*.crt", "*.crl", "*.key", "*.pem", "postmaster.opts")


def contents(folder: Path) -> list[str]:
    names = os.listdir(folder) if folder.exists() else []
    return [name for name in names if name != "lost+found" and not name.startswith(PREFIX)]


def has_room_beside(folder: Path) -> bool:
    return os.access(folder.parent, os.W_OK | os.X_OK, effective_ids=True) and not os.path.ismount(folder)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


class Replacement:
    """`new` is filled, and then trades contents with the folder, which may be a mount point and so stays in place."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._stem = f"{folder}{PREFIX}" if has_room_beside(folder) else f"{folder}/{PREFIX}"
        self.new = Path(f"{self._stem}-new")
        self.old = Path(f"{self._stem}-old-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")

    def earlier(self) -> list[Path]:
        """Old contents that other runs have set aside."""
        stem = f"{Path(self._stem).name}-old-"
        return sorted(path for path in self.new.parent.iterdir() if path.name.startswith(stem))

    def prepare(self) -> None:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        remove(self.new)

    def swap(self) -> None:
        """`global` leaves first and comes last: no server starts without it, and so none on a mixture."""
        self.old.mkdir(0o700)
        for name in sorted(contents(self.folder), key=lambda name: name != "global"):
            (self.folder / name).rename(self.old / name)
        for name in sorted(contents(self.new), key=lambda name: name == "global"):
            (self.new / name).rename(self.folder / name)
        self.folder.chmod(self.new.stat().st_mode & 0o777)
        remove(self.new)
        sync(self.folder)


class OwnFiles:
    """The server's own configuration, kept outside its data folder while that is overwritten."""

    def __init__(self, folder: Path, home: Path) -> None:
        self._folder = folder
        name = f"{PREFIX}-{zlib.crc32(os.fsencode(folder)):08x}"
        self._kept = Path(f"{folder}{PREFIX}-conf") if has_room_beside(folder) else home / name

    @property
    def stranded(self) -> bool:
        """Whether an earlier run was killed while it wrote to the folder."""
        return self._kept.exists()

    @contextmanager
    def preserved(self) -> Iterator[None]:
        if not self.stranded:
            partial = self._kept.with_name(f"{self._kept.name}.partial")
            try:
                remove(partial)
                partial.mkdir(0o700)
            except OSError as error:
                raise UserError(f"the configuration files cannot be kept in {partial}: {error.strerror}") from None
            _copy_own_files(self._folder, partial)
            partial.rename(self._kept)
        try:
            yield
        finally:
            _copy_own_files(self._kept, self._folder)
            remove(self._kept)


def _copy_own_files(source: Path, target: Path) -> None:
    for path in {path for pattern in _OWN_FILES for path in source.glob(pattern)}:
        copy = target / path.name
        remove(copy)
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, copy, symlinks=True)
        else:
            shutil.copy2(path, copy, follow_symlinks=False)
        if not path.is_symlink():
            sync(copy)
