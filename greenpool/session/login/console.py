"""Logins to the admin database that no server judges, so that they need no role and work while every server is down."""

from collections.abc import Sequence

from greenpool.auth.credentials import Credentials, current_passwords
from greenpool.auth.gate import is_own_account
from greenpool.auth.lookup import Rows, ServerSide
from greenpool.config import Config
from greenpool.errors import PgError
from greenpool.net.stream import Stream
from greenpool.session.context import WorkerContext
from greenpool.session.identity import Identity
from greenpool.wire.startup import Startup


def needs_no_server(config: Config, user: str) -> bool:
    as_pgbouncer = config.settings.auth_type != "server"
    return as_pgbouncer or (_is_listed(config, user) and user in current_passwords(config).entries)


def admit(context: WorkerContext, stream: Stream, startup: Startup, identity: Identity, servers: ServerSide) -> None:
    """Raises the refusal. The servers are asked only what auth_user would look up."""
    config, user = context.config, startup.user
    credentials = context.gate.admit(stream, startup, identity.peer, _StoredPassword(config, user, servers))
    identity.own_account = is_own_account(config, stream, startup)
    allowed = identity.own_account or _is_listed(config, user) or config.settings.auth_type == "any"
    if not allowed or not credentials.checked:
        message = f'user "{user}" is not allowed to use the admin database'
        raise PgError("28000", message, hint="Add it to admin_users or stats_users.", severity="FATAL")


def _is_listed(config: Config, user: str) -> bool:
    return user in config.settings.admin_users or user in config.settings.stats_users


class _StoredPassword:
    """Stands in for the servers. It always wants a password, since a `trust` rule may be relying on theirs."""

    def __init__(self, config: Config, user: str, servers: ServerSide) -> None:
        self._secret = current_passwords(config).entries.get(user)
        self._servers = servers

    def asks(self) -> str:
        return "md5" if self._secret and self._secret.md5 and not self._secret.password else "scram-sha-256"

    def query_as(self, user: str, database: str, credentials: Credentials, sql: str, params: Sequence[str]) -> Rows:
        return self._servers.query_as(user, database, credentials, sql, params)
