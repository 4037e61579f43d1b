"""Where a client connects from."""

import sys
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any, NamedTuple

from greenpool.ipc.plain import record


@lru_cache(maxsize=1024)
def _parsed(host: str) -> IPv4Address | IPv6Address:
    return ip_address(host.partition("%")[0])


@record("client_address")
class Peer(NamedTuple):
    """A TCP address, or no address for a Unix socket."""

    host: str = ""
    port: int = 0

    @classmethod
    def accepted(cls, address: Any) -> "Peer":
        """From what accept() returned. Only a Unix socket's address is not a tuple, so no system call is needed."""
        if not isinstance(address, tuple):
            return cls()
        host = sys.intern(address[0])
        # On a dual-stack listener an IPv4 client must still meet the IPv4 rules.
        return cls(host[7:] if host.startswith("::ffff:") and "." in host else host, address[1])

    @property
    def is_local(self) -> bool:
        return not self.host

    @property
    def ip(self) -> IPv4Address | IPv6Address:
        return _parsed(self.host)

    def __str__(self) -> str:
        return self.host or "[local]"
