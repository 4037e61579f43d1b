"""From an accepted socket to a session."""

import logging
import socket
import sys
import time
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import gevent
from greenlet import greenlet

from greenpool.auth.negotiation import negotiate
from greenpool.auth.server import NeedsPassword
from greenpool.config.databases import CONSOLE, DEFAULT_CLUSTER, UNCHANGED
from greenpool.config.pools import is_queued
from greenpool.errors import PgError
from greenpool.net.peer import Peer
from greenpool.net.proxy_protocol import client_of
from greenpool.net.socket_owner import peer_process
from greenpool.net.stream import Disconnected, Stream
from greenpool.pool.connect import describe_tls
from greenpool.pool.pool import SECOND
from greenpool.pool.session_settings import SessionSettings, intern_settings
from greenpool.pool.target import Target
from greenpool.session import cancel
from greenpool.session.context import WorkerContext
from greenpool.session.identity import Identity, StartupOnly
from greenpool.session.login import console as console_login
from greenpool.session.login.entries import NoDatabase, console_target, for_the_server
from greenpool.session.login.ignored import without_ignored
from greenpool.session.login.replication import Replication
from greenpool.session.login.server_check import ServerCheck
from greenpool.session.login.welcome import SHUTTING_DOWN, open_console, open_session
from greenpool.session.session import Clients
from greenpool.sql.builtins import TRANSACTION_SETTINGS, setting_name
from greenpool.transport.client_stream import ChannelSocket, ClientStream
from greenpool.transport.greenlets import GreenletPool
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
_TIMED_OUT = PgError("57014", "canceling authentication due to timeout", hint="The limit is authentication_timeout.")
_CROWDED_OUT = PgError("53300", f"the login made way for newer ones: a worker has room for {MAX_PENDING} at a time")


class _Aborted(BaseException):
    """Thrown into a login. It is no Exception, so that no step of the login takes it for its own failure."""


class _Arrival(ClientStream):
    """A client from the moment it is accepted. It gets a greenlet when it first sends something."""

    __slots__ = ("abortable", "greenlet", "peer", "since")

    def __init__(self, raw: ChannelSocket, peer: Peer, since: int) -> None:
        ClientStream.__init__(self, raw)
        self.peer, self.since = peer, since
        self.abortable = True
        self.greenlet: greenlet | None = None

    def abort(self, error: PgError) -> None:
        """In the hub."""
        if self.greenlet is None:
            self.raw.run()
        if self.abortable and self.greenlet is not None:
            self.greenlet.throw(_Aborted(error))


