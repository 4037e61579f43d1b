"""Opening, cancelling and closing one server connection."""

import os
import socket
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import gevent

from greenpool.auth.credentials import Credentials
from greenpool.auth.server import connect, send_cancel
from greenpool.config import Config
from greenpool.errors import PgError
from greenpool.ipc.view import NodeView
from greenpool.pool.hidden import ServerLost, ask_kept, begin_asking, reading, simple
from greenpool.pool.login import Login
from greenpool.pool.server import Server
from greenpool.transport.channel import Loop
from greenpool.transport.waiting import wait_for_end
from greenpool.wire import frontend
from greenpool.wire.backend import BIND_COMPLETE, command_complete, data_row, ready_for_query
from greenpool.wire.codec import decode, encode

CANCEL_SECONDS = 10
_GOODBYES = 10  # times that a backend is asked to stop, half a second apart, before its slot is freed regardless
NOT_ACCEPTING = "57P03"  # starting up, shutting down or recovering

# The settings that can change the result of a statement that may be cached. The first two are looked at by position.
DEFAULTS_THAT_MATTER = (
    *("default_transaction_isolation", "search_path", "role", "row_security", "client_encoding", "TimeZone"),
    *("DateStyle", "IntervalStyle", "timezone_abbreviations", "extra_float_digits", "bytea_output", "lc_monetary"),
    *("lc_numeric", "lc_time", "default_text_search_config", "xmlbinary", "xmloption", "array_nulls"),
    *("transform_null_equals", "standard_conforming_strings", "backslash_quote", "quote_all_identifiers"),
    "gin_fuzzy_search_limit",
)

# Everything that decides whether, and with which defaults, this user may log in to this database.
_STANDING = """
SELECT pg_catalog.sha256(pg_catalog.record_send(ROW(
    pg_catalog.pg_conf_load_time(), r.rolcanlogin, r.rolsuper, r.rolvaliduntil OPERATOR(pg_catalog.<) pg_catalog.now(),
    d.datallowconn, pg_catalog.has_database_privilege(r.oid, d.oid, 'CONNECT'),
    ARRAY(SELECT pg_catalog.sha256(pg_catalog.convert_to(s.setconfig::pg_catalog.text, 'SQL_ASCII'))
          FROM pg_catalog.pg_db_role_setting s
          WHERE s.setdatabase OPERATOR(pg_catalog.=) ANY (ARRAY[0::pg_catalog.oid, d.oid])
            AND s.setrole OPERATOR(pg_catalog.=) ANY (ARRAY[0::pg_catalog.oid, r.oid]) ORDER BY 1))))
FROM pg_catalog.pg_roles r, pg_catalog.pg_database d
WHERE r.rolname OPERATOR(pg_catalog.=)
      pg_catalog.convert_from(pg_catalog.decode('{}', 'hex'), 'SQL_ASCII')::pg_catalog.name
  AND d.datname OPERATOR(pg_catalog.=) pg_catalog.current_database()
"""


class PoolKey(NamedTuple):
    node: int
    user: str
    database: str
    fixed: tuple[tuple[str, str], ...] = ()  # start-up settings that cannot be set later


class NodeDown(Exception):
    """The node cannot be used just now; another may, or this one a little later."""


class Demoted(NodeDown):
    """It was the primary when it was last asked."""


def dial(config: Config, loop: Loop, node: NodeView, key: PoolKey, credentials: Credentials, pool: Any) -> Server:
    """Raises NodeDown, or the PgError with which the server refuses this login."""
    timeout = config.settings.for_node("connect_timeout", node.id) / 1000 or None
    try:
        done = connect(
            *(config, node.host, node.port, key.user, key.database, credentials),
            timeout=timeout,
            parameters=dict(key.fixed),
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
    server.login = Login(node.address or node.host, node.port, done.pid, done.secret, done.asked, done.reported)
    server.login.ends, server.login.tls = ends, tls
    server.reported = dict(done.reported)
    server.guarded = done.asked != "trust"
    try:
        if done.reported.get(b"in_hot_standby") == b"on" and node.pg_role == "primary":
            raise Demoted("it has become a standby")
        asked = "SHOW default_transaction_isolation; SHOW role; SHOW client_min_messages"
        isolation, role, messages = simple(server, asked).results
        server.quiet = messages[0][0] == b"error"
        server.login.isolation, server.login.role = decode(isolation[0][0] or b""), role[0][0] or b"none"
        server.login.standing = standing(server)
        if config.settings.memory_cache_enabled:
            shown = simple(server, "; ".join(f"SHOW {name}" for name in DEFAULTS_THAT_MATTER))
            server.login.defaults = () if shown.error else tuple(rows[0][0] or b"" for rows in shown.results)
    except BaseException as error:
        server.close()
        if isinstance(error, ServerLost | ValueError | IndexError):
            raise NodeDown("it closed the connection just after the login") from None
        raise
    return server


def standing(server: Server) -> bytes:
    """Empty if it cannot be read, as on a standby whose default isolation is serializable."""
    outcome = ask_kept(server, _standing_of(server.pool.key.user))
    with reading(server):
        return b"" if outcome.error or not outcome.rows() else outcome.rows()[0][0] or b""


def begin_standing(server: Server) -> bytes | None:
    """Ask without waiting, if that takes no preparation. Returns the reply that would mean that nothing has changed."""
    known = server.login.standing
    return _unchanged(known) if known and begin_asking(server, _standing_of(server.pool.key.user)) else None


@lru_cache(maxsize=256)
def _unchanged(standing: bytes) -> bytes:
    return BIND_COMPLETE + data_row([standing]) + command_complete("SELECT 1") + ready_for_query()


@lru_cache(maxsize=256)
def _standing_of(user: str) -> str:
    """With the name written in, the server plans it once."""
    return _STANDING.format(encode(user).hex())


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


def hang_up(config: Config, server: Server, busy: bool) -> None:
    """Close the connection, and return once its backend has gone: until then it counts against the budget."""
    server.actor = None
    if not server.ended:
        if busy:  # perhaps in the middle of a message
            server.outbox.drop(server.outbox.size)
            with suppress(OSError), socket.socket(fileno=os.dup(server.fd)) as twin:
                twin.shutdown(socket.SHUT_WR)
        else:
            server.write(frontend.TERMINATE)
    login = server.login
    for _ in range(_GOODBYES):
        if server.ended:
            break
        if busy:
            gevent.spawn(cancel, config, login.host, login.port, login.pid, login.secret)
        wait_for_end(server, 0.5)
    server.close()


def is_going_down(config: Config, node: NodeView, key: PoolKey) -> bool:
    """Tells a server that is stopping from one whose administrator ended a single session: both say 57P01."""
    try:
        done = connect(
            config, node.host, node.port, key.user, key.database, Credentials(), timeout=2, address=node.address
        )
    except OSError:
        return True
    except PgError as error:
        return error.sqlstate == NOT_ACCEPTING
    with suppress(OSError):
        done.stream.send(frontend.TERMINATE)
    done.stream.close()
    return False
