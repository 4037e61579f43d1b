"""The copy of the WAL that a rejoin discards."""

import filecmp
import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from greenpool.cluster.rejoin.loss import format_size
from greenpool.cluster.rejoin.replacement import has_room_beside, remove
from greenpool.config.state_files import sync
from greenpool.errors import UserError

_REMEDY = "Name another folder in --keep-wal-in"


class WalCopy:
    """It lies outside the data folder, where pg_rewind would delete it."""

    def __init__(self, folder: Path, home: Path, chosen: Path | None) -> None:
        parent = chosen.absolute() if chosen else folder.parent if has_room_beside(folder) else home
        self._inside = parent.resolve().is_relative_to(folder)
        self._stem = f"{folder.name}.discarded-wal-"
        self.path = parent / f"{self._stem}{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"

    def require_room(self, files: Sequence[Path]) -> None:
        parent = self.path.parent
        if self._inside or not (os.path.isdir(parent) and os.access(parent, os.W_OK | os.X_OK, effective_ids=True)):
            why = "is inside the data folder" if self._inside else "is not a folder that the data's owner can write to"
            raise UserError(f"the discarded WAL cannot be kept in {parent}, which {why}. {_REMEDY}")
        size, free = sum(path.stat().st_size for path in files), shutil.disk_usage(parent).free
        if free < size:
            needs = f"the discarded WAL needs {format_size(size)}"
            raise UserError(f"{needs}, and {parent} has {format_size(free)} free. {_REMEDY}")

    def make(self, files: Sequence[Path]) -> None:
        """On return it would survive a power cut. One that an earlier run made of the same files will do."""
        if earlier := self._earlier(files):
            self.path = earlier
            return
        partial = self.path.with_name(f"{self.path.name}.partial")
        try:
            partial.mkdir(0o700)
            for path in files:
                sync(Path(shutil.copy2(path, partial)))
            sync(partial)
            partial.rename(self.path)
            sync(self.path.parent)
        except OSError as error:
            problem = f"the WAL cannot be copied to {self.path}: {error.strerror}"
            raise UserError(f"{problem}. Nothing was discarded. {_REMEDY}") from None
        finally:
            remove(partial)

    def _earlier(self, files: Sequence[Path]) -> Path | None:
        for copy in sorted(self.path.parent.iterdir(), reverse=True):
            if copy.name.startswith(self._stem) and copy.suffix != ".partial":
                with suppress(OSError):
                    if all(filecmp.cmp(path, copy / path.name, shallow=False) for path in files):
                        return copy
        return None
