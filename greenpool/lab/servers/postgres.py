"""Throw-away PostgreSQL servers, made from the programs installed on this machine."""

import atexit
import functools
import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from greenpool.errors import UserError
from greenpool.lab.servers import host as machine

# Small and careless with the disk: nothing here has to survive a power cut.
SETTINGS: Mapping[str, object] = {
    "fsync": False,
    "shared_buffers": "16MB",
    "dynamic_shared_memory_type": "mmap",  # inside the data directory, so a killed server leaves nothing in /dev/shm
    "max_connections": 100,
    "max_prepared_transactions": 10,
    "wal_keep_size": "512MB",
    "wal_log_hints": True,
    "wal_retrieve_retry_interval": "100ms",
    "wal_receiver_status_interval": "1s",
    "autovacuum": False,
    "jit": False,
    "timezone": "UTC",
    "log_line_prefix": "%m [%p] %u@%d ",
}
TRUST = (
    "local all all trust",
    "local replication all trust",
    "host all all all trust",
    "host replication all all trust",
)
STOP_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}


class CommandFailed(UserError):
    """One of PostgreSQL's programs exited with an error."""


@functools.cache
def bin_directory() -> Path:
    """PostgreSQL's programs: $GREENPOOL_PG_BIN, or the newest of Debian's, or those on the PATH."""
    if chosen := os.environ.get("GREENPOOL_PG_BIN"):
        if not Path(chosen, "initdb").exists():
            raise UserError(f"GREENPOOL_PG_BIN is {chosen}, which holds no initdb")
        return Path(chosen)
    if debian := list(Path("/usr/lib/postgresql").glob("[0-9]*/bin/initdb")):
        return max(debian, key=lambda path: float(path.parts[-3])).parent
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    raise UserError("PostgreSQL was not found: install the postgresql package, or set GREENPOOL_PG_BIN")


def program(name: str) -> str:
    return str(bin_directory() / name)


def clean_environment() -> dict[str, str]:
    """Our environment without the PG* variables, which could point a client at somebody's real database."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    if chosen := variables.get("GREENPOOL_PG_BIN"):  # so that `greenpool rejoin` finds them too
        variables["PATH"] = f"{chosen}:{variables.get('PATH', os.defpath)}"
    return variables | {"LC_ALL": "C.UTF-8"}


def run(command: Sequence[object], timeout: float = 120) -> str:
    """Run a program to its end and return its output."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env=clean_environment(),
        cwd="/",
        timeout=timeout,
    )
    if done.returncode:
        raise CommandFailed(f"{' '.join(words)} exited with status {done.returncode}:\n{done.stderr}{done.stdout}")
    return done.stdout


def psql_command(host: str, port: int, sql: str, database: str = "postgres", user: str = "postgres") -> list[str]:
    options = ["-XqAtw", "-v", "ON_ERROR_STOP=1", "-h", host, "-p", str(port), "-U", user, "-d", database]
    return [program("psql"), *options, "-c", sql]


