"""What is compared. Each contender is a context manager with a port, and accounts for its own CPU and memory."""

import os
import re
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from greenpool.errors import UserError
from greenpool.lab.servers import host
from greenpool.lab.servers.instance import Instance, backend_parameters, render
from greenpool.lab.servers.postgres import PostgresServer

POOL_SIZE = 20
MAX_CLIENTS = 12_000
CPU = "CPU µs per query"


def peer_program(name: str) -> str:
    """$GREENPOOL_PGBOUNCER or $GREENPOOL_PGPOOL, or else the installed one."""
    wanted = os.environ.get(f"GREENPOOL_{name.upper()}", name)
    if found := shutil.which(wanted) or shutil.which(wanted, path="/usr/sbin"):
        return found
    raise UserError(f"{wanted} was not found: install Debian's pgbouncer and pgpool2")


def peer_version(name: str) -> tuple[int, ...]:
    done = subprocess.run([peer_program(name), "--version"], capture_output=True, text=True)
    return tuple(int(part) for part in re.findall(r"\d+(?:\.\d+)+", done.stdout + done.stderr)[0].split("."))


class Contender:
    host = "127.0.0.1"
    port: int

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    @property
    def place(self) -> list[str]:
        """The options that point one of PostgreSQL's client programs here."""
        return ["-h", self.host, "-p", str(self.port), "-U", "postgres"]

    def processes(self) -> list[int]:
        return []

    def cpu_seconds(self) -> float:
        """User and system time of all its processes, from their nanosecond clocks: ticks are too coarse for 900."""
        total = 0.0
        for pid in self.processes():
            with suppress(OSError):
                total += time.clock_gettime(~pid << 3 | 2)  # what clock_getcpuclockid(3) returns
        return total

    def spent(self) -> dict[str, float]:
        """Running totals, under the names that they have once divided by the queries."""
        return {CPU: self.cpu_seconds() * 1e6} if self.processes() else {}

    def memory_kb(self) -> int:
        """Anonymous and shared memory, each page counted once. The kernel's socket buffers are not in it."""
        return sum(self._figures("smaps_rollup", "Pss_Anon|Pss_Shmem"))

    def pss_kb(self) -> int:
        """With the pages of programs and libraries, of which other processes on the machine bear a share."""
        return sum(self._figures("smaps_rollup", "Pss"))

    def peaks_kb(self) -> list[int]:
        return self._figures("status", "VmHWM")

    def reset_peaks(self) -> None:
        for pid in self.processes():
            Path(f"/proc/{pid}/clear_refs").write_text("5")

    def _figures(self, file: str, names: str) -> list[int]:
        texts = (Path(f"/proc/{pid}/{file}").read_text() for pid in self.processes())
        return [int(figure) for text in texts for figure in re.findall(rf"^(?:{names}):\s+(\d+)", text, re.MULTILINE)]


class Direct(Contender):
    def __init__(self, server: PostgresServer) -> None:
        self.port = server.port


class Greenpool(Contender):
    instance_class = Instance
    files: Mapping[str, str] = {}  # beside pgpool.conf

    def __init__(self, servers: Sequence[PostgresServer], **parameters: object) -> None:
        defaults = {"pool_mode": "transaction", "default_pool_size": POOL_SIZE, "max_client_conn": MAX_CLIENTS}
        self.servers, self.parameters = servers, defaults | parameters

    def new_instance(self) -> Instance:
        return self.instance_class(self.servers, self.parameters, self.files)

    def __enter__(self) -> Self:
        self.instance = self.new_instance()
        self.port = self.instance.port
        try:
            self.instance.start()
        except BaseException:
            self.instance.destroy()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        log = self.instance.log()
        self.instance.destroy()
        if crash := re.search("Traceback|internal error", log):
            raise UserError(f"greenpool logged a crash:\n{log[crash.start() :][:3000]}")

    def processes(self) -> list[int]:
        return self.instance.processes()


