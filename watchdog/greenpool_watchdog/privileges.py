"""The two capabilities that the virtual IP needs."""

import ctypes
import re
from pathlib import Path

from greenpool.errors import UserError

_NUMBERS = {"CAP_NET_ADMIN": 12, "CAP_NET_RAW": 13}
_PR_CAP_AMBIENT, _CLEAR_ALL = 47, 4


def require(capability: str, purpose: str) -> None:
    found = re.search(r"^CapEff:\s*(\w+)", Path("/proc/self/status").read_text(), re.MULTILINE)
    if found and not int(found[1], 16) >> _NUMBERS[capability] & 1:
        raise UserError(
            f"the watchdog needs {capability} {purpose}, and does not have it. Under systemd, set "
            "AmbientCapabilities=CAP_NET_ADMIN CAP_NET_RAW in the unit; or start greenpool as root."
        )


def keep_from_children() -> None:
    """The operator's commands get what they would get under Pgpool-II, and not our capabilities."""
    ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (_PR_CAP_AMBIENT, _CLEAR_ALL, 0, 0, 0)))
