"""Logging in to a PostgreSQL server."""

import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import MappingProxyType

import gevent

from greenpool.auth import keys, scram
from greenpool.auth.credentials import Credentials
from greenpool.auth.tls import ServerTls, describe_failure, server_tls
from greenpool.config import Config
from greenpool.errors import PgError
from greenpool.net.sockets import is_socket_folder, open_socket
from greenpool.net.stream import Stream
from greenpool.wire import backend, frontend
from greenpool.wire.backend import Auth
from greenpool.wire.codec import Reader, violation

_METHODS: dict[int, str] = {Auth.PASSWORD: "password", Auth.MD5: "md5", Auth.SASL: "scram-sha-256"}
_UNSUPPORTED = {2: "Kerberos", 7: "GSSAPI", 9: "SSPI"}


@dataclass(slots=True)
class Authenticated:
    """A server connection that is ready for its first query."""

    stream: Stream
    pid: int = 0
    secret: bytes = field(default=b"", repr=False)
    reported: dict[bytes, bytes] = field(default_factory=dict)
    asked: str = "trust"
    tls: bool = False


class NeedsPassword(PgError):
    """The server asked for something that the credentials cannot give."""

    def __init__(self, user: str, asked: str, detail: str = "") -> None:
        message = f'the server asks user "{user}" for a password ({asked}), and greenpool has none that fits'
        hint = "Store the password in pool_passwd (greenpool encrypt -m), or set auth_user."
        super().__init__("28P01", message, detail, hint, "FATAL")
        self.user, self.asked = user, asked


def connect(
    config: Config,
    host: str,
    port: int,
    user: str,
    database: str,
    credentials: Credentials,
    *,
    timeout: float | None,
    parameters: Mapping[str, str] = MappingProxyType({}),
    address: str | None = None,
    connect_timeout: float | None = None,
) -> Authenticated:
    """Raises OSError if the server cannot be reached, and PgError if it can but the login fails.

    `address` is where `host` has been resolved to; the certificate is still checked against `host`. `timeout` covers
    the whole login, and `connect_timeout` only the making of the connection.
    """
    with _deadline(timeout):
        with _deadline(connect_timeout):
            stream = Stream(open_socket(address or host, port, config.settings))
        try:
            if not is_socket_folder(host) and (tls := server_tls(config)):
                _start_tls(stream, tls, host)
            stream.send(frontend.startup({**parameters, "user": user, "database": database}))
            login = Authenticated(stream, asked=_authenticate(stream, user, credentials), tls=stream.tls)
            _await_ready(login)
        except BaseException as error:
            stream.close()
            if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError):
                # The server is there, so this must not pass for an outage and start a failover.
                raise _refusal(f"TLS with the server {host}:{port} failed: {describe_failure(error)}") from None
            raise
        return login


def send_cancel(
    config: Config, host: str, port: int, pid: int, secret: bytes, timeout: float | None, *, address: str | None = None
) -> None:
    """Returns once the server has closed the socket, by when it has signalled the backend."""
    with _deadline(timeout):
        stream = Stream(open_socket(address or host, port, config.settings))
        try:
            if not is_socket_folder(host) and (tls := server_tls(config)) and tls.required:
                _start_tls(stream, tls, host)
            stream.send(frontend.cancel_request(pid, secret))
            with suppress(ConnectionResetError, ssl.SSLError):
                while stream.sock.recv(256):
                    pass
        finally:
            stream.close()


@contextmanager
def _deadline(seconds: float | None) -> Iterator[None]:
    with gevent.Timeout(seconds or None) as timer:
        try:
            yield
        except gevent.Timeout as expired:
            if expired is not timer:
                raise
            raise TimeoutError(f"no answer within {seconds:g} s") from None


def _refusal(text: str, hint: str = "") -> PgError:
    return PgError("28000", text, hint=hint, severity="FATAL")