def _literal(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "'" + str(value).replace("\\", "\\\\").replace("'", "''") + "'"


@functools.cache
def _template() -> Path:
    """One initdb for this process: copying its result is ten times quicker than running it again."""
    owner = machine.unprivileged_user()
    directory = machine.scratch_directory("template", owner)
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    options = ["--no-sync", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C"]
    if "--no-data-checksums" in run([program("initdb"), "--help"]):  # as before 18, so that wal_log_hints decides
        options.append("--no-data-checksums")
    run([*machine.launcher(owner), program("initdb"), *options, directory / "data"])
    return directory / "data"


class PostgresServer:
    """One server with a directory of its own. Make its data by `initdb()` or `standby_of(other)`, then `start()` it.

    `hba` lines come before the ones that trust everybody. `prefix` goes before every command, for instance
    ("ip", "netns", "exec", "a"). The superuser is postgres. destroy() removes every trace.
    A server that is to `outlive` this process can be found again by its `directory`.
    """

    def __init__(
        self,
        settings: Mapping[str, object] | None = None,
        hba: Sequence[str] = (),
        *,
        host: str = "127.0.0.1",
        port: int | None = None,
        name: str = "server",
        prefix: Sequence[str] = (),
        directory: Path | None = None,
        parent: str = "/tmp",  # of its directory, unless that is given
        outlive: bool = False,
    ) -> None:
        bin_directory()  # fail before there is anything to clean up
        self.host, self.name, self.prefix = host, name, list(prefix)
        self.port = port or machine.free_port()
        self.owner = machine.unprivileged_user()
        self.directory = directory or machine.scratch_directory("pg", self.owner, parent)  # holds the Unix socket too
        if not self.directory.exists():
            self.directory.mkdir(0o755, parents=True)
        if self.owner:
            os.chown(self.directory, self.owner.pw_uid, self.owner.pw_gid)
        self._death_signal = None if outlive else "QUIT"
        self.data = self.directory / "data"
        self.log_file = self.directory / "postgres.log"
        self.settings = {**SETTINGS, **(settings or {})}
        self.hba = list(hba)
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def run(self, *command: object) -> str:
        """Run a command as the server's own account, and where the server runs."""
        return run([*self.prefix, *machine.launcher(self.owner), *command])

    def initdb(self) -> Self:
        self.run("cp", "-a", _template(), self.data)
        return self

    def standby_of(self, primary: "PostgresServer") -> Self:
        """Replace the data with a copy of `primary`, which it will then stream from under its `name`."""
        shutil.rmtree(self.data, ignore_errors=True)
        source = f"host={primary.host} port={primary.port} user=postgres application_name={self.name}"
        self.run(program("pg_basebackup"), "-d", source, "-D", self.data, "-R", "--checkpoint=fast", "--no-sync")
        return self

    def write(self, name: str, text: str, mode: int = 0o600) -> Path:
        """Put a file that belongs to the server into its data directory."""
        path = self.data / name
        path.write_text(text)
        path.chmod(mode)
        if self.owner:
            os.chown(path, self.owner.pw_uid, self.owner.pw_gid)
        return path

    def _write_configuration(self) -> None:
        place = {"listen_addresses": self.host, "port": self.port, "unix_socket_directories": self.directory}
        settings = {**place, "cluster_name": self.name, **self.settings}
        self.write("postgresql.conf", "".join(f"{name} = {_literal(value)}\n" for name, value in settings.items()))
        self.write("pg_hba.conf", "\n".join([*self.hba, *TRUST, ""]))

    def start(self) -> Self:
        self._write_configuration()
        launcher = machine.launcher(self.owner, self._death_signal)
        command = [*self.prefix, *launcher, program("postgres"), "-D", str(self.data)]
        with self.log_file.open("ab") as log:
            process = self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=clean_environment(),
                start_new_session=True,  # Ctrl-C is for us; we then stop the server in good order
            )
        if self.owner:
            os.chown(self.log_file, self.owner.pw_uid, self.owner.pw_gid)
        machine.wait_until(lambda: process.poll() is not None or self._is_ready(), f"{self.name} to start", 60)
        if process.poll() is not None:
            raise CommandFailed(f"PostgreSQL did not start:\n{self.log()[-2000:]}")
        return self

    def _pid_file(self) -> list[str]:
        try:
            return [line.strip() for line in (self.data / "postmaster.pid").read_text().splitlines()]
        except OSError:
            return []

    def _is_ready(self) -> bool:
        return self._pid_file()[7:8] == ["ready"] and self.pid is not None

    @property
    def pid(self) -> int | None:
        """The running postmaster, also when a script started it with pg_ctl."""
        lines = self._pid_file()
        if lines and lines[0].isdigit() and machine.is_alive(pid := int(lines[0])):
            with suppress(OSError):  # after a kill the file is stale, and its number may be somebody else's by now
                if Path(f"/proc/{pid}").stat().st_uid == self.data.stat().st_uid:
                    return pid
        return None

    def processes(self) -> list[int]:
        return [pid, *machine.children_of(pid)] if (pid := self.pid) else []

    def reap(self) -> None:
        """If someone has killed it: until then its lock files seem to be a live server's."""
        if self._process:
            self._process.poll()

    def _await_end(self, pids: list[int]) -> None:
        machine.wait_until(lambda: not any(map(machine.is_alive, pids)), f"{self.name} to stop", 60)
        if self._process:
            self._process.kill()  # nothing, unless it had not yet written its pid file
            self._process.wait()
            self._process = None

    def stop(self, mode: str = "fast") -> None:
        pids = self.processes()
        machine.send_signal(pids[:1], STOP_SIGNALS[mode])
        machine.send_signal(pids, signal.SIGCONT)
        self._await_end(pids)

    def kill(self) -> None:
        """End every process at once, as a crash of the host would: no client is told."""
        segment = self._pid_file()[6:7]
        pids = self.freeze()
        machine.send_signal(pids, signal.SIGKILL)
        self._await_end(pids)
        if pids:
            with suppress(CommandFailed, OSError, IndexError):  # the kernel keeps System V memory for ever
                self.run("ipcrm", "-m", segment[0].split()[1])
            (self.data / "postmaster.pid").unlink(missing_ok=True)
            (self.directory / f".s.PGSQL.{self.port}.lock").unlink(missing_ok=True)

    def freeze(self) -> list[int]:
        """Keep the sockets open and answer nothing, until thaw()."""
        machine.send_signal(self.processes()[:1], signal.SIGSTOP)  # first, so that it forks no more
        pids = self.processes()
        machine.send_signal(pids, signal.SIGSTOP)
        return pids

    def thaw(self) -> None:
        machine.send_signal(self.processes(), signal.SIGCONT)

    def restart(self, mode: str = "fast") -> None:
        self.stop(mode)
        self.start()

    def promote(self) -> None:
        self.psql("SELECT pg_promote()")

    def configure(self, **settings: object) -> None:
        """Change settings and reload, `hba` included. New connections see the change once this returns."""
        self.settings.update(settings)
        self._write_configuration()
        before = self.psql("SELECT pg_conf_load_time(), pg_reload_conf()").split("|")[0]
        machine.wait_until(lambda: self.psql("SELECT pg_conf_load_time()") != before, f"{self.name} to reload")

    def psql(self, sql: str, database: str = "postgres", user: str = "postgres") -> str:
        """Rows as lines and columns split by "|". It uses the Unix socket, which reaches into any network namespace."""
        return run(psql_command(str(self.directory), self.port, sql, database, user)).removesuffix("\n")

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def destroy(self) -> None:
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)
        machine.release_port(self.port)


