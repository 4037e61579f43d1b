"""A login's business with the servers: what they demand, and whether they would let this client in."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

import gevent

from greenpool.auth.credentials import Credentials
from greenpool.auth.server import NeedsPassword
from greenpool.config.databases import ANY, CONSOLE
from greenpool.errors import PgError
from greenpool.ipc.write_times import database_slot
from greenpool.pool.baseline import Superseded
from greenpool.pool.borrower import Borrower
from greenpool.pool.connect import NodeDown, PoolKey
from greenpool.pool.internal_query import InternalQuery, Rows, ServerLost
from greenpool.pool.login_cache import GOOD_FOR, AcceptedLogin
from greenpool.pool.login_queries import read_login_fingerprint
from greenpool.pool.pool import SECOND, Pool
from greenpool.pool.replay import apply_settings
from greenpool.pool.server import Server
from greenpool.pool.session_settings import DEFAULTS, SessionSettings
from greenpool.pool.share import NO_GROUP
from greenpool.pool.target import Target
from greenpool.session import holders
from greenpool.session.context import WorkerContext
from greenpool.session.identity import Identity, StartupOnly
from greenpool.session.timeouts import waited_too_long

_GRACE = 0.1  # seconds that a login waits for a busy pool, and then again for a connection of its own
_ADMIN_GRACE = SECOND  # an administrator waits longer, since a login that is not checked gets no admin rights
_SHARED_FOR = SECOND // 50
_REFUSALS = ("28", "3D", "42501", "55")  # of the user or the database, rather than of a setting

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class LoginResult:
    """A server's answer to a login."""

    accepted: AcceptedLogin
    reported: Mapping[bytes, bytes] | None = None  # under the client's start-up settings; None if they are untried
    current: bool = True  # otherwise no server could be asked, and `accepted` is from an earlier login
    may_administer: bool = True  # whether that answer may make the client an administrator


class _Busy(Exception):
    """No connection came free in time."""


class _Changed(Exception):
    """The server would not judge a login as it judged the last one."""


