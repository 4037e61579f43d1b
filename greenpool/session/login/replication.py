"""Replication connections, which go to the primary unpooled and unread."""

from collections.abc import Sequence

import gevent

from greenpool.auth.credentials import Credentials
from greenpool.auth.lookup import Rows
from greenpool.auth.server import Authenticated, NeedsPassword, connect
from greenpool.errors import PgError
from greenpool.net.stream import Stream
from greenpool.session.context import WorkerContext
from greenpool.session.login.server_check import Servers, no_primary
from greenpool.session.state import Identity
from greenpool.transport.channel import Channel
from greenpool.transport.tunnel import Tunnel
from greenpool.transport.waiting import close_gently
from greenpool.wire import backend
from greenpool.wire.startup import Startup


class Replication:
    """The servers as the login sees them, and then the open connection."""

    def __init__(self, host: WorkerContext, startup: Startup, identity: Identity) -> None:
        self.identity = identity
        self.kind = "physical" if startup.replication == "true" else "logical"
        self.application = startup.settings.get("application_name", "")
        self.node = -1
        self.backend: tuple[str, int, int, bytes] = ("", 0, 0, b"")
        self.channels: tuple[Channel, ...] = ()
        self._host = host
        self._startup = startup
        self._login: Authenticated | None = None

    def asks(self) -> str:
        try:
            self._login = self._connect(Credentials())
        except NeedsPassword as demand:
            return demand.asked
        return "trust"

    def query_as(self, user: str, database: str, credentials: Credentials, sql: str, params: Sequence[str]) -> Rows:
        return Servers(self._host, user, database, (), "", lambda: None).query_as(
            user, database, credentials, sql, params
        )

    def _connect(self, credentials: Credentials) -> Authenticated:
        host, startup = self._host, self._startup
        host.catch_up()
        node = host.view.node(host.view.primary)
        if node is None or not node.usable or not host.lease.holds_now():
            raise PgError("57P03", "there is no primary to replicate from just now", no_primary(host, "").detail)
        timeout = host.settings.for_node("connect_timeout", node.id) / 1000
        try:
            login = connect(
                *(host.config, node.host, node.port, startup.user, startup.database, credentials),
                timeout=timeout,
                parameters=startup.parameters,
                address=node.address,
            )
        except OSError as error:
            raise PgError("08006", f"could not connect to node {node.id}: {error}") from None
        self.node, self.backend = node.id, (node.address or node.host, node.port, login.pid, login.secret)
        return login

    def open(self, stream: Stream, credentials: Credentials) -> None:
        """Takes the client's socket over."""
        host, key = self._host, self.identity.key
        login, self._login = self._login or self._connect(credentials), None
        client = Channel(host.loop, stream.sock, stream.leftover())
        self.channels = client, Channel(host.loop, login.stream.sock, login.stream.leftover())
        reported = b"".join(backend.parameter_status(name, value) for name, value in login.reported.items())
        key_data = backend.backend_key_data(self.identity.pid, key[4:])
        client.write(backend.AUTHENTICATION_OK + reported + key_data + backend.ready_for_query())
        host.replications[key] = self
        Tunnel(*self.channels, self._may_go_on, self.close)

    def _may_go_on(self) -> bool:
        """A logical replication connection runs SQL too, so it is held to the serving lease like any other."""
        host = self._host
        host.catch_up()
        return host.view.primary == self.node and host.lease.holds_now()

    def close(self) -> None:
        if self._login is not None:
            self._login.stream.close()
            self._login = None
        if self._host.replications.pop(self.identity.key, None):
            self._host.seats.leave(False)
            for channel in self.channels:
                channel.actor = None
                gevent.spawn_raw(close_gently, channel, 60.0)
