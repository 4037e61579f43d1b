"""A login's business with the servers: what they demand, and whether they would let this client in."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import gevent

from greenpool.auth.credentials import Credentials
from greenpool.auth.server import NeedsPassword
from greenpool.errors import PgError
from greenpool.ipc.bus import BusError
from greenpool.ipc.clock import database_slot
from greenpool.pool.dial import NodeDown, PoolKey, standing
from greenpool.pool.hidden import Rows, Script, ServerLost
from greenpool.pool.pool import SECOND, Borrower, Pool
from greenpool.pool.profile import DEFAULTS, Profile
from greenpool.pool.replay import conform
from greenpool.pool.server import Server
from greenpool.routing.draw import draw, standby_for

if TYPE_CHECKING:
    from greenpool.session.host import Host

_GRACE = 0.1  # seconds that a login waits for a busy pool before it makes do with what an earlier login learnt
_BELIEVED_FOR = 5 * SECOND  # that a server wants a password; trust is checked at every login anyway
_MAX_GREETINGS = 4096

T = TypeVar("T")
Fixed = tuple[tuple[str, str], ...]


@dataclass(slots=True)
class Greeting:
    """What a server last said to this user."""

    asked: str
    reported: dict[bytes, bytes]
    isolation: str
    when: int
    defaults: tuple[bytes, ...]
    under: tuple[Profile, dict[bytes, bytes]] | None = None  # start-up settings, and what it reported with them


class Unavailable(Exception):
    """No connection is to be had just now. It carries what is known from earlier logins."""

    def __init__(self, greeting: Greeting) -> None:
        self.greeting = greeting


def no_primary(host: "Host", trouble: str) -> PgError:
    if not host.clock.serving_now():
        trouble = "this member is out of touch with a majority of the cluster, and may not serve"
    message = f"no primary could be reached within failover_wait_timeout ({host.settings.failover_wait_timeout:g} s)"
    return PgError(
        "57P03", message, host.view.problem or trouble, "Try again. SHOW POOL_NODES gives the nodes' states."
    )


def waited_too_long(pool: Pool, seconds: float) -> PgError:
    message = f'no connection to "{pool.key.database}" came free within query_wait_timeout ({seconds:g} s)'
    if pool.paused:
        return PgError("53300", message, "The database is paused.", "An administrator can run RESUME.")
    name, limit = pool.limit_reached()
    hint = f"Look for pinned clients and ones idle in a transaction with SHOW CLIENTS, or raise {name}."
    return PgError(
        "53300", message, f"All {limit} connections that {name} allows on node {pool.node} are in use.", hint
    )


def vet(host: "Host", server: Server, credentials: Credentials, since: int) -> Server:
    """Raises the server's refusal if it would not let this user in now. The connection may be exchanged for a new one.

    One that was opened after `since` has just passed the server's own checks.
    """
    if not credentials.must_verify:
        if since and server.connected > since:
            return server
        present = standing(server)
        if present and present == server.login.standing and server.connected > host.logins_changed:
            return server
    old, pool = server.login, server.pool
    fresh: Server = pool.replace(server, credentials)
    if fresh.login.standing != old.standing:  # so that no later session meets the old defaults
        host.bus.broadcast("renew", pool.key.user, pool.key.database, fresh.connected)
    return fresh


class Servers:
    """The servers, as one login sees them."""

    def __init__(self, host: "Host", user: str, database: str, fixed: Fixed, application: str) -> None:
        self._host = host
        self._name = user, database, fixed
        self._application = application
        self.since = host.clock.now()

    def asks(self) -> str:
        known = self._host.greetings.get(self._name)
        if known is not None and (known.asked == "trust" or self.since - known.when < _BELIEVED_FOR):
            return known.asked
        try:
            return self.greet(Credentials(), None)[0].asked
        except NeedsPassword as demand:
            return demand.asked
        except Unavailable as busy:
            return busy.greeting.asked

    def greet(self, credentials: Credentials, profile: Profile | None) -> tuple[Greeting, dict[bytes, bytes]]:
        """Also gives what a server reports under these start-up settings. Raises Unavailable, or the refusal."""
        host = self._host
        if profile is not None and (recent := self._recent(credentials, profile)):
            return recent

        def work(borrower: Borrower, server: Server) -> tuple[Greeting, dict[bytes, bytes]]:
            if server.guarded and not credentials.checked and not credentials.must_verify and profile is not None:
                raise NeedsPassword(self._name[0], server.login.asked)
            server = vet(host, server, credentials, self.since)
            if profile is not None:
                server = conform(server, profile, credentials, borrower.id, borrower.id)
            login = server.login
            greeting = Greeting(login.asked, login.reported, login.isolation, host.clock.now(), login.defaults)
            return greeting, server.reported

        try:
            greeting, reported = self._visit(self._name, credentials, profile or DEFAULTS, work, patient=False)
        except PgError as error:
            if error.sqlstate[:2] in ("28", "3D", "55") and not credentials.must_verify:
                host.greetings.pop(self._name, None)
            raise
        if host.settings.login_check_interval and profile is not None:
            greeting.under = profile, dict(reported)
        host.greetings[self._name] = greeting
        host.greetings.move_to_end(self._name)
        if len(host.greetings) > _MAX_GREETINGS:
            host.greetings.popitem(last=False)
        return greeting, reported

    def _recent(self, credentials: Credentials, profile: Profile) -> tuple[Greeting, dict[bytes, bytes]] | None:
        host = self._host
        known = host.greetings.get(self._name) if host.settings.login_check_interval else None
        if known is None or known.under is None or known.under[0] is not profile or credentials.must_verify:
            return None
        stands = host.logins_changed < known.when > self.since - host.settings.login_check_interval * SECOND
        return (known, known.under[1]) if stands and (credentials.checked or known.asked == "trust") else None

    def query_as(self, user: str, database: str, credentials: Credentials, sql: str, params: Sequence[str]) -> Rows:
        def work(borrower: Borrower, server: Server) -> Rows:
            server = conform(server, DEFAULTS, credentials, borrower.id, borrower.id)
            rows = Script(server).execute_kept(sql, params, binary=False).sync().rows()
            if not rows and server.pool.node != self._host.view.primary:
                raise PgError("28000", "the standby does not know the user")
            return rows

        database = self._name[1] if database == "pgbouncer" else database
        return self._visit((user, database, ()), credentials, DEFAULTS, work, patient=True)

    def _visit(
        self,
        name: tuple[str, str, Fixed],
        credentials: Credentials,
        profile: Profile,
        work: Callable[[Borrower, Server], T],
        *,
        patient: bool,
    ) -> T:
        """Do some work on the first node that answers. Only a `patient` visitor cannot make do without."""
        host, patient = self._host, patient or credentials.must_verify
        while True:
            trouble = ""
            for node in self._nodes():
                pool = host.pools.get(PoolKey(node, *name))
                borrower = Borrower(credentials, profile, host.token())
                try:
                    return _use(pool, borrower, self._borrow(pool, borrower, patient), work)
                except (NodeDown, ServerLost) as error:
                    trouble = f"node {node} cannot be used: {error or 'it closed the connection'}"
                except PgError as error:
                    # A standby may be behind, so its no is not the last word; but a demand for a password stands.
                    if node == host.view.primary or isinstance(error, NeedsPassword):
                        raise
                    trouble = f"node {node} says: {error}"
            host.pools.doubt(host.view)
            if not patient:
                self._make_do()
            if host.clock.now() - self.since > host.settings.failover_wait_timeout * SECOND:
                raise no_primary(host, trouble)
            gevent.sleep(_GRACE)

    def _nodes(self) -> list[int]:
        host, (user, database, _) = self._host, self._name
        host.catch_up()
        view, settings = host.view, host.settings
        nodes = [node.id for node in view.nodes if node.usable]
        if len(nodes) > 1:
            first = None
            if settings.relcache_query_target == "load_balance_node":
                first = standby_for(view, settings, draw(view, settings, user, database, self._application))
                if first is not None and not host.has_catalog(first, database_slot(database)):
                    first = None
            nodes.sort(key=lambda node: (node != first, node != view.primary))
        return nodes

    def _borrow(self, pool: Pool, borrower: Borrower, patient: bool) -> Server:
        server = pool.take(borrower)
        if server is not None:
            return server
        pool.enqueue(borrower)
        limit, began = self._host.settings.query_wait_timeout, self._host.clock.now()
        try:
            while True:
                borrower.result.wait(0 if pool.paused and not patient else _GRACE)
                if not borrower.result.ready() and not patient and not pool.opening:
                    self._make_do()
                if borrower.result.ready():
                    return borrower.result.get()  # type: ignore[return-value]
                if limit and self._host.clock.now() - began > limit * SECOND:
                    raise waited_too_long(pool, limit)
                if pool.paused:
                    gevent.sleep(_GRACE)
        except BaseException:
            borrower.give_up(pool)
            raise

    def _make_do(self) -> None:
        """Raise Unavailable if this worker or another has greeted this user before."""
        known = self._host.greetings.get(self._name)
        if known is None:
            with suppress(BusError):
                known = next(filter(None, self._host.bus.gather("greeting", self._name, timeout=1)), None)
        if known is not None:
            self._host.greetings[self._name] = known
            raise Unavailable(known)


def _use(pool: Pool, borrower: Borrower, server: Server, work: Callable[[Borrower, Server], T]) -> T:
    reusable = False
    try:
        result = work(borrower, server)
        reusable = True
        return result
    except PgError:
        reusable = True
        raise
    finally:
        if (held := pool.held_by(borrower, server)) is not None:
            pool.release(held) if reusable else pool.retire(held, busy=True)
