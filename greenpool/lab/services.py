"""What runs on a lab's hosts. Each is found again by its files, so one command can start it and another stop it."""

import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from greenpool.admin.pcp.client import Endpoint, PcpClient
from greenpool.errors import UserError
from greenpool.lab.network import Site, free_segment
from greenpool.lab.servers import host as machine
from greenpool.lab.servers.instance import STOP_SIGNALS, render
from greenpool.lab.servers.postgres import CommandFailed, PostgresServer, clean_environment, program
from greenpool.runtime.system import python_command

DATABASE_PORT, PROXY_PORT, PCP_PORT = 5432, 9999, 9898


class Database(PostgresServer):
    def __init__(self, site: Site, settings: Mapping[str, object] | None = None) -> None:
        super().__init__(
            {"listen_addresses": "*", **(settings or {})},
            host=site.address,
            port=DATABASE_PORT,
            name=site.name,
            prefix=site.prefix,
            directory=site.directory / "postgres",
            outlive=True,
        )

    def initdb(self) -> Self:
        """Not from the shared template, which lies outside the lab and would be left behind by a crash."""
        self.run(program("initdb"), "--no-sync", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", self.data)
        return self

    def start(self) -> Self:
        if self.pid is None:  # it may have been killed with its host
            self.clear_remains()
        return super().start()

    def clear_remains(self) -> None:
        """Of a killed server, whose process id may look alive until its parent asks for it."""
        free_segment(self.data / "postmaster.pid")
        (self.data / "postmaster.pid").unlink(missing_ok=True)
        (self.directory / f".s.PGSQL.{self.port}.lock").unlink(missing_ok=True)

    def crash(self) -> None:
        """Like kill(), but its lock files stay for the next start to deal with."""
        pids = self.freeze()
        free_segment(self.data / "postmaster.pid")
        machine.send_signal(pids, signal.SIGKILL)
        self._await_end(pids)

    def boot_command(self) -> str:
        """For a shell. It starts the server as whatever it last was, and waits for it."""
        words = [program("pg_ctl"), "start", "--silent", "--wait", "-D", str(self.data), "-l", str(self.log_file)]
        return shlex.join([*machine.launcher(self.owner), *words])


class Proxy:
    """greenpool, with its watchdog if it has one."""

    port = PROXY_PORT

    def __init__(self, site: Site) -> None:
        self.site = site
        self.directory = site.directory
        self.conf = self.directory / "pgpool.conf"
        self._pid_file = self.directory / "greenpool.pid"
        self._starter_file = self.directory / "starter.pid"
        self._process: subprocess.Popen[bytes] | None = None
        self._starts = 0  # that its log showed before the last one

    def configure(self, parameters: Mapping[str, object], files: Mapping[str, str] | None = None) -> None:
        """The hosts share one file system, so each keeps its sockets and its state in its own folder."""
        folders = ("unix_socket_directories", "pcp_socket_dir", "wd_ipc_socket_dir", "work_dir")
        own = {**dict.fromkeys(folders, self.directory), "pid_file_name": self._pid_file}
        texts = {self.conf.name: render({**parameters, **own}), "pcp.conf": "", "pool_passwd": "", **(files or {})}
        for name, text in texts.items():
            (self.directory / name).write_text(text)
            (self.directory / name).chmod(0o600)

    def _command_line(self, *words: str) -> list[str]:
        return [*python_command("greenpool"), "-f", str(self.conf), *words]

    def command(self, *words: str, typed: str = "") -> subprocess.CompletedProcess[str]:
        """Run `greenpool WORDS` on its host."""
        line = [*self.site.prefix, *self._command_line(*words)]
        return subprocess.run(line, input=typed, capture_output=True, text=True, env=clean_environment(), timeout=120)

    def start(self, wait: bool = True, after: str = "") -> None:
        """`after` is a shell command that runs first, and may fail."""
        self._starts = self.log().count(" is ready, ")
        first = ["sh", "-c", f'(cd / && {after}); exec "$@"', "sh"] if after else []
        self._process = self.site.spawn("greenpool", [*first, *self._command_line("-n")])
        self._starter_file.write_text(str(self._process.pid))
        if not wait:
            threading.Thread(target=self._process.wait, daemon=True).start()  # nobody else may reap it
        else:
            self.await_start()

    def is_started(self) -> bool:
        """It runs, or is about to."""
        with suppress(OSError, ValueError):
            if int(self._starter_file.read_text()) in self.site.processes():
                return True
        return bool(self.processes())

    def await_start(self) -> None:
        process = self._process
        assert process is not None

        def is_settled() -> bool:
            return process.poll() is not None or self.log().count(" is ready, ") > self._starts

        machine.wait_until(is_settled, f"greenpool to start on {self.site}", 90)
        if process.poll() is not None:
            raise CommandFailed(f"greenpool did not start on {self.site}:\n{self.log()[-4000:]}")

    def processes(self) -> list[int]:
        """The supervisor, then its children."""
        with suppress(OSError, ValueError):
            pid = int(self._pid_file.read_text().strip("\0\n"))
            if pid in self.site.processes():
                return [pid, *machine.children_of(pid)]
        return []

    def child(self, name: str) -> list[int]:
        """By a part of its name or command line: greenpool_watchdog, greenpool-ctl or greenpool-work."""
        found = []
        for pid in self.processes()[1:]:
            with suppress(OSError):
                if any(os.fsencode(name) in Path(f"/proc/{pid}/{file}").read_bytes() for file in ("comm", "cmdline")):
                    found.append(pid)
        return found

    def freeze(self) -> list[int]:
        machine.send_signal(self.processes()[:1], signal.SIGSTOP)  # first, so that it replaces no child
        pids = self.processes()
        machine.send_signal(pids, signal.SIGSTOP)
        return pids

    def thaw(self) -> None:
        machine.send_signal(self.processes(), signal.SIGCONT)

    def kill(self) -> None:
        pids = self.freeze()
        machine.send_signal(pids[::-1], signal.SIGKILL)
        self._await_end(pids)

    def stop(self, mode: str = "smart") -> None:
        pids = self.processes()
        machine.send_signal(pids[:1], STOP_SIGNALS[mode])
        self._await_end(pids)

    def _await_end(self, pids: list[int]) -> None:
        machine.wait_until(lambda: not any(map(machine.is_alive, pids)), f"greenpool to end on {self.site}", 60)
        if self._process:
            self._process.poll()

    def call(self, name: str, *args: object) -> Any:
        """`status` or an operation, through its admin port."""
        with PcpClient(Endpoint(str(self.directory), PCP_PORT)) as client:
            return client.call(name, *args)

    def status(self) -> dict[str, Any]:
        """Empty if it does not answer."""
        pids = self.processes()
        if not pids or machine.process_status(pids[0])[:1] == ["T"]:
            return {}
        try:
            return dict(self.call("status"))
        except UserError:
            return {}

    def log(self) -> str:
        file = self.directory / "greenpool.log"
        return file.read_text(errors="replace") if file.exists() else ""
