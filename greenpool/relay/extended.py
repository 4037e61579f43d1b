"""The messages of the extended query protocol. Each function returns whether the relay may go on to the next."""

from greenpool.ipc.counters import DATABASE_COUNTERS
from greenpool.relay import before_send, cache_lookup, counting, forwarding, lookahead, router
from greenpool.relay.before_send import MALFORMED
from greenpool.relay.cache_lookup import HIT
from greenpool.relay.parts.pending_reply import PendingReply, PreparedStatement
from greenpool.relay.relay import Relay
from greenpool.routing import policy
from greenpool.routing.decision import Decision
from greenpool.wire.backend import CLOSE_COMPLETE

_BIND, _DESCRIBE, _EXECUTE, _CLOSE = PendingReply("B"), PendingReply("D"), PendingReply("E"), PendingReply("C")
_PARSE = PendingReply("P", watched=True)
_HIT = HIT
_UNSEEN = policy.unseen()
_CLIENT_PARSES = DATABASE_COUNTERS.index("client_parse_count")
_SERVER_PARSES = DATABASE_COUNTERS.index("server_parse_count")
_BINDS = DATABASE_COUNTERS.index("bind_count")


def _forward_malformed(relay: Relay, total: int, reply: PendingReply) -> bool:
    return before_send.admit(relay, MALFORMED, None) and forwarding.forward(relay, total, reply)


def parse(relay: Relay, total: int) -> bool:
    inbox = relay.client.inbox
    start = inbox.find_nul(5, total) + 1
    stop = inbox.find_nul(start, total) if start else -1
    if stop < 0:
        return _forward_malformed(relay, total, _PARSE)
    text, named = inbox.peek(start, stop), start > 6
    decision = lookahead.decide(relay, text)
    alone = named and inbox.size == total + 5 and inbox.byte(total) == ord("S")  # so nothing is run yet
    if decision is None or not before_send.is_allowed(relay, decision):
        return False
    if not (alone or before_send.is_current(relay, decision)):
        return False
    statement = PreparedStatement(text, inbox.peek(stop + 1, total))
    statement.shape = decision.shape
    relay.decisions.attach(statement, decision)
    if relay.cache is not None:
        statement.vintage = cache_lookup.vintage(relay, relay.cache)
        outcome = 0 if named else cache_lookup.look_up_pipeline(relay, relay.cache, decision, statement, total)
        if outcome:
            return outcome == _HIT
    if not before_send.admit(relay, decision, None):
        if not alone or relay.slot.queued_at is None:
            return False
        name = forwarding.name_at(inbox, 5, start - 1)
        answered = relay.hooks.parse_from_memory(relay.session, name, statement, decision)
        return answered and forwarding.discard(relay, total)
    relay.stats.tally(_CLIENT_PARSES, 1)
    relay.stats.tally(_SERVER_PARSES, 1)
    if named:
        relay.hooks.parse(relay.session, forwarding.name_at(inbox, 5, start - 1), statement, decision)
        relay.pipeline.hold_next_batch()
        return forwarding.discard(relay, total)
    relay.prepared.propose_unnamed(statement)
    relay.slot.server.unnamed = statement  # type: ignore[union-attr]
    return forwarding.forward(relay, total, statement)


def use_statement(relay: Relay, kind: int, total: int) -> bool:
    """Bind, or Describe of a statement."""
    inbox = relay.client.inbox
    held = min(total, inbox.size)
    start = 6 if kind == ord("D") else inbox.find_nul(5, held) + 1
    stop = inbox.find_nul(start, held) if start else -1
    reply = _BIND if kind == ord("B") else _DESCRIBE
    if stop < 0:
        return _forward_malformed(relay, total, reply)
    name = forwarding.name_at(inbox, start, stop)
    if not name and not relay.pipeline.is_open() and not relay.settle():
        return False  # which statement is the unnamed one depends on how those in flight end
    statement = relay.prepared.get(name)
    if statement is None:
        return _use_unknown(relay, name, total, reply)
    decision = lookahead.decide_prepared(relay, statement)
    if decision is None or not (before_send.is_allowed(relay, decision) and before_send.is_current(relay, decision)):
        return False
    if relay.cache is not None and kind == ord("B"):
        outcome = cache_lookup.look_up_pipeline(relay, relay.cache, decision, statement, 0)
        if outcome:
            return outcome == _HIT
    if not before_send.admit(relay, decision, statement):
        return False
    if not _has_copy(relay, name, statement):
        if relay.settle():
            relay.hooks.arrange(relay.session, decision, statement)
        return False
    if kind == ord("B"):
        if not _bind(relay, decision, statement, start, stop, held):
            return False
        reply = counting.reply_to_bind(decision) if decision.bind_reply is None else decision.bind_reply
        if relay.calls is not None and start == 6:
            relay.calls.bind(reply)
        elif relay.calls is not None:
            relay.calls.bind_named(_portal_at(relay, 5, held), reply)
    elif not name:
        reply = relay.hooks.describe_unnamed(relay.session, statement)
    stand_in = relay.prepared.stand_in
    if stand_in is not None:
        relay.prepared.set_stand_in(None)
        return forwarding.forward_renamed(relay, total, reply, stand_in, start, stop)
    if not name:
        return forwarding.forward(relay, total, reply)
    return forwarding.forward_renamed(relay, total, reply, statement.alias, start, stop)


