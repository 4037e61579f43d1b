"""Replacing what a folder holds, such that a failure or a kill at any point loses none of it."""

import hashlib
import os
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from greenpool.cluster.rejoin.folder import read_text
from greenpool.config.state_files import sync
from greenpool.errors import UserError

PREFIX = ".rejoin"
UNSOUND = "rejoin_needs_copy"  # in a folder that pg_rewind has left half done; it holds the folder's fingerprint
# pg_rewind and pg_basebackup bring the primary's, with its port, addresses and keys.
_OWN_FILES = ("*.conf", "conf.d", "*.crt", "*.crl", "*.key", "*.pem", "postmaster.opts")
_FINGERPRINTS = "fingerprints"  # among the kept files: those of the data that they belong with


def contents(folder: Path) -> list[str]:
    names = os.listdir(folder) if folder.exists() else []
    return [name for name in names if name != "lost+found" and not name.startswith(PREFIX)]


def fingerprint(folder: Path) -> str:
    """Of pg_control, or "" if there is none. It changes as soon as a server runs in the folder."""
    control = folder / "global/pg_control"
    return hashlib.sha256(control.read_bytes()).hexdigest() if control.exists() else ""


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
        """Whether an earlier run was killed while it wrote to the folder, which may have been rebuilt since."""
        return self._kept.exists()

    @property
    def fingerprints(self) -> list[str]:
        """Of the data that such a run was overwriting, and of the copy that it was putting in place."""
        return read_text(self._kept / _FINGERPRINTS).split()

    def set_aside_if_stale(self) -> Path | None:
        """Files that were kept for other data than the folder now holds must not be restored. Returns their place."""
        # pg_rewind can outlive a killed run. Its label stays until a server starts.
        rewound = "BACKUP METHOD: pg_rewind" in read_text(self._folder / "backup_label")
        if not self.stranded or rewound or fingerprint(self._folder) in ("", *self.fingerprints):
            return None
        return self._kept.rename(f"{self._kept}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")

    @contextmanager
    def preserved(self, incoming: Path | None = None) -> Iterator[None]:
        """`incoming` holds the data that is to take the folder's place."""
        if not self.stranded:
            partial = self._kept.with_name(f"{self._kept.name}.partial")
            try:
                remove(partial)
                partial.mkdir(0o700)
            except OSError as error:
                raise UserError(f"the configuration files cannot be kept in {partial}: {error.strerror}") from None
            _copy_own_files(self._folder, partial)
            self._note_fingerprints(partial, incoming)
            partial.rename(self._kept)
        else:
            self._note_fingerprints(self._kept, incoming)
        try:
            yield
        finally:
            _copy_own_files(self._kept, self._folder)
            remove(self._kept)

    def _note_fingerprints(self, kept: Path, incoming: Path | None) -> None:
        with (kept / _FINGERPRINTS).open("a") as file:
            file.writelines(f"{fingerprint(folder)}\n" for folder in (self._folder, incoming) if folder)
        sync(kept / _FINGERPRINTS)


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
