"""min_pool_size: opens server connections before any client waits for them."""

from greenpool.pool.pool import SECOND, Pool
from greenpool.session.session import Clients

_EVERY = SECOND


class WarmPools:
    """A pool is kept at its minimum while it has a client, whose credentials open the connections."""

    def __init__(self, clients: Clients) -> None:
        self._clients, self._context = clients, clients.context
        self._due = 0

    def tick(self, now: int) -> None:
        context = self._context
        if now < self._due or context.stopping or context.retiring:
            return
        self._due = now + _EVERY
        if not context.config.sets_anywhere("min_pool_size"):
            return
        relays = {session.slot.primary: session.relay for session in self._clients.sessions.values()}
        for pool, relay in relays.items():
            if isinstance(pool, Pool) and pool.key.baseline is not None:
                pool.fill_to_minimum(relay.credentials)
