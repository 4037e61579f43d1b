"""The starting state of a session in a database that has login triggers (PostgreSQL 17 and later).

The triggers fire for each client, on a connection that is made with that client's parameters. PostgreSQL cannot list
the custom settings that they have made, so the session keeps that connection.
"""

from dataclasses import dataclass

from greenpool.auth.credentials import Credentials
from greenpool.pool.internal_query import reading
from greenpool.pool.login_cache import AcceptedLogin
from greenpool.pool.login_queries import settings_made
from greenpool.pool.server import Server
from greenpool.pool.session_settings import SessionSettings, intern_settings
from greenpool.session.identity import Identity
from greenpool.session.login.server_check import ServerCheck
from greenpool.session.session import Session
from greenpool.wire.codec import decode

PIN = "what a login trigger may have made"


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
            values = settings_made(server, identity.target.user, [*startup, *server.session_settings.values])
    except BaseException:
        server.pool.retire(server, busy=True)
        raise
    return Start(accepted, server, intern_settings(values))


def hand_over(start: Start, session: Session) -> None:
    server = start.server
    session.relay.session_settings = server.session_settings = start.session_settings
    session.slot.attach(server, session.relay)
    server.last_client = server.dirtied_by = session.relay.id
    server.private_to = session.slot.token
    session.slot.set_lasting_pin(PIN)
    session.slot.pin(PIN)
