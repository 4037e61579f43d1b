"""The queue of clients whose login a server has yet to judge.

Only a new connection can tell whether a password is still right, and what the role's defaults now are. So this pool
keeps no connections: it opens one, and passes it on to the pool of the baseline that it turns out to have.
"""

from collections.abc import Callable, Iterator
from typing import Any

from greenpool.pool.borrower import Borrower
from greenpool.pool.connect import PoolKey
from greenpool.pool.context import PoolContext
from greenpool.pool.login_cache import GOOD_FOR, LoginCache
from greenpool.pool.pool import SECOND, Pool
from greenpool.pool.queue import Waiter
from greenpool.pool.server import Server

_EXCEED_AFTER = SECOND // 20  # after which a login gets a connection beyond the pool's size
_FROM_RESERVE = 2  # how many of them may come out of a node's reserve


class LoginPool(Pool):
    """Each of its waiters has a method `logged_in`, called with the accepted login when it leaves the queue."""

    def __init__(
        self, context: PoolContext, key: PoolKey, login_cache: LoginCache, pool_for: Callable[[PoolKey], Pool]
    ) -> None:
        self._login_cache, self._pool_for = login_cache, pool_for
        self._extra_slots: set[int] = set()
        super().__init__(context, key)
        self.most_wanted = 1  # one connection is likely to do for all who wait

    def next_to_serve(self) -> Waiter | None:
        under_way = list(self.opening.values())
        return next((waiter for waiter in self._eligible() if not any(_shares(waiter, it) for it in under_way)), None)

    def is_halted(self) -> bool:
        return self.paused and next(self._eligible(), None) is None

    def _eligible(self) -> Iterator[Waiter]:
        return (it for it in self.waiters if not self.paused or (isinstance(it, Borrower) and it.despite_pause))

    def opens_enough(self) -> bool:
        return super().opens_enough() or self.next_to_serve() is None

    def take_slot(self) -> int:
        slot, waiter = super().take_slot(), self.next_to_serve()
        if slot < 0 and isinstance(waiter, Borrower) and self._may_exceed(waiter):
            ours = self.account
            extra = ours.with_pool_limit(ours.pool, 1)
            extra.beyond_capacity = max(ours.beyond_capacity, _FROM_RESERVE if waiter.startup is None else 0)
            slot = self.budget.take(self.worker, extra)
            if slot >= 0:
                self._extra_slots.add(slot)
        return slot

    def _may_exceed(self, waiter: Borrower) -> bool:
        if waiter.startup is not None and self.mode == "session":  # its connection is not just for a moment
            return False
        # A pool's only connection does not give way to a password check. If that failed, none could replace it.
        known = self._login_cache.get(self.key)
        if known is not None and known.asked != "trust" and self.size == 1:
            return True
        return self.clock.now() - waiter.since > _EXCEED_AFTER

    def open_for(self, waiter: Waiter, slot: int) -> Server:
        extra = slot in self._extra_slots
        self._extra_slots.discard(slot)
        startup = waiter.startup if isinstance(waiter, Borrower) else None
        server = self.open(slot, waiter.credentials, startup)
        server.close_needed |= extra or startup is not None
        return server

    def deliver(self, server: Server, first: Waiter) -> None:
        accepted: Any = None
        if isinstance(first, Borrower) and first.startup is not None:
            accepted = self._login_cache.get(self.key)
        else:
            accepted = self._login_cache.record(self.key, server, first.credentials)
        home = server.pool = self._pool_for(self.key._replace(baseline=(accepted or server.login).baseline))
        home.adopt(server)
        server.close_needed |= bool(home.idle)  # or regular logins would fill the pool with connections that none needs
        recent = [waiter for waiter in self.waiters if waiter.since < server.connected + GOOD_FOR or waiter is first]
        served: list[Any] = [waiter for waiter in recent if _shares(waiter, first)]
        for waiter in served:
            self.withdraw(waiter)
        if first in served and isinstance(first, Borrower):
            served.remove(first)
            home.lend(server, first)
        else:
            home.release(server, arrived=True)
        for waiter in served:
            waiter.logged_in(accepted)


def _shares(one: Waiter, other: Waiter) -> bool:
    """Whether one login to the server answers for both."""
    if one is other:
        return True
    alone = any(it.credentials.must_verify or getattr(it, "startup", None) is not None for it in (one, other))
    return not alone and one.credentials == other.credentials