class Logins:
    def __init__(self, clients: Clients) -> None:
        self._clients, self._context = clients, clients.context
        self._pending: dict[_Arrival, None] = {}  # oldest first
        self._greenlets = GreenletPool()
        self.under_way = 0
        self.disabled = self._context.shared.disabled()

    def accept(self, fd: int, address: Any) -> None:
        family = (
            (socket.AF_INET6 if len(address) > 2 else socket.AF_INET) if isinstance(address, tuple) else socket.AF_UNIX
        )
        raw = ChannelSocket(self._context.loop, fd, family)
        stream = _Arrival(raw, Peer.accepted(address), self._context.clock.now())
        raw.begin = partial(self._greenlets.run, partial(self._serve, stream))
        self.under_way += 1
        self._mark_pending(stream)

    def expire(self, now: int) -> None:
        limit = self._context.settings.authentication_timeout * SECOND
        for stream in list(self._pending) if limit else ():
            if now - stream.since > limit:
                self._abort(stream, _TIMED_OUT)

    def abort_all(self) -> None:
        for stream in list(self._pending):
            self._abort(stream, SHUTTING_DOWN)

    def _abort(self, stream: _Arrival, error: PgError) -> None:
        del self._pending[stream]
        gevent.get_hub().loop.run_callback(stream.abort, error)

    def _serve(self, stream: _Arrival) -> None:
        stream.greenlet = gevent.getcurrent()
        try:
            try:
                if self._context.settings.proxy_protocol_from:
                    stream.peer = client_of(stream, stream.peer, self._context.settings)
                self._log_in(stream, stream.peer)
            except _Aborted as aborted:
                raise aborted.args[0] from None
            finally:
                self._mark_authenticated(stream)
        except PgError as error:
            if error.sqlstate == "28P01":
                self._context.tell_failed_login(stream.peer.host or "a Unix socket")
            _refuse(stream, error)
        except OSError:
            stream.close()
        except Exception:
            log.exception("internal error in a login")
            _refuse(stream, PgError("XX000", "greenpool met an internal error", hint="Its log says more."))
        finally:
            self.under_way -= 1

    def _mark_authenticated(self, stream: _Arrival) -> None:
        stream.abortable = False
        self._pending.pop(stream, None)

    def _mark_pending(self, stream: _Arrival) -> None:
        """The client has yet to prove who it is."""
        if len(self._pending) >= MAX_PENDING:
            self._abort(next(iter(self._pending)), _CROWDED_OUT)
        stream.abortable = True
        self._pending[stream] = None

    def _log_in(self, stream: _Arrival, peer: Peer) -> None:
        context = self._context
        startup = negotiate(stream, context.gate.tls)
        if not isinstance(startup, Startup):
            self._mark_authenticated(stream)
            if isinstance(startup, CancelRequest):
                cancel.route(self._clients, startup)
            stream.close()
            return
        if context.settings.log_connections:
            _log_arrival(context, peer, startup)
        if context.stopping:
            raise SHUTTING_DOWN
        startup = without_ignored(startup, context.settings)
        if None in self.disabled and startup.database != CONSOLE:
            raise SHUTTING_DOWN
        if startup.database in self.disabled:
            raise PgError(
                "57P03", f'database "{startup.database}" is disabled', hint="An administrator can run ENABLE."
            )
        if startup.database != CONSOLE and context.config.entry(startup.database) is None:
            context.gate.admit(stream, startup, peer, NoDatabase(startup.database))
        identity = _identify(context, stream, peer, startup)
        if startup.replication:
            self._replicate(stream, startup, identity)
            return
        try:
            self._admit(stream, startup, identity)
        except NeedsPassword:
            # We took the server for a trusting one, as it was last time, and have asked the client for nothing yet.
            if not identity.trusted:
                raise
            if context.stopping:
                raise SHUTTING_DOWN from None
            self._mark_pending(stream)
            self._admit(stream, startup, identity)

    def _admit(self, stream: _Arrival, startup: Startup, identity: Identity) -> None:
        context, console = self._context, startup.database == CONSOLE
        target = console_target(context, startup.user) if console else identity.target
        cluster = context.cluster_of(target)
        application = startup.settings.get("application_name", "")
        servers = ServerCheck(context, target, identity.startup_only, application, lambda: _check(context, stream))
        servers.for_console, servers.identity = console, identity
        if not console:
            servers.group = context.classes.group(startup.user, startup.database, identity.application)
        if console and console_login.needs_no_server(context.config, startup.user):
            self._admit_to_console(stream, startup, identity, servers)
            return
        credentials = context.gate.admit(stream, startup, identity.peer, servers)
        credentials = for_the_server(identity, credentials)
        identity.trusted = not credentials.checked and not credentials.must_verify
        self._mark_authenticated(stream)
        while cluster.view.logins_held and not console:
            gevent.sleep(0.1)
            _check(context, stream)
            cluster.catch_up()
        if console:
            context.client_limits.force(identity)
        else:
            context.client_limits.take(identity, lambda: _check(context, stream))
        try:
            result = servers.verify(credentials, identity.startup)
            if not console:
                identity.target = servers.target
            open_session(self._clients, stream, identity, credentials, servers, result)
        except BaseException as error:
            context.client_limits.leave(identity)
            _log_password_refused(identity, error)
            raise

    def _admit_to_console(self, stream: _Arrival, startup: Startup, identity: Identity, servers: ServerCheck) -> None:
        console_login.admit(self._context, stream, startup, identity, servers)
        self._mark_authenticated(stream)
        self._context.client_limits.force(identity)
        try:
            open_console(self._clients, stream, identity)
        except BaseException:
            self._context.client_limits.leave(identity)
            raise

    def _replicate(self, stream: _Arrival, startup: Startup, identity: Identity) -> None:
        context, replication = self._context, Replication(self._clients, startup, identity)
        try:
            credentials = for_the_server(identity, context.gate.admit(stream, startup, identity.peer, replication))
            self._mark_authenticated(stream)
            context.client_limits.take(identity, lambda: None)
            try:
                replication.open(stream, credentials)
            except BaseException as error:
                context.client_limits.leave(identity)
                _log_password_refused(identity, error)
                raise
        except BaseException:
            replication.close()
            raise


