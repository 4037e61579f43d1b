"""Makes new connections to the virtual IP wait while it moves, by a filter on the listening sockets.

The filter drops their opening packets. A client's kernel sends that packet again after a second, and so reaches the
next holder, with no error and no connection left behind here. Linux may ask for CAP_NET_ADMIN to attach a filter, and
the workers have given that up.
"""

import ctypes
import ipaddress
import math
import socket
import struct
import time
from contextlib import suppress

from greenpool.runtime import system

_ORDER_LASTS = 5.0  # so that the gate opens again if the control process dies
_SO_ATTACH_FILTER, _SO_DETACH_FILTER = 26, 27
# Classic BPF. Offsets count from the TCP header, or from _IP_HEADER.
_INSTRUCTION = struct.Struct("HBBI")  # the code, how many to skip if true and if false, and the operand
_LOAD_WORD, _LOAD_BYTE, _AND, _IF_EQUAL, _RETURN = 0x20, 0x30, 0x54, 0x15, 0x06
_IP_HEADER, _DESTINATION = 0xFFF00000, {4: 16, 6: 24}
_TCP_FLAGS, _SYN, _ACK = 13, 0x02, 0x10
_DROP, _KEEP = 0, 0xFFFFFFFF


class ConnectionGate:
    def __init__(self, listeners: list[socket.socket]) -> None:
        self._listeners = listeners
        self._until = math.inf

    @property
    def is_shut(self) -> bool:
        return self._until != math.inf

    def shut(self, address: str) -> str:
        """For a few seconds from now. Returns why it cannot be done, or nothing."""
        try:
            if not self.is_shut:
                self._attach(ipaddress.ip_address(address))
        except OSError as error:
            self.open()
            return error.strerror or str(error)
        self._until = time.monotonic() + _ORDER_LASTS
        return ""

    def open(self) -> None:
        self._until = math.inf
        for sock in self._listeners:
            with suppress(OSError):  # it has no filter
                sock.setsockopt(socket.SOL_SOCKET, _SO_DETACH_FILTER, 0)

    def expire(self) -> None:
        if time.monotonic() > self._until:
            self.open()

    def _attach(self, address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> None:
        code = _program(address)
        memory = ctypes.create_string_buffer(code)
        program = struct.pack("HP", len(code) // _INSTRUCTION.size, ctypes.addressof(memory))
        with system.as_network_admin():
            for sock in self._listeners:
                if sock.family == (socket.AF_INET if address.version == 4 else socket.AF_INET6):
                    sock.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)


def _program(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bytes:
    """Drop a packet that has SYN without ACK and goes to the address. Any comparison that fails jumps to the end."""
    steps = [(_LOAD_BYTE, _TCP_FLAGS), (_AND, _SYN | _ACK), (_IF_EQUAL, _SYN)]
    for index, (word,) in enumerate(struct.iter_unpack("!I", address.packed)):
        steps += [(_LOAD_WORD, _IP_HEADER + _DESTINATION[address.version] + 4 * index), (_IF_EQUAL, word)]
    steps += [(_RETURN, _DROP), (_RETURN, _KEEP)]
    return b"".join(
        _INSTRUCTION.pack(code, 0, len(steps) - at - 2 if code == _IF_EQUAL else 0, operand)
        for at, (code, operand) in enumerate(steps)
    )
