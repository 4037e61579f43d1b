"""The one module that uses pyroute2. Its calls do not switch greenlets, so no two of them overlap."""

import errno
import ipaddress
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyroute2 import IPRoute, NetlinkError
from pyroute2.netlink import NLM_F_ACK, NLM_F_CREATE, NLM_F_REPLACE, NLM_F_REQUEST
from pyroute2.netlink.rtnl import RTM_DELADDR, RTM_NEWADDR
from pyroute2.netlink.rtnl.ifaddrmsg import IFA_F_NODAD, ifaddrmsg

from greenpool_watchdog import clock
from greenpool_watchdog.address.commands import Address, Placement

FOR_EVER = 0xFFFFFFFF


class Interface:
    """The virtual IP on one device. Every method raises OSError."""

    def __init__(self, address: Address, placement: Placement) -> None:
        self.address = address
        self.placement = placement
        self._family = socket.AF_INET if address.version == 4 else socket.AF_INET6

    def add(self, lifetime: int, before: float) -> bool:
        """Add the address, or set its lifetime anew. False, with the address gone, if that was not done `before`.

        The lifetime runs from when the kernel gets the request. IPRoute spends milliseconds between our last look at
        the clock and its send, and a process frozen there would thaw to add an address that is no longer its own. So
        pyroute2 builds the message, and we send it ourselves.
        """
        request = self._message(RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE, self._extras(lifetime))
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
            if clock.now() < before:
                _exchange(kernel, request)
        if clock.now() < before:
            return True
        self.remove()
        return False

    def remove(self) -> None:
        try:
            with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
                _exchange(kernel, self._message(RTM_DELADDR, 0, []))
        except OSError as error:
            if error.errno not in (errno.EADDRNOTAVAIL, errno.ENODEV, errno.ENXIO):
                raise

    def lifetime(self) -> int | None:
        """The seconds that the kernel will keep the address; None if it is not there."""
        index = index_of(self.placement.device)
        with _route() as route:
            for entry in list(route.get_addr(family=self._family, index=index)):
                if ipaddress.ip_address(entry.get_attr("IFA_LOCAL") or entry.get_attr("IFA_ADDRESS")) == self.address:
                    return int(entry.get_attr("IFA_CACHEINFO")["ifa_valid"])
        return None

    def _extras(self, lifetime: int) -> list[tuple[str, Any]]:
        placement = self.placement
        # IPv6 would pick the newest address as the source of our own connections, unless it is not "preferred".
        preferred = lifetime if self.address.version == 4 else 0
        extras: list[tuple[str, Any]] = [("IFA_CACHEINFO", {"ifa_preferred": preferred, "ifa_valid": lifetime})]
        if self.address.version == 4 and placement.label:
            extras.append(("IFA_LABEL", placement.label))
        if self.address.version == 4 and placement.broadcast:
            network = ipaddress.ip_network((self.address, placement.prefix), strict=False)
            extras.append(("IFA_BROADCAST", str(network.broadcast_address)))
        return extras

    def _message(self, kind: int, flags: int, extras: list[tuple[str, Any]]) -> bytes:
        message = ifaddrmsg()
        message["header"].update(type=kind, flags=NLM_F_REQUEST | NLM_F_ACK | flags)
        message["family"], message["prefixlen"] = self._family, self.placement.prefix
        message["index"] = index_of(self.placement.device)
        message["flags"] = IFA_F_NODAD if self.address.version == 6 else 0  # the lease has ruled out a duplicate
        message["attrs"] = [("IFA_LOCAL", str(self.address)), ("IFA_ADDRESS", str(self.address)), *extras]
        message.encode()
        return bytes(message.data)


def index_of(device: str) -> int:
    try:
        return socket.if_nametoindex(device)
    except OSError:
        raise OSError(errno.ENODEV, f"there is no interface {device}") from None


def _exchange(kernel: socket.socket, request: bytes) -> None:
    kernel.send(request)
    (status,) = struct.unpack_from("i", kernel.recv(4096), 16)  # the acknowledgement's only field, after the header
    if status:
        raise OSError(-status, os.strerror(-status))


@contextmanager
def _route() -> Iterator[Any]:
    """A fresh IPRoute for each use: from 0.9 on, one is tied to an asyncio loop."""
    try:
        with IPRoute() as route:
            yield route
    except NetlinkError as error:
        raise OSError(error.code, os.strerror(error.code)) from None
