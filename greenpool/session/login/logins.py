"""From an accepted socket to a session."""

import logging
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import gevent
from greenlet import greenlet

from greenpool.auth.credentials import Credentials
from greenpool.auth.negotiation import negotiate
from greenpool.auth.server import NeedsPassword
from greenpool.errors import PgError
from greenpool.net.peer import Peer
from greenpool.net.proxy_protocol import client_of
from greenpool.net.stream import Disconnected, Stream
from greenpool.pool.connect import describe_tls
from greenpool.pool.pool import SECOND
from greenpool.pool.session_settings import SessionSettings, intern_settings
from greenpool.session import cancel, routes
from greenpool.session.context import WorkerContext
from greenpool.session.login import triggers
from greenpool.session.login.replication import Replication
from greenpool.session.login.server_check import Consent, Fixed, Servers
from greenpool.session.session import Session, shared_parameters
from greenpool.session.state import CONSOLE_DATABASE, Identity
from greenpool.sql.builtins import TRANSACTION_SETTINGS, setting_name
from greenpool.transport.channel import Channel
from greenpool.transport.waiting import at_most, has_hung_up
from greenpool.wire import backend
from greenpool.wire.codec import encode
from greenpool.wire.startup import CancelRequest, Startup

log = logging.getLogger(__name__)

MAX_PENDING = 1024  # in each worker: clients that have yet to prove who they are. The oldest makes way for a new one
# These cannot be set once a backend has started, or would do nothing then. Clients that give them get a pool apart.
_ONLY_AT_START = TRANSACTION_SETTINGS | {
    *("log_connections", "log_disconnections", "ignore_system_indexes", "post_auth_delay", "jit_debugging_support"),
    *("jit_profiling_support", "local_preload_libraries", "session_preload_libraries"),
}
_SHUTTING_DOWN = PgError("57P03", "the database system is shutting down", severity="FATAL")
_TIMED_OUT = PgError("57014", "canceling authentication due to timeout", hint="The limit is authentication_timeout.")
_CROWDED_OUT = PgError("53300", f"the login made way for newer ones: a worker has room for {MAX_PENDING} at a time")


class _Expelled(BaseException):
    """Thrown into a login. It is no Exception, so that no step of the login takes it for its own failure."""


