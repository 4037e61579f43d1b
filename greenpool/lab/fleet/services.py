"""etcd, Patroni and HAProxy, as Debian installs them. Each is found again by its files."""

import json
import os
import pwd
import re
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

from greenpool.lab.network import free_segment
from greenpool.lab.servers import host as machine
from greenpool.lab.servers.postgres import CommandFailed, clean_environment, program, psql_command, run

_PACKAGES = {"etcd": "etcd-server", "etcdctl": "etcd-client", "patroni": "patroni", "haproxy": "haproxy"}

# Short, so that a drill is: Patroni's defaults are 30, 10 and 10 seconds.
PATRONI_TIMES = {"ttl": 10, "loop_wait": 1, "retry_timeout": 4}
# Without these a server keeps the connections of a host that has gone, and its share of the budget, for two hours.
KEEPALIVE = {
    "tcp_keepalives_idle": 3,
    "tcp_keepalives_interval": 1,
    "tcp_keepalives_count": 3,
    "tcp_user_timeout": 6000,
}


def tool(name: str) -> str:
    return shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin") or ""


def missing(*names: str) -> str:
    """Why those programs, or all of them, cannot be run; empty if they can."""
    packages = [_PACKAGES[name] for name in names or _PACKAGES if not tool(name)]
    return f"this needs the package(s) {', '.join(packages)}" if packages else ""


def _version(name: str) -> tuple[int, ...]:
    found = re.search(r"(\d+)\.(\d+)", run([tool(name), "--version"]))
    return tuple(map(int, found.groups())) if found else ()


@cache
def _patroni_driver() -> str:
    """Debian 12's Patroni, on etcd's v3 API, overwrites the leader key when an old leader comes back from a cut.

    That promotes a second server and loses commits, whatever stands in front. On the v2 API it compares first.
    """
    return "etcd" if tool("patroni") and _version("patroni") < (3, 1) and _version("etcd") < (3, 6) else "etcd3"


class ServiceProcess:
    """`prefix` goes before every command. Unless told to `outlive` this process, it ends with it."""

    def __init__(
        self, directory: Path, prefix: Sequence[str] = (), outlive: bool = False, user: pwd.struct_passwd | None = None
    ) -> None:
        self.directory, self.prefix, self._outlive, self._user = directory, list(prefix), outlive, user
        self._process: subprocess.Popen[bytes] | None = None
        directory.mkdir(exist_ok=True)
        if user:
            os.chown(directory, user.pw_uid, user.pw_gid)

    def command_line(self) -> list[str]:
        raise NotImplementedError

    @property
    def pid(self) -> int | None:
        with suppress(OSError, ValueError, IndexError):
            pid, born = (self.directory / "pid").read_text().split()
            if machine.is_alive(int(pid)) and machine.process_status(int(pid))[19] == born:
                return int(pid)
        return None

    def start(self) -> Self:
        """Unless it runs."""
        if self.pid is None:
            launcher = machine.launcher(self._user, None if self._outlive else "TERM")
            with (self.directory / "log").open("ab") as log:
                self._process = subprocess.Popen(
                    [*self.prefix, *launcher, *self.command_line()],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self.directory,
                    env=clean_environment() | {"HOME": str(self.directory)},
                    start_new_session=True,
                )
            pid = self._process.pid
            (self.directory / "pid").write_text(f"{pid} {machine.process_status(pid)[19]}")
        return self

    def send(self, number: int) -> None:
        if pid := self.pid:
            machine.send_signal([pid], number)

    def stop(self, number: int = signal.SIGTERM) -> None:
        self.send(number)
        machine.wait_until(lambda: self.pid is None, f"the program in {self.directory} to end", 60)
        if self._process:
            self._process.wait()

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def log(self) -> str:
        return (self.directory / "log").read_text(errors="replace")


