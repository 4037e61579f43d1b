"""Our own connections to the nodes. Whatever goes wrong on one is sorted into Silent and Refused."""

import errno
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import gevent
import gevent.lock

from greenpool.auth import server
from greenpool.auth.client import Connection, Row
from greenpool.auth.credentials import stored_credentials
from greenpool.auth.node_login import NodeLogin
from greenpool.cluster.context import ClusterContext
from greenpool.cluster.model.observation import Refused, Silent
from greenpool.config import Settings
from greenpool.errors import PgError
from greenpool.wire.backend import means_shutdown

TIMEOUT = 5.0  # for a question about roles or positions; health checks have a parameter of their own
IDLE_SECONDS = 5.0  # a connection kept for long would stand in the way of a smart shutdown or a DROP DATABASE

_PARAMETERS = {"application_name": "greenpool", "search_path": "pg_catalog", "client_encoding": "UTF8"}

_OUR_SHORTAGE = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)


LoginRule = Callable[[Settings, int], NodeLogin]


@contextmanager
def _sorted_errors(what: str, seconds: float | None) -> Iterator[None]:
    try:
        with gevent.Timeout(seconds or None, TimeoutError(f"no answer within {seconds or 0:g} s")):
            yield
    except PgError as error:
        if means_shutdown(error.sqlstate):
            raise Silent(f"is not serving: {error.message}") from None
        raise Refused(f"answers, but refuses {what}: {error.message}", error.sqlstate) from None
    except socket.gaierror as error:
        raise Silent(f"has a host name that cannot be looked up: {error.strerror}", unresolved=True) from None
    except OSError as error:
        if error.errno in _OUR_SHORTAGE:
            raise Refused(f"could not be checked from here: {error.strerror}") from None
        raise Silent(f"does not answer: {error.strerror or error}", hung=isinstance(error, TimeoutError)) from None


class NodeConnection:
    """One connection."""

    def __init__(
        self,
        cluster: ClusterContext,
        node: int,
        login: NodeLogin,
        timeout: float | None = TIMEOUT,
        address: str | None = None,
        parameters: dict[str, str] = _PARAMETERS,
    ) -> None:
        backend, health = cluster.settings.backends.get(node), cluster.nodes.get(node)
        if backend is None or health is None:
            raise Refused("has left the configuration")
        self.made_for = (login, health.generation)
        credentials = stored_credentials(cluster.config, login.user, login.password)
        with _sorted_errors(f'the login of "{login.user}"', timeout):
            opened = server.connect(
                cluster.config,
                backend.host,
                backend.port,
                login.user,
                login.database,
                credentials,
                timeout=None,
                connect_timeout=cluster.settings.for_node("connect_timeout", node) / 1000,
                parameters=parameters,
                address=address or health.address,
            )
        self._connection = Connection(opened)

    def __enter__(self) -> "NodeConnection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def query(self, sql: str, *params: str | int, timeout: float | None = TIMEOUT) -> list[Row]:
        with _sorted_errors("our query", timeout):
            return self._connection.query(sql, *params)

    def value(self, sql: str, *params: str | int, timeout: float | None = TIMEOUT) -> str | None:
        return self.query(sql, *params, timeout=timeout)[0][0]

    def close(self) -> None:
        self._connection.close()


class NodeLink:
    """A connection to one node that is kept for a few seconds. It is only for queries that may be sent twice."""

    def __init__(self, cluster: ClusterContext, node: int, login: LoginRule = NodeLogin.for_roles) -> None:
        self._cluster, self._node, self._login = cluster, node, login
        self._session: NodeConnection | None = None
        self._lock = gevent.lock.Semaphore()
        self._used = self._opened = 0.0

    def query(self, sql: str, *params: str | int) -> list[Row]:
        if not self._lock.acquire(timeout=TIMEOUT):
            raise Silent(f"does not answer: no answer within {TIMEOUT:g} s", hung=True)
        try:
            return self._query(sql, params)
        finally:
            self._used = time.monotonic()
            self._lock.release()

    def _query(self, sql: str, params: tuple[str | int, ...]) -> list[Row]:
        login, health = self._login(self._cluster.settings, self._node), self._cluster.nodes.get(self._node)
        young = time.monotonic() - self._opened < IDLE_SECONDS  # one in steady use would be kept for ever
        if self._session and young and health and self._session.made_for == (login, health.generation):
            try:
                return self._session.query(sql, *params)
            except Silent as error:  # the loss of one connection says nothing about the server
                if error.hung:
                    self.close()
                    raise
        self.close()
        self._session, self._opened = NodeConnection(self._cluster, self._node, login), time.monotonic()
        return self._session.query(sql, *params)

    def open_plain(self) -> NodeConnection:
        """A new connection, for the caller to close. Its search_path is the server's own, and cannot be trusted."""
        parameters = {name: value for name, value in _PARAMETERS.items() if name != "search_path"}
        login = NodeLogin.for_roles(self._cluster.settings, self._node)
        return NodeConnection(self._cluster, self._node, login, parameters=parameters)

    @property
    def generation(self) -> int:
        """It changes when the health check gives the node up, or the node moves."""
        health = self._cluster.nodes.get(self._node)
        return health.generation if health else -1

    def node_at(self, host: str, port: int) -> int | None:
        """The node that a standby means by that host and port."""
        cluster = self._cluster
        for node, backend in cluster.settings.backends.items():
            alias = cluster.settings.for_node("backend_replication_host", node)
            if port == backend.port and host in (backend.host, alias, cluster.nodes[node].address):
                return node
        return None

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()

    @property
    def idle(self) -> bool:
        return not self._lock.locked() and time.monotonic() - self._used > IDLE_SECONDS


class NodeLinks(dict[int, NodeLink]):
    def __init__(self, cluster: ClusterContext, login: LoginRule = NodeLogin.for_roles) -> None:
        self.cluster, self._login = cluster, login

    def __missing__(self, node: int) -> NodeLink:
        return self.setdefault(node, NodeLink(self.cluster, node, self._login))

    def close_idle(self) -> None:
        for link in list(self.values()):
            if link.idle:
                link.close()
