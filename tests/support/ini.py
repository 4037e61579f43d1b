"""A greenpool or a PgBouncer that runs from a pgbouncer.ini."""

import os
import shutil
import socket
import subprocess
from string import Template

from greenpool.lab.servers import host as machine
from tests.support import wait_until
from tests.support.forked import ForkedInstance

LISTEN = "listen_addr = 127.0.0.1\nlisten_port = $port\nunix_socket_dir = $dir\n"


def fill(text, directory, port, values):
    """$listen, $dir, $port and the values' names are replaced. Other dollars, as in SQL, stay."""
    return Template(text.replace("$listen\n", LISTEN)).safe_substitute(dir=directory, port=port, **values)


class IniInstance(ForkedInstance):
    """IniInstance({"pgbouncer.ini": text, ...}, a=5432). With `in_folder`, it runs in the folder of its files."""

    def __init__(self, files, *, in_folder=False, **values):
        super().__init__()
        for name in ("pgpool.conf", "pcp.conf", "pool_passwd"):
            (self.directory / name).unlink()
        self.conf, self.values = self.directory / "pgbouncer.ini", values
        self.prefix = ["env", "-C", str(self.directory)] if in_folder else []
        self.rewrite(files)

    def rewrite(self, files):
        for name, text in files.items():
            (self.directory / name).write_bytes(fill(text, self.directory, self.port, self.values).encode())


class Bouncer:
    """The installed PgBouncer, running in the folder of its files."""

    host = "127.0.0.1"

    def __init__(self, files, **values):
        account = machine.unprivileged_user()
        self.directory, self.port = machine.scratch_directory("pgbouncer", account), machine.free_port()
        for name, text in files.items():
            (self.directory / name).write_bytes(fill(text, self.directory, self.port, values).encode())
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "install pgbouncer"
        with open(self.directory / "output", "wb") as output:
            command = [*machine.launcher(account, "KILL"), program, "pgbouncer.ini"]
            self.process = subprocess.Popen(command, cwd=self.directory, stdout=output, stderr=output)

    def __enter__(self):
        try:
            wait_until(self._listens, "PgBouncer to listen")
        except BaseException:
            self.__exit__()
            raise
        return self

    def _listens(self):
        assert self.process.poll() is None, (self.directory / "output").read_text()
        with socket.socket(socket.AF_UNIX) as probe:  # it makes this socket last
            return probe.connect_ex(f"{self.directory}/.s.PGSQL.{self.port}") == 0

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.directory)
        machine.release_port(self.port)
