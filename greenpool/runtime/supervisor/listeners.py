"""Binds the sockets on which clients, PCP tools and browsers reach us."""

import errno
import grp
import os
import socket
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from greenpool.config import Settings
from greenpool.config.pools import client_limit
from greenpool.errors import UserError

_MIN_BACKLOG = 1024  # a burst of logins must not be refused just because few of them are served at once
_MAX_BACKLOG = 65535
_NO_SUCH_ADDRESS = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)


@dataclass
class Listeners:
    clients: list[socket.socket] = field(default_factory=list)
    pcp: list[socket.socket] = field(default_factory=list)
    http: list[socket.socket] = field(default_factory=list)

    def bind(self, settings: Settings) -> None:
        """Bind everything that the settings name. After a failure, `shut` removes what was bound."""
        clients = client_limit(settings)
        backlog = min(max(settings.listen_backlog_multiplier * clients, settings.listen_backlog), _MAX_BACKLOG)
        _bind_tcp(self.clients, settings.listen_addresses, settings.port, "port", backlog)
        _bind_unix(self.clients, settings.unix_socket_directories, settings.port, settings, backlog)
        if not self.clients:
            raise UserError("no client could connect: listen_addresses and unix_socket_directories are both empty")
        _bind_tcp(self.pcp, settings.pcp_listen_addresses, settings.pcp_port, "pcp_port", _MIN_BACKLOG)
        _bind_unix(self.pcp, settings.pcp_socket_dir, settings.pcp_port, settings, _MIN_BACKLOG)
        if settings.http_port:
            _bind_tcp(self.http, settings.http_listen_addresses, settings.http_port, "http_port", _MIN_BACKLOG)

    def groups(self) -> tuple[list[socket.socket], ...]:
        return self.clients, self.pcp, self.http


def shut(sockets: list[socket.socket]) -> None:
    """Close our copies, and remove the files of Unix sockets."""
    while sockets:
        with sockets.pop() as sock, suppress(OSError):
            if isinstance(sock.getsockname(), str):
                os.unlink(sock.getsockname())


def shut_tcp(sockets: list[socket.socket]) -> None:
    for sock in [sock for sock in sockets if sock.family != socket.AF_UNIX]:
        sockets.remove(sock)
        sock.close()


def describe(sock: socket.socket) -> str:
    name = sock.getsockname()
    if isinstance(name, bytes):
        return f"@{os.fsdecode(name[1:])}"
    return name if isinstance(name, str) else _host_and_port(*name[:2])


def _host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _bind_tcp(into: list[socket.socket], hosts: Sequence[str], port: int, parameter: str, backlog: int) -> None:
    bound = set()
    for host in ["*"] if "*" in hosts else hosts:
        candidates = _resolve(host, port)
        absent = ""
        for family, address in candidates:
            try:
                if address not in bound:
                    into.append(socket.create_server(address, family=family, backlog=backlog))
                    bound.add(address)
            except OSError as error:
                cause = os.strerror(error.errno) if error.errno else str(error)
                problem = f"could not listen on {_host_and_port(address[0], port)}: {cause}"
                if error.errno == errno.EADDRINUSE:
                    raise UserError(f"{problem}. Stop what is using it, or change {parameter}.") from None
                if error.errno not in _NO_SUCH_ADDRESS:
                    raise UserError(problem) from None
                absent = problem  # forgiven if the name has another address: localhost where IPv6 is off
        if not any(address in bound for _, address in candidates):
            raise UserError(f'{absent}. This host does not have the address "{host}".')


def _resolve(host: str, port: int) -> list[tuple[socket.AddressFamily, tuple[str, int]]]:
    try:
        found = socket.getaddrinfo(None if host == "*" else host, port, 0, socket.SOCK_STREAM, 0, socket.AI_PASSIVE)
    except (OSError, UnicodeError) as error:
        raise UserError(f'could not find the listen address "{host}": {getattr(error, "strerror", error)}') from None
    return [(family, address) for family, _, _, _, address in found]  # type: ignore[misc]


def _bind_unix(into: list[socket.socket], folders: Sequence[str], port: int, settings: Settings, backlog: int) -> None:
    group = group_id(settings.unix_socket_group)
    for path in dict.fromkeys(Path(folder, f".s.PGSQL.{port}") for folder in folders):
        try:
            if str(path).startswith("@"):  # in the abstract namespace, which has no files and no permissions
                into.append(socket.create_server(f"\0{str(path)[1:]}", family=socket.AF_UNIX, backlog=backlog))
                continue
            into.append(bind_socket_file(str(path), backlog))
            os.chown(path, -1, group)
            os.chmod(path, settings.unix_socket_permissions)
        except OSError as error:
            raise UserError(f'could not create the socket "{path}": {error.strerror or error}') from None


def bind_socket_file(path: str, backlog: int) -> socket.socket:
    """Listen on a Unix socket that only its owner may use, in place of a dead one but never of a live one."""
    _remove_if_dead(path)
    sock = socket.socket(socket.AF_UNIX)
    umask = os.umask(0o177)
    try:
        sock.bind(path)
        sock.listen(backlog)
    except OSError:
        sock.close()
        raise
    finally:
        os.umask(umask)
    return sock


def _remove_if_dead(path: str) -> None:
    with suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise OSError(errno.EEXIST, "a file that is not a socket has its name")
        probe.setblocking(False)
        try:
            probe.connect(path)
        except ConnectionRefusedError:
            os.unlink(path)
            return
        except BlockingIOError:  # alive, with a full backlog
            pass
        raise OSError(errno.EADDRINUSE, "another server is listening on it")


def group_id(name: str) -> int:
    if not name:
        return -1
    try:
        return int(name) if name.isdecimal() else grp.getgrnam(name).gr_gid
    except KeyError:
        raise UserError(f'unix_socket_group: there is no group "{name}"') from None
