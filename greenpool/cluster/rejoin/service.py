"""How to start a server such that it outlives greenpool. systemd ends every process of a service that it stops."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from greenpool.cluster.rejoin.folder import last_command, read_text
from greenpool.errors import UserError

_DEBIAN = re.compile(r"config_file=/etc/postgresql/([\d.]+)/(\w[\w.-]*)/+postgresql\.conf")
_POLKIT = ("usr/lib/polkit-1/polkitd", "usr/libexec/polkitd")


@dataclass(frozen=True, slots=True)
class Launch:
    command: str  # for the shell; "" to run postgres itself
    log: Path


def launch_of(folder: Path, command: str, root: Path = Path("/")) -> Launch:
    """`command` is the operator's, if there is one. Raises UserError if there is no way."""
    debian = next(filter(None, map(_DEBIAN.fullmatch, last_command(folder)[1])), None)
    log = root / f"var/log/postgresql/postgresql-{debian[1]}-{debian[2]}.log" if debian else None
    log = log if log and log.exists() else folder / "server.log"
    if command:
        return Launch(command, log)
    if debian and (root / "run/systemd/system").is_dir():
        if os.getuid() != 0 and not any((root / path).exists() for path in _POLKIT):
            raise UserError("systemd lets greenpool start PostgreSQL only through polkit: install the package polkitd")
        # Not "start", which does nothing while systemd has yet to notice that the server has ended.
        unit = f"postgresql@{debian[1]}-{debian[2]}.service"
        return Launch(shlex.join(["systemctl", "--no-ask-password", "restart", unit]), log)
    if unit := _own_service(root):
        raise UserError(f"a server that greenpool starts itself would end with {unit}: set auto_rejoin_start_command")
    if debian and shutil.which("pg_ctlcluster"):
        return Launch(shlex.join(["pg_ctlcluster", debian[1], debian[2], "start"]), log)
    return Launch("", log)


def _own_service(root: Path) -> str:
    """greenpool's systemd unit. Other services, such as a terminal or a test runner, may have started it too."""
    found = re.search(r"/([^/\n]*(?:greenpool|pgpool)[^/\n]*\.service)$", read_text(root / "proc/self/cgroup"), re.M)
    return found[1] if found else ""
