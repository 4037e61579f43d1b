"""Standard error, a plain file and syslog.

These run in a plain thread, so they call posix and _socket: gevent patches os and socket, and would start a hub there.
"""

import _socket
import posix
import select
import stat
import time
from pathlib import Path

from greenpool.config.table.logs import FACILITIES

_SYSLOG_CHUNK_BYTES = 7000  # below the 8 kB at which rsyslog cuts a message
_SYSLOG_LEVELS = {"DEBUG": 7, "LOG": 6, "INFO": 6, "NOTICE": 5, "WARNING": 5, "ERROR": 4, "FATAL": 3, "PANIC": 2}
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def write_all(fd: int, data: bytes) -> None:
    while data:
        data = data[posix.write(fd, data) :]


class Descriptor:
    batch_bytes = select.PIPE_BUF  # up to this, a pipe keeps one process's write apart from the others'

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def may_block(self) -> bool:
        """A pipe, socket or terminal waits for its reader. A file does not: when its disk is full, it fails."""
        try:
            return not stat.S_ISREG(posix.fstat(self.fd).st_mode)
        except OSError:
            return False

    def write(self, data: bytes) -> None:
        write_all(self.fd, data)


class PlainFile:
    """Opened for each batch, so that it needs no signal after it has been moved away."""

    batch_bytes = 64 * 1024

    def __init__(self) -> None:
        self.path = Path("/dev/null")

    def may_block(self) -> bool:
        return True

    def write(self, data: bytes) -> None:
        fd = posix.open(self.path, posix.O_WRONLY | posix.O_APPEND | posix.O_CREAT, 0o640)
        try:
            write_all(fd, data)
        finally:
            posix.close(fd)


class Syslog:
    """Takes what `frame` made, and sends each of its lines as a datagram."""

    batch_bytes = 0

    def __init__(self, address: str = "/dev/log") -> None:
        self.address = address

    def may_block(self) -> bool:
        return True

    def write(self, data: bytes) -> None:
        sender = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)  # new each time, so syslog may restart
        try:
            for line in data.splitlines():
                sender.sendto(line, self.address)
        finally:
            sender.close()

    @staticmethod
    def frame(lines: bytes, severity: str, facility: str, ident: str, pid: int) -> bytes:
        priority = FACILITIES[facility] * 8 + _SYSLOG_LEVELS.get(severity, 6)
        now = time.localtime()
        header = f"<{priority}>{_MONTHS[now.tm_mon - 1]} {time.strftime('%e %H:%M:%S', now)} {ident}[{pid}]: ".encode()
        return b"".join(
            header + line[start : start + _SYSLOG_CHUNK_BYTES] + b"\n"
            for line in lines.splitlines()
            for start in range(0, len(line), _SYSLOG_CHUNK_BYTES)
        )
