"""Reads again the catalog's rows that a connection's last statements were judged by.

One reading answers for every connection of the pool that had come back before it began. So the busier a pool is, the
more connections share its cost.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import gevent

from greenpool.catalog.versions import VERSIONS, Version, versions_question
from greenpool.errors import PgError
from greenpool.pool.internal_query import InternalQuery, ServerLost
from greenpool.pool.pool import SECOND, Pool
from greenpool.pool.server import Server
from greenpool.transport.waiting import at_most

# Writes, views and policies that are not known to call a user's function are checked only at this rate.
_OPTIONAL_EVERY = SECOND // 10
_OPTIONAL_BURST = 5 * SECOND
_PATIENCE = 1.0  # for a server whose answer the pool's other connections wait for


def confirm(server: Server, others: Sequence[Server]) -> bool:
    """Whether the rows are unchanged, so that none of these needs another check. Raises the server's error."""
    pool: Pool = server.pool
    covered = [(each, each.uses) for each in (server, *others) if each.unchecked]
    if covered and pool.has_primarys_catalog():
        pool.optional_checks_from = max(pool.optional_checks_from, pool.clock.now() - _OPTIONAL_BURST) + _OPTIONAL_EVERY
        values, unchanged = _question(_all_versions(each for each, _ in covered))
        if InternalQuery(server).execute_kept(VERSIONS, values, binary=False).sync().rows() != [[unchanged]]:
            return False
    for each, uses in covered:
        if each.uses == uses:  # or it has been lent meanwhile
            each.unchecked.clear()
            each.ran_by = each.ran_by if each.ran_unknown else 0
    return True


def _all_versions(servers: Iterable[Server]) -> frozenset[frozenset[Version]]:
    return frozenset().union(*(server.unchecked for server in servers))


@lru_cache(maxsize=256)
def _question(versions: frozenset[frozenset[Version]]) -> tuple[list[bytes], bytes]:
    return versions_question(frozenset().union(*versions))


def set_aside(server: Server) -> None:
    """A connection that another client is waiting for goes back to its pool once it has been checked."""
    pool: Pool = server.pool
    if pool.awaiting_check is None:
        pool.awaiting_check = []
        gevent.spawn_raw(_check_in_batches, pool)
    pool.awaiting_check.append(server)


def _check_in_batches(pool: Pool) -> None:
    while batch := pool.awaiting_check:
        pool.awaiting_check, answered = [], False
        try:
            with at_most(_PATIENCE):
                confirm(batch[0], batch[1:])
                answered = True
        except (PgError, ServerLost):
            answered = True
        finally:
            batch[0].close_needed |= not answered
            for server in batch:
                server.ran_unknown |= bool(server.unchecked)  # its next client will look closer
                if server in pool.servers:
                    pool.release(server, arrived=True)
    pool.awaiting_check = None
