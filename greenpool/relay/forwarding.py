"""Takes the message at the head of the client's inbox, and sends it to the server or drops it.

A message may be larger than what has arrived of it. The rest then follows as it comes.
"""

from greenpool.ipc.counters import DATABASE_COUNTERS
from greenpool.native.buffer import Buffer
from greenpool.relay.parts.pending_reply import PendingReply
from greenpool.relay.parts.pipeline import DROP, PASS, REFRAME
from greenpool.relay.relay import Relay

NAME_BYTES = _NAME_BYTES = 63  # PostgreSQL tells prepared statements and portals apart by no more
_PASS, _DROP, _REFRAME = PASS, DROP, REFRAME
_RECEIVED = DATABASE_COUNTERS.index("received")


def name_at(inbox: Buffer, start: int, stop: int) -> bytes:
    return inbox.peek(start, min(stop, start + _NAME_BYTES))


def forward(relay: Relay, total: int, reply: PendingReply | None) -> bool:
    _count(relay, total)
    if reply is not None:
        relay.pipeline.sent(reply)
    relay.pipeline.begin_request(total, _PASS)
    return stream(relay)


def forward_renamed(relay: Relay, total: int, reply: PendingReply, name: bytes, start: int, stop: int) -> bool:
    """With another name in place of the bytes from start to stop."""
    assert relay.slot.server is not None
    inbox, outbox = relay.client.inbox, relay.slot.server.outbox
    _count(relay, total)
    relay.pipeline.sent(reply)
    outbox.append_header(inbox.byte(0), total - 5 - (stop - start) + len(name))
    inbox.drop(5)
    inbox.move_to(outbox, start - 5)
    inbox.drop(stop - start)
    outbox.append(name)
    relay.pipeline.begin_request(total - stop, _PASS)
    return stream(relay)


def forward_in_pieces(relay: Relay, total: int) -> bool:
    """Of CopyData, so that the server is never left in the middle of a message."""
    _count(relay, total)
    relay.client.inbox.drop(5)
    relay.pipeline.begin_request(total - 5, _REFRAME)
    return True


def discard(relay: Relay, total: int) -> bool:
    _count(relay, total)
    if relay.calls is not None:  # no reply need follow, so the next message may be long in coming
        relay.calls.forget_arrival()
    relay.pipeline.begin_request(total, _DROP)
    return stream(relay)


def stream(relay: Relay) -> bool:
    """Go on with the message that has begun to pass."""
    inbox, server, rest = relay.client.inbox, relay.slot.server, relay.pipeline.request_rest
    count = relay.pipeline.take_request(inbox.size)
    if rest == _DROP or server is None or (rest == _REFRAME and not relay.pipeline.is_copying()):
        inbox.drop(count)
    else:
        if rest == _REFRAME:
            server.outbox.append_header(ord("d"), count)
        inbox.move_to(server.outbox, count)
        server.touch()
    if relay.client.ended and not inbox.size:
        relay.hooks.client_gone(relay.session)
    return True


def _count(relay: Relay, total: int) -> int:
    if relay.tracing:
        relay.hooks.trace(relay.session, "client", relay.client.inbox.byte(0), b"")
    relay.retry.consume(total)
    return took(relay, total)


def took(relay: Relay, size: int) -> int:
    """The relay has moved on, so what was got ready for its last message no longer counts."""
    if relay.prepared.arranged:
        relay.prepared.set_arranged(False)
    if relay.slot.just_granted:
        relay.slot.set_just_granted(False)
    return relay.stats.tally(_RECEIVED, size)
