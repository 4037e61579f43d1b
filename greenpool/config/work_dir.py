"""Where work_dir is by default, and which folders are unfit for state that a failover relies on."""

import os
import pwd
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from greenpool.config.kinds import Context, Location

SYSTEM_FOLDER = Path("/var/lib/greenpool")
_EMPTIED_AT_BOOT = ("/tmp", "/run", "/dev/shm")


class WorkDir(Location):
    allowed = "a path, absolute or relative to pgpool.conf, or ''"

    def parse(self, text: str, context: Context) -> Path:
        return super().parse(text, context) if text else default_folder()


def default_folder() -> Path:
    """One that this account owns. A folder in its home that is in use stays so, even if the package is installed."""
    personal = next(_personal_folders(), None)
    if personal and (os.path.isdir(personal) or _owner(nearest_existing(SYSTEM_FOLDER)) != os.geteuid()):
        return personal
    return SYSTEM_FOLDER


def _personal_folders() -> Iterator[Path]:
    """Under sudo or su the variables may still name the folders of the caller, which are passed over."""
    homes = [os.environ.get("HOME", "")]
    with suppress(KeyError):
        homes.append(pwd.getpwuid(os.geteuid()).pw_dir)
    for base in (Path(os.environ.get("XDG_STATE_HOME", "")), *(Path(home, ".local/state") for home in homes)):
        existing = nearest_existing(base / "greenpool")
        if base.is_absolute() and _owner(existing) == os.geteuid() and not is_open_to_all(existing):
            yield base / "greenpool"


def nearest_existing(path: Path) -> Path:
    return next((each for each in (path, *path.parents) if os.path.lexists(each)), path)


def _owner(path: Path) -> int | None:
    try:
        return path.stat().st_uid
    except OSError:
        return None


def is_open_to_all(folder: Path) -> bool:
    """Whether every user of this host can make files there."""
    try:
        return bool(folder.stat().st_mode & stat.S_IWOTH)
    except OSError:
        return False


def is_emptied_at_boot(folder: Path) -> bool:
    return any(Path(os.path.realpath(folder)).is_relative_to(place) for place in _EMPTIED_AT_BOOT)
