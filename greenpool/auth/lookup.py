"""What the database knows about a role: auth_query, and memberships for pool_hba.conf."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from greenpool.auth.credentials import Credentials, stored_credentials
from greenpool.config import Config
from greenpool.config.databases import UNCHANGED
from greenpool.config.passwords import Secret, read_server_secret
from greenpool.errors import PgError
from greenpool.wire.codec import decode
from greenpool.wire.startup import Startup

log = logging.getLogger(__name__)

# These run with high privilege in a database whose owner sets the search_path, so every name is qualified.
DEFAULT_QUERY = """\
SELECT r.rolname,
       CASE WHEN r.rolvaliduntil OPERATOR(pg_catalog.<) pg_catalog.now() THEN NULL ELSE r.rolpassword END,
       (SELECT d.datallowconn AND pg_catalog.has_database_privilege(r.oid, d.oid, 'CONNECT')
          FROM pg_catalog.pg_database d WHERE d.datname OPERATOR(pg_catalog.=) $2::pg_catalog.name)
  FROM pg_catalog.pg_authid r
 WHERE r.rolname OPERATOR(pg_catalog.=) $1::pg_catalog.name AND r.rolcanlogin"""
# Not pg_has_role(), for which a superuser is a member of everything.
_MEMBERSHIP_QUERY = """\
WITH RECURSIVE held(id) AS (
    SELECT oid FROM pg_catalog.pg_roles WHERE rolname OPERATOR(pg_catalog.=) $1::pg_catalog.name
    UNION
    SELECT m.roleid FROM pg_catalog.pg_auth_members m JOIN held ON m.member OPERATOR(pg_catalog.=) held.id)
SELECT r.rolname FROM pg_catalog.pg_roles r JOIN held ON r.oid OPERATOR(pg_catalog.=) held.id"""

_NOT_A_NAME = ("22021", "22P05")  # bytes that the database's encoding does not allow
_CLIENTS_BUSINESS = ("08", "3D", "53", "57")  # no server, no such database, no room, shutting down

Rows = Sequence[Sequence[str | bytes | None]]


class ServerSide(Protocol):
    """The servers, as one client's login sees them."""

    def asks(self) -> str:
        """What the server demands of this user and database: trust, password, md5 or scram-sha-256."""

    def query_as(self, user: str, database: str, credentials: Credentials, sql: str, params: Sequence[str]) -> Rows:
        """Runs a query on the primary."""


@dataclass(frozen=True, slots=True)
class LoginRole:
    """A role that may log in."""

    secret: Secret
    may_connect: bool


def find_role(config: Config, startup: Startup, server: ServerSide) -> LoginRole | None:
    """Never cached: a changed password, NOLOGIN and VALID UNTIL hold from the next login."""
    sql = config.settings.auth_query or DEFAULT_QUERY
    entry = config.entry(startup.database) or UNCHANGED
    rows = _run(
        config,
        startup,
        server,
        sql,
        [startup.user, entry.dbname or startup.database] if "$2" in sql else [startup.user],
    )
    if len(rows) > 1 or (rows and len(rows[0]) not in (2, 3)):
        raise _failed(startup, "it must give at most one row, of a name and a password")
    if not rows or rows[0][0] is None:  # a function with OUT parameters gives a row of nulls for nobody
        return None
    name, stored, *may_connect = rows[0]
    secret = read_server_secret(stored) if stored else Secret(problem="the role has no password, or it has expired")
    if name != startup.user and not entry.user and config.settings.auth_type != "server":
        # PgBouncer would log in under that name. One role's password must not open another's pool.
        secret = Secret(problem="auth_query gave the row of another name")
    as_another = entry.user not in (None, startup.user)
    return LoginRole(secret, may_connect != ["f"] or startup.replication == "true" or as_another)


def find_memberships(config: Config, startup: Startup, server: ServerSide) -> set[str]:
    if not config.settings.auth_user:
        return set()
    return {name for (name,) in _run(config, startup, server, _MEMBERSHIP_QUERY, [startup.user]) if name}


def _run(config: Config, startup: Startup, server: ServerSide, sql: str, params: list[str]) -> list[list[str | None]]:
    user = config.settings.auth_user
    names_none = startup.replication == "true" and startup.database not in config.databases
    database = config.settings.auth_database or ("postgres" if names_none else startup.database)
    try:
        rows = server.query_as(user, database, stored_credentials(config, user), sql, params)
    except PgError as error:
        if error.sqlstate in _NOT_A_NAME:
            return []
        if error.sqlstate.startswith(_CLIENTS_BUSINESS):
            raise error.fatal() from None
        raise _failed(startup, " ".join(filter(None, (f"{error.message}.", error.detail, error.hint)))) from None
    return [[decode(value) if isinstance(value, bytes) else value for value in row] for row in rows]


def _failed(startup: Startup, reason: str) -> PgError:
    log.error("auth_query failed: %s", reason, extra={"user": startup.user, "database": startup.database})
    return PgError("28000", "greenpool could not look the user up", hint="Its log says why.", severity="FATAL")
