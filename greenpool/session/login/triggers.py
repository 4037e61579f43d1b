"""The starting state of a session in a database that has login triggers (PostgreSQL 17 and later).

The triggers fire for each client, on a connection that is made with that client's parameters. PostgreSQL cannot list
the custom settings that they have made, so the session keeps that connection.
"""

from dataclasses import dataclass

from greenpool.auth.credentials import Credentials
from greenpool.pool.internal_query import InternalQuery, reading
from greenpool.pool.login_cache import AcceptedLogin
from greenpool.pool.login_queries import current_settings
from greenpool.pool.server import Server
from greenpool.pool.session_settings import IDENTITY, SessionSettings, intern_settings
from greenpool.session.identity import Identity
from greenpool.session.login.server_check import ServerCheck
from greenpool.session.session import Session
from greenpool.sql.builtins import TRANSACTION_SETTINGS, setting_name
from greenpool.wire.codec import decode, encode

PIN = "what a login trigger may have made"
_SET_IN_SESSION = """
SELECT pg_catalog.convert_to(name, 'SQL_ASCII') FROM pg_catalog.pg_settings
WHERE source OPERATOR(pg_catalog.=) 'session'
"""


@dataclass(frozen=True, slots=True)
class Start:
    accepted: AcceptedLogin
    server: Server
    session_settings: SessionSettings


def fire(servers: ServerCheck, identity: Identity, credentials: Credentials) -> Start:
    """The caller must `hand_over` the result, or retire its connection."""
    startup = identity.startup.values
    accepted, server = servers.connect_alone(credentials, {name: decode(value) for name, value in startup.items()})
    try:
        # What was read from this connection had the triggers' settings in it.
        login = server.login
        login.isolation, login.defaults = accepted.isolation, accepted.defaults
        login.role = accepted.baseline.value("role")
        with reading(server):
            rows = InternalQuery(server).execute(_SET_IN_SESSION).sync().rows()
            made = {setting_name(decode(name or b"")) for (name,) in rows}
            values = current_settings(server, sorted({*startup, *made, *IDENTITY} - TRANSACTION_SETTINGS))
    except BaseException:
        server.pool.retire(server, busy=True)
        raise
    if values.get("session_authorization") == encode(identity.target.user):
        del values["session_authorization"]
    if values.get("role") == login.role and "session_authorization" not in values:
        del values["role"]
    return Start(accepted, server, intern_settings(values))


def hand_over(start: Start, session: Session) -> None:
    server = start.server
    session.relay.session_settings = server.session_settings = start.session_settings
    session.slot.attach(server, session.relay)
    server.last_client = server.dirtied_by = session.relay.id
    server.private_to = session.slot.token
    session.slot.set_lasting_pin(PIN)
    session.slot.pin(PIN)
