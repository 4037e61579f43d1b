"""A session's hold on server connections: the one way to acquire, pin and release them."""

from greenpool.ipc.counters import DATABASE_COUNTERS
from greenpool.native.atomic_array import AtomicArray
from greenpool.pool.queue import PoolQueue, Waiter
from greenpool.pool.server import Server

_ASSIGNMENTS = DATABASE_COUNTERS.index("server_assignment_count")


class ServerSlot:
    def __init__(self, stats: AtomicArray, session_mode: bool, token: int) -> None:
        self._stats = stats
        self.session_mode = session_mode
        self.statement_mode = False  # it may not keep a connection for a transaction block
        self.token = token  # marks its private state on servers, and changes when that goes stale on all but one
        self.primary: PoolQueue | None = None  # None while statements for the primary must wait
        self.standby: PoolQueue | None = None  # None if it reads from the primary
        self.server: Server | None = None
        self.spares: list[Server] = []  # session mode: its connections to the other nodes
        self.queued_at: PoolQueue | None = None
        self.just_granted = False  # the connection was got for the message that the relay has stopped at
        self.pinned = False
        self.pin_reason = ""
        self.lasting_pin = ""  # a reason that only DISCARD ALL ends
        self.sequences = 0  # equal to its server's if what currval would say there is its own
        self.holds_sequences = False  # it keeps its server until those values have been saved

    def forbid_transaction_blocks(self) -> None:
        self.statement_mode = True

    def set_primary(self, pool: PoolQueue | None) -> None:
        self.primary = pool

    def set_standby(self, pool: PoolQueue | None) -> None:
        self.standby = pool

    # Acquiring

    def acquire(self, pool: PoolQueue, waiter: Waiter) -> bool:
        """Change to a connection of this pool. If none is at hand, the waiter joins the pool's queue."""
        if self.server is not None:
            if self.server.pool is pool:
                return True
            self.release()
        self.just_granted = self.holds_sequences = False
        if self.spares and self._take_spare(pool):
            return True
        server = pool.take(waiter)
        if server is None:
            self.queued_at = pool
            pool.enqueue(waiter)
            return False
        self.attach(server, waiter)
        return True

    def _take_spare(self, pool: PoolQueue) -> bool:
        for server in self.spares:
            if server.pool is pool and not (server.ended or server.inbox.size or server.close_needed):
                self.spares.remove(server)
                self.server = server
                return True
        return False

    def attach(self, server: Server, waiter: Waiter) -> int:
        self.server, self.queued_at = server, None
        server.client, server.actor = waiter, waiter.actor
        return self._stats.tally(_ASSIGNMENTS, 1)

    def set_just_granted(self, granted: bool) -> int:
        self.just_granted = granted
        return 0

    def leave_queue(self) -> PoolQueue | None:
        pool, self.queued_at = self.queued_at, None
        return pool

    def replace(self, server: Server | None) -> None:
        """The pool has put a new connection in place of this one, or has failed to."""
        self.server = server

    # Releasing

    def release(self) -> int:
        """Let go of a connection that is between transactions. Session mode keeps it for later."""
        server = self.take()
        if server is None:
            return 0
        if self.session_mode and not server.close_needed:
            self.spares.append(server)
            return 0
        pool: PoolQueue = server.pool
        return pool.release(server)

    def discard(self) -> None:
        """Close the connection. The server rolls back what is open on it."""
        server = self.take()
        if server is not None:
            server.pool.retire(server)

    def take(self) -> Server | None:
        """The caller must give the connection back to its pool."""
        server, self.server = self.server, None
        self.just_granted = self.holds_sequences = False
        return server

    def take_spares(self) -> list[Server]:
        spares, self.spares = self.spares, []
        return spares

    def close_lost_spares(self) -> int:
        """An idle connection speaks only to say goodbye."""
        for server in list(self.spares):
            if server.ended or server.inbox.size:
                self.spares.remove(server)
                server.pool.lost_while_idle(server)
        return 0

    def close_stale_spares(self) -> None:
        for server in [server for server in self.spares if server.close_needed]:
            self.spares.remove(server)
            server.pool.retire(server)

    # State that only the connection has

    def pin(self, reason: str) -> None:
        """With no reason, the pin ends."""
        self.pin_reason, self.pinned = reason, bool(reason)
        if self.server is not None:
            self.server.pool.set_pinned(self.server, self.pinned)

    def keep(self, reason: str) -> None:
        """A pin that is expected to end with the transaction, so the pool opens no connection in its place."""
        self.pin_reason, self.pinned = reason, True

    def set_lasting_pin(self, reason: str) -> None:
        """It takes effect when the session's state is next read back."""
        self.lasting_pin = reason

    def renew_token(self, token: int) -> None:
        """What the session has left on any connection but its present one is now out of date."""
        if self.server is not None and self.server.private_to == self.token:
            self.server.private_to = token
        self.token = token

    def owns_sequences(self) -> bool:
        return self.server is not None and self.sequences != 0 and self.server.sequences == self.sequences

    def set_sequences(self, token: int) -> None:
        self.sequences = token

    def hold_for_sequences(self, hold: bool) -> None:
        self.holds_sequences = hold
