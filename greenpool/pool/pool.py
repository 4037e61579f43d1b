"""One worker's part of the pool for a node, user and database: how it grows and shrinks."""

import hashlib
import logging
from collections.abc import Mapping

import gevent

from greenpool.auth.credentials import Credentials, stored_credentials
from greenpool.errors import PgError
from greenpool.ipc import budget
from greenpool.ipc.budget import Account, Claim
from greenpool.ipc.bus import BusError
from greenpool.ipc.view import NodeView
from greenpool.pool.borrower import Borrower
from greenpool.pool.connect import Demoted, NodeDown, PoolKey, SettingsDiffer, cancel, disconnect, open_connection
from greenpool.pool.context import PoolContext
from greenpool.pool.gate import ClassGate
from greenpool.pool.limits import (
    SERVER_LIMITS,
    TOO_MANY_CONNECTIONS,
    LimitReached,
    class_rules,
    less_read_index,
    limit_behind,
    pool_size,
    set_limits,
    spread_lifetime,
)
from greenpool.pool.queue import KEEP_FOR, PoolQueue, Waiter
from greenpool.pool.server import Server
from greenpool.pool.session_settings import DEFAULTS
from greenpool.pool.share_table import ShareTable
from greenpool.pool.standby_check import check_position
from greenpool.wire.backend import last_sqlstates, means_shutdown

log = logging.getLogger(__name__)

SECOND = 1_000_000_000
_OPENING_AT_ONCE = 16
_RETRY_WHEN_STARVED = SECOND // 2  # after a refusal that leaves waiters with no connection to wait for
_REFILL_AFTER = SECOND  # when connections were closed on purpose, as for DROP DATABASE
_WARN_EVERY = 10 * SECOND
_WRONG_PASSWORD = "28P01"
_ALIGN_HINT = "Give the setting the same value on the primary and the standby, and reload both."
_TEMPLATES = ("template0", "template1")  # CREATE DATABASE fails while anyone is connected to its template


