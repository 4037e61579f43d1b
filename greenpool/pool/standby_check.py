"""Checks that a new connection to a standby shows all that the standby is known to have replayed.

A standby that crashes can open again at an earlier position. Its old connections are gone by then, so to check each
new one is enough.
"""

import gevent

from greenpool.ipc.write_times import WriteTimes
from greenpool.pool.connect import NodeDown
from greenpool.pool.internal_query import ServerLost, reading, simple
from greenpool.pool.server import Server

REPLAYED = "SELECT pg_last_wal_replay_lsn() - '0/0'"
# A subscription with no worker has applied nothing that we know of. A parallel apply worker has no position of its
# own, since its leader waits for it at each commit. Their column, leader_pid, is new in PostgreSQL 16.
APPLIED = """
SELECT min(coalesce(applied, 0)) FROM (
    SELECT min(coalesce(latest_end_lsn, '0/0') - '0/0') FILTER (WHERE to_jsonb(s) ->> 'leader_pid' IS NULL) AS applied
    FROM pg_stat_subscription s GROUP BY subid) AS subscriptions"""
_WHATEVER_THE_DEFAULTS = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = pg_catalog, pg_temp;"
_TRIES, _PAUSE = 100, 0.01


def check_position(server: Server, write_times: WriteTimes, worker: int, logical: bool) -> None:
    """Closes the connection and raises NodeDown if it may lack something."""
    node = server.pool.node
    if not (required := write_times.position(node)):
        return
    try:
        position = _position(server, logical)
        if position is None:
            _await_check(write_times, worker, node)
        elif position < required:
            write_times.note_write(worker, write_times.now())  # so that the control process asks the standby again
            raise NodeDown("it has restarted, and has yet to replay all that it showed before")
    except BaseException as error:
        server.close()
        if isinstance(error, ServerLost):
            raise NodeDown("it closed the connection just after the login") from None
        raise


def _position(server: Server, logical: bool) -> int | None:
    """None if this user may not ask."""
    result = simple(server, _WHATEVER_THE_DEFAULTS + (APPLIED if logical else REPLAYED))
    with reading(server):
        return None if result.error else int(result.rows()[0][0] or 0)


def _await_check(write_times: WriteTimes, worker: int, node: int) -> None:
    """Have the control process ask in our place."""
    write_times.note_write(worker, opened := write_times.now())
    for _ in range(_TRIES):
        if write_times.proven(node) > opened or not write_times.position(node):
            return
        gevent.sleep(_PAUSE)
    raise NodeDown("this user may not ask how far it has replayed, and it has not caught up")
