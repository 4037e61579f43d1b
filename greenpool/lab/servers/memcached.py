"""A throw-away memcached on the loopback address."""

import shutil
import socket
import subprocess
from typing import Self

from greenpool.errors import UserError
from greenpool.lab.servers import host


class MemcachedServer:
    def __init__(self, *options: str) -> None:
        self.port, self.options = host.free_port(), options
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()
        host.release_port(self.port)

    @property
    def parameters(self) -> dict[str, object]:
        """For pgpool.conf."""
        place = {"memqcache_memcached_host": "127.0.0.1", "memqcache_memcached_port": self.port}
        return {"memqcache_method": "memcached", **place}

    def start(self) -> Self:
        program = shutil.which("memcached")
        if program is None:
            raise UserError("memcached was not found: install Debian's memcached")
        options = ["-l", "127.0.0.1", "-p", str(self.port), "-U", "0", "-t", "1", *self.options]
        process = self.process = subprocess.Popen([*host.launcher(host.unprivileged_user(), "KILL"), program, *options])
        host.wait_until(lambda: process.poll() is not None or self._listens(), "memcached to listen")
        if process.poll() is not None:
            raise UserError(f"memcached exited with status {process.returncode}")
        return self

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()
