"""What a database's entry, or the lack of one, means for a login."""

from collections.abc import Sequence
from typing import NoReturn

from greenpool.auth.credentials import Credentials
from greenpool.config.databases import DEFAULT_CLUSTER
from greenpool.errors import PgError
from greenpool.pool.target import Target
from greenpool.session.clusters import no_such_database
from greenpool.session.context import WorkerContext
from greenpool.session.identity import Identity


class NoDatabase:
    """The servers of a name that has no entry. Where no server is needed to know the client, only one who is known
    hears that there is no such database."""

    def __init__(self, name: str) -> None:
        self._name = name

    def asks(self) -> NoReturn:
        raise no_such_database(self._name)

    def query_as(self, user: str, database: str, credentials: Credentials, sql: str, params: Sequence[str]) -> NoReturn:
        raise no_such_database(self._name)


def console_target(context: WorkerContext, user: str) -> Target:
    """Where a login to the console is checked, since that has no database of its own."""
    config, name = context.config, context.settings.auth_database or "postgres"
    if context.settings.backends or not config.databases:
        return Target(DEFAULT_CLUSTER, name, user, name)
    return context.resolve(name if config.entry(name) else next(iter(config.databases)), user)._replace(user=user)


def for_the_server(identity: Identity, credentials: Credentials) -> Credentials:
    """A client's own password is of no use for an entry's role. The pool has that role's, for a known client."""
    if identity.target.user == identity.user:
        return credentials
    if credentials.must_verify:
        message = f'user "{identity.user}" needs a password, and greenpool has none to check it against'
        detail = f'The database "{identity.database}" is used as another role, so its server cannot check it.'
        raise PgError("28000", message, detail, "Add the user to pool_passwd, or set auth_user.", "FATAL")
    return Credentials(checked=credentials.checked)
