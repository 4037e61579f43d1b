"""How a greenlet waits for a connection."""

from collections.abc import Mapping

from gevent.event import AsyncResult

from greenpool.auth.credentials import Credentials
from greenpool.pool.queue import PoolQueue, Waiter
from greenpool.pool.server import Server
from greenpool.pool.session_settings import SessionSettings


class Borrower(Waiter):
    """A greenlet's place in the queue."""

    def __init__(self, credentials: Credentials, session_settings: SessionSettings, client: int = 0) -> None:
        super().__init__()
        self.id = client
        self.credentials = credentials
        self.session_settings = session_settings
        self.result: AsyncResult[Server | None] = AsyncResult()
        self.startup: Mapping[str, str] | None = None  # with these, the login pool opens a connection for it alone
        self.despite_pause = False  # the login pool opens one for it even then, and closes it right after

    def granted(self, server: Server) -> int:
        self.result.set(server)
        return 0

    def logged_in(self, accepted: object) -> None:
        """Another waiter's connection has answered for this one's login."""
        self.result.set(None)

    def refused(self, error: Exception) -> None:
        self.result.set_exception(error)

    def give_up(self, pool: PoolQueue) -> None:
        """Leave the queue, or give back what was granted meanwhile."""
        pool.withdraw(self)
        if self.result.value is not None:
            self.result.value.pool.release(self.result.value)
