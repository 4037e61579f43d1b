"""The pid file, in Pgpool's form or PgBouncer's. Ours is also locked for as long as the server lives."""

import errno
import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from greenpool.config.work_dir import is_open_to_all
from greenpool.errors import UserError


class NotRunning(UserError):
    pass


def claim(path: Path, warnings: list[str], *, as_pgbouncer: bool = False) -> int:
    """Write our pid unless a live server has the file. The descriptor that is returned holds the lock."""
    try:
        path.parent.mkdir(exist_ok=True)  # /run is emptied at boot
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        locked = _try_lock(fd, fcntl.LOCK_EX)
        if locked and os.fstat(fd).st_nlink == 0:  # its last owner removed it just now
            os.close(fd)
            return claim(path, warnings, as_pgbouncer=as_pgbouncer)
        if os.fstat(fd).st_uid != os.geteuid() and is_open_to_all(path.parent):  # its owner could rewrite it
            os.close(fd)
            raise PermissionError(errno.EPERM, "it belongs to another account")
        pid = _read_pid(fd)
        if not locked or (pid != os.getpid() and _wrote(pid, fd)):
            os.close(fd)
            raise UserError(f'a server is already running with the pid file "{path}"' + (f" (pid {pid})" * bool(pid)))
        if pid:
            warnings.append(f'the pid file "{path}" was left by process {pid}, which has ended')
        os.ftruncate(fd, 0)
        os.pwrite(fd, b"%d%b" % (os.getpid(), b"\n" if as_pgbouncer else b"\0"), 0)
        if as_pgbouncer and os.fstat(fd).st_uid == os.geteuid():
            os.fchmod(fd, 0o644)
    except OSError as error:
        raise UserError(
            f'could not write the pid file "{path}": {error.strerror}. Set pid_file_name to a place we may write to.'
        ) from None
    return fd


def release(path: Path, fd: int) -> None:
    with suppress(OSError):
        if os.path.samestat(os.stat(path), os.fstat(fd)):
            path.unlink()
    os.close(fd)


def running_pid(path: Path) -> int:
    """The pid of the server that has this file."""
    try:
        with open(path, "rb") as file:
            pid = _read_pid(file.fileno())
            if is_open_to_all(path.parent) and not _runs_as(pid, os.fstat(file.fileno()).st_uid):
                pid = 0  # anyone could have put the number there
            if pid and (not _try_lock(file.fileno(), fcntl.LOCK_SH) or _wrote(pid, file.fileno())):
                return pid
    except FileNotFoundError:
        raise NotRunning(f'greenpool is not running: there is no pid file "{path}"') from None
    except OSError as error:
        raise UserError(f'could not read the pid file "{path}": {error.strerror}') from None
    raise NotRunning(f'greenpool is not running: the pid file "{path}" is stale')


def started_at(pid: int) -> float | None:
    """Seconds after boot at which a process began, which tells it from a later one with its pid. None if it ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] in b"ZX" else int(fields[19]) / os.sysconf("SC_CLK_TCK")


def _runs_as(pid: int, uid: int) -> bool:
    with suppress(OSError):
        lines = Path(f"/proc/{pid}/status").read_bytes().splitlines()
        return any(line.startswith(b"Uid:") and int(line.split()[2]) == uid for line in lines)
    return False


def _wrote(pid: int, fd: int) -> bool:
    """Whether a live process could have written the file. Pgpool takes no lock, and pids come round again."""
    started = started_at(pid) if pid else None
    boot = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return started is not None and boot + started <= os.fstat(fd).st_mtime + 1


def _read_pid(fd: int) -> int:
    text = os.pread(fd, 16, 0).strip(b"\0 \r\n")
    return int(text) if text.isdigit() else 0


def _try_lock(fd: int, kind: int) -> bool:
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