def _check(context: WorkerContext, stream: Stream) -> None:
    """Raise if there is no more point in waiting."""
    if context.stopping:
        raise SHUTTING_DOWN
    if has_hung_up(stream.sock.fileno()):
        raise Disconnected


def _refuse(stream: _Arrival, error: PgError) -> None:
    if error.sqlstate != "28P01" or isinstance(error, NeedsPassword):  # the gate has logged a wrong password
        extra = {"detail": error.detail, "hint": error.hint, "sqlstate": error.sqlstate}
        log.info("refused a client from %s: %s", stream.peer, error, extra=extra)
    with suppress(OSError, ValueError), at_most(1):
        stream.send(backend.error_response(error.fatal()))
    stream.close()


def _log_password_refused(identity: Identity, error: BaseException) -> None:
    """By the server, after the gate has admitted the client. The password may be the entry's."""
    if isinstance(error, PgError) and error.sqlstate == "28P01" and not isinstance(error, NeedsPassword):
        who = {"user": identity.user, "database": identity.database}
        text = 'refused user "%s" from %s: the server of "%s" did not take the password for "%s"'
        log.info(text, identity.user, identity.peer, identity.database, identity.target.user, extra=who)


def _log_arrival(context: WorkerContext, peer: Peer, startup: Startup) -> None:
    name = str(peer)
    if context.settings.log_hostname and peer.host:
        with suppress(OSError), at_most(2):
            name = socket.getnameinfo((peer.host, peer.port), 0)[0]
    who = {"user": startup.user, "database": startup.database}
    log.info("new connection received", extra={"detail": f"connecting host={name} port={peer.port}", **who})


def _identify(context: WorkerContext, stream: Stream, peer: Peer, startup: Startup) -> Identity:
    key, settings = cancel.new_key(context), startup.settings
    if startup.database == CONSOLE:
        target = Target(DEFAULT_CLUSTER, startup.database, startup.user, startup.database)
    else:
        target = context.resolve(startup.database, startup.user)
        settings = {**(context.config.entry(startup.database) or UNCHANGED).session_defaults, **settings}
    startup_only, session_settings = _split(tuple(settings.items()))
    special = startup.replication or startup.database == CONSOLE
    mode = "transaction" if special else context.config.pool_options(target.alias, target.user).mode
    application = sys.intern(session_settings.text("application_name"))
    if context.settings.application_name_add_host:
        named = encode(f"{application or 'app'} - {_origin(stream, peer, context.settings.port)}")
        session_settings = intern_settings({**session_settings.values, "application_name": named})
    tls = describe_tls(stream.sock) if stream.tls else ""
    names = sys.intern(startup.user), sys.intern(startup.database), target
    pooling = mode, is_queued(context.settings, mode)
    identity = Identity(*names, startup_only, session_settings, peer, key, time.time(), tls, *pooling, application)
    identity.forced_user = context.config.forces_user(startup.database)
    return identity


def _origin(stream: Stream, peer: Peer, port: int) -> str:
    """As PgBouncer writes it."""
    if peer.is_local:
        return f"unix({peer_process(stream.sock)}@{socket.gethostname()}):{port}"
    return f"[{peer.host}]:{peer.port}" if ":" in peer.host else f"{peer.host}:{peer.port}"


@lru_cache(maxsize=256)
def _split(settings: tuple[tuple[str, str], ...]) -> tuple[StartupOnly, SessionSettings]:
    startup_only = tuple(sorted(item for item in settings if item[0] in _ONLY_AT_START))
    others = {setting_name(name): encode(value) for name, value in settings if name not in _ONLY_AT_START}
    return startup_only, intern_settings(others)
