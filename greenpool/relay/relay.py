"""The compiled half of a session: its parts, and the few steps that involve several of them.

The relay runs in gevent's hub and never blocks. For work that may wait it *parks*: it stops at the message in hand, a
greenlet does the work, and the relay then starts again at the same message. Except when a connection is lost, it parks
only while no reply is owed, so the greenlet may talk to the server freely.
"""

from collections.abc import Callable
from typing import Any

import gevent

from greenpool.ipc.counters import DATABASE_COUNTERS
from greenpool.ipc.statement_table import StatementOwner
from greenpool.native.atomic_array import AtomicArray
from greenpool.pool.login_cache import AcceptedLogin
from greenpool.pool.queue import Waiter
from greenpool.pool.server import Server
from greenpool.querycache.cache import QueryCache
from greenpool.relay.context import RelayCluster, RelayContext
from greenpool.relay.hooks import Hooks
from greenpool.relay.parts.cache_client import CacheClient
from greenpool.relay.parts.cache_writes import CacheWrites
from greenpool.relay.parts.calls import Calls
from greenpool.relay.parts.decisions import KnownDecisions
from greenpool.relay.parts.permit import Permit
from greenpool.relay.parts.pipeline import Pipeline
from greenpool.relay.parts.prepared import PreparedStatements
from greenpool.relay.parts.read_retry import ReadRetry
from greenpool.relay.parts.read_tally import ReadTally
from greenpool.relay.parts.server_slot import ServerSlot
from greenpool.relay.parts.timer import RequestTimer
from greenpool.routing.routes import Routes
from greenpool.routing.transaction import Transaction
from greenpool.sql.statement_shape import StatementShape
from greenpool.transport.channel import Channel
from greenpool.wire.frontend import FLUSH

_FLUSH = FLUSH
_WAIT_TIME = DATABASE_COUNTERS.index("wait_time")


