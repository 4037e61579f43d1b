"""Makes the default work_dir, and moves to it the state that greenpool 0.1.0 kept in /tmp."""

import errno
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from greenpool.config.loader import Config
from greenpool.config.settings import Settings
from greenpool.config.state_files import read_state, sync, write_state
from greenpool.config.work_dir import nearest_existing
from greenpool.errors import UserError

OLD_FOLDER = Path("/tmp")
_STATUS = "pgpool_status"


def prepare_work_dir(config: Config) -> list[str]:
    """Returns what the log should say. Raises UserError, and then no state is lost."""
    if not config.default_work_dir:
        return []
    settings, folder = config.settings, config.settings.work_dir
    try:
        _make(folder)
        # pgpool_status may be Pgpool-II's or another instance's too, so it is left there, and read only this once.
        record = _record(settings)
        first = _is_ours(OLD_FOLDER / record) or not any((folder / name).exists() for name in (record, _STATUS))
        names = [*([_STATUS] if first else []), *_own_names(settings)]
        return [report for name in names for report in _move(OLD_FOLDER / name, folder / name)]
    except OSError as error:
        raise UserError(
            f"greenpool cannot keep its state in {folder}: {error.strerror}. "
            "Set work_dir to a folder that belongs to this user, and that outlives a reboot."
        ) from None


def has_old_state(config: Config) -> bool:
    """Whether a start would move files, which it must not do while the old version still writes them."""
    return config.default_work_dir and any(_is_ours(OLD_FOLDER / name) for name in _own_names(config.settings))


def _make(folder: Path) -> None:
    existing = nearest_existing(folder)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK | os.X_OK):
        raise OSError(errno.EACCES, "this user cannot write to it")
    for parent in folder.parents:
        if parent.is_relative_to(existing):
            sync(parent)


def _record(settings: Settings) -> str:
    return f"greenpool_cluster.{settings.port}.json"


def _own_names(settings: Settings) -> list[str]:
    names = [f"greenpool_patroni.{settings.port}", _record(settings)]
    if settings.use_watchdog:
        builtin = settings.wd_arbiter == "builtin"
        number = settings.members[settings.node_id or 0].wd_port if builtin else settings.port
        names += [f"greenpool_watchdog.{number}", f"greenpool_watchdog.{number}.holding"]
    return names


def _is_ours(path: Path) -> bool:
    try:
        read_state(path)
        return path.lstat().st_uid == os.geteuid()
    except OSError:
        return False


def _move(old: Path, new: Path) -> Iterator[str]:
    """If both exist, an older release has run in between or a move was cut short, and the later one counts."""
    try:
        data, about = read_state(old), old.lstat()
    except FileNotFoundError:
        return
    except OSError as error:
        if not new.exists():
            yield f"{old} is not taken over into work_dir: {error.strerror}"
        return
    if not new.exists() or new.stat().st_mtime_ns < about.st_mtime_ns:
        write_state(new, data, about.st_mode & 0o644)
        yield f"{old} has been taken over into {new.parent}, which is now the default work_dir"
    if old.name != _STATUS:
        with suppress(PermissionError, FileNotFoundError):  # it may be root's
            old.unlink()
