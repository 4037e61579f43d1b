"""From the client to the server: the framing of messages, Query, Sync and COPY.

Each step returns whether the relay may go on. One that cannot leaves its message in the inbox, untouched.
"""

from greenpool.errors import PgError
from greenpool.relay import before_send, cache_lookup, counting, extended, forwarding, lookahead, replies, router
from greenpool.relay.before_send import MALFORMED
from greenpool.relay.cache_lookup import HIT
from greenpool.relay.parts.pending_reply import PendingReply
from greenpool.relay.relay import Relay
from greenpool.routing import policy
from greenpool.routing.decision import Decision
from greenpool.wire.codec import violation

MAX_PARSE = _MAX_PARSE = 64 * 1024 * 1024  # a prepared statement's text is kept, so it must be held whole
_WHOLE = 1024 * 1024  # a longer Query or Bind is passed on as it arrives
_MAX_MESSAGE, _MAX_SMALL = 0x3FFFFFFF, 10_000  # PostgreSQL's own limits
_SYNC = PendingReply("S")
_HIT = HIT
_UNSEEN = policy.unseen()


def relay_requests(relay: Relay) -> int:
    inbox, pipeline, slot = relay.client.inbox, relay.pipeline, relay.slot
    if slot.server is not None and pipeline.is_mid_request() and not relay.transaction.on_standby:
        relay.cluster.catch_up()  # the rest of a request may be what commits it
        if not relay.cluster.lease.holds_now():
            relay.park(relay.hooks.await_lease)
            return 0
    if pipeline.is_busy():  # otherwise the time is taken as the batch begins
        relay.timer.touch(relay.context.clock.now())
    relay.client.touch()
    while inbox.size and not relay.parked:
        if relay.client.full() if slot.server is None else slot.server.full():
            break
        if pipeline.request_left:
            forwarding.stream(relay)
        elif not _has_arrived(relay, 5) or not _request(relay, inbox.byte(0), inbox.int32(1) + 1):
            break
    return 0


def _has_arrived(relay: Relay, count: int) -> bool:
    if relay.client.inbox.size >= count:
        relay.client.needed = 0
        return True
    relay.client.needed = count
    if relay.client.ended:
        relay.hooks.client_gone(relay.session)
    return False


def _request(relay: Relay, kind: int, total: int) -> bool:
    pipeline = relay.pipeline
    if not _well_framed(relay, kind, total):
        return False
    if pipeline.is_copying():
        return _copy(relay, kind, total)
    if pipeline.message_waits or kind == ord("X"):
        if not relay.settle():
            return False
        pipeline.hold_next_message(False)
    if kind == ord("X"):
        relay.hooks.end(relay.session, None)
        return False
    if kind == ord("d") or kind == ord("c") or kind == ord("f") or (kind != ord("S") and pipeline.is_skipping()):
        return forwarding.discard(relay, total)  # as the server would
    if total > _MAX_PARSE and kind == ord("P"):
        if relay.settle():
            text = f"a statement of {total} bytes is too large to prepare; the limit is {MAX_PARSE >> 20} MB"
            relay.park(relay.hooks.fail, PgError("54000", text, hint="Pass large values as parameters, or use COPY."))
        return False
    if not _has_arrived(relay, total if kind == ord("P") else min(total, _WHOLE)):
        return False
    return (pipeline.is_open() or router.begin_batch(relay)) and _dispatch(relay, kind, total)


def _well_framed(relay: Relay, kind: int, total: int) -> bool:
    if kind in (ord("Q"), ord("P"), ord("B"), ord("F"), ord("d")):
        return 5 <= total <= _MAX_MESSAGE or _violate(relay, "invalid message length")
    if kind in (ord("E"), ord("S"), ord("D"), ord("C"), ord("H"), ord("X"), ord("c"), ord("f")):
        return 5 <= total <= _MAX_SMALL + 1 or _violate(relay, "invalid message length")
    return _violate(relay, f"invalid frontend message type {kind}")


def _violate(relay: Relay, message: str) -> bool:
    if relay.pipeline.is_copying() or relay.settle():
        relay.hooks.end(relay.session, violation(message))
    return False