def _start_tls(stream: Stream, tls: ServerTls, host: str) -> None:
    stream.send(frontend.SSL_REQUEST)
    answer = stream.read(1)
    if answer == b"E":  # its text is not passed on, since nothing vouches for the sender yet
        raise PgError("53000", f"the server {host} answered the TLS request with an error", severity="FATAL")
    if answer not in b"SN" or stream.buffered:
        raise violation(f"the server {host} gave an invalid answer to the TLS request")
    if answer == b"S":
        tls.connect(stream, host)
    elif tls.required:
        raise _refusal(f"the server {host} does not offer TLS", "Turn ssl on there, or relax backend_ssl_mode.")


def _next(stream: Stream) -> tuple[bytes, Reader]:
    while True:
        kind, body = stream.read_message()
        if kind == b"E":
            raise backend.read_error(body)
        if kind not in b"Nv":
            return kind, Reader(body)


def _request(stream: Stream, expected: Auth | None = None) -> tuple[int, bytes]:
    kind, reader = _next(stream)
    code = reader.int32() if kind == b"R" else None
    if code is None or expected not in (None, code):
        raise violation("the server broke off the authentication exchange; is it PostgreSQL?")
    return code, reader.take(reader.remaining)


def _authenticate(stream: Stream, user: str, credentials: Credentials) -> str:
    """Returns the method that the server asked for."""
    code, data = _request(stream)
    if code == Auth.OK:
        return "trust"
    if code not in _METHODS:
        method = _UNSUPPORTED.get(code, f"method {code}")
        raise _refusal(f"the server asks for {method}, which greenpool does not support", "Use scram-sha-256 there.")
    if code == Auth.SASL and (credentials.password or credentials.scram):
        _prove(stream, user, data.split(b"\0"), credentials)
    elif code == Auth.MD5 and credentials.password:
        stream.send(frontend.password(keys.md5_response(keys.md5_hash(credentials.password, user), data)))
    elif code == Auth.MD5 and credentials.md5:
        stream.send(frontend.password(keys.md5_response(credentials.md5, data)))
    elif code == Auth.PASSWORD and credentials.password:
        stream.send(frontend.password(credentials.password))
    else:
        raise NeedsPassword(user, _METHODS[code], _shortfall(credentials))
    _request(stream, Auth.OK)
    return _METHODS[code]


def _shortfall(credentials: Credentials) -> str:
    if credentials.md5:
        return "An md5 hash can answer only md5."
    if credentials.scram:
        return "The key from a client's SCRAM login can answer only scram-sha-256."
    return credentials.problem and f"The stored secret is of no use: {credentials.problem}."


def _prove(stream: Stream, user: str, offered: list[bytes], credentials: Credentials) -> None:
    exchange = scram.ClientExchange(offered, stream.channel_binding)
    stream.send(frontend.sasl_initial_response(exchange.mechanism, exchange.first))
    salt, iterations = exchange.challenge(_request(stream, Auth.SASL_CONTINUE)[1])
    held = credentials.scram
    if credentials.password:
        held = keys.scram_keys(credentials.password, salt, iterations)
    if held is None or (held.verifier.salt, held.verifier.iterations) != (salt, iterations):
        detail = "The server's verifier is not the one that the client was checked against; was the password changed?"
        raise NeedsPassword(user, "scram-sha-256", detail)
    stream.send(frontend.sasl_response(exchange.proof(held)))
    exchange.verify(_request(stream, Auth.SASL_FINAL)[1])


def _await_ready(login: Authenticated) -> None:
    while True:
        kind, reader = _next(login.stream)
        if kind == b"S":
            name = reader.cstring()
            login.reported[name] = reader.cstring()
        elif kind == b"K":
            login.pid, login.secret = reader.uint32(), reader.take(reader.remaining)
        elif kind == b"Z":
            return
        else:
            raise violation(f"the server sent message type {kind[0]} during the login")