def _use_unknown(relay: Relay, name: bytes, total: int, reply: PendingReply) -> bool:
    if not before_send.admit(relay, MALFORMED, None):
        return False
    assert relay.slot.server is not None
    relay.hooks.track_unknown_statement(relay.session, name)
    if relay.cache is not None and relay.transaction.wrote:
        cache_lookup.sending(relay, relay.cache, _UNSEEN, relay.slot.server)
    return forwarding.forward(relay, total, reply)


def _has_copy(relay: Relay, name: bytes, statement: PreparedStatement) -> bool:
    """Whether the server has a copy of the statement. If so, it counts as just used."""
    server = relay.slot.server
    assert server is not None
    if not name:
        return server.unnamed is statement
    if server.prepared.get(statement.alias) != statement.identity:
        return False
    if not relay.slot.session_mode:
        server.prepared[statement.alias] = server.prepared.pop(statement.alias)
    return True


def _bind(relay: Relay, decision: Decision, statement: PreparedStatement, start: int, stop: int, held: int) -> bool:
    """The statement's name stands from `start` to `stop`, and `held` bytes of the message have arrived."""
    inbox = relay.client.inbox
    if decision.stands_alone and _must_discard_sequences(relay, decision):
        if relay.settle():
            relay.park(relay.hooks.discard_sequences)
        return False
    relay.stats.tally(_BINDS, 1)
    before_send.about_to_run(relay, decision, statement.text, False)
    if len(statement.types) > 2 and _has_user_type(statement.types):
        relay.hooks.track_types(relay.session, statement)
    watcher = None
    if before_send.is_tracked(relay, decision):
        watcher = relay.hooks.track(relay.session, decision, statement.text, statement, inbox.peek(stop + 1, held))
    if watcher is not None:
        relay.prepared.watch_portal(forwarding.name_at(inbox, 5, start - 1), watcher)
    elif relay.prepared.portals:
        relay.prepared.close_portal(forwarding.name_at(inbox, 5, start - 1))
    return True


def _must_discard_sequences(relay: Relay, decision: Decision) -> bool:
    """Whether the first Bind of a pipeline would have an Execute of ours ahead of it."""
    assert relay.slot.server is not None
    if relay.pipeline.has_bound() or relay.transaction.status != ord("I") or not decision.uses_sequences:
        return False
    return relay.slot.server.sequences not in (0, relay.slot.sequences)


def _has_user_type(types: bytes) -> bool:
    """`types` is the end of a Parse message. The oids of users' types begin at 0x4000."""
    for at in range(2, len(types) - 3, 4):  # noqa: SIM110
        if types[at] or types[at + 1] or types[at + 2] >= 0x40:
            return True
    return False


def _portal_at(relay: Relay, start: int, end: int) -> bytes:
    inbox = relay.client.inbox
    return forwarding.name_at(inbox, start, max(start, inbox.find_nul(start, end))) if start < end else b""


def _reply_to_execute(relay: Relay, total: int) -> PendingReply:
    if relay.calls is None:
        return _EXECUTE
    relay.calls.send(relay.timer.active)
    reply = relay.calls.execute() if total == 10 else relay.calls.execute_named(_portal_at(relay, 5, total))
    if reply is None:
        return _EXECUTE
    if relay.shape is not reply.shape:
        relay.shape = reply.shape
    return reply


def use_portal(relay: Relay, kind: int, total: int) -> bool:
    """Execute, or Describe or Close of a portal."""
    inbox, name, watcher = relay.client.inbox, b"", None
    if relay.prepared.portals:
        start = 5 if kind == ord("E") else 6
        stop = inbox.find_nul(start, total)
        if stop >= 0:
            name = forwarding.name_at(inbox, start, stop)
            watcher = relay.prepared.portals.get(name)
    if watcher is not None and watcher.local:
        if relay.settle():
            relay.park(relay.hooks.answer_locally)
        return False
    idle = relay.slot.server is None and relay.transaction.status == ord("I")
    if kind == ord("C") and idle and total > 6 and inbox.byte(5) == ord("P"):
        relay.say(CLOSE_COMPLETE)
        return forwarding.discard(relay, total)
    if not router.route(relay, None):
        return False
    if kind == ord("D"):
        return forwarding.forward(relay, total, _DESCRIBE)
    if watcher is not None:
        relay.prepared.close_portal(name)
    if kind == ord("C"):
        if relay.calls is not None:
            relay.calls.close_named(_portal_at(relay, 6, total))
        return forwarding.forward(relay, total, _CLOSE)
    reply = _reply_to_execute(relay, total)
    if watcher is None:
        return forwarding.forward(relay, total, reply)
    watcher.shape = reply.shape
    relay.pipeline.hold_next_message(True)
    return forwarding.forward(relay, total, watcher) and relay.settle()


def close_statement(relay: Relay, total: int) -> bool:
    stop = relay.client.inbox.find_nul(6, total)
    if stop != total - 1:
        return _forward_malformed(relay, total, _CLOSE)
    if not relay.pipeline.is_open() and not relay.settle():
        return False
    relay.hooks.close_statement(relay.session, forwarding.name_at(relay.client.inbox, 6, stop))
    return forwarding.discard(relay, total)
