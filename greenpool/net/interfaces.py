"""This host's own addresses."""

import ctypes
import ipaddress
import os
import socket
import sys
from collections.abc import Iterator
from typing import Any

# Where the address lies in a sockaddr of each family, and its size.
_LAYOUT: dict[int, tuple[int, int, int]] = {socket.AF_INET: (4, 4, 4), socket.AF_INET6: (6, 8, 16)}


class _Interface(ctypes.Structure):
    """The start of struct ifaddrs."""

    _fields_ = (
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("address", ctypes.c_void_p),
        ("netmask", ctypes.c_void_p),
    )


def local_networks() -> list[tuple[int, int, int]]:
    """The IP version, address and netmask of each interface. Read afresh, since a virtual IP comes and goes."""
    libc = ctypes.CDLL(None, use_errno=True)
    head = ctypes.c_void_p()
    if libc.getifaddrs(ctypes.byref(head)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        return list(_walk(head.value))
    finally:
        libc.freeifaddrs(head)


def _walk(pointer: Any) -> Iterator[tuple[int, int, int]]:
    while pointer:
        entry = _Interface.from_address(pointer)
        pointer = entry.next
        if not (entry.address and entry.netmask):
            continue
        if layout := _LAYOUT.get(int.from_bytes(ctypes.string_at(entry.address, 2), sys.byteorder)):
            version, offset, size = layout
            address, mask = (ctypes.string_at(start + offset, size) for start in (entry.address, entry.netmask))
            yield version, int.from_bytes(address, "big"), int.from_bytes(mask, "big")


def is_local(address: str) -> bool:
    """Whether this host has that IP address. No packet is sent.

    Binding alone proves nothing under ip_nonlocal_bind, which hosts with a virtual IP often have. The kernel still
    refuses to route from an IPv4 address that it does not have, and reaches an IPv6 address of its own from itself.
    """
    try:
        wanted = ipaddress.ip_address(address.partition("%")[0])
        family, kind, _, _, place = socket.getaddrinfo(address, 9, 0, socket.SOCK_DGRAM, 0, socket.AI_NUMERICHOST)[0]
        with socket.socket(family, kind) as sock:
            if wanted.version == 4:
                sock.bind((address, 0))
            sock.connect(place)
            return ipaddress.ip_address(sock.getsockname()[0].partition("%")[0]) == wanted
    except (OSError, ValueError):
        return False
