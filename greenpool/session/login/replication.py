"""Replication connections, which go to the primary unpooled and unread."""

from collections.abc import Sequence

import gevent

from greenpool.auth.credentials import Credentials, credentials_for
from greenpool.auth.lookup import Rows
from greenpool.auth.server import Authenticated, NeedsPassword, connect
from greenpool.errors import PgError
from greenpool.session.identity import Identity, ReplicationClient
from greenpool.session.login.server_check import ServerCheck
from greenpool.session.session import Clients
from greenpool.transport.channel import Channel
from greenpool.transport.client_stream import ClientStream
from greenpool.transport.tunnel import Tunnel
from greenpool.transport.waiting import close_gently
from greenpool.wire import backend
from greenpool.wire.startup import Startup


class Replication:
    """The servers as the login sees them, and then the open connection."""

    def __init__(self, clients: Clients, startup: Startup, identity: Identity) -> None:
        self._clients, self._context = clients, clients.context
        self._cluster = clients.context.cluster_of(identity.target)
        self._startup, self._identity = startup, identity
        self._node = -1
        self._backend: tuple[str, int, int, bytes] = ("", 0, 0, b"")
        self._channels: tuple[Channel, ...] = ()
        self._login: Authenticated | None = None

    def asks(self) -> str:
        try:
            self._login = self._connect(Credentials())
        except NeedsPassword as demand:
            return demand.asked
        return "trust"

    def query_as(self, user: str, database: str, credentials: Credentials, sql: str, params: Sequence[str]) -> Rows:
        check = ServerCheck(self._context, self._identity.target, (), "", lambda: None)
        return check.query_as(user, database, credentials, sql, params)

    def _connect(self, credentials: Credentials) -> Authenticated:
        context, cluster, target = self._context, self._cluster, self._identity.target
        cluster.catch_up()
        node = cluster.view.node(cluster.view.primary)
        if node is None or not node.usable or not cluster.lease.holds_now():
            raise PgError("57P03", "there is no primary to replicate from just now", cluster.no_primary("").detail)
        credentials = credentials_for(context.config, target.alias, target.user, credentials)
        timeout = cluster.settings.for_node("connect_timeout", node.id) / 1000
        try:
            login = connect(
                *(context.config, node.host, node.port, target.user, target.dbname, credentials),
                timeout=timeout,
                parameters=self._startup.parameters,
                address=node.address,
            )
        except OSError as error:
            raise PgError("08006", f"could not connect to node {node.id}: {error}") from None
        self._node, self._backend = node.id, (node.address or node.host, node.port, login.pid, login.secret)
        return login

    def open(self, stream: ClientStream, credentials: Credentials) -> None:
        """Takes the client's socket over."""
        context, key = self._context, self._identity.key
        login, self._login = self._login or self._connect(credentials), None
        client = stream.hand_over()
        self._channels = client, Channel(context.loop, login.stream.sock, login.stream.leftover())
        reported = b"".join(backend.parameter_status(name, value) for name, value in login.reported.items())
        key_data = backend.backend_key_data(self._identity.pid, key[4:])
        client.write(backend.AUTHENTICATION_OK + reported + key_data + backend.ready_for_query())
        kind = "physical" if self._startup.replication == "true" else "logical"
        application = self._startup.settings.get("application_name", "")
        self._clients.replication[key] = ReplicationClient(
            self._identity, kind, application, client, self._node, self._backend, self.close
        )
        Tunnel(*self._channels, self._may_go_on, self.close)

    def _may_go_on(self) -> bool:
        """A logical replication connection runs SQL too, so it is held to the serving lease like any other."""
        cluster = self._cluster
        cluster.catch_up()
        return cluster.view.primary == self._node and cluster.lease.holds_now()

    def close(self) -> None:
        if self._login is not None:
            self._login.stream.close()
            self._login = None
        if self._clients.replication.pop(self._identity.key, None):
            self._context.client_limits.leave(self._identity)
            for channel in self._channels:
                channel.actor = None
                gevent.spawn_raw(close_gently, channel, 60.0)