class EtcdMember(ServiceProcess):
    """`cluster` has every member's peer URL, by name."""

    def __init__(
        self, directory: Path, name: str, url: str, cluster: Mapping[str, str], options: Sequence[str] = (), **how: Any
    ) -> None:
        super().__init__(directory, **how)
        self.name, self.url, self._cluster, self.options = name, url, cluster, list(options)

    def command_line(self) -> list[str]:
        peer = self._cluster[self.name]
        return [
            *(tool("etcd"), f"--name={self.name}", f"--data-dir={self.directory / 'data'}", "--logger=zap"),
            *(f"--listen-client-urls={self.url}", f"--advertise-client-urls={self.url}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
            f"--initial-cluster={','.join(f'{name}={url}' for name, url in self._cluster.items())}",
            "--pre-vote",  # or a member that returns from a cut unseats a sound leader
            *(["--enable-v2"] if _patroni_driver() == "etcd" else []),
            *self.options,
        ]

    def ctl(self, *words: str) -> str:
        limits = ("--dial-timeout=1s", "--command-timeout=3s")
        return run([*self.prefix, "env", "ETCDCTL_API=3", tool("etcdctl"), f"--endpoints={self.url}", *limits, *words])

    def role(self) -> str:
        """leader or follower; empty if it is not running, or knows no leader."""
        with suppress(CommandFailed):
            status = json.loads(self.ctl("endpoint", "status", "--write-out=json"))[0]["Status"]
            if leader := status.get("leader"):
                return "leader" if leader == status["header"]["member_id"] else "follower"
        return ""


class PatroniMember(ServiceProcess):
    """Patroni and its PostgreSQL, in a cluster that acknowledges a commit only once a standby has it."""

    def __init__(
        self, directory: Path, name: str, host: str, port: int = 5432, api_port: int = 8008, **how: Any
    ) -> None:
        super().__init__(directory, user=machine.unprivileged_user(), **how)
        self.name, self.host, self.port, self.api_port = name, host, port, api_port
        self.url = f"http://{host}:{api_port}"
        self.data, self._file = directory / "data", directory / "patroni.yml"

    def configure(
        self,
        etcd_urls: Sequence[str],
        tags: Mapping[str, object] | None = None,
        strict: bool = True,
        server_settings: Mapping[str, object] | None = None,
    ) -> Self:
        api, server = f"{self.host}:{self.api_port}", f"{self.host}:{self.port}"
        parameters = {"max_connections": 50, "shared_buffers": "16MB", "fsync": "off", "wal_log_hints": "on"}
        postgresql = {"use_pg_rewind": True, "remove_data_directory_on_diverged_timelines": True}
        settings = {
            "scope": "lab",
            "name": self.name,
            "tags": dict(tags or {}),
            "log": {"level": "INFO"},
            "watchdog": {"mode": "off"},
            "restapi": {"listen": api, "connect_address": api},
            _patroni_driver(): {"hosts": [url.partition("//")[2] for url in etcd_urls]},
            "bootstrap": {
                "dcs": {
                    **PATRONI_TIMES,
                    "synchronous_mode": True,
                    "synchronous_mode_strict": strict,
                    "postgresql": {**postgresql, "parameters": {**parameters, **KEEPALIVE, **(server_settings or {})}},
                },
                "initdb": ["no-sync", {"encoding": "UTF8"}, {"locale": "C"}, {"wal-segsize": "1"}],
            },
            "postgresql": {
                "listen": server,
                "connect_address": server,
                "data_dir": str(self.data),
                "bin_dir": str(Path(program("initdb")).parent),
                "pgpass": str(self.directory / "pgpass"),
                "use_unix_socket": True,
                "authentication": {"superuser": {"username": "postgres"}, "replication": {"username": "replicator"}},
                "basebackup": ["no-sync", {"checkpoint": "fast"}],
                "parameters": {"unix_socket_directories": str(self.directory), "wal_retrieve_retry_interval": "500ms"},
                "pg_hba": [
                    *(f"local {database} all trust" for database in ("all", "replication")),
                    *(f"host {database} all samenet trust" for database in ("all", "replication")),
                ],
            },
        }
        self._file.write_text(json.dumps(settings, indent=2))  # JSON is YAML
        return self

    def command_line(self) -> list[str]:
        return [tool("patroni"), str(self._file)]

    def ctl(self, *words: str) -> str:
        return run([*self.prefix, tool("patronictl"), "-c", self._file, *words])

    def psql(self, sql: str) -> str:
        return run(psql_command(str(self.directory), self.port, sql, "postgres", "postgres")).removesuffix("\n")

    def postmaster(self) -> int | None:
        with suppress(OSError, ValueError):
            pid = int((self.data / "postmaster.pid").read_text().partition("\n")[0])
            if os.path.samefile(f"/proc/{pid}/cwd", self.data):
                return pid
        return None

    def kill_postgresql(self) -> None:
        if pid := self.postmaster():
            machine.send_signal([pid], signal.SIGSTOP)
            pids = [pid, *machine.children_of(pid)]
            machine.send_signal(pids[::-1], signal.SIGKILL)
            machine.wait_until(lambda: not any(map(machine.is_alive, pids)), "PostgreSQL to end")
            free_segment(self.data / "postmaster.pid")


class Balancer(ServiceProcess):
    """HAProxy. `servers` has each instance's host, port and HTTP port, by name."""

    def configure(
        self, host: str, port: int, servers: Mapping[str, tuple[str, int, int]], header: str = "send-proxy-v2"
    ) -> Self:
        lines = [
            "global\n    maxconn 400\n    nbthread 1",
            "defaults\n    mode tcp\n    timeout connect 1s\n    timeout client 1h\n    timeout server 1h",
            "    retries 3\n    option redispatch 1",
            f"listen postgresql\n    bind {host}:{port}\n    balance roundrobin\n    option httpchk GET /health",
            "    timeout check 3s\n    default-server inter 500 fall 2 rise 1",
            *(f"    server {name} {at}:{to} {header} check port {http}" for name, (at, to, http) in servers.items()),
        ]
        (self.directory / "haproxy.cfg").write_text("\n".join(lines) + "\n")
        return self

    def command_line(self) -> list[str]:
        return [tool("haproxy"), "-db", "-f", str(self.directory / "haproxy.cfg")]
