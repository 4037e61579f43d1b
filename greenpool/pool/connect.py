"""Opening, cancelling and closing one server connection."""

import os
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import gevent

from greenpool.auth.credentials import Credentials, credentials_for
from greenpool.auth.server import connect, send_cancel
from greenpool.config import Config
from greenpool.errors import PgError
from greenpool.ipc.plain import record
from greenpool.ipc.view import NodeView
from greenpool.pool.alignment import CannotAlign, Values, given_at_once, to_give
from greenpool.pool.baseline import ANY_NODE, Baseline, Superseded, check_same_objects, corrections, read_listing
from greenpool.pool.connect_query import run_connect_query
from greenpool.pool.internal_query import ServerLost, reading
from greenpool.pool.login_queries import current_settings, has_login_triggers, inspect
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
_NOT_ALLOWED = "42501"

_CORRECTIONS = 3  # logins, to give a connection the defaults of an older session and the primary's settings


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


class SettingsDiffer(NodeDown):
    """A standby's connection cannot be given the primary's settings."""


def open_connection(
    config: Config,
    loop: Loop,
    node: NodeView,
    credentials: Credentials,
    pool: Any,
    startup: Mapping[str, str] | None,
    primary_values: Values,
) -> Server:
    """A connection with the baseline of the pool's key, if that has one, and on a standby with the primary's values.

    With a client's `startup` parameters it is for that client alone, and keeps what login triggers have made.
    Raises NodeDown, Superseded, or the PgError with which the server refuses this login.
    """
    key: PoolKey = pool.key
    credentials = credentials_for(config, key.target.alias, key.target.user, credentials)
    given: dict[str, str] = {}
    imposed = given_at_once(primary_values) if key.baseline else {}  # or they could hide the role's own defaults
    for _ in range(_CORRECTIONS):
        parameters = dict(startup or given | imposed)
        try:
            server = _log_in(config, loop, node, credentials, pool, parameters, startup is not None)
        except PgError as error:
            _blame_parameters(error, given, imposed)
            raise
        done = False
        try:
            needed = _lacking(key, server, given | imposed)
            before, imposed = imposed, _to_impose(key, server, primary_values, imposed)
            if not needed and imposed == before:
                _prepare(config, key, server)
                done = True
        finally:
            if not done:
                disconnect(config, server, busy=False)
        if done:
            if given:  # it says nothing about what a new client would get
                server.login.fingerprint = b""
            server.login.imposed = bool(imposed)
            return server
        given |= needed
    raise NodeDown("the defaults of the role or the database keep changing")


def _prepare(config: Config, key: PoolKey, server: Server) -> None:
    try:
        run_connect_query(config, key.target, server)
    except ServerLost:
        raise NodeDown("it closed the connection during connect_query") from None


def _blame_parameters(error: PgError, given: Mapping[str, str], imposed: Mapping[str, str]) -> None:
    if error.sqlstate[:2] not in ("22", "42"):
        return
    if name := next((name for name in imposed if re.search(rf"\b{re.escape(name)}\b", error.message, re.I)), None):
        why = "this user may not set it" if error.sqlstate == _NOT_ALLOWED else "it refuses the primary's value"
        raise SettingsDiffer(f"{name} differs from the primary's, and {why}") from None
    if given:
        raise Superseded(f"the defaults that this session logged in with are now refused: {error}") from None
    if imposed and error.sqlstate[:2] == "22":
        raise SettingsDiffer(f"it refuses one of the primary's settings: {error}") from None


def _to_impose(key: PoolKey, server: Server, primary_values: Values, imposed: Mapping[str, str]) -> dict[str, str]:
    login = server.login
    own = dict((key.baseline or login.baseline).defaults)
    wanted = login.aligned_to = {name: value for name, value in primary_values.items() if name not in own}
    found: dict[str, bytes | None] = {name: value for name, (_, value) in read_listing(login.baseline.listing).items()}
    custom = [name for name in wanted if "." in name and name not in found and name not in imposed]
    try:
        with reading(server):
            found |= dict.fromkeys(custom) | current_settings(server, custom)
        return to_give(wanted, found, imposed, server.reported.get(b"is_superuser") == b"on")
    except CannotAlign as error:
        raise SettingsDiffer(str(error)) from None
    except ServerLost:
        raise NodeDown("it closed the connection just after the login") from None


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
        # A lone standby may lack a write that was made through another entry, and nothing tells how far behind it is.
        may_lag = len(settings.backends) == 1 and done.reported.get(b"in_hot_standby") == b"on"
        inspect(server, ANY_NODE if physical else node.id, settings.memory_cache_enabled and not may_lag)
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
    cipher = sock.ssl.cipher() if hasattr(sock, "ssl") else None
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