class PostgresCluster:
    """A running primary and its streaming standbys, named node0, node1 and so on."""

    def __init__(
        self,
        standbys: int = 1,
        settings: Mapping[str, object] | None = None,
        hba: Sequence[str] = (),
        parent: str = "/tmp",
    ) -> None:
        self.servers = [
            PostgresServer(settings, hba, name=f"node{index}", parent=parent) for index in range(standbys + 1)
        ]
        self.primary, *self.standbys = self.servers
        try:
            self.primary.initdb().start()
            for standby in self.standbys:
                standby.standby_of(self.primary).start()
            streaming = "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'"
            machine.wait_until(lambda: self.primary.psql(streaming) == str(standbys), "the standbys to stream")
        except BaseException:
            self.destroy()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    @property
    def standby(self) -> PostgresServer:
        return self.standbys[0]

    def catch_up(self) -> None:
        """Wait until every running standby has replayed all that the primary has committed."""
        if standbys := [standby for standby in self.standbys if standby.pid]:
            position = self.primary.psql("SELECT pg_current_wal_flush_lsn()")
            replayed = f"SELECT pg_last_wal_replay_lsn() >= '{position}'"
            machine.wait_until(lambda: all(node.psql(replayed) == "t" for node in standbys), "the standbys to catch up")

    def destroy(self) -> None:
        for server in reversed(self.servers):
            server.destroy()
