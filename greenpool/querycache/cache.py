"""One worker's hold on the query cache."""

from typing import Any

from greenpool.config import Settings
from greenpool.ipc.inflight_writes import WorkerWrites
from greenpool.ipc.memory import Shared
from greenpool.querycache.usage import open_ring, validity_limits
from greenpool.sql.shape import Shaper
from greenpool.transport.channel import Loop


class QueryCache:
    def __init__(self, loop: Loop, shared: Shared, settings: Settings, worker: int) -> None:
        self._shared, self._settings = shared, settings
        self.inflight_writes = shared.inflight_writes
        self.worker_writes = WorkerWrites(shared.inflight_writes, worker)
        self.counters = shared.inflight_writes.counters(worker)
        self.largest = settings.memqcache_maxcache
        self.lifetime = settings.memqcache_expire * 1_000_000_000
        self.ring = open_ring(shared, settings)
        self.memcached: Any = None
        if settings.memqcache_method == "memcached":
            from greenpool.querycache.memcached import Memcached  # others need not load its library

            self.memcached = Memcached(loop, shared, settings, worker)

    def forget(self, owner: bytes, identity: bytes, text: bytes) -> bool:
        """Drop the results of a text, for a user and database. With memcached, only this identity's is seen to go."""
        if self.memcached is not None:
            return bool(self.memcached.forget(identity + b"Q" + text, owner + text))
        digest = Shaper(self._shared.key).exact(owner + text)
        return self.ring is not None and self.ring.forget(digest, validity_limits(self._shared, self._settings)) > 0
