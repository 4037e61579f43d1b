"""What the lab needs from the machine: ports, scratch directories, and processes that do not outlive it."""

import os
import pwd
import random
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from greenpool.errors import UserError

T = TypeVar("T")

# Below the kernel's ephemeral range, so that no outgoing connection can take a port between our claim and its use.
PORTS = range(12000, 32000)
_claims: dict[int, socket.socket] = {}
_random = random.SystemRandom()


def free_port() -> int:
    """Claim a port against every other lab on this host, until release_port() or the end of this process."""
    for port in _random.sample(PORTS, 500):
        # The claim is an abstract socket's name: taking it is atomic, and the kernel frees it however we die.
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0greenpool-lab-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
        else:
            _claims[port] = claim
            return port
    raise UserError(f"no free port between {PORTS.start} and {PORTS.stop}")


def release_port(port: int) -> None:
    if claim := _claims.pop(port, None):
        claim.close()


def wait_until(condition: Callable[[], T | None], what: str = "", timeout: float = 30.0) -> T:
    """Return the first true value of condition(); raise TimeoutError if none comes in time."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what or 'a condition'}; the last value was {value!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def unprivileged_user() -> pwd.struct_passwd | None:
    """The account for programs that refuse root; None when we are not root."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def scratch_directory(label: str, owner: pwd.struct_passwd | None = None, parent: str = "/tmp") -> Path:
    """A new directory that other accounts can enter, with a path short enough to hold Unix sockets."""
    directory = Path(tempfile.mkdtemp(prefix=f"gp-{label}-", dir=parent))
    directory.chmod(0o755)
    if owner:
        os.chown(directory, owner.pw_uid, owner.pw_gid)
    return directory


def launcher(user: pwd.struct_passwd | None = None, death_signal: str | None = None) -> list[str]:
    """Words to put before a command so that it runs as `user` and gets `death_signal` should this process die."""
    options = [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"] if user else []
    # The kernel sends the signal when the starting *thread* ends, and only the main one lives as long as we do.
    if death_signal and threading.current_thread() is threading.main_thread():
        options.append(f"--pdeathsig={death_signal}")
    if not options:
        return []
    setpriv = shutil.which("setpriv")
    if setpriv is None:
        raise UserError("setpriv was not found: install the util-linux package")
    return [setpriv, *options]


def process_status(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the state onward; empty if the process is gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:  # children_of reads that of every process
            return stat.read(4096).rpartition(b")")[2].decode().split()
    except OSError:
        return []


def is_alive(pid: int) -> bool:
    return process_status(pid)[:1] not in ([], ["Z"], ["X"])


def children_of(pid: int) -> list[int]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return sorted(child for child in pids if process_status(child)[1:2] == [str(pid)])


def send_signal(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
