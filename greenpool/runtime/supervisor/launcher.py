"""Whoever started the server, a shell or systemd, and how they learn that it is up."""

import os
import signal
import socket
import stat
import sys
from contextlib import suppress

from greenpool.native.memfd import memfd_create

_SCRATCH_BYTES = 1 << 20


class Launcher:
    def __init__(self, notify_socket: str = "", has_scratch: bool = False) -> None:
        # Taken out of the environment, so that failover scripts do not talk to systemd in our name.
        self.notify_socket = notify_socket or os.environ.pop("NOTIFY_SOCKET", "")
        self.has_scratch = has_scratch  # whether stderr is the scratch file that `detach` makes
        self._pipe: int | None = None

    def detach(self) -> int | None:
        """Fork. The daemon gets None; the shell's child gets its exit status, once the daemon serves or has failed.

        Unless stderr is a file, the daemon gets a scratch file in its place, whose content the waiting process
        prints. So the cause of a failed start is seen whichever child logged it, and no terminal or pipe is held.
        """
        self.has_scratch = not stat.S_ISREG(os.fstat(2).st_mode)
        output = _scratch_file() if self.has_scratch else os.dup(2)
        reader, writer = os.pipe()
        sys.stdout.flush()
        if daemon := os.fork():
            os.close(writer)
            return self._await(daemon, reader, output)
        os.setsid()
        os.close(reader)
        self._pipe = writer
        null = os.open(os.devnull, os.O_RDONLY)
        for source, target in ((null, 0), (output, 1), (output, 2)):
            os.dup2(source, target)
        os.close(null)
        os.close(output)
        return None

    def _await(self, daemon: int, pipe: int, output: int) -> int:
        try:
            serving = bool(os.read(pipe, 1))
        except KeyboardInterrupt:
            os.kill(daemon, signal.SIGINT)
            serving = False
        if not serving:
            os.waitpid(daemon, 0)
        if self.has_scratch:
            sys.stderr.buffer.write(os.pread(output, _SCRATCH_BYTES, 0))
        return 0 if serving else 1

    def started(self) -> None:
        self.notify("READY=1")
        if self._pipe is not None:
            with suppress(OSError):
                os.write(self._pipe, b"1")
        self.close()

    def notify(self, state: str) -> None:
        if self.notify_socket:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
                abstract = self.notify_socket.startswith("@")
                address = "\0" + self.notify_socket[1:] if abstract else self.notify_socket
                sock.sendto(state.encode(), socket.MSG_DONTWAIT, address)

    def trim_scratch(self) -> None:
        if self.has_scratch and os.fstat(2).st_size > _SCRATCH_BYTES:
            os.ftruncate(2, 0)

    def close(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None


def _scratch_file() -> int:
    memory = memfd_create("greenpool-stderr")
    try:
        return os.open(f"/proc/self/fd/{memory}", os.O_RDWR | os.O_APPEND)
    finally:
        os.close(memory)