class Peer(Contender):
    """Another pooler, run in the foreground from a scratch directory."""

    stop_signal: signal.Signals

    def prepare(self) -> list[str]:
        """Write the configuration and return the command."""
        raise NotImplementedError

    def write(self, name: str, text: str) -> str:
        (self.directory / name).write_text(text)
        (self.directory / name).chmod(0o644)
        return str(self.directory / name)

    def __enter__(self) -> Self:
        user = host.unprivileged_user()
        self.port, self.directory = host.free_port(), host.scratch_directory("peer", user)
        command = [*host.launcher(user, self.stop_signal.name), *self.prepare()]
        with (self.directory / "log").open("wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd="/", start_new_session=True)
        host.wait_until(lambda: self.process.poll() is not None or self._listens(), f"{command[-1]} to start")
        if self.process.poll() is not None:
            output = (self.directory / "log").read_text(errors="replace")
            self.__exit__()
            raise UserError(f"{type(self).__name__} did not start:\n{output[-2000:]}")
        return self

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0

    def __exit__(self, *_: object) -> None:
        pids = self.processes()
        self.process.send_signal(self.stop_signal)
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            host.send_signal(pids, signal.SIGKILL)
            self.process.wait()
        shutil.rmtree(self.directory)
        host.release_port(self.port)

    def processes(self) -> list[int]:
        return [self.process.pid, *host.children_of(self.process.pid)]


class PgBouncer(Peer):
    stop_signal = signal.SIGKILL  # it has nothing to tidy, and what SIGTERM means depends on its version

    def __init__(self, server: PostgresServer, **settings: object) -> None:
        self.server, self.settings = server, settings

    @staticmethod
    def tracks_prepared_statements() -> bool:
        return peer_version("pgbouncer") >= (1, 21)

    def prepare(self) -> list[str]:
        settings = {
            "listen_addr": self.host,
            "listen_port": self.port,
            "listen_backlog": 4096,
            "unix_socket_dir": self.directory,
            "auth_type": "trust",
            "auth_file": self.write("users.txt", '"postgres" ""\n'),
            "pool_mode": "transaction",
            "default_pool_size": POOL_SIZE,
            "max_client_conn": MAX_CLIENTS,
            "log_connections": 0,
            "log_disconnections": 0,
            **({"max_prepared_statements": 200} if self.tracks_prepared_statements() else {}),
            **self.settings,
        }
        lines = ["[databases]", f"* = host={self.server.host} port={self.server.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        return [peer_program("pgbouncer"), self.write("pgbouncer.ini", "\n".join(lines) + "\n")]


class Pgpool(Peer):
    stop_signal = signal.SIGINT

    def __init__(self, servers: Sequence[PostgresServer], **parameters: object) -> None:
        self.servers, self.parameters = servers, parameters

    def prepare(self) -> list[str]:
        self.pcp_port = host.free_port()
        # Some of these are one setting under an old and a new name; Pgpool skips the name that it does not know.
        places = ("socket_dir", "unix_socket_directories", "pcp_socket_dir", "wd_ipc_socket_dir", "logdir", "work_dir")
        parameters: Mapping[str, object] = {
            "backend_clustering_mode": "streaming_replication",
            "listen_addresses": self.host,
            "port": self.port,
            "pcp_listen_addresses": self.host,
            "pcp_port": self.pcp_port,
            "pid_file_name": self.directory / "pgpool.pid",
            "pool_passwd": "",
            "sr_check_user": "postgres",
            "load_balance_mode": True,
            "child_life_time": 0,  # a child that ends takes its CPU time with it
            **dict.fromkeys(places, self.directory),
            **backend_parameters(self.servers),
            **self.parameters,
        }
        files = ["-F", self.write("pcp.conf", ""), "-f", self.write("pgpool.conf", render(parameters))]
        return [peer_program("pgpool"), "-n", *files]

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        host.release_port(self.pcp_port)