class Logins:
    def __init__(self, host: WorkerContext) -> None:
        self._host = host
        self._strangers: dict[greenlet, int] = {}  # oldest first, with the time of arrival
        self.under_way = 0

    def accept(self, fd: int, address: Any) -> None:
        family = (
            (socket.AF_INET6 if len(address) > 2 else socket.AF_INET) if isinstance(address, tuple) else socket.AF_UNIX
        )
        stream = Stream(socket.socket(family, socket.SOCK_STREAM, 0, fd))
        if len(self._strangers) >= MAX_PENDING:
            self._expel(next(iter(self._strangers)), _CROWDED_OUT)
        self.under_way += 1
        self._strangers[gevent.spawn_raw(self._serve, stream, address)] = self._host.clock.now()

    def expire(self, now: int) -> None:
        limit = self._host.settings.authentication_timeout * SECOND
        for stranger, since in list(self._strangers.items()) if limit else ():
            if now - since > limit:
                self._expel(stranger, _TIMED_OUT)

    def expel_all(self) -> None:
        for stranger in list(self._strangers):
            self._expel(stranger, _SHUTTING_DOWN)

    def _expel(self, stranger: greenlet, error: PgError) -> None:
        del self._strangers[stranger]
        gevent.get_hub().loop.run_callback(_throw, stranger, error)

    def _serve(self, stream: Stream, address: Any) -> None:
        peer, me = Peer.accepted(stream.sock, address), gevent.getcurrent()
        try:
            try:
                me.expellable = True  # type: ignore[attr-defined]
                if self._host.settings.proxy_protocol_from:
                    peer = client_of(stream, peer, self._host.settings)
                self._log_in(stream, peer)
            except _Expelled as expelled:
                raise expelled.args[0] from None
            finally:
                self._trust()
        except PgError as error:
            _refuse(stream, peer, error)
        except OSError:
            stream.close()
        except Exception:
            log.exception("internal error in a login")
            _refuse(stream, peer, PgError("XX000", "greenpool met an internal error", hint="Its log says more."))
        finally:
            self.under_way -= 1

    def _trust(self) -> None:
        """The running login is no longer a stranger's."""
        me = gevent.getcurrent()
        me.expellable = False  # type: ignore[attr-defined]
        self._strangers.pop(me, None)

    def _distrust(self, arrived: int) -> None:
        """The running login has something to prove after all."""
        if self._host.stopping:
            raise _SHUTTING_DOWN
        if len(self._strangers) >= MAX_PENDING:
            self._expel(next(iter(self._strangers)), _CROWDED_OUT)
        me = gevent.getcurrent()
        me.expellable = True  # type: ignore[attr-defined]
        self._strangers[me] = arrived

    def _log_in(self, stream: Stream, peer: Peer) -> None:
        host = self._host
        startup = negotiate(stream, host.gate.tls)
        if not isinstance(startup, Startup):
            self._trust()
            if isinstance(startup, CancelRequest):
                cancel.route(host, startup)
            stream.close()
            return
        if host.settings.log_connections:
            _log_arrival(host, peer, startup)
        if host.stopping:
            raise _SHUTTING_DOWN
        identity = _identify(host, stream, peer, startup)
        if startup.replication:
            self._replicate(stream, startup, identity)
            return
        arrived = self._strangers.get(gevent.getcurrent(), 0)
        try:
            self._admit(stream, startup, identity)
        except NeedsPassword:
            # We took the server for a trusting one, as it was last time, and have asked the client for nothing yet.
            if not identity.trusted:
                raise
            self._distrust(arrived)
            self._admit(stream, startup, identity)

    def _admit(self, stream: Stream, startup: Startup, identity: Identity) -> None:
        host, console = self._host, startup.database == CONSOLE_DATABASE
        database = host.settings.auth_database or "postgres" if console else startup.database
        application = startup.settings.get("application_name", "")
        servers = Servers(host, startup.user, database, identity.fixed, application, lambda: _check(host, stream))
        servers.for_console = console
        credentials = host.gate.admit(stream, startup, identity.peer, servers)
        identity.trusted = not credentials.checked and not credentials.must_verify
        self._trust()
        while host.view.logins_held and not console:
            gevent.sleep(0.1)
            _check(host, stream)
            host.catch_up()
        if console:
            host.seats.force(False)
        else:
            host.seats.take(identity, lambda: _check(host, stream))
        try:
            consent = servers.greet(credentials, identity.startup)
            _open_session(host, stream, identity, credentials, servers, consent)
        except BaseException:
            host.seats.leave(identity.seated)
            raise

    def _replicate(self, stream: Stream, startup: Startup, identity: Identity) -> None:
        host, replication = self._host, Replication(self._host, startup, identity)
        try:
            credentials = host.gate.admit(stream, startup, identity.peer, replication)
            self._trust()
            host.seats.take(identity, lambda: None)
            try:
                replication.open(stream, credentials)
            except BaseException:
                host.seats.leave(False)
                raise
        except BaseException:
            replication.close()
            raise


def _throw(stranger: greenlet, error: PgError) -> None:
    if getattr(stranger, "expellable", False):
        stranger.throw(_Expelled(error))


def _check(host: WorkerContext, stream: Stream) -> None:
    """Raise if there is no more point in waiting."""
    if host.stopping:
        raise _SHUTTING_DOWN
    if has_hung_up(stream.sock.fileno()):
        raise Disconnected


