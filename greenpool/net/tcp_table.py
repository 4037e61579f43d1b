"""The kernel's list of this host's TCP connections."""

import ipaddress
import struct
from pathlib import Path

_FINISHED = {"05", "06", "07", "0A"}  # FIN_WAIT2, TIME_WAIT, CLOSE and LISTEN: the peer has all that we had to say


def unfinished_connections(address: str, port: int) -> int:
    """Those to this address and port that are open, or whose peer has yet to confirm their end. Raises OSError."""
    ip = ipaddress.ip_address(address)
    local = "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", ip.packed)) + f":{port:04X}"
    table = Path("/proc/self/net", "tcp" if ip.version == 4 else "tcp6").read_text()
    return sum(row[1] == local and row[3] not in _FINISHED for row in map(str.split, table.splitlines()[1:]))
