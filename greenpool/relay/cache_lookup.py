"""Answers a request from the query cache with the same bytes as before, so that it takes no server.

A request is a Query, or a pipeline that runs one statement: an optional unnamed Parse, then Bind, Describe, Execute and
Sync. Its key holds who asks, under which settings, and every byte of it but a prepared statement's name.
"""

from greenpool.ipc.counters import DATABASE_COUNTERS
from greenpool.pool.server import Server
from greenpool.querycache import cacheable
from greenpool.relay import counting, forwarding, replies
from greenpool.relay.parts.cache_client import CacheClient
from greenpool.relay.parts.pending_reply import PreparedStatement
from greenpool.relay.relay import Relay
from greenpool.routing.decision import Decision

MISS, HIT, WAIT = _MISS, _HIT, _WAIT = range(3)  # what a look-up comes to
_SENT = DATABASE_COUNTERS.index("sent")


def look_up_query(relay: Relay, cache: CacheClient, decision: Decision, text: bytes, total: int) -> int:
    if not _may_look_up(relay, cache, decision):
        return _MISS
    outcome = _look_up(relay, cache, decision, text, cache.identity + b"Q" + text, total)
    if outcome == _HIT:
        relay.prepared.set_unnamed(None)
    return outcome


def look_up_pipeline(
    relay: Relay, cache: CacheClient, decision: Decision, statement: PreparedStatement, at: int
) -> int:
    """`at` is where the Bind should be: 0, or the size of the Parse that made the statement."""
    inbox, in_transaction = relay.client.inbox, relay.transaction.status != ord("I")
    if statement.vintage is None or not _may_look_up(relay, cache, decision):
        return _MISS
    size = cacheable.pipeline_size(inbox, at, in_transaction)
    end = at + 1 + inbox.int32(at + 1) if size else 0  # of the Bind
    start = inbox.find_nul(at + 5, end) + 1  # of its statement's name
    stop = inbox.find_nul(start, end) if start else -1
    # In a transaction the portal would outlast the Sync, and a client that names one means to come back to it.
    if stop < 0 or (at and stop != start) or (in_transaction and start != at + 6):
        return _MISS
    parts = [cache.identity, b"P" if at else b"B", statement.text, b"\0", statement.types]
    parts += [inbox.peek(at + 5, start), inbox.peek(stop + 1, size), b" %d %d" % (len(statement.types), end - stop)]
    if statement.vintage != vintage(relay, cache):  # its constants, types and columns were fixed under other rules
        parts[1] = b"V%d %b%b" % (statement.vintage[1], statement.vintage[0], parts[1])
    outcome = _look_up(relay, cache, decision, statement.text, b"".join(parts), size)
    if outcome == _HIT and at:
        relay.prepared.set_unnamed(statement)
    elif cache.is_filling() and cacheable.binds_a_time(inbox, stop + 1, end):
        cache.drop_fill()
    return outcome


def vintage(relay: Relay, cache: CacheClient) -> tuple[bytes, int] | None:
    """What decides the meaning of a statement that is parsed now."""
    return cache.vintage(relay.decisions.table.generation) if _identified(relay, cache) else None


def _may_look_up(relay: Relay, cache: CacheClient, decision: Decision) -> bool:
    if relay.pipeline.is_busy() or decision.noted or decision.writes or decision.cache is None:
        return False
    if decision.cache.why_not or not cache.is_usable(relay.transaction.status):
        return False
    return _identified(relay, cache) and relay.cluster.lease.holds(relay.timer.active)


def _identified(relay: Relay, cache: CacheClient) -> bool:
    if relay.slot.pinned or relay.unverified or relay.transaction.read_back or cache.unsettled:
        return False
    if cache.session_settings is not relay.session_settings:
        relay.hooks.identify_to_cache(relay.session)
    return bool(cache.identity)


def _look_up(relay: Relay, cache: CacheClient, decision: Decision, text: bytes, request: bytes, size: int) -> int:
    result = cache.find(decision, text, request, relay.decisions.table.generation, relay.timer.active)
    if result is None:
        return _WAIT if cache.asking else _MISS
    if relay.tracing:
        relay.hooks.trace(relay.session, "cache", 0, text)
    relay.client.inbox.drop(size)
    forwarding.took(relay, size)
    relay.client.outbox.append(result)
    relay.stats.tally(_SENT, len(result))
    if relay.calls is not None:
        counting.answered_by_cache(relay, relay.calls, decision)
    replies.conclude(relay)
    return _HIT


def sending(relay: Relay, cache: CacheClient, decision: Decision, server: Server) -> int:
    """A statement is about to go to the server, and the transaction has taken it in."""
    transaction = relay.transaction
    if server.login.defaults != relay.defaults:  # so its key was wrong, and its names may mean other tables
        cache.drop_fill()
        if decision.writes:
            transaction.assume_any_table()
        relay.take_defaults(server.login.defaults)
    cache.sending(decision, transaction.status, transaction.status == ord("I") and _identified(relay, cache))
    if cache.is_filling():
        cache.begin_fill(relay.timer.began, -1 if server.pool is relay.slot.primary else server.pool.node)
    return cache.writes.sending(decision, server, relay.decisions.table.generation) if transaction.wrote else 0