class ServerCheck:
    """The servers, as one login sees them. `check` raises when it is no longer worth waiting for them."""

    def __init__(
        self,
        context: WorkerContext,
        target: Target,
        startup_only: StartupOnly,
        application: str,
        check: Callable[[], None],
    ) -> None:
        self._context, self._startup_only = context, startup_only
        self._turn_to(target)
        self._application = application
        self._check = check
        self.since = context.clock.now()
        self.group = NO_GROUP  # in whose turn it gets a connection
        self.for_console = False  # the client wants only admin commands
        self.identity: Identity | None = None  # so that SHOW ACTIVITY can list the client while it waits

    def _turn_to(self, target: Target) -> None:
        self.target, self._cluster = target, self._context.cluster_of(target)
        self._login_cache = self._cluster.pools.login_cache
        self._name = PoolKey(0, target, self._startup_only)

    def _follow_entry(self) -> None:
        """The entry may have changed while the login waited, or another of its hosts may be up."""
        clusters, target = self._context.clusters, self.target
        if not self.for_console and clusters.is_outdated(target, target.user):
            self._turn_to(clusters.resolve(target.alias, target.user)._replace(user=target.user))

    def asks(self) -> str:
        known = self._login_cache.newest(self._name)
        if known is not None and (known.asked == "trust" or self._is_recent(known.confirmed, GOOD_FOR)):
            return known.asked
        try:
            return self.verify(Credentials(), None).accepted.asked
        except NeedsPassword as demand:
            return demand.asked

    def verify(self, credentials: Credentials, session_settings: SessionSettings | None) -> LoginResult:
        """Raises the server's refusal. Without session settings, the client has yet to say who it is."""
        if session_settings is not None and (recent := self._within_interval(credentials, session_settings)):
            return recent
        return self._on_any_node(lambda key: self._verify(key, credentials, session_settings), credentials)

    def _is_recent(self, when: int, span: float) -> bool:
        return when > max(self._context.logins_changed, self.since - span)

    def _within_interval(self, credentials: Credentials, session_settings: SessionSettings) -> LoginResult | None:
        interval = self._context.settings.login_check_interval * SECOND
        known = self._login_cache.newest(self._name) if interval else None
        if known is None or known.under is None or known.under[0] is not session_settings:
            return None
        stands = self._is_recent(known.confirmed, interval) and self._covers(known, credentials)
        return LoginResult(known, known.under[1]) if stands else None

    def _covers(self, known: AcceptedLogin, credentials: Credentials | None) -> bool:
        """Whether an unchanged login fingerprint is enough to know that the server would take these credentials.

        No ordinary user can read a password, so one that was changed shows only in a new login.
        """
        if known.outdated or known.refused or known.logged_in <= self._context.logins_changed:
            return False
        span = max(GOOD_FOR, self._context.settings.login_check_interval * SECOND)
        if credentials is None or known.asked == "trust":
            return known.settled or self._is_recent(known.logged_in, span)
        proved = known.proofs.get(self._login_cache.proof(credentials), 0)
        return credentials.checked and not credentials.must_verify and self._is_recent(proved, span)

    def _verify(self, key: PoolKey, credentials: Credentials, session_settings: SessionSettings | None) -> LoginResult:
        try:
            while True:
                known = self._login_cache.get(key)
                if known is not None and self._covers(known, None if session_settings is None else credentials):
                    with suppress(_Changed, Superseded):
                        return self._confirm(key, known, credentials, session_settings)
                if result := self._log_in(key, credentials, session_settings):
                    return result
        except PgError as error:
            known = self._login_cache.get(key)
            expected = known is not None and known.asked != "trust" and session_settings is None
            if known and error.sqlstate.startswith(_REFUSALS) and not (expected or credentials.must_verify):
                known.refused = error.severity != "ERROR" or known.refused
            raise

    def _confirm(
        self, key: PoolKey, known: AcceptedLogin, credentials: Credentials, session_settings: SessionSettings | None
    ) -> LoginResult:
        """Ask a pooled connection whether anything has changed."""
        pool = self._cluster.pools.get(PoolKey(key.node, key.target, key.startup_only, known.baseline))
        borrower = self._borrower(credentials, session_settings)
        try:
            server = self._borrow(pool, borrower, patient=False)
        except _Busy:
            if session_settings is None or self._is_recent(known.confirmed, GOOD_FOR):
                return LoginResult(known)
            raise _Changed from None
        assert server is not None
        with _holding(borrower, server):
            asked = self._context.clock.now()
            # A question that was asked for another client, a moment ago and after this one came, answers for both.
            shared = known.confirmed > max(self.since, asked - _SHARED_FOR)
            if known.fingerprint and known.logged_in < self.since and not shared:
                if (present := read_login_fingerprint(server)) != known.fingerprint:
                    known.outdated |= bool(present)
                    raise _Changed
                known.confirmed = asked
            return self._try_settings(known, borrower, server, session_settings)

    def _log_in(
        self, key: PoolKey, credentials: Credentials, session_settings: SessionSettings | None
    ) -> LoginResult | None:
        """On a new connection. None if another client's login has just answered for this one."""
        pool, borrower = self._cluster.pools.get(key), self._borrower(credentials, session_settings)
        borrower.despite_pause = pool.paused and (credentials.must_verify or self._may_administer())
        # An operator who has set max_db_connections must be able to look into the pools that have reached it.
        limited = bool(pool.options.max_db_connections or pool.options.max_user_connections)
        grace = _ADMIN_GRACE if not limited and self._may_administer() else 0
        try:
            server = self._borrow(pool, borrower, patient=credentials.must_verify, grace=grace)
        except _Busy:
            if earlier := self._earlier_login(key, may_administer=limited and pool.refusal is None):
                return earlier
            borrower.despite_pause = True
            server = self._borrow(pool, borrower, patient=True)
        if server is None:
            return None
        with _holding(borrower, server):
            accepted = self._login_cache.get(key)
            if accepted is None or accepted.baseline != server.login.baseline:  # a later login has overtaken this one
                return None
            return self._try_settings(accepted, borrower, server, session_settings)

    def _may_administer(self) -> bool:
        """Such a client can act during a PAUSE, so an old password must not do for it."""
        known = self._login_cache.of_user(self.target.user)
        superuser = known is not None and known.reported.get(b"is_superuser") == b"on"
        return superuser or self.for_console or self.target.user in self._context.settings.admin_users

    def _try_settings(
        self, known: AcceptedLogin, borrower: Borrower, server: Server, session_settings: SessionSettings | None
    ) -> LoginResult:
        credentials = borrower.credentials
        if session_settings is None:
            return LoginResult(known)
        if server.guarded and not credentials.checked and not credentials.must_verify:
            raise NeedsPassword(self.target.user, server.login.asked)
        server = apply_settings(server, known.starting_with(session_settings), credentials, borrower.id, borrower.id)
        if self._context.settings.login_check_interval:
            known.under = session_settings, dict(server.reported)
        return LoginResult(known, server.reported)

    def _earlier_login(self, key: PoolKey, may_administer: bool = False) -> LoginResult | None:
        """What this worker or another heard at an earlier login of this user."""
        known = self._login_cache.find_anywhere(key)
        if known is None and self.for_console and self._login_cache.get(key) is None:
            known = self._login_cache.of_user(key.target.user)
        return None if known is None else LoginResult(known, current=False, may_administer=may_administer)

    def connect_alone(self, credentials: Credentials, startup: Mapping[str, str]) -> tuple[AcceptedLogin, Server]:
        """A new connection to the primary, made with the client's own parameters. The caller must release it."""

        def connect(key: PoolKey) -> tuple[AcceptedLogin, Server]:
            if key.node != self._cluster.view.primary:
                raise NodeDown("it is a standby, and the database has a login trigger")
            for _ in range(3):
                borrower = self._borrower(credentials, None)
                borrower.startup = startup
                server = self._borrow(self._cluster.pools.get(key), borrower, patient=True)
                assert server is not None
                known = self._login_cache.get(key)
                if known is not None and known.fingerprint == server.login.fingerprint:
                    return known, server
                server.pool.release(server)
                self._log_in(key, credentials, None)
            raise NodeDown("the role or the database keeps changing")

        return self._on_any_node(connect, None)

    def query_as(self, user: str, database: str, credentials: Credentials, sql: str, params: Sequence[str]) -> Rows:
        """`database` is the entry that auth_dbname names, or else a database beside the client's."""
        context, alias = self._context, self.target.alias
        if database not in (CONSOLE, alias) and self._is_auth_entry(database):
            other = ServerCheck(context, context.resolve(database, user), (), "", self._check)
            return other.query_as(user, database, credentials, sql, params)

        def ask(key: PoolKey) -> Rows:
            known, server = self._login_cache.get(key), None
            while server is None:
                borrower = self._borrower(credentials, None)
                borrower.despite_pause, borrower.group = True, NO_GROUP  # the client's class must not hold it up
                pooled = known is not None and not self._cluster.pools.is_paused(key.target.alias)
                pool = self._cluster.pools.get(key._replace(baseline=known.baseline if known and pooled else None))
                try:
                    server, known = self._borrow(pool, borrower, patient=True), self._login_cache.get(key)
                except (Superseded, _Busy):
                    known = None
            with _holding(borrower, server):
                server = apply_settings(server, server.login.connect_settings, credentials, borrower.id, borrower.id)
                rows = InternalQuery(server).execute_kept(sql, params, binary=False).sync().rows()
            if not rows and key.node != self._cluster.view.primary:
                raise PgError("28000", "the standby does not know the user")
            return rows

        def ask_as_user(key: PoolKey) -> Rows:
            target = key.target._replace(user=user)
            if database not in (CONSOLE, alias):
                target = target._replace(dbname=database, alias=database)
            return ask(PoolKey(key.node, target))

        return self._on_any_node(ask_as_user, None)

    def _is_auth_entry(self, database: str) -> bool:
        """As in PgBouncer, the entry * of a pgbouncer.ini stands for any name here too."""
        config = self._context.config.for_login(CONSOLE if self.for_console else self.target.alias)
        has_entry = database in config.databases or (config.settings.ini is not None and ANY in config.databases)
        return has_entry and database == config.settings.auth_database

    def _on_any_node(self, work: Callable[[PoolKey], T], credentials: Credentials | None) -> T:
        """Do some work on the first node that answers. With `credentials` it is a login, which may do without one."""
        context = self._context
        while True:
            self._follow_entry()
            name, trouble = self._name, ""
            for node in self._nodes():
                try:
                    return work(PoolKey(node, name.target, name.startup_only))
                except (NodeDown, ServerLost) as error:
                    trouble = f"node {node} cannot be used: {error or 'it closed the connection'}"
                except PgError as error:
                    # A standby may be behind, so its no is not the last word; but a demand for a password stands.
                    if node == self._cluster.view.primary or isinstance(error, NeedsPassword):
                        raise
                    trouble = f"node {node} says: {error}"
            self._cluster.pools.doubt(self._cluster.view)
            if credentials is not None and not credentials.must_verify and (earlier := self._earlier_login(name)):
                return earlier  # type: ignore[return-value]
            if context.clock.now() - self.since > context.settings.failover_wait_timeout * SECOND:
                raise self._cluster.no_primary(trouble)
            gevent.sleep(_GRACE)
            self._check()

    def _nodes(self) -> list[int]:
        cluster, target = self._cluster, self.target
        cluster.catch_up()
        view, settings = cluster.view, cluster.settings
        nodes = [node.id for node in view.nodes if node.usable]
        if len(nodes) > 1:
            first = None
            if settings.relcache_query_target == "load_balance_node":
                first = cluster.standby_for(cluster.draw(target.user, target.dbname, self._application))
                if first is not None and not cluster.has_catalog(first, database_slot(target.dbname)):
                    first = None
            nodes.sort(key=lambda node: (node != first, node != view.primary))
        return nodes

    def _borrower(self, credentials: Credentials, session_settings: SessionSettings | None) -> Borrower:
        borrower = Borrower(credentials, session_settings or DEFAULTS, self._context.token())
        borrower.group = self.group
        return borrower

    def _borrow(self, pool: Pool, borrower: Borrower, *, patient: bool, grace: int = 0) -> Server | None:
        """Raises _Busy unless it is `patient`, which waits out a PAUSE only in the login pool. That may give None."""
        server = pool.take(borrower)
        if server is not None:
            return server
        pool.enqueue(borrower)
        if self.identity is not None:
            self._context.waiting_logins[borrower] = self.identity, self._application, pool
        limit, began = pool.options.query_wait_timeout, self._context.clock.now()
        try:
            while True:
                borrower.result.wait(0 if pool.is_halted() and not (patient or pool.opening) else _GRACE)
                if borrower.result.ready():
                    return borrower.result.get()
                waited = self._context.clock.now() - began
                if not pool.opening and waited >= grace and (not patient or (pool.paused and pool.key.baseline)):
                    raise _Busy
                if limit and waited > max(limit * SECOND, grace):
                    holders.log_for_login(self._context, pool)
                    raise waited_too_long(pool, limit)
                self._check()
        except BaseException:
            borrower.give_up(pool)
            raise
        finally:
            self._context.waiting_logins.pop(borrower, None)


@contextmanager
def _holding(borrower: Borrower, server: Server) -> Iterator[None]:
    """Gives the connection back, or whichever has replaced it."""
    pool, reusable = server.pool, False
    try:
        yield
        reusable = True
    except (PgError, _Changed):
        reusable = True
        raise
    finally:
        if (held := pool.held_by(borrower, server)) is not None:
            pool.release(held) if reusable else pool.retire(held, busy=True)
