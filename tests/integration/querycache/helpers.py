import shutil

import pytest

from greenpool.lab.servers.host import wait_until
from greenpool.lab.servers.memcached import MemcachedServer
from tests.support import messages
from tests.support.client import Client, checked, rows_of
from tests.support.modes import PATIENT, SPREAD
from tests.support.observe import client_on, workers

CACHE = {
    **SPREAD,  # the workers share the cache
    "memory_cache_enabled": True,
    "memqcache_total_size": "2MB",
    "memqcache_max_staleness": 0,  # the statistics would cause misses at moments that a test cannot foresee
    "pool_mode": "transaction",
    "load_balance_mode": False,
    "cache_safe_memqcache_table_list": "safe_.*",
    "cache_unsafe_memqcache_table_list": "unsafe_.*",
}
ON_STANDBY = {"load_balance_mode": True, "backend_weight0": 0, **PATIENT}
TABLE = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0);"
READ = "SELECT v FROM t WHERE id = 1"


def new_memcached():
    if not shutil.which("memcached"):
        pytest.skip("memcached is not installed")
    return MemcachedServer()


class Watch:
    """Tells hits from misses by the instance's own counter, so nobody else may be reading meanwhile."""

    def __init__(self, instance):
        self.instance, self._admin = instance, Client(instance)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._admin.close()

    def usage(self):
        return {name: float(value) for name, value in self._admin.table("SHOW POOL_CACHE")[0].items()}

    def ask(self, client, request):
        """Whether it was a hit, and the replies. A text is sent as a Query."""
        before = self.usage()["num_cache_hits"]
        replies = client.exchange(messages.query(request) if isinstance(request, str) else request)
        return self.usage()["num_cache_hits"] > before, replies

    def hits(self, client, request):
        return self.ask(client, request)[0]

    def cached(self, client, request):
        """Repeat a request until it hits, and return the replies of that hit."""

        def attempt():
            hit, replies = self.ask(client, request)
            return checked(replies) and hit and replies

        return wait_until(attempt, f"a hit for {request!r}")

    def rows(self, client, request):
        return rows_of(self.cached(client, request))

    def never_hits(self, client, request):
        """Though the cache is at work, as another client's hit shows."""
        with Client(self.instance) as other:
            self.cached(other, "SELECT 1 /*NO LOAD BALANCE*/")
        return not any(self.hits(client, request) for _ in range(4))


def one_on_each_worker(instance, stack, *arguments):
    if not hasattr(instance, "worker_pids"):
        instance.worker_pids = workers(instance)
    pids = instance.worker_pids
    return [stack.enter_context(client_on(instance, pid, pids, *arguments)) for pid in pids]
