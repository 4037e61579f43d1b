"""A throw-away greenpool, run from a pgpool.conf written for it."""

import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from greenpool.errors import UserError
from greenpool.lab.servers import host as machine
from greenpool.lab.servers.postgres import CommandFailed, PostgresServer, clean_environment, psql_command, run
from greenpool.runtime.supervisor import command_socket

_START_SECONDS = 60
STOP_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}


def backend_parameters(servers: Sequence[PostgresServer]) -> dict[str, object]:
    parameters: dict[str, object] = {}
    for index, server in enumerate(servers):
        parameters[f"backend_hostname{index}"] = server.host
        parameters[f"backend_port{index}"] = server.port
        parameters[f"backend_weight{index}"] = 1
        parameters[f"backend_data_directory{index}"] = server.data
        parameters[f"backend_application_name{index}"] = server.name
    return parameters


def render(parameters: Mapping[str, object]) -> str:
    """The text of a pgpool.conf. A parameter whose value is None is left out."""

    def literal(value: object) -> str:
        if isinstance(value, bool):
            return "on" if value else "off"
        return str(value) if isinstance(value, int | float) else f"'{value}'"

    return "".join(f"{name} = {literal(value)}\n" for name, value in parameters.items() if value is not None)


class Instance:
    """`Instance(cluster.servers, {"pool_mode": "transaction"}).start()`; destroy() removes every trace.

    `files` (pool_hba.conf, pool_passwd, pcp.conf, pools.conf...) are written beside pgpool.conf. `prefix` goes
    before the command, `arguments` after it.
    """

    def __init__(
        self,
        servers: Sequence[PostgresServer] = (),
        parameters: Mapping[str, object] | None = None,
        files: Mapping[str, str] | None = None,
        *,
        arguments: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
        host: str = "127.0.0.1",
    ) -> None:
        self.host, self.prefix, self.arguments = host, list(prefix), list(arguments)
        self.directory = machine.scratch_directory("proxy")  # holds the Unix sockets too
        self.conf = self.directory / "pgpool.conf"
        self.log_file = self.directory / "greenpool.log"
        self.environment = clean_environment() | dict(environment or {})
        self.process: subprocess.Popen[bytes] | None = None
        self._claimed = (machine.free_port(), machine.free_port())
        self.parameters: dict[str, object] = {
            "listen_addresses": host,
            "port": self._claimed[0],
            "pcp_listen_addresses": host,
            "pcp_port": self._claimed[1],
            "unix_socket_directories": self.directory,
            "pcp_socket_dir": self.directory,
            "pid_file_name": self.directory / "greenpool.pid",
            "work_dir": self.directory,
            "sr_check_user": "postgres",
            "health_check_user": "postgres",
            **backend_parameters(servers),
        }
        self.configure(**(parameters or {}))
        for name, text in {"pcp.conf": "", "pool_passwd": "", **(files or {})}.items():
            self.write(name, text)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    @property
    def port(self) -> int:
        return int(str(self.parameters["port"]))

    @property
    def pcp_port(self) -> int:
        return int(str(self.parameters["pcp_port"]))

    @property
    def pid(self) -> int:
        """The supervisor's."""
        assert self.process is not None, "the instance was never started"
        return self.process.pid

    def processes(self) -> list[int]:
        """The supervisor, then its children."""
        running = self.process is not None and self.process.poll() is None
        return [self.pid, *machine.children_of(self.pid)] if running else []

    def write(self, name: str, text: str) -> Path:
        path = self.directory / name
        path.write_text(text)
        path.chmod(0o600)
        return path

    def configure(self, **parameters: object) -> None:
        """Rewrite pgpool.conf with these changes. A running instance sees them at reload()."""
        self.parameters.update(parameters)
        self.write(self.conf.name, render(self.parameters))

    def options(self, *words: str) -> list[str]:
        return ["-f", str(self.conf), *self.arguments, *words]

    def command_line(self, *words: str) -> list[str]:
        return [sys.executable, "-m", "greenpool", *self.options(*words)]

    def command(self, *words: str) -> subprocess.CompletedProcess[str]:
        """Run `greenpool WORDS` on this instance's configuration."""
        line = [*self.prefix, *self.command_line(*words)]
        return subprocess.run(line, capture_output=True, text=True, env=self.environment, timeout=60)

    def start(self, wait: bool = True) -> Self:
        """Unless `wait` is false, returns when every process is ready, which it learns as systemd would."""
        address = self.directory / "notify.sock"
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
            notices.bind(str(address))
            try:
                address.chmod(0o666)  # the prefix may change the account
                self.process = self._spawn(self.environment | ({"NOTIFY_SOCKET": str(address)} if wait else {}))
                if wait:
                    self._await_readiness(self.process, notices)
            finally:
                address.unlink()
        return self

    def _spawn(self, environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
        line = [*self.prefix, *machine.launcher(death_signal="QUIT"), *self.command_line("-n")]
        with self.log_file.open("ab") as log:
            return subprocess.Popen(
                line, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment, start_new_session=True
            )

    def _await_readiness(self, process: subprocess.Popen[bytes], notices: socket.socket) -> None:
        notices.settimeout(0.05)
        deadline = time.monotonic() + _START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(TimeoutError):
                if notices.recv(64) == b"READY=1":
                    return
        outcome = "is not ready in time" if process.returncode is None else f"exited with status {process.returncode}"
        raise CommandFailed(f"greenpool {outcome}:\n{self.log()[-4000:]}")

    def reload(self, **parameters: object) -> None:
        """Change parameters and ask for a reload, as `greenpool reload` does; raise if the new files are refused."""
        self.configure(**parameters)
        try:
            command_socket.ask(Path(str(self.parameters["pid_file_name"])), "reload")
        except UserError as error:
            raise CommandFailed(str(error)) from None

    def psql(self, sql: str, database: str = "postgres", user: str = "postgres") -> str:
        return run([*self.prefix, *psql_command(self.host, self.port, sql, database, user)]).removesuffix("\n")

    def log(self) -> str:
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    def stop(self, mode: str = "fast", timeout: float = 30) -> int:
        """Stop it as a signal would, and return its exit status."""
        assert self.process is not None, "the instance was never started"
        self.process.send_signal(STOP_SIGNALS[mode])
        return self.process.wait(timeout)

    def kill(self) -> None:
        machine.send_signal(self.processes()[:1], signal.SIGSTOP)  # first, so that it replaces no child
        pids = self.processes()
        machine.send_signal(pids, signal.SIGSTOP)  # or the watchdog could see the others end, and say goodbye
        machine.send_signal(pids[::-1], signal.SIGKILL)
        if self.process:
            self.process.wait()
        with suppress(TimeoutError):
            machine.wait_until(lambda: not any(map(machine.is_alive, pids)), timeout=10)

    def destroy(self) -> None:
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)
        for port in self._claimed:
            machine.release_port(port)
