"""Resets the connections that clients made to the address, as `ss --kill` would.

Without the address they can carry nothing, and neither end would learn of that for minutes: the client would wait for
its reply, and its open transaction would keep its locks. pyroute2 can list sockets, but cannot destroy one.
"""

import os
import socket
import struct
from collections.abc import Iterator

from greenpool_watchdog.address.commands import Address

_NETLINK_SOCK_DIAG, _LIST, _DESTROY = 4, 20, 21
_REQUEST, _ACKNOWLEDGE, _DUMP = 0x1, 0x4, 0x300
_ERROR, _DONE = 2, 3
_ESTABLISHED = 1 << 1
_HEADER = struct.Struct("IHHII")
_IDENTITY = 48  # bytes: two ports, two addresses, an interface and a cookie


def reset(address: Address, port: int) -> int:
    """How many there were. Raises OSError, as on a kernel without CONFIG_INET_DIAG_DESTROY."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        identities = [found[4 : 4 + _IDENTITY] for found in _ask(kernel, _LIST, _DUMP, family, bytes(_IDENTITY))]
        ours = [each for each in identities if each[:2] == port.to_bytes(2) and each[4:].startswith(address.packed)]
        for identity in ours:
            try:
                list(_ask(kernel, _DESTROY, _ACKNOWLEDGE, family, identity))
            except FileNotFoundError:  # it has closed meanwhile
                continue
    return len(ours)


def _ask(kernel: socket.socket, kind: int, flags: int, family: int, identity: bytes) -> Iterator[bytes]:
    body = struct.pack("BBxxI", family, socket.IPPROTO_TCP, _ESTABLISHED) + identity
    kernel.send(_HEADER.pack(_HEADER.size + len(body), kind, _REQUEST | flags, 0, 0) + body)
    while True:
        data, start = kernel.recv(1 << 16), 0
        while start < len(data):
            length, answer, *_ = _HEADER.unpack_from(data, start)
            if answer in (_ERROR, _DONE):
                if status := -struct.unpack_from("i", data, start + _HEADER.size)[0]:
                    raise OSError(status, os.strerror(status))
                return
            yield data[start + _HEADER.size : start + length]
            start += (length + 3) & ~3
