"""Follows each statement to its reply, for the statement statistics and the log of slow statements.

A reply that is owed carries the shape of its statement. A call that has ended is counted when the relay next reads the
clock, and not while its batch could still be sent again. `relay.calls` is None unless one of the two is wanted.
"""

from collections.abc import Sequence

from greenpool.ipc.statement_table import BY_CACHE, BY_PRIMARY, BY_STANDBY, NOT_SENT, Call
from greenpool.native.buffer import Buffer
from greenpool.relay.parts.calls import Calls
from greenpool.relay.parts.pending_reply import PendingReply
from greenpool.relay.relay import Relay
from greenpool.routing.decision import Decision
from greenpool.sql.statement_shape import ADMIN, StatementShape

_BY_PRIMARY, _BY_STANDBY, _BY_CACHE, _NOT_SENT = BY_PRIMARY, BY_STANDBY, BY_CACHE, NOT_SENT
_MAX_UNCOUNTED = 256  # of one pipeline


def running(relay: Relay) -> StatementShape | None:
    """The first statement whose reply is owed, or else the one in hand, or else the last."""
    for reply in relay.pipeline.pending():
        if reply.shape is not None and not reply.shape.only_begins:
            return reply.shape
    return relay.shape


# Requests


def reply_to_query(decision: Decision) -> PendingReply:
    if decision.query_reply is None:
        decision.query_reply = _reply("Q", decision.shape, None)
    return decision.query_reply  # type: ignore[no-any-return]


def reply_to_bind(decision: Decision) -> PendingReply:
    """It leads to the reply to the portal's first Execute, and that to the reply to any later one."""
    if decision.bind_reply is None:
        later = _reply("E", decision.shape, None)
        later.continues = True
        decision.bind_reply = _reply("B", decision.shape, _reply("E", decision.shape, later))
    return decision.bind_reply  # type: ignore[no-any-return]


def _reply(request: str, shape: StatementShape, then: PendingReply | None) -> PendingReply:
    reply = PendingReply(request)
    reply.shape, reply.then = shape, then
    return reply


# Replies


def rows_in_tag(buffer: Buffer, end: int) -> int:
    """The number at the end of the CommandComplete that ends there, or 0."""
    rows, scale, at = 0, 1, end - 2
    digit = buffer.byte(at) - ord("0")
    while 0 <= digit <= 9 and end - at < 20:
        rows += digit * scale
        scale *= 10
        at -= 1
        digit = buffer.byte(at) - ord("0")
    return rows


def answered(relay: Relay, calls: Calls, reply: PendingReply) -> int:
    """The server has ended its reply to a Query or an Execute."""
    if reply.shape is None:
        return 0
    calls.end(reply.shape, _BY_STANDBY if relay.transaction.on_standby else _BY_PRIMARY, reply.continues)
    return count(relay, calls, relay.context.clock.now()) if calls.count >= _MAX_UNCOUNTED else 0


def answered_by_cache(relay: Relay, calls: Calls, decision: Decision) -> int:
    """The reply is at the end of the client's outbox."""
    outbox = relay.client.outbox
    calls.send(relay.timer.active)
    calls.complete(rows_in_tag(outbox, outbox.size))
    return calls.end(decision.shape, _BY_CACHE, False)


def failed(relay: Relay, calls: Calls, head: PendingReply) -> int:
    """The server has answered the request at the head of the pipeline with an error."""
    if head.request == ord("Q"):
        return 0 if head.hidden else calls.fail()
    if head.request != ord("S"):
        return _end_failed(relay, calls, relay.pipeline.pending())
    if calls.count:  # the commit has failed
        calls.at(calls.count - 1).failed = True
    elif relay.shape is not None:
        calls.fail()
        calls.end(relay.shape, _BY_PRIMARY, True)
    return 0


def _end_failed(relay: Relay, calls: Calls, owed: Sequence[PendingReply]) -> int:
    """The first statement of a batch fails. The server would skip the rest, so they are no calls."""
    calls.fail()
    for reply in owed:
        if reply.shape is not None:
            return answered(relay, calls, reply)
        if reply.request == ord("S"):
            break
    return 0 if relay.shape is None else answered(relay, calls, _reply("E", relay.shape, None))


def count(relay: Relay, calls: Calls, now: int) -> int:
    """Count the calls that have ended, unless their batch may yet be sent again."""
    if relay.retry.messages is not None:
        return 0
    if not calls.count and calls.since and relay.shape is not None and relay.shape is not ADMIN:
        calls.end(relay.shape, _BY_PRIMARY, True)  # it was only prepared, which may have waited too
    _record_all(relay, calls, now)
    return calls.start_over(now if relay.pipeline.owed else 0)


def _record_all(relay: Relay, calls: Calls, now: int) -> int:
    if calls.count:
        calls.share_time(now)
        _record(relay, calls.first)
        for index in range(1, calls.count):
            _record(relay, calls.at(index))
    return 0


def _record(relay: Relay, call: Call) -> int:
    if relay.context.recorder.counts:
        relay.context.recorder.table.add(relay.owner, call)
    if call.time + call.waited >= relay.context.recorder.slow_from:
        relay.hooks.slow_statement(relay.session, call)
    return 0


def end_request(relay: Relay, calls: Calls, now: int) -> int:
    """The client is about to get ReadyForQuery."""
    count(relay, calls, now)
    if relay.transaction.status == ord("I") and not relay.pipeline.is_busy():
        relay.calls = None
        relay.context.recorder.give_back(calls)
    return 0


# What greenpool answers in a server's place


def answered_here(relay: Relay, with_error: bool) -> None:
    """The statement in hand goes to no server."""
    calls = relay.calls
    if calls is not None and relay.shape is not None and relay.shape is not ADMIN:
        calls.send(relay.context.clock.now())
        if with_error:
            calls.fail()
        calls.end(relay.shape, _NOT_SENT, False)


def lost(relay: Relay, owed: Sequence[PendingReply], committed: bool) -> None:
    """These replies will never come. Unless they are known to have committed, one statement of each batch failed."""
    calls, skipping = relay.calls, False
    if calls is None:
        return
    for reply in owed:
        if reply.shape is not None and not skipping and (not committed or reply.request in b"QE"):
            if not committed:
                calls.fail()
            answered(relay, calls, reply)
            skipping = not committed
        if reply.request in b"QS" and not reply.hidden:
            skipping = False


def end_session(relay: Relay) -> None:
    """A statement whose client has given up on it may well be the costliest of all."""
    calls = relay.calls
    if calls is None:
        return
    if relay.pipeline.owed:
        lost(relay, relay.pipeline.pending(), False)
    elif calls.arrived and not calls.since and (relay.parked or relay.slot.queued_at is not None):
        answered_here(relay, True)
    _record_all(relay, calls, relay.context.clock.now())
    relay.calls = None