class Relay(Waiter):
    def __init__(
        self,
        context: RelayContext,
        cluster: RelayCluster,
        hooks: Hooks[Any],
        client: Channel,
        stats: AtomicArray,
        database: int,
        session_mode: bool,
    ) -> None:
        Waiter.__init__(self)
        self.context, self.cluster, self.hooks, self.client, self.stats = context, cluster, hooks, client, stats
        self.session: Any = None  # only passed to the hooks
        self.listener: Any = None  # unless the session shares a connection for LISTEN; only tested here
        self.id = context.token()

        self.pipeline = Pipeline()
        self.transaction = Transaction()
        self.prepared = PreparedStatements()
        self.slot = ServerSlot(stats, session_mode, self.id)
        self.retry = ReadRetry()
        self.reads = ReadTally()
        self.routes = Routes(database)
        self.decisions = KnownDecisions(context.shaper)
        self.timer = RequestTimer(stats, context.clock.now())
        self.cache: CacheClient | None = None
        self.permit: Permit | None = None  # during a request that is under a rate or a limit
        self.calls: Calls | None = None  # during a transaction
        self.owner: StatementOwner  # whom its statements are counted for
        self.shape: StatementShape | None = None  # of the statement in hand, or else of the last

        self.parked = self.closed = self.tracing = False
        self.diverted = False  # the session is to end, or to go to another worker, before its next transaction
        self.authenticated = False  # the client proved who it is
        self.unverified = False  # no server was at hand to confirm the login
        self.defaults: tuple[bytes, ...] = ()  # the role's and the database's, as the last server had them

    def use_cache(self, cache: QueryCache, resume: Callable[[], object]) -> None:
        write_times, database = self.cluster.write_times, self.routes.database
        writes = CacheWrites(cache, write_times, self.transaction, database, self.context.index, resume)
        self.cache = CacheClient(cache, write_times, self.context.shaper, database, writes, resume)

    def relocate(self, cluster: RelayCluster, database: int) -> None:
        """Forget all that was known of the last database's server."""
        self.cluster, self.unverified = cluster, True
        self.routes.start_over(database)
        self.decisions.forget_one_offs()
        self.take_defaults(())

    def resume(self) -> int:
        """Run again, in this turn of the loop or the next."""
        assert self.actor is not None
        return self.context.loop.schedule(self.actor)

    def park(self, work: Callable[..., None], *arguments: Any) -> None:
        """Stop until `work(session, *arguments)` has run."""
        self.parked = self.context.loop.yield_soon = True
        gevent.spawn_raw(self.hooks.run_work, self.session, work, arguments)

    # The pool's answers to a wait

    def granted(self, server: Server) -> int:
        waited = self.context.clock.now() - self.since
        self.stats.tally(_WAIT_TIME, waited)
        self.owner.add_wait(waited)
        self.slot.attach(server, self)
        self.slot.set_just_granted(True)
        if self.parked:
            self.hooks.wake(self.session)
        return self.resume()

    def refused(self, error: Exception) -> None:
        self.hooks.refused(self.session, error)

    def logged_in(self, accepted: AcceptedLogin) -> None:
        self.hooks.logged_in(self.session, accepted)

    # The server

    def notified(self, server: Server, message: bytes) -> None:
        """A notification has come among the replies to a query of our own."""
        if server is self.slot.server and not self.closed:
            self.hooks.notification(self.session, message)

    def settle(self) -> bool:
        """Whether every reply is in. If not, the server is made to send them."""
        if not self.pipeline.owed:
            return True
        if self.pipeline.needs_flush() and self.slot.server is not None:
            self.slot.server.write(_FLUSH)
            self.pipeline.sent_flush()
        return False

    def server_matches(self) -> bool:
        """Whether the connection is in the session's state, and holds nothing of another's."""
        server = self.slot.server
        if server is None or server.session_settings is not self.session_settings or self.unverified:
            return False
        if server.private_to not in (0, self.slot.token) or (server.guarded and not self.authenticated):
            return False
        return (server.ran_by == 0 and server.generation >= self.decisions.table.generation) or self.may_reuse(server)

    def may_reuse(self, server: Server) -> bool:
        """Whether nothing can be left of what other sessions have run there."""
        if self.slot.pinned or server.used_by == 0 or server.used_by == self.id:
            return True
        if self.slot.session_mode and server.last_user == self.id:  # it was reset then, and now holds our own state
            return True
        return server.generation >= self.decisions.table.generation and server.ran_by in (0, self.id)

    def take_defaults(self, defaults: tuple[bytes, ...]) -> None:
        """A role's or a database's default settings may change while a session goes from one connection to the next."""
        self.defaults = defaults
        self.routes.invalidate()
        if self.cache is not None:
            self.cache.forget_identity()

    # The client

    def say(self, data: bytes) -> int:
        """Add a message of our own to the reply."""
        return self.client.write(data) if self.retry.messages is None else self.retry.withheld.append(data)

    def release_reply(self) -> int:
        """Let the client see the reply, which ends the chance of a second try."""
        self.prepared.drop_checkpoint()
        return self.client.touch() if self.retry.release(self.client.outbox) else 0

    # The transaction

    def stamp(self) -> int:
        """Record that the transaction's writes may have been committed by now."""
        if not self.context.stamps_tables:  # an online restart may have brought workers that do want to know
            self.transaction.assume_any_table()
        if self.cache is not None:
            return self.cache.writes.stamp()
        return self.transaction.stamp(self.cluster.write_times, self.routes.database, self.context.index)

    def end_permit(self) -> None:
        permit, self.permit = self.permit, None
        if permit is not None:
            permit.end()

    def end_transaction(self) -> int:
        if self.cache is not None:
            self.cache.end_transaction()
        if self.prepared.portals:
            self.prepared.close_portals()
        if self.transaction.end():
            self.hooks.end_transaction(self.session)
        return 0
