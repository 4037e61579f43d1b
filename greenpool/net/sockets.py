"""Opening and tuning sockets."""

from typing import Any

from gevent import socket

from greenpool.config import Settings

_DEFAULT_SOCKET_FOLDER = "/tmp"  # what an empty host name means to Pgpool


def tune(sock: socket.SocketType, settings: Settings) -> None:
    """Accepted sockets inherit all of this from their listener, which saves the calls at each login."""
    if sock.family == socket.AF_UNIX:
        return
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, settings.tcp_keepalive)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(settings.tcp_user_timeout * 1000))
    for option, value in (
        (socket.TCP_KEEPIDLE, settings.tcp_keepidle),
        (socket.TCP_KEEPINTVL, settings.tcp_keepintvl),
        (socket.TCP_KEEPCNT, settings.tcp_keepcnt),
    ):
        if value:
            sock.setsockopt(socket.IPPROTO_TCP, option, value)


def is_socket_folder(host: str) -> bool:
    return host[:1] in ("", "/", "@")


def open_socket(host: str, port: int, settings: Settings) -> socket.socket:
    """Connects to a server's Unix socket, or to the first of a host's addresses that answers."""
    if is_socket_folder(host):
        path = f"{host or _DEFAULT_SOCKET_FOLDER}/.s.PGSQL.{port}"
        return _connect(socket.AF_UNIX, "\0" + path[1:] if path[0] == "@" else path, settings)
    *others, last = _resolve(host, port)
    for family, address in others:
        try:
            return _connect(family, address, settings)
        except OSError:
            continue
    return _connect(*last, settings)


def _resolve(host: str, port: int) -> list[tuple[int, Any]]:
    for family in (socket.AF_INET, socket.AF_INET6):  # a literal address needs no trip to the resolver's threads
        try:
            socket.inet_pton(family, host)
        except (OSError, ValueError):
            continue
        return [(family, (host, port))]
    try:
        return [(found[0], found[4]) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    except ValueError:
        raise socket.gaierror(socket.EAI_NONAME, "not a valid host name") from None


def _connect(family: int, address: Any, settings: Settings) -> socket.socket:
    sock = socket.socket(family, socket.SOCK_STREAM)
    try:
        tune(sock, settings)
        sock.connect(address)
    except BaseException:
        sock.close()
        raise
    return sock
