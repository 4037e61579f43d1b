"""A second opinion on a node that another member reports down, where no control process gives one.

That is on a witness, on a member whose proxy is stuck, and when health checks are off. Like pg_isready, a probe needs
no password: a server that asks for one, or refuses the login, is alive.
"""

import json
import logging
import os
import socket as system
import struct
from collections.abc import Callable
from contextlib import suppress

import gevent
from gevent import socket

from greenpool.config import Backend, Settings
from greenpool_watchdog.sockets import read_exactly

log = logging.getLogger(__name__)

_PROTOCOL = 3 << 16
_CANNOT_CONNECT_NOW = b"\0C57P03\0"  # starting up or shutting down
_TERMINATE = b"X\0\0\0\4"
_DEFAULT_TIMEOUT = 20


class Probes:
    def __init__(self, settings: Settings, changed: Callable[[], None]) -> None:
        self.settings = settings
        self.down: set[int] = set()
        self._state = ""
        self._logged: set[int] = set()
        self._changed = changed
        self._watchers: dict[int, gevent.Greenlet[..., None]] = {}

    def watch(self, nodes: set[int], state: str) -> None:
        """Probe these and no others."""
        nodes = nodes & self.settings.backends.keys()
        for node in self._watchers.keys() - (nodes if _findings_hold(self._state, state) else set()):
            self._watchers.pop(node).kill(block=False)
            self.down.discard(node)
        self._state = state
        self._logged &= nodes
        for node in nodes - self._watchers.keys():
            self._watchers[node] = gevent.spawn(self._watch, self.settings.backends[node])

    def _watch(self, node: Backend) -> None:
        failures = 0
        while True:
            problem = probe(node, self.settings)
            failures = failures + 1 if problem else 0
            if failures > self.settings.for_node("health_check_max_retries", node.id):
                if node.id not in self._logged:
                    self._logged.add(node.id)
                    log.warning("node %d does not answer this member's watchdog: %s", node.id, problem)
                self.down.add(node.id)
            else:
                self.down.discard(node.id)
            self._changed()
            retrying = failures and node.id not in self.down
            gevent.sleep(self.settings.for_node("health_check_retry_delay", node.id) if retrying else 1)


def time_to_fail(settings: Settings) -> float:
    """The longest that another member's health check takes to report a node which has fallen silent."""

    def of(node: int) -> float:
        period, timeout, retries, delay = (
            settings.for_node(f"health_check_{name}", node)
            for name in ("period", "timeout", "max_retries", "retry_delay")
        )
        return float(period + (retries + 1) * (timeout or _DEFAULT_TIMEOUT) + retries * delay)

    return max(map(of, settings.backends), default=0.0)


def _findings_hold(old: str, new: str) -> bool:
    """Whether no node can have been repaired and attached between two cluster states.

    The state also changes as the primary writes and when a leader takes over, and a slow probe must outlast that.
    """
    if old == new:
        return True
    try:
        before, after = json.loads(old), json.loads(new)
        return after["epoch"] - before["epoch"] in (0, 1) and before["attached"] == after["attached"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return False


def probe(node: Backend, settings: Settings) -> str:
    """Why the node counts as down; empty if it answers."""
    user = settings.for_node("health_check_user", node.id) or "postgres"
    database = settings.for_node("health_check_database", node.id) or "postgres"
    fields = ["user", user, "database", database, "application_name", "greenpool watchdog", "", ""]
    body = struct.pack("!I", _PROTOCOL) + os.fsencode("\0".join(fields))
    timeout = settings.for_node("health_check_timeout", node.id) or _DEFAULT_TIMEOUT
    try:
        with gevent.Timeout(timeout, TimeoutError(f"no answer within {timeout} s")), _connect(node, settings) as sock:
            sock.sendall(struct.pack("!I", 4 + len(body)) + body)
            kind, length, method = struct.unpack("!cI4s", read_exactly(sock, 9))
            if kind == b"E" and length < 10000 and _CANNOT_CONNECT_NOW in method + read_exactly(sock, length - 8):
                return "it is starting up or shutting down"
            if kind == b"R" and method == bytes(4):
                with suppress(OSError):
                    sock.sendall(_TERMINATE)
            return ""
    except system.gaierror:
        return ""  # says nothing about the server
    except (OSError, UnicodeError) as error:
        return getattr(error, "strerror", None) or str(error)


def _connect(node: Backend, settings: Settings) -> socket.socket:
    if not node.host.startswith("/"):
        return socket.create_connection(
            (node.host, node.port), settings.for_node("connect_timeout", node.id) / 1000 or None
        )
    sock = socket.socket(system.AF_UNIX)
    try:
        sock.connect(f"{node.host}/.s.PGSQL.{node.port}")
    except OSError:
        sock.close()
        raise
    return sock
