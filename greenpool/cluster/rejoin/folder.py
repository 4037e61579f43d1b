"""A data folder on this host, and the server that may be running in it."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from greenpool.cluster.model import conninfo
from greenpool.cluster.rejoin.programs import ProgramFailed, Programs, open_log
from greenpool.cluster.rejoin.wal import Wal, parse_lsn
from greenpool.config.state_files import sync
from greenpool.errors import UserError

_STOP_SECONDS = 60.0
# The checkpoint that ends crash recovery would recycle the very WAL that pg_rewind has to read.
_KEEP_WAL = ("-c", "wal_keep_size=2147483647")


@dataclass(frozen=True, slots=True)
class Control:
    """What pg_control says."""

    system_id: str
    timeline: int
    standby: bool
    clean: bool
    checkpoint: int  # the position of the latest
    redo: int  # where a replay from that checkpoint begins
    segment_bytes: int


def read_text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except (FileNotFoundError, NotADirectoryError):
        return ""


def last_command(path: Path) -> tuple[Path | None, list[str]]:
    """The folder of the program that last ran in a data folder, and its options other than the folder itself."""
    program, _, rest = read_text(path / "postmaster.opts").strip().partition(' "')
    words, options = iter(rest.removesuffix('"').split('" "') if rest else ()), []
    for word in words:
        if not word.startswith("-D"):
            options.append(word)
        elif (given := Path(word[2:] or next(words, ""))).is_absolute() and not (given / "PG_VERSION").exists():
            options += ["-c", f"config_file={given}/postgresql.conf"] if (given / "postgresql.conf").exists() else []
    return Path(program).parent if program else None, options


class LocalServer:
    """The processes that work in a data folder."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def processes(self) -> list[int]:
        """The pid file may be stale, and omits a dead server's orphans."""
        return [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and self._is_ours(pid)]

    def _is_ours(self, pid: str) -> bool:
        try:
            name = Path(f"/proc/{pid}/comm").read_bytes().strip()
            return name in (b"postgres", b"postmaster") and os.path.samefile(f"/proc/{pid}/cwd", self.path)
        except PermissionError:
            return self._pid_file()[:1] == [pid] and not _is_zombie(pid)
        except OSError:
            return False

    def _pid_file(self) -> list[str]:
        return [line.strip() for line in read_text(self.path / "postmaster.pid").splitlines()]

    def status(self) -> str:
        """The postmaster's word for it: starting, ready, standby or stopping. "" if there is no postmaster."""
        lines = self._pid_file()
        pid = lines[0].lstrip("-") if lines else ""  # negative in single-user mode
        return ("".join(lines[7:8]) or "starting") if pid.isdigit() and self._is_ours(pid) else ""

    def is_open(self) -> bool:
        return self.status() in ("ready", "standby")


class DataFolder(LocalServer):
    def __init__(self, path: Path, programs: Programs) -> None:
        super().__init__(path)
        self._programs = programs
        self._options = last_command(path)[1]
        self._started: subprocess.Popen[str] | None = None

    def control(self) -> Control | None:
        """None if there is no pg_control."""
        if not (self.path / "global/pg_control").exists():
            return None
        fields = dict(re.findall(r"^(.+?): +(.*)$", self._programs.run("pg_controldata", self.path), re.MULTILINE))
        state = fields["Database cluster state"]
        return Control(
            fields["Database system identifier"],
            int(fields["Latest checkpoint's TimeLineID"]),
            standby=state in ("in archive recovery", "shut down in recovery"),
            clean=state.startswith("shut down"),
            checkpoint=parse_lsn(fields["Latest checkpoint location"]),
            redo=parse_lsn(fields["Latest checkpoint's REDO location"]),
            segment_bytes=int(fields["Bytes per WAL segment"]),
        )

    def wal(self, control: Control) -> Wal:
        return Wal(self.path / "pg_wal", control.segment_bytes, self._programs)

    def newest_timeline(self) -> int:
        """pg_control learns of a promotion only at the next checkpoint."""
        names = (name for name in os.listdir(self.path / "pg_wal") if re.fullmatch("[0-9A-F]{24}", name))
        return max((int(name[:8], 16) for name in names), default=0)

    def setting(self, name: str) -> str:
        """As the server's configuration files have it; "" if they cannot be read."""
        try:
            lines = self._programs.run("postgres", "-C", name, "-D", self.path, *self._options).splitlines()
        except ProgramFailed:
            return ""
        return lines[-1] if lines else ""

    def has_ended(self) -> bool:
        return self._started.poll() is not None if self._started else not self.processes()

    def stop(self, cleanly: bool) -> None:
        for number in (signal.SIGINT, signal.SIGQUIT) if cleanly else (signal.SIGQUIT,):
            pids = self.processes()
            for pid in [pid for pid in pids if [str(pid)] == self._pid_file()[:1]] or pids:
                _signal(pid, number)
            for pid in pids:
                _signal(pid, signal.SIGCONT)
            deadline = time.monotonic() + _STOP_SECONDS
            while self.processes() and time.monotonic() < deadline:
                time.sleep(0.02)
        if pids := self.processes():
            raise UserError(f"the server in {self.path} does not stop: process {pids[0]} is still there")
        if self._started:
            self._started.wait()
            self._started = None

    def remove_dead_locks(self) -> None:
        """PostgreSQL takes a killed server that its parent has not yet reaped for a live one."""
        port, folders = self.setting("port"), self.setting("unix_socket_directories").split(",")
        sockets = [self.path / folder.strip().strip('"') / f".s.PGSQL.{port}.lock" for folder in folders]
        for path in (self.path / "postmaster.pid", *sockets):
            with suppress(OSError):  # the start then names the file
                if _is_zombie(read_text(path).partition("\n")[0].lstrip("-")):
                    path.unlink()

    def start(self, log: Path) -> None:
        with open_log(log) as output:
            self._started = self._programs.spawn(
                "postgres",
                *("-D", self.path, *self._options),
                variables={},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def recover_from_crash(self) -> None:
        """Leave a former primary cleanly shut down, without ever opening it to clients."""
        for name in ("standby.signal", "recovery.signal"):
            (self.path / name).unlink(missing_ok=True)
        self._programs.run("postgres", "--single", "-D", self.path, *self._options, *_KEEP_WAL, "template1")

    def make_standby(self, settings: Mapping[str, str]) -> None:
        """Also lifts what a switchover did to make it read-only."""
        path = self.path / "postgresql.auto.conf"
        ours = rf"\s*(({'|'.join(settings)})\b|default_transaction_read_only = '{conninfo.READ_ONLY_MARK}')"
        lines = [line for line in read_text(path).splitlines() if not re.match(ours, line)]
        lines += [f"{name} = {conninfo.literal(value)}" for name, value in settings.items()]
        (self.path / "standby.signal").touch(0o600)
        new = path.with_suffix(".rejoin")
        new.touch(0o600)
        with new.open("w", errors="surrogateescape") as file:
            file.write("".join(f"{line}\n" for line in lines))
            file.flush()
            os.fsync(file.fileno())
        new.replace(path)
        sync(self.path)


def _is_zombie(pid: str) -> bool:
    return pid.isdigit() and read_text(Path(f"/proc/{pid}/stat")).rpartition(") ")[2].startswith("Z")


def _signal(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)