class Pool(PoolQueue):
    def __init__(self, context: PoolContext, key: PoolKey) -> None:
        shared = context.shared
        # An entry's limits hold for each node of a cluster, but for all together of the hosts that take turns.
        database = key.node, key.target.alias
        quota = *database, key.target.dbname, key.target.user, key.startup_only
        numbers = (_number(shared.key, part) for part in (database, key.target.user, quota, key))
        account = Account(shared.first_node + key.node, *numbers)
        counters = shared.counters.node_row(context.index, key.node)
        super().__init__(account, shared.budget, ShareTable(shared, account), shared.clock, counters, context.index)
        self.context = context
        self.key = key
        self.mode = "session"
        self.opening: dict[gevent.Greenlet[..., None], Waiter] = {}
        self.awaiting_check: list[Server] | None = None  # None unless a check of versions is under way
        self.closing = 0
        self.blocked = 0  # the limit that last kept it from growing
        self.refusal: LimitReached | None = None  # the server's last, until it takes a connection again
        self.settings_differ = False  # the last connection could not be given the primary's settings
        self._outdated: Credentials | None = None  # the server no longer takes these
        self._lifetime = 0.0
        self._on_standby: bool | None = None
        self._watching_kept = False
        self._refill_at = 0  # a failure to reach min_pool_size is not repeated before this
        self.configure()

    def configure(self) -> None:
        config, target = self.context.config, self.key.target
        options = self.options = config.pool_options(target.alias, target.user)
        self.mode = options.mode
        self.size = pool_size(config.settings, options)
        set_limits(self.account, config.settings, options)
        self.count_under_user()
        self._follow_classes()
        lifetime = 0 if target.dbname in _TEMPLATES else options.server_lifetime
        if lifetime != self._lifetime:
            self._lifetime = lifetime
            for server in self.servers:
                self._set_expiry(server)
        self.paused = self.context.is_paused(self.key.target.alias)
        self.stale_before = max(self.stale_before, self.context.stale_before)

    def _follow_classes(self) -> None:
        config = self.context.config
        if self.shares.configure(config.classes, self.clock.now()):
            self.forget_last_share()
            self.regroup()
        rules = class_rules(config, self.key.target, self.options) if self.key.baseline else []
        self.gate = ClassGate(self.budget, self.account, self.size, rules) if rules else None
        for server in self.servers:
            if isinstance(server.client, Waiter):
                self.set_holder(server, server.client)
            elif self.gate is None:
                self.budget.set_holder(server.slot, 0)

    def count_under_user(self) -> None:
        """max_user_connections holds for all primaries together, and for each standby apart.

        With one count for both, session-mode clients could fill it on a standby and then all wait for the primary.
        """
        on_standby, target = self.is_on_standby(), self.key.target
        if on_standby != self._on_standby:
            self._on_standby = on_standby
            self.account.user = _number(self.context.shared.key, (target.user, on_standby and self.account.node + 1))
            for server in self.servers:
                self.budget.set_user(server.slot, self.account.user)

    def is_on_standby(self) -> bool:
        return self.context.shared.view.read().primary not in (None, self.node)

    def _set_expiry(self, server: Server) -> None:
        server.expires = server.connected + int(spread_lifetime(self._lifetime) * SECOND)

    # Growing

    def demand(self) -> None:
        """Open connections for the waiters as far as the budget goes, and queue for the rest."""
        self.context.active.add(self)
        if self.is_halted():
            return
        if self.gate is not None:
            self.gate.size = self.growth_account().pool_limit
        self.serve_from_idle()
        while not self.opens_enough():
            refused = self._refused_limit()
            slot = -1 if refused else self.take_slot()
            if slot < 0:
                self.blocked = self.budget.blocked(self.growth_account(), 1) or refused or budget.BY_POOL
                self.context.budget_queue.join(self)
                return
            self.fill(slot)
        gated = [share.gated for share in self.waiters.shares if share.gated] if self.gate else []
        if self.gate is not None and len(self.waiters) > len(self.opening):
            self.blocked = next((limit for limit in gated if limit != budget.BY_CLASS), budget.BY_POOL)
            self.context.budget_queue.join(self)
        else:
            self.context.budget_queue.leave(self)

    def wake(self, workers: int) -> None:
        self.context.budget_queue.wake(workers)

    def _refused_limit(self) -> int:
        """The server's limit that a new connection is still expected to meet, or 0."""
        refusal = self.refusal
        if refusal is None:
            return 0
        pause = self.context.config.settings.server_login_retry * SECOND
        if self.mode == "session" or all(server.pinned for server in self.servers):
            pause = min(pause, _RETRY_WHEN_STARVED)
        over = self.clock.now() - refusal.when > max(pause, SECOND // 10)
        return 0 if over or self.budget.count(self.account, refusal.limit, False) < refusal.held else refusal.limit

    def opens_enough(self) -> bool:
        """After a refusal one connection is tried at a time."""
        return len(self.opening) >= min(self._wanted(), 1 if self.refusal else _OPENING_AT_ONCE)

    def _wanted(self) -> int:
        """How many of the waiters the classes' rules would let through."""
        if self.gate is None:
            return len(self.waiters)
        room: dict[int, int] = {}
        for share in self.survey():
            room[share.service_class] = max(share.room, room.get(share.service_class, 0))
        return sum(min(most, self.waiters.of_class(number)) for number, most in room.items())

    def has_room(self) -> bool:
        """Whether one more client would get a connection without waiting for another to give it up."""
        return not (self.paused or self.waiters) and bool(
            self.idle or not self.budget.blocked(self._up_to(self.size), 1)
        )

    def has_connections(self) -> bool:
        return bool(self.servers or self.opening)

    def is_halted(self) -> bool:
        """Whether a PAUSE keeps it from opening connections."""
        return self.paused

    def take_slot(self) -> int:
        return self.budget.take(self.worker, self.growth_account())

    def growth_account(self) -> Account:
        """The reserve is only for a client that has waited for reserve_pool_timeout."""
        if self.account.pool_limit > self.size and (waiter := self.next_to_serve()):  # noqa: SIM102
            if self.clock.now() - waiter.since >= self.options.reserve_pool_timeout * SECOND:
                return self.account
        return self._up_to(self.size)

    def _up_to(self, size: int) -> Account:
        account = self.account
        return account if size >= account.pool_limit else account.with_pool_limit(account.quota, size)

    def fill_to_minimum(self, credentials: Credentials) -> None:
        """Begin to open the connections that the pool lacks of min_pool_size, over all workers."""
        now, minimum = self.clock.now(), self.minimum()
        too_soon = now < max(self._refill_at, self.stale_before + _REFILL_AFTER)
        if not minimum or too_soon or self.paused or self.opening:
            return
        while (
            len(self.opening) < _OPENING_AT_ONCE and (slot := self.budget.take(self.worker, self._up_to(minimum))) >= 0
        ):
            nobody = Borrower(credentials, DEFAULTS)
            self.opening[gevent.spawn(self._grow, nobody, slot)] = nobody
            self._refill_at = now + int(self.context.config.settings.server_login_retry * SECOND)
            self.context.active.add(self)

    def minimum(self) -> int:
        wanted = self.options.min_pool_size
        return min(wanted, self.size) if wanted and self._lifetime and not self.is_on_standby() else 0

    def next_to_serve(self) -> Waiter | None:
        busy = set(self.opening.values())
        return next((waiter for waiter in self.waiters if waiter not in busy), None)

    def fill(self, slot: int) -> None:
        """Open a connection in a slot that is already counted under this pool."""
        waiter = self.next_to_serve()
        if waiter is None or self.is_halted():
            self.budget.free(slot)
            return
        greenlet = gevent.spawn(self._grow, waiter, slot)
        self.opening[greenlet] = waiter

    def _grow(self, waiter: Waiter, slot: int) -> None:
        server = None
        try:
            server = self.open_for(waiter, slot)
        except NodeDown as error:
            self.refuse_all(error)
        except gevent.GreenletExit:
            pass  # the node was abandoned; whoever has joined the queue since is refused by the next try
        except PgError as error:
            self._login_failed(waiter, error)
        except Exception as error:
            log.exception("internal error while connecting to node %d", self.node)
            self.refuse(waiter, PgError("XX000", f"internal error while connecting: {error!r}"))
        finally:
            del self.opening[gevent.getcurrent()]  # type: ignore[arg-type]
        if server is not None:
            self.deliver(server, waiter)
        if self.waiters:
            self.demand()

    def open_for(self, waiter: Waiter, slot: int) -> Server:
        return self.open(slot, waiter.credentials)

    def deliver(self, server: Server, first: Waiter) -> None:
        """Put a connection to use that was opened for a waiter, who may have been served or have left meanwhile."""
        self.adopt(server)
        self.release(server, arrived=True)

    def lend(self, server: Server, waiter: Waiter) -> None:
        server.client, server.actor = waiter, waiter.actor
        server.uses += 1
        self.set_holder(server, waiter)
        waiter.granted(server)

    def open(self, slot: int, credentials: Credentials, startup: Mapping[str, str] | None = None) -> Server:
        """The slot is freed if this fails."""
        context, began = self.context, self.clock.now()
        self.settings_differ = False
        try:
            node = context.shared.view.read().node(self.node)
            if node is None or not node.usable:
                raise NodeDown("it is not attached, or does not answer its checks")
            try:
                server = self._connect(node, credentials, startup)
            except SettingsDiffer as error:
                self.settings_differ = True
                self._warn(f"node {self.node} is not read from, since {error}", _ALIGN_HINT)
                raise
            except NodeDown as error:
                context.report(self.node, "demoted" if isinstance(error, Demoted) else "connect", str(error))
                raise
            if self.node != context.shared.view.read().primary:
                logical = context.config.settings.backend_clustering_mode == "logical_replication"
                check_position(server, context.shared.write_times, self.worker, logical)
        except BaseException:
            self.budget.free(slot)
            raise
        self.refusal, self._refill_at = None, 0
        context.note_answer(self.node)
        most = less_read_index(server.login.capacity, context.config.settings, len(context.shared.workers.live()))
        self.budget.set_capacity(self.account.node, most)
        self.drop_misaligned([server])  # the view may have changed meanwhile
        server.slot = slot
        server.connected = server.used = began
        self._set_expiry(server)
        self.budget.record_backend(slot, server.login.pid, server.login.secret)
        return server

    def _connect(self, node: NodeView, credentials: Credentials, startup: Mapping[str, str] | None) -> Server:
        """A session outlives its password if pool_passwd has the new one. A login is judged by its own alone."""
        self.context.await_settings(self.node)
        config, loop = self.context.config, self.context.loop
        stored, values = credentials, self.context.primary_values(self.key)
        if self.key.baseline is not None and credentials.checked:
            found = stored_credentials(config, self.key.target.user)
            stored = found if found.password or found.md5 else credentials
        if credentials != self._outdated or stored == credentials:
            try:
                return open_connection(config, loop, node, credentials, self, startup, values)
            except PgError as error:
                if error.sqlstate != _WRONG_PASSWORD or stored == credentials:
                    raise
        server = open_connection(config, loop, node, stored, self, startup, values)
        if credentials != self._outdated:
            self._outdated = credentials
            log.info('open sessions of user "%s" go on with the new password in pool_passwd', self.key.target.user)
        return server

    def _login_failed(self, waiter: Waiter, error: PgError) -> None:
        """At one of the server's limits the waiter stays, and idle connections that count against it give way."""
        if error.sqlstate == _WRONG_PASSWORD and self.key.baseline is not None and not isinstance(waiter, Borrower):
            hint = "Store the new password in pool_passwd, or have a client log in with it."
            self._warn(f"node {self.node} refuses a connection for an open session: {error}", hint)
        if error.sqlstate != TOO_MANY_CONNECTIONS:
            self.refuse(waiter, error)
            return
        limit, now = limit_behind(error), self.clock.now()
        self.refusal = LimitReached(limit, self.budget.count(self.account, limit, True), now, error.message)
        hint = f"The limit is {SERVER_LIMITS[limit]}."
        self._warn(f"node {self.node} takes no more connections, so clients share those that are open: {error}", hint)
        if self.node != self.context.shared.view.read().primary and not self._will_have_room(limit):
            self.refuse_all(error)  # the primary can serve them

    def _will_have_room(self, limit: int) -> bool:
        shares = self.mode != "session" and self.budget.count(self.account, budget.BY_POOL, True)
        return bool(shares or self.budget.idle_holders(self.account, limit))

    def _warn(self, message: str, hint: str) -> None:
        if self.clock.now() - self.context.warned.get(hint, 0) > _WARN_EVERY:
            self.context.warned[hint] = self.clock.now()
            log.warning(
                "%s", message, extra={"hint": hint, "user": self.key.target.user, "database": self.key.target.dbname}
            )

    def adopt(self, server: Server) -> None:
        self.servers.add(server)
        self.context.active.add(self)
        if len(self.servers) == 1:
            self.begin_turn(server)
            self.context.budget_queue.update(self)

    def set_pinned(self, server: Server, pinned: bool) -> None:
        """A pinned client's connection cannot be shared, so the pool may open another in its place."""
        if pinned != server.pinned and (self.mode != "session" or not pinned):
            server.pinned = pinned
            self.budget.set_quota(server.slot, 0 if pinned else self.account.quota)
            if isinstance(server.client, Waiter):
                self.set_holder(server, server.client)

    def set_aside(self, server: Server) -> None:
        server.client = self
        self.context.check_versions(server)

    def has_primarys_catalog(self) -> bool:
        """A logical replica has one of its own."""
        return self.context.has_physical_standbys or self.node == self.context.shared.view.read().primary

    def replace(self, server: Server, credentials: Credentials) -> Server:
        """Close a connection that the caller holds, and open a new one in its slot."""
        holder, share = server.client, server.share
        self.forget(server)
        if share is not None and self.gate is not None:
            self.budget.set_holder(server.slot, share.service_class)
        try:
            try:
                disconnect(self.context.config, server, busy=False)
            except BaseException:
                server.close()
                self.budget.free(server.slot)
                raise
            fresh = self.open(server.slot, credentials)
            self.adopt(fresh)
        finally:
            self.closing -= 1
        fresh.client, fresh.actor = holder, holder.actor
        fresh.uses, fresh.pinned = 1, server.pinned
        self.set_holder(fresh, holder)
        return fresh

    def held_by(self, waiter: Waiter, first: Server) -> Server | None:
        """The connection that was lent, or what has replaced it."""
        if first in self.servers:
            return first
        return next((server for server in self.servers if server.client is waiter), None)

    # Waiters

    def watch_kept(self) -> None:
        if not self._watching_kept:
            self._watching_kept = True
            gevent.spawn_raw(self._release_kept)

    def _release_kept(self) -> None:
        """Those that their groups have not come back for."""
        try:
            while self.kept:
                left = self.kept[0].used + KEEP_FOR - self.clock.now()
                if left > 0:
                    gevent.sleep(left / SECOND)
                else:
                    server = self.kept.pop(0)
                    server.share.eager = False
                    self.release(server)
        finally:
            self._watching_kept = False

    def refuse(self, waiter: Waiter, error: Exception) -> None:
        if self.withdraw(waiter):
            waiter.refused(error)

    def refuse_all(self, error: Exception) -> None:
        while self.waiters:
            self.refuse(self.waiters.shares[0].queue[0], error)

    # Shrinking

    def retire(self, server: Server, busy: bool = False) -> None:
        """Close a connection; if it is busy, stop what it runs."""
        if self.forget(server):
            gevent.spawn_raw(self.close, server, busy)

    def forget(self, server: Server) -> bool:
        """Returns whether it was still ours. If so, the caller must `close` it."""
        if server not in self.servers:
            return False
        self.servers.remove(server)
        self._take_out(server)
        self.closing += 1
        return True

    def detach(self, server: Server, quota: int) -> None:
        """Give a connection to its holder for good. It keeps its slot, under another quota, until that frees it."""
        self.servers.remove(server)
        self._take_out(server)
        self.budget.set_quota(server.slot, quota)

    def close(self, server: Server, busy: bool, claim: Claim | None = None) -> None:
        try:
            disconnect(self.context.config, server, busy)
        finally:
            self.closing -= 1
            if claim is None:
                self.budget.free(server.slot)
                self.context.budget_queue.look_for_room()
            else:
                self.context.budget_queue.pass_slot(server.slot, claim)

    def hand_over(self, server: Server, claim: Claim) -> None:
        self.forget(server)
        self.context.budget_queue.update(self)
        self.budget.promise(server.slot, self.worker, claim)
        if claim.same_pool and server.tls is None:
            try:
                self.context.bus.cast(claim.worker, "server", self.worker, self.key, server.pack(), fds=[server.fd])
            except BusError:
                gevent.spawn_raw(self.close, server, False)
                return
            self.closing -= 1
            server.close()
        else:  # a TLS session cannot move, and another pool needs another login: only the slot goes
            gevent.spawn_raw(self.close, server, False, claim)

    def _take_out(self, server: Server) -> None:
        server.client = server.actor = None
        self.set_holder(server, None)
        if server in self.kept:
            self.kept.remove(server)
        if server in self.idle:
            self.idle.remove(server)
            self.budget.set_idle(server.slot, False)

    def lost_while_idle(self, server: Server) -> None:
        self.context.report(self.node, "lost", "an idle connection was closed by the server")
        if any(map(means_shutdown, last_sqlstates(server.inbox.peek(0, server.inbox.size)))):
            self.context.report(self.node, "shutdown", "an idle connection was closed by the server")
        self.retire(server)

    def recycle(self) -> None:
        """Close every connection as soon as its holder can let go."""
        self.stale_before = self.clock.now()
        for server in list(self.servers):
            server.close_needed = True
        for server in list(self.idle):
            self.retire(server)

    def drop_misaligned(self, servers: list[Server]) -> None:
        """Close those that lack the primary's present settings, or that would not follow the primary's own reload."""
        if not servers:
            return
        is_primary, values = self.node == self.context.shared.view.read().primary, self.context.primary_values(self.key)
        for server in servers:
            login = server.login
            own = dict((self.key.baseline or login.baseline).defaults)
            aligned = all(login.aligned_to.get(name) == value for name, value in values.items() if name not in own)
            removed = any("." in name and name not in values for name in login.aligned_to)
            if login.imposed if is_primary else removed or not aligned:
                server.close_needed = True
                if server in self.idle:
                    self.retire(server)

    def abandon(self, why: str) -> None:
        """The node is gone. Release everyone who waits on it, even in the middle of a statement."""
        self.recycle()
        for greenlet in self.opening:
            if greenlet.gr_frame is not None:  # one that has not started finds the node down by itself
                greenlet.kill(block=False)
        for server in self.servers:
            server.close()
        self.refuse_all(NodeDown(why))

    def cancel(self, server: Server) -> None:
        """Cancel what a connection runs. It stays with its holder, or with nobody, until the request has landed."""
        login = server.login
        server.cancels += 1
        try:
            if not cancel(self.context.config, login.host, login.port, login.pid, login.secret):
                server.close_needed = True
        finally:
            server.cancels -= 1
            if server.client is None and server in self.servers:
                self.release(server)


def _number(secret: bytes, value: object) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(value).encode(), digest_size=7, key=secret).digest()) + 1