def _dispatch(relay: Relay, kind: int, total: int) -> bool:
    if kind == ord("Q") or kind == ord("F"):
        return _query(relay, kind, total)
    if kind == ord("S"):
        return _sync(relay, total)
    if kind == ord("P"):
        return extended.parse(relay, total)
    if kind == ord("H"):
        relay.pipeline.sent_flush()
        return forwarding.forward(relay, total, None) if relay.pipeline.is_open() else forwarding.discard(relay, total)
    if kind == ord("B"):
        return extended.use_statement(relay, kind, total)
    if kind != ord("E") and total > 6 and relay.client.inbox.byte(5) == ord("S"):
        return (
            extended.use_statement(relay, kind, total) if kind == ord("D") else extended.close_statement(relay, total)
        )
    return extended.use_portal(relay, kind, total)


def _query(relay: Relay, kind: int, total: int) -> bool:
    """Query, or FunctionCall."""
    if relay.context.refuses_simple_queries and kind == ord("Q") and not relay.session.is_console:
        return _violate(relay, "simple queries are not allowed, since disable_pqexec is on")
    inbox, text = relay.client.inbox, b""
    decision: Decision | None
    if kind == ord("F"):
        decision = policy.function_call(inbox.int32(5) if total >= 9 else 0)
    elif total > _WHOLE:
        decision = _UNSEEN
    elif inbox.find_nul(5, total) != total - 1:
        decision = MALFORMED
    else:
        text = inbox.peek(5, total - 1)
        decision = lookahead.decide(relay, text)
        if decision is None or not (
            before_send.is_allowed(relay, decision) and before_send.is_current(relay, decision)
        ):
            return False
        outcome = 0 if relay.cache is None else cache_lookup.look_up_query(relay, relay.cache, decision, text, total)
        if outcome:
            return outcome == _HIT
    if not (text or before_send.is_allowed(relay, decision)) or not before_send.admit(relay, decision, None):
        return False
    before_send.about_to_run(relay, decision, text, kind == ord("Q"))
    server = relay.slot.server
    assert server is not None
    watcher = None
    if before_send.is_tracked(relay, decision):
        watcher = relay.hooks.track(relay.session, decision, text, None, b"")
    if watcher is not None or relay.pipeline.is_open():
        relay.pipeline.hold_next_message(True)
    if kind == ord("Q"):
        relay.prepared.propose_unnamed(None)
        server.unnamed = None
    if watcher is None:
        reply = decision.query_reply
        return forwarding.forward(relay, total, counting.reply_to_query(decision) if reply is None else reply)
    watcher.shape = decision.shape
    rewritten = watcher.instead()
    if rewritten is None:
        return forwarding.forward(relay, total, watcher)
    server.write(rewritten)
    relay.pipeline.sent(watcher)
    return forwarding.discard(relay, total)


def _sync(relay: Relay, total: int) -> bool:
    relay.pipeline.end_skipping()
    if relay.pipeline.is_open():
        return forwarding.forward(relay, total, _SYNC)
    if not relay.settle():
        return False
    forwarding.discard(relay, total)
    replies.conclude(relay)
    return True


def _copy(relay: Relay, kind: int, total: int) -> bool:
    """While the server takes COPY data. It would ignore a Sync unless it had failed, so none is sent."""
    relay.timer.touch(relay.context.clock.now())
    if kind == ord("S") or kind == ord("H"):
        return forwarding.discard(relay, total)
    if kind == ord("d"):
        whole = total <= relay.client.inbox.size
        return forwarding.forward(relay, total, None) if whole else forwarding.forward_in_pieces(relay, total)
    if kind == ord("X"):
        relay.hooks.client_gone(relay.session)
        return False
    if kind != ord("c") and kind != ord("f"):
        return _violate(relay, f"unexpected message type 0x{kind:02X} during COPY from stdin")
    if not _has_arrived(relay, total):
        return False
    relay.pipeline.end_copy()
    return forwarding.forward(relay, total, None) and relay.settle()
