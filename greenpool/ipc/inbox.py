"""The sockets under the bus, and the form of a message. Nothing here waits, and nothing needs gevent.

Each process has one inbox, a SEQPACKET socket pair that every other process can write to. The kernel keeps
packets whole and in order, so no lock is needed and a sender killed half-way leaves nothing behind.
"""

import errno
import os
import socket
import struct
from _socket import socket as RawSocket  # gevent never patches this one
from array import array
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from greenpool.errors import UserError
from greenpool.ipc import plain
from greenpool.native.memfd import memfd_create

CONTROL = -1
SUPERVISOR = -2

CAST, CALL, RESULT, FAILURE = range(4)

MAX_DESCRIPTORS = 64
MAX_BACKLOG = 10_000  # packets that one process keeps for another that has stopped reading
RETRY_SECONDS = 0.005

_HEADER = struct.Struct("=B?BhQ")  # kind, whether the body is in a memfd, descriptors, sender, token
_MAX_PACKET = 16 * 1024
_ANCILLARY = socket.CMSG_SPACE((MAX_DESCRIPTORS + 1) * 4)
_FULL = (errno.EAGAIN, errno.ENOBUFS, errno.ENOMEM, errno.ETOOMANYREFS)


class BusError(UserError):
    """Another process did not take a message, or did not answer it."""


plain.record("bus_error", ["args"], lambda args: BusError(*args))(BusError)


class Message(NamedTuple):
    kind: int
    sender: int
    token: int  # pairs a reply with its call
    body: bytes
    fds: list[int] | None  # None if none were sent; empty if the receiver had no room for them

    def unpack(self) -> Any:
        return plain.loads(self.body)


def process_name(address: int) -> str:
    return {CONTROL: "the control process", SUPERVISOR: "the supervisor"}.get(address, f"worker {address}")


def close_all(fds: Iterable[int] | None) -> None:
    for fd in fds or ():
        os.close(fd)


class Inbox:
    """One process's inbox, as seen from any process."""

    def __init__(self, reader: int, writer: int) -> None:
        self.reader = RawSocket(fileno=reader)
        self.writer = RawSocket(fileno=writer)
        self.reader.setblocking(False)
        self.writer.setblocking(False)
        self.backlog: deque[tuple[bytes, list[int]]] = deque()  # what this process has yet to get into it

    @classmethod
    def create(cls) -> "Inbox":
        reader, writer = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        writer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        return cls(reader.detach(), writer.detach())

    def put(self, kind: int, sender: int, token: int, content: object, fds: Sequence[int] = ()) -> None:
        """Send a message, or add it to the backlog for `flush`. The caller still owns `fds`."""
        if len(fds) > MAX_DESCRIPTORS:
            raise ValueError(f"a message carries at most {MAX_DESCRIPTORS} descriptors")
        body = plain.dumps(content)
        large = _HEADER.size + len(body) > _MAX_PACKET
        header = _HEADER.pack(kind, large, len(fds), sender, token)
        try:
            if not large:
                self._send_or_keep(header + body, fds)
                return
            with open(memfd_create("greenpool-message"), "wb") as file:
                file.write(body)
                file.flush()
                self._send_or_keep(header, [file.fileno(), *fds])
        except OSError as error:
            raise BusError(f"could not send a message to another process: {error.strerror}") from None

    def _send_or_keep(self, packet: bytes, fds: Sequence[int]) -> None:
        if not self.backlog and self._send(packet, fds):
            return
        if len(self.backlog) >= MAX_BACKLOG:
            raise BusError("another process has stopped reading its messages")
        copies: list[int] = []
        try:
            copies.extend(map(os.dup, fds))
        except OSError:
            close_all(copies)
            raise
        self.backlog.append((packet, copies))

    def _send(self, packet: bytes, fds: Sequence[int]) -> bool:
        try:
            if fds:
                self.writer.sendmsg([packet], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", fds))])
            else:
                self.writer.send(packet)
        except OSError as error:
            if error.errno in _FULL:
                return False
            if error.errno != errno.EPIPE:  # no reader is left: the whole server is going down
                raise
        return True

    def flush(self) -> bool:
        """Send as much of the backlog as fits. True if none is left."""
        while self.backlog and self._send(*self.backlog[0]):
            close_all(self.backlog.popleft()[1])
        return not self.backlog

    def drop_backlog(self) -> None:
        while self.backlog:
            close_all(self.backlog.popleft()[1])

    def take(self) -> Message | None:
        """The next message, if there is one. The caller owns its descriptors."""
        try:
            packet, ancillary, _, _ = self.reader.recvmsg(_MAX_PACKET, _ANCILLARY, socket.MSG_CMSG_CLOEXEC)
        except BlockingIOError:
            return None
        kind, large, count, sender, token = _HEADER.unpack_from(packet)
        fds = array("i", ancillary[0][2]).tolist() if ancillary else []
        body = _read_and_close(fds.pop(0)) if large and fds else packet[_HEADER.size :]
        if len(fds) != count:  # we are out of descriptors, and the kernel has closed the rest
            close_all(fds)
            fds = []
        return Message(kind, sender, token, body, fds if count else None)

    def empty(self) -> None:
        """Throw away what was meant for a process that has ended."""
        self.drop_backlog()
        while message := self.take():
            close_all(message.fds)


def _read_and_close(fd: int) -> bytes:
    with open(fd, "rb") as file:
        file.seek(0)
        return file.read()


def create_inboxes(workers: int) -> dict[int, Inbox]:
    """An inbox for every address. They must exist before the first fork, so that every child inherits all."""
    return {address: Inbox.create() for address in (SUPERVISOR, CONTROL, *range(workers))}
