"""Opening, cancelling and closing one server connection."""

import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import gevent

from greenpool.auth.credentials import Credentials
from greenpool.auth.server import connect, send_cancel
from greenpool.config import Config
from greenpool.errors import PgError
from greenpool.ipc.plain import record
from greenpool.ipc.view import NodeView
from greenpool.pool.baseline import ANY_NODE, Baseline, Superseded, check_same_objects, corrections
from greenpool.pool.internal_query import ServerLost
from greenpool.pool.login_queries import has_login_triggers, inspect
from greenpool.pool.replay import discard_all
from greenpool.pool.server import Server
from greenpool.pool.server_login import ServerLogin
from greenpool.pool.target import Target
from greenpool.transport.channel import Loop
from greenpool.transport.waiting import wait_for_end
from greenpool.wire import frontend

CANCEL_SECONDS = 10
_STOP_ATTEMPTS = 10  # times that a backend is asked to stop, half a second apart, before its slot is freed regardless
NOT_ACCEPTING = "57P03"  # starting up, shutting down or recovering

_CORRECTIONS = 3  # logins, to give a connection the defaults of an older session


@record("pool_key")
class PoolKey(NamedTuple):
    node: int
    target: Target
    startup_only: tuple[tuple[str, str], ...] = ()  # start-up settings that cannot be set later
    baseline: Baseline | None = None  # None for the login pool


class NodeDown(Exception):
    """The node cannot be used just now; another may, or this one a little later."""


class Demoted(NodeDown):
    """It was the primary when it was last asked."""


def open_connection(
    config: Config, loop: Loop, node: NodeView, credentials: Credentials, pool: Any, startup: Mapping[str, str] | None
) -> Server:
    """A connection with the baseline of the pool's key, if that has one.

    With a client's `startup` parameters it is for that client alone, and keeps what login triggers have made.
    Raises NodeDown, Superseded, or the PgError with which the server refuses this login.
    """
    key: PoolKey = pool.key
    given: dict[str, str] = {}
    for _ in range(_CORRECTIONS):
        try:
            server = _log_in(config, loop, node, credentials, pool, dict(startup or given), startup is not None)
        except PgError as error:
            if given and error.sqlstate[:2] in ("22", "42"):
                raise Superseded(f"the defaults that this session logged in with are now refused: {error}") from None
            raise
        needed = None
        try:
            needed = _lacking(key, server, given)
        finally:
            if needed != {}:
                disconnect(config, server, busy=False)
        if not needed:
            if given:  # it says nothing about what a new client would get
                server.login.fingerprint = b""
            return server
        given |= needed
    raise NodeDown("the defaults of the role or the database keep changing")


def _lacking(key: PoolKey, server: Server, given: Mapping[str, str]) -> dict[str, str]:
    if key.baseline is None or key.baseline is server.login.baseline:
        return {}
    check_same_objects(key.baseline, server.login.baseline, key.target.user, key.target.dbname)
    superuser = server.reported.get(b"is_superuser") == b"on"
    return corrections(key.baseline, server.login.baseline, given, superuser)


def _log_in(
    config: Config, loop: Loop, node: NodeView, credentials: Credentials, pool: Any, given: dict[str, str], own: bool
) -> Server:
    key, settings = pool.key, config.settings
    try:
        done = connect(
            *(config, node.host, node.port, key.target.user, key.target.dbname, credentials),
            timeout=settings.for_node("connect_timeout", node.id) / 1000 or None,
            parameters=given | dict(key.startup_only),
            address=node.address,
        )
        ends, tls = endpoints(done.stream.sock), describe_tls(done.stream.sock)
    except OSError as error:
        raise NodeDown(error.strerror or str(error) or type(error).__name__) from None
    except PgError as error:
        if error.sqlstate == NOT_ACCEPTING:
            raise NodeDown(error.message) from None
        raise
    server = Server(loop, done.stream.sock, done.stream.leftover(), pool)
    login = ServerLogin(
        node.address or node.host, node.port, done.pid, done.secret, done.asked, done.reported, ends, tls
    )
    server.login, server.reported, server.guarded = login, dict(done.reported), done.asked != "trust"
    try:
        if done.reported.get(b"in_hot_standby") == b"on" and node.pg_role == "primary":
            raise Demoted("it has become a standby")
        login.has_triggers = has_login_triggers(server)
        if login.has_triggers and not own:  # each session brings what the triggers made at its own login
            discard_all(server)
            login.reported = dict(server.reported)
        physical = settings.backend_clustering_mode == "streaming_replication"
        inspect(server, ANY_NODE if physical else node.id, settings.memory_cache_enabled)
    except BaseException as error:
        server.close()
        if isinstance(error, ServerLost | ValueError | LookupError):
            raise NodeDown("it closed the connection just after the login") from None
        raise
    return server


def endpoints(sock: socket.socket) -> tuple[str, int, str, int]:
    if sock.family == socket.AF_UNIX:
        return "unix", 0, "unix", 0
    return (*sock.getpeername()[:2], *sock.getsockname()[:2])


def describe_tls(sock: Any) -> str:
    cipher = sock.cipher() if hasattr(sock, "cipher") else None
    return f"{cipher[1]}/{cipher[0]}" if cipher else ""


def cancel(config: Config, host: str, port: int, pid: int, secret: bytes) -> bool:
    """Whether the server has taken the request. If not, it may still arrive at any time."""
    try:
        send_cancel(config, host, port, pid, secret, CANCEL_SECONDS)
    except (OSError, PgError):
        return False
    return True


def disconnect(config: Config, server: Server, busy: bool) -> None:
    """Close the connection, and return once its backend has gone: until then it counts against the budget."""
    server.actor = None
    if not server.ended:
        if busy:  # perhaps in the middle of a message
            server.outbox.drop(server.outbox.size)
            with suppress(OSError), socket.socket(fileno=os.dup(server.fd)) as copy:
                copy.shutdown(socket.SHUT_WR)
        else:
            server.write(frontend.TERMINATE)
    login = server.login
    for _ in range(_STOP_ATTEMPTS):
        if server.ended:
            break
        if busy:
            gevent.spawn(cancel, config, login.host, login.port, login.pid, login.secret)
        wait_for_end(server, 0.5)
    server.close()


def is_going_down(config: Config, node: NodeView, key: PoolKey) -> bool:
    """Tells a server that is stopping from one whose administrator ended a single session: both say 57P01."""
    try:
        names = key.target.user, key.target.dbname
        done = connect(config, node.host, node.port, *names, Credentials(), timeout=2, address=node.address)
    except OSError:
        return True
    except PgError as error:
        return error.sqlstate == NOT_ACCEPTING
    with suppress(OSError):
        done.stream.send(frontend.TERMINATE)
    done.stream.close()
    return False
