"""Follows each statement to its reply, for the statement statistics and the log of slow statements.

A reply that is owed carries the shape of its statement. A call that has ended is counted when the relay next reads the
clock, and not while its batch could still be sent again. `relay.calls` is None unless one of the two is wanted.
"""

from greenpool.ipc.statement_table import BY_CACHE, BY_PRIMARY, NOT_SENT
from greenpool.relay.parts.calls import Calls
from greenpool.relay.parts.pending_reply import PendingReply
from greenpool.relay.relay import Relay
from greenpool.routing.decision import Decision
from greenpool.sql.statement_shape import ADMIN, NOT_PARSED, StatementShape

_BY_PRIMARY, _BY_CACHE, _NOT_SENT = BY_PRIMARY, BY_CACHE, NOT_SENT


def running(relay: Relay) -> StatementShape | None:
    """The first statement whose reply is owed, or else the one in hand, or else the last."""
    for reply in relay.pipeline.pending():
        if reply.shape is not None and not reply.shape.only_begins:
            return reply.shape
    return relay.shape


# Requests


def reply_to_query(decision: Decision) -> PendingReply:
    """Made at its first use. The relay then finds it in the decision."""
    decision.query_reply = _reply("Q", decision.shape, None)
    return decision.query_reply  # type: ignore[no-any-return]


def reply_to_bind(decision: Decision) -> PendingReply:
    """Likewise. It leads to the reply to the portal's first Execute, and that to the reply to any later one."""
    later = _reply("E", decision.shape, None)
    later.continues = True
    decision.bind_reply = _reply("B", decision.shape, _reply("E", decision.shape, later))
    return decision.bind_reply  # type: ignore[no-any-return]


def _reply(request: str, shape: StatementShape, then: PendingReply | None) -> PendingReply:
    reply = PendingReply(request)
    reply.shape, reply.then = shape, then
    return reply


# Replies


def answered_by_cache(relay: Relay, calls: Calls, decision: Decision) -> int:
    """The reply is at the end of the client's outbox."""
    calls.send(relay.timer.active)
    calls.complete(relay.client.outbox, relay.client.outbox.size)
    return calls.end(decision.shape, _BY_CACHE, False)


def failed(relay: Relay, calls: Calls, head: PendingReply) -> int:
    """The server has answered the request at the head of the pipeline with an error."""
    if head.request == ord("Q"):
        if not head.hidden:
            calls.fail()
    elif head.request != ord("S"):
        _end_failed(relay, calls, relay.pipeline.pending())
    elif calls.count:  # the commit has failed
        calls.last.failed = True
    elif relay.shape is not None:
        calls.fail()
        calls.end(relay.shape, _BY_PRIMARY, True)
    return 0


def _end_failed(relay: Relay, calls: Calls, owed: list[PendingReply]) -> int:
    """The first statement of a batch fails. The server would skip the rest, so they are no calls."""
    calls.fail()
    for reply in owed:
        if reply.shape is not None:
            return calls.answered(reply, relay.transaction.on_standby)
        if reply.request == ord("S"):
            break
    return calls.end(relay.shape or NOT_PARSED, _BY_PRIMARY, False)


def count(relay: Relay, calls: Calls, now: int) -> int:
    """Count the calls that have ended, unless their batch may yet be sent again."""
    if relay.retry.messages is not None:
        return 0
    if not calls.count and calls.since and relay.shape is not None and relay.shape is not ADMIN:
        calls.end(relay.shape, _BY_PRIMARY, True)  # it was only prepared, which may have waited too
    _record_all(relay, calls, now)
    calls.start_over(now if relay.pipeline.owed else 0)
    return 0


def _record_all(relay: Relay, calls: Calls, now: int) -> int:
    calls.share_time(now)
    for index in range(calls.count):
        call = calls.at(index)
        if relay.context.recorder.record(relay.owner, call):
            relay.hooks.slow_statement(relay.session, call)
    return 0


def end_request(relay: Relay, now: int) -> int:
    """The client is about to get ReadyForQuery. After the last request of a transaction, the session needs no Calls."""
    calls = relay.calls
    if calls is None:
        return 0
    if calls.count != 1 or relay.pipeline.owed:
        count(relay, calls, now)
    else:  # the same, as cheaply as can be
        calls.time_last(now)
        calls.start_over(0)
        if relay.context.recorder.record(relay.owner, calls.last):
            relay.hooks.slow_statement(relay.session, calls.last)
    if relay.transaction.status != ord("I") or relay.pipeline.owed:
        return 0
    relay.calls = None
    return relay.context.recorder.give_back(calls)


# What greenpool answers in a server's place


def answered_here(relay: Relay, with_error: bool) -> None:
    """The statement in hand goes to no server."""
    calls = relay.calls
    if calls is not None and relay.shape is not None and relay.shape is not ADMIN:
        calls.send(relay.context.clock.now())
        if with_error:
            calls.fail()
        calls.end(relay.shape, _NOT_SENT, False)


def lost(relay: Relay, owed: list[PendingReply], committed: bool) -> None:
    """These replies will never come. Unless they are known to have committed, one statement of each batch failed."""
    calls, skipping = relay.calls, False
    if calls is None:
        return
    for reply in owed:
        if reply.shape is not None and not skipping and (not committed or reply.request in b"QE"):
            if not committed:
                calls.fail()
            calls.answered(reply, relay.transaction.on_standby)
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
    calls.rewind()
    calls.start_over(0)
    relay.calls = None
    relay.context.recorder.give_back(calls)
