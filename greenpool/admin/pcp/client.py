"""The PCP client of greenpool's own commands. It blocks, and needs no gevent."""

import getpass
import json
import os
import re
import socket
import stat
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from greenpool.admin.pcp import frames
from greenpool.config import Settings
from greenpool.config.textfile import read_lines
from greenpool.errors import UserError
from greenpool.net.socket_owner import require_listener, server_accounts

TIMEOUT = 15.0
_MAX_REPLY_BYTES = 16 << 20
_EVERY_ADDRESS = {"*": "localhost", "0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True, slots=True)
class Endpoint:
    host: str  # a socket folder if it begins with "/"
    port: int
    accounts: frozenset[int] | None = None  # who may be listening on a Unix socket, if that is known

    @classmethod
    def of(cls, settings: Settings) -> "Endpoint":
        hosts = [*settings.pcp_socket_dir, *settings.pcp_listen_addresses]
        if not hosts:
            why = "pcp_socket_dir and pcp_listen_addresses are both empty"
            if settings.ini is not None:
                why = "to open it, set pcp_port in the section [greenpool], add a login to pcp.conf, and restart"
            raise UserError(f"the server has no admin port: {why}")
        return cls(_EVERY_ADDRESS.get(hosts[0], hosts[0]), settings.pcp_port, server_accounts(settings))

    @property
    def local(self) -> bool:
        return self.host.startswith("/")

    def __str__(self) -> str:
        return f"{self.host}/.s.PGSQL.{self.port}" if self.local else f"{self.host}:{self.port}"


class PcpClient:
    """Without a user, a Unix socket is logged in to by this process's own credentials."""

    def __init__(self, endpoint: Endpoint, user: str | None = None) -> None:
        self._endpoint = endpoint
        by_password = user is not None or not endpoint.local
        self._user = user or getpass.getuser() if by_password else ""
        self._password = find_password(endpoint, self._user) if by_password else ""
        self._log_in()

    def reconnect(self) -> None:
        """Without asking for the password again."""
        self.close()
        self._log_in()

    def _log_in(self) -> None:
        user, password = self._user, self._password
        self._sock = _connect(self._endpoint)
        self._reader = self._sock.makefile("rb")
        try:
            if user:
                salt = self._exchange(frames.frame(b"M"), b"m")
                self._exchange(
                    frames.reply(b"R", user, frames.response(frames.stored_form(password), user, salt)), b"r"
                )
            else:
                self._exchange(frames.frame(frames.LOCAL_LOGIN), b"r")
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._reader.close()
        self._sock.close()

    def call(self, name: str, *args: object) -> Any:
        """A report, or an operation, which takes as long as it takes."""
        self._sock.settimeout(TIMEOUT if name in ("status", "top") else None)
        body = self._exchange(frames.reply(frames.CALL, json.dumps([name, *args])), frames.CALL_REPLY)
        return json.loads(body.removesuffix(b"\0"))

    def _exchange(self, request: bytes, expected: bytes) -> bytes:
        try:
            self._sock.sendall(request)
            kind, length = frames.HEADER.unpack(self._read(frames.HEADER.size))
            if kind not in (expected, b"E") or not 4 <= length <= _MAX_REPLY_BYTES:
                raise UserError(f"{self._endpoint} does not answer as greenpool's admin port does")
            body = self._read(length - 4)
        except OSError as error:
            raise UserError(f"no answer from greenpool at {self._endpoint}: {error.strerror or error}") from None
        if kind == b"E":
            refusal = frames.read_error(body)
            raise UserError("\n".join(filter(None, (refusal.message, refusal.detail))))
        return body

    def _read(self, count: int) -> bytes:
        data = self._reader.read(count)
        if len(data) < count:
            raise ConnectionError("the connection was closed")
        return data


def _connect(endpoint: Endpoint) -> socket.socket:
    try:
        if not endpoint.local:
            return socket.create_connection((endpoint.host, endpoint.port), TIMEOUT)
        sock = socket.socket(socket.AF_UNIX)
        try:
            sock.settimeout(TIMEOUT)
            sock.connect(str(endpoint))
            if endpoint.accounts is not None:
                require_listener(sock, Path(str(endpoint)), endpoint.accounts)
        except OSError:
            sock.close()
            raise
        return sock
    except (OSError, UnicodeError, OverflowError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"could not connect to greenpool at {endpoint}: {cause}. Is it running?") from None


def find_password(endpoint: Endpoint, user: str) -> str:
    """From the file that Pgpool's tools read, or else from the terminal."""
    path = Path(os.environ.get("PCPPASSFILE") or os.path.expanduser("~/.pcppass"))
    if path.is_file() and path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        print(f"{path} is ignored, because others have access to it: chmod 600 it", file=sys.stderr)
    elif path.is_file():
        hosts = {endpoint.host, "localhost"} if endpoint.local else {endpoint.host}
        for line in read_lines(path):
            fields = [re.sub(r"\\(.)", r"\1", field) for field in re.findall(r"((?:\\.|[^:\\])*):", f"{line}:")]
            wanted = (hosts, {str(endpoint.port)}, {user})
            if len(fields) >= 4 and all(field in {"*", *each} for field, each in zip(fields, wanted, strict=False)):
                return str(fields[3])
    if not sys.stdin.isatty():
        raise UserError(f'no password for the PCP user "{user}": put a line host:port:user:password in {path}')
    return getpass.getpass(f"PCP password for {user}: ")
