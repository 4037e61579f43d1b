"""logging_collector: rotating files that all of an instance's processes append to.

There is no collecting process that could die or fall behind. The processes agree through a small locked file in the
log folder, which holds the time at which the current log file was begun; its name follows from that.
"""

import fcntl
import os
import posix
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from greenpool.config.settings import Settings
from greenpool.log.sinks import write_all

_SAFELY = os.O_CLOEXEC | os.O_NOFOLLOW  # the default folder is under /tmp, where anyone can plant a link
_STAMP_BYTES = 20


class Collector:
    batch_bytes = 64 * 1024

    def __init__(self, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        self.settings = settings
        self.clock = clock
        self.rotation_wanted = False

    def may_block(self) -> bool:
        return True

    def write(self, data: bytes) -> None:
        with self._locked_stamp() as stamp:
            text = posix.pread(stamp, _STAMP_BYTES, 0).strip()
            before = int(text) if text.isdigit() and len(text) < 12 else None
            begun, truncate = self._choose(before, int(self.clock()))
            if begun != before:
                posix.pwrite(stamp, b"%-*d" % (_STAMP_BYTES, begun), 0)
            fd = self._open(self._path(begun), truncate)
            try:
                write_all(fd, data)
            finally:
                posix.close(fd)

    def _choose(self, begun: int | None, now: int) -> tuple[int, bool]:
        """When the file to write was begun, and whether to empty it first."""
        wanted, self.rotation_wanted = self.rotation_wanted, False
        if begun is None or wanted:
            return now, False
        if (period := self._period_start(now)) > begun:
            return period, self.settings.log_truncate_on_rotation and self._path(period) != self._path(begun)
        return (now if self._is_full(self._path(begun)) else begun), False

    def _period_start(self, now: int) -> int:
        """Periods are aligned to local time, so that a daily file begins at midnight."""
        age = self.settings.log_rotation_age * 60
        return now - (now + time.localtime(now).tm_gmtoff) % age if age else 0

    def _is_full(self, path: Path) -> bool:
        try:
            return 0 < self.settings.log_rotation_size * 1024 <= path.stat().st_size
        except FileNotFoundError:
            return False

    def _path(self, begun: int) -> Path:
        return self.settings.log_directory / time.strftime(self.settings.log_filename, time.localtime(begun))

    def _open(self, path: Path, truncate: bool) -> int:
        flags = os.O_WRONLY | os.O_APPEND | _SAFELY
        try:
            return posix.open(path, flags | (os.O_TRUNC if truncate else 0))
        except FileNotFoundError:
            path.parent.mkdir(parents=True, exist_ok=True)
        fd = posix.open(path, flags | os.O_CREAT, 0o600)
        posix.fchmod(fd, self.settings.log_file_mode | 0o200)  # exactly this, whatever the umask
        return fd

    @contextmanager
    def _locked_stamp(self) -> Iterator[int]:
        path = self.settings.log_directory / f".greenpool-{self.settings.port}"
        try:
            fd = posix.open(path, os.O_RDWR | _SAFELY)
        except FileNotFoundError:
            path.parent.mkdir(parents=True, exist_ok=True)
            fd = posix.open(path, os.O_RDWR | os.O_CREAT | _SAFELY, 0o600)
        try:
            fcntl.lockf(fd, fcntl.LOCK_EX)  # not flock: a child forked meanwhile would inherit that kind
            yield fd
        finally:
            posix.close(fd)
