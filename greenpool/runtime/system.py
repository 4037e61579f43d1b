"""What the machine allows this process: processors, descriptors and capabilities."""

import ctypes
import math
import os
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import greenpool

_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_CAPABILITY_VERSION = 0x20080522
_NET_ADMIN, _NET_RAW = 1 << 12, 1 << 13
_NETWORK_CAPABILITIES = _NET_ADMIN | _NET_RAW

_libc = ctypes.CDLL(None, use_errno=True)


def usable_cpus(root: Path = Path("/")) -> int:
    """The processors that we may run on, or as many as the tightest cgroup quota pays for."""
    return min([len(os.sched_getaffinity(0)), *map(math.ceil, _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = Path(group.lstrip("/"))
        for ancestor in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / controllers / ancestor
            with suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                if quota > 0:
                    yield quota / period


def raise_descriptor_limit(wanted: int) -> int:
    """Go as high as the hard limit, and past it to `wanted` if we are allowed to. Returns the limit in force."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for limit in (max(wanted, hard), hard):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
            break
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def drop_network_capabilities(for_good: bool = True) -> None:
    """Give up CAP_NET_ADMIN and CAP_NET_RAW; or only switch them off, so that a program we run can still have them.

    A capability that leaves the permitted set leaves the ambient set with it.
    """
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    sets = (ctypes.c_uint32 * 6)()  # effective, permitted and inheritable, for the low and then the high 32
    _check(_libc.capget(header, sets))
    if any(sets[which] & _NETWORK_CAPABILITIES for which in range(3)):
        for which in range(3 if for_good else 1):
            sets[which] &= ~_NETWORK_CAPABILITIES
        _check(_libc.capset(header, sets))


@contextmanager
def as_network_admin() -> Iterator[None]:
    """Switch CAP_NET_ADMIN on for a moment, if this process has kept it."""
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    sets = (ctypes.c_uint32 * 6)()
    _check(_libc.capget(header, sets))
    sets[0] |= sets[1] & _NET_ADMIN
    _check(_libc.capset(header, sets))
    try:
        yield
    finally:
        drop_network_capabilities(for_good=False)


def end_with_parent(parent: int, by: signal.Signals) -> None:
    _check(_libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(by), 0, 0, 0))
    if os.getppid() != parent:  # it died before we asked
        os._exit(1)


def set_process_name(name: str) -> None:
    """The name that `top` and `ps -e` show, at most 15 bytes."""
    _libc.prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def python_command(module: str) -> list[str]:
    """Runs a module from where this package came, and never from whatever the current folder happens to hold."""
    return [sys.executable, "-P", "-m", module]


def remember_checkout() -> None:
    """If `python -m greenpool` found us in the current folder, let `python_command` find us there too."""
    root = Path(greenpool.__file__).parents[1]
    known = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    if sys.path[0] == str(root) and str(root) not in known and (root / "setup.cfg").exists():
        os.environ["PYTHONPATH"] = os.pathsep.join([str(root), str(root / "watchdog"), *known])
