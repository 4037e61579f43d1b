"""The end of a login that has succeeded: the session is built, and the client is told that it may begin."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from greenpool.auth.credentials import Credentials
from greenpool.config.databases import CONSOLE
from greenpool.errors import PgError
from greenpool.ipc.counters import DATABASE_COUNTERS
from greenpool.ipc.reports import application_text
from greenpool.session import factory
from greenpool.session.console import PGBOUNCER_VERSION
from greenpool.session.identity import Identity
from greenpool.session.login import triggers
from greenpool.session.login.server_check import LoginResult, ServerCheck
from greenpool.session.session import Clients, Session
from greenpool.session.session_state import shared_parameters
from greenpool.transport.client_stream import ClientStream
from greenpool.wire import backend

SHUTTING_DOWN = PgError("57P03", "the database system is shutting down", severity="FATAL")
_LOGINS = DATABASE_COUNTERS.index("logins")
_READY = backend.ready_for_query()
_CONSOLE_PARAMETERS = {
    b"server_version": f"{PGBOUNCER_VERSION}/bouncer".encode(),  # by which monitors choose the columns to expect
    b"server_encoding": b"UTF8",
    b"client_encoding": b"UTF8",
    b"DateStyle": b"ISO",
    b"TimeZone": b"GMT",
    b"integer_datetimes": b"on",
    b"standard_conforming_strings": b"on",
}


def open_session(
    clients: Clients,
    stream: ClientStream,
    identity: Identity,
    credentials: Credentials,
    servers: ServerCheck,
    result: LoginResult,
) -> None:
    if credentials.must_verify:
        credentials = replace(credentials, checked=True, must_verify=False)
    if not result.accepted.has_triggers or identity.database == CONSOLE:
        return _welcome_session(clients, stream, identity, credentials, result, None)
    start = triggers.fire(servers, identity, credentials)
    try:
        result = LoginResult(start.accepted, start.server.reported)
        return _welcome_session(clients, stream, identity, credentials, result, start)
    except BaseException:
        start.server.pool.retire(start.server)
        raise


def open_console(clients: Clients, stream: ClientStream, identity: Identity) -> None:
    """For a login to the admin database that no server has judged."""
    if clients.context.stopping:
        raise SHUTTING_DOWN
    application = application_text(identity.startup.text("application_name"))
    reported = {**_CONSOLE_PARAMETERS, b"application_name": application.encode()}
    factory.start(_greet(clients, stream, identity, Credentials(), reported))


def _greet(
    clients: Clients,
    stream: ClientStream,
    identity: Identity,
    credentials: Credentials,
    reported: Mapping[bytes, bytes],
) -> Session:
    """Nothing is sent before the caller lets the hub run."""
    parameters, messages = _welcome(tuple(reported.items()))
    client = stream.hand_over()
    session = factory.build(clients, client, identity, credentials, parameters)
    client.write(messages + backend.backend_key_data(identity.pid, identity.key[4:]) + _READY)
    session.relay.stats.tally(_LOGINS, 1)
    return session


def _welcome_session(
    clients: Clients,
    stream: ClientStream,
    identity: Identity,
    credentials: Credentials,
    result: LoginResult,
    start: triggers.Start | None,
) -> None:
    context = clients.context
    if context.stopping:
        raise SHUTTING_DOWN
    accepted, reported = result.accepted, result.reported
    if reported is None:
        startup = accepted.starting_with(identity.startup).values
        reported = {name: startup.get(name.decode().lower(), value) for name, value in accepted.reported.items()}
    identity.take_in(accepted)
    if result.current:
        context.learn_credentials(identity, credentials, context.clock.now())
    else:  # the login is put to a server when the session first needs one
        identity.baseline = None
        if not result.may_administer:
            identity.was_superuser, identity.superuser = identity.superuser, False
    cluster = context.cluster_of(identity.target)
    if cluster.view.held and "default_transaction_read_only" not in identity.startup.values:
        reported = {**reported, b"default_transaction_read_only": b"off"}  # a switchover has set it on the old primary
    if cluster.has_standbys and reported.get(b"in_hot_standby") == b"on":
        reported = {
            **reported,
            b"in_hot_standby": b"off",
        }  # whichever node answered, the client has found a primary
    session = _greet(clients, stream, identity, credentials, reported)
    session.relay.unverified = result.reported is None
    if start is not None:
        triggers.hand_over(start, session)
    factory.start(session)


@lru_cache(maxsize=1024)
def _welcome(items: tuple[tuple[bytes, bytes], ...]) -> tuple[Mapping[bytes, bytes], bytes]:
    return shared_parameters(items), backend.AUTHENTICATION_OK + b"".join(backend.parameter_status(*i) for i in items)