def _refuse(stream: Stream, peer: Peer, error: PgError) -> None:
    if error.sqlstate != "28P01" or isinstance(error, NeedsPassword):  # the gate has logged a wrong password
        extra = {"detail": error.detail, "hint": error.hint, "sqlstate": error.sqlstate}
        log.info("refused a client from %s: %s", peer, error, extra=extra)
    with suppress(OSError, ValueError), at_most(1):
        stream.send(backend.error_response(error.fatal()))
    stream.close()


def _log_arrival(host: WorkerContext, peer: Peer, startup: Startup) -> None:
    name = str(peer)
    if host.settings.log_hostname and peer.host:
        with suppress(OSError), at_most(2):
            name = socket.getnameinfo((peer.host, peer.port), 0)[0]
    who = {"user": startup.user, "database": startup.database}
    log.info("new connection received", extra={"detail": f"connecting host={name} port={peer.port}", **who})


def _identify(host: WorkerContext, stream: Stream, peer: Peer, startup: Startup) -> Identity:
    fixed, session_settings = _split(tuple(startup.settings.items()))
    unseated = startup.replication or startup.database == CONSOLE_DATABASE
    seated = not unseated and host.config.pool_options(startup.database, startup.user).mode == "session"
    tls = describe_tls(stream.sock) if stream.tls else ""
    return Identity(
        startup.user, startup.database, fixed, session_settings, peer, cancel.new_key(host), time.time(), tls, seated
    )


@lru_cache(maxsize=256)
def _split(settings: tuple[tuple[str, str], ...]) -> tuple[Fixed, SessionSettings]:
    fixed = tuple(sorted(item for item in settings if item[0] in _ONLY_AT_START))
    return fixed, intern_settings({setting_name(n): encode(value) for n, value in settings if n not in _ONLY_AT_START})


def _open_session(
    host: WorkerContext,
    stream: Stream,
    identity: Identity,
    credentials: Credentials,
    servers: Servers,
    consent: Consent,
) -> None:
    if credentials.must_verify:
        credentials = replace(credentials, checked=True, must_verify=False)
    if not consent.accepted.has_triggers or identity.database == CONSOLE_DATABASE:
        return _welcome_session(host, stream, identity, credentials, consent, None)
    start = triggers.fire(servers, identity, credentials)
    try:
        return _welcome_session(
            host, stream, identity, credentials, Consent(start.accepted, start.server.reported), start
        )
    except BaseException:
        start.server.pool.retire(start.server)
        raise


def _welcome_session(
    host: WorkerContext,
    stream: Stream,
    identity: Identity,
    credentials: Credentials,
    consent: Consent,
    start: triggers.Start | None,
) -> None:
    if host.stopping:
        raise _SHUTTING_DOWN
    accepted, reported = consent.accepted, consent.reported
    if reported is None:
        startup = identity.startup.values
        reported = {name: startup.get(name.decode().lower(), value) for name, value in accepted.reported.items()}
    identity.take_in(accepted)
    if consent.current:
        host.learn_credentials(identity, credentials, host.clock.now())
    else:  # the login is put to a server when the session first needs one
        identity.baseline = None
        if not consent.may_administer:
            identity.was_superuser, identity.superuser = identity.superuser, False
    if host.view.held and "default_transaction_read_only" not in identity.startup.values:
        reported = {**reported, b"default_transaction_read_only": b"off"}  # a switchover has sealed the old primary
    told, words = _welcome(tuple(reported.items()))
    session = Session(host, Channel(host.loop, stream.sock, stream.leftover()), identity, credentials)
    session.unverified = consent.reported is None
    if start is not None:
        triggers.hand_over(start, session)
    session.tell(told)
    routes.refresh(session)
    session.welcome(words)


@lru_cache(maxsize=1024)
def _welcome(reported: tuple[tuple[bytes, bytes], ...]) -> tuple[Mapping[bytes, bytes], bytes]:
    """Whichever node has answered, the client has found a primary."""
    items = tuple((name, b"off" if name == b"in_hot_standby" else value) for name, value in reported)
    return shared_parameters(items), backend.AUTHENTICATION_OK + b"".join(backend.parameter_status(*i) for i in items)
