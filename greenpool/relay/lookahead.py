"""Reads ahead in the client's inbox to the end of the batch, and sums up the decisions of its statements."""

from greenpool.relay import forwarding
from greenpool.relay.parts.pending_reply import PreparedStatement
from greenpool.relay.relay import Relay
from greenpool.routing.batch import BatchSummary
from greenpool.routing.decision import Decision

_LOOK_AHEAD = 512  # messages; a Sync beyond them is not in sight
_UNKNOWN_NAME = Decision("no such prepared statement")


def decide(relay: Relay, text: bytes) -> Decision | None:
    """None if the session has to work it out; the relay then comes back to the same message."""
    decision = relay.decisions.find(text, relay.timer.began)
    if decision is None:
        if relay.settle():
            relay.hooks.classify(relay.session, text)
    elif decision.executes:
        return relay.hooks.decide_execute(relay.session, decision)
    return decision


def decide_prepared(relay: Relay, statement: PreparedStatement) -> Decision | None:
    if statement.stamp == relay.decisions.table.stamp:
        return statement.decision
    decision = decide(relay, statement.text)
    if decision is not None:
        relay.decisions.attach(statement, decision)
    return decision


def begin(relay: Relay, batch: BatchSummary) -> int:
    in_transaction = relay.transaction.status != ord("I")
    return batch.reset(in_transaction, relay.slot.pinned, relay.retry.second_try, relay.decisions.table.generation)


def add(relay: Relay, batch: BatchSummary, decision: Decision, text: bytes, runs: bool) -> int:
    batch.add(decision, runs)
    patterns = relay.routes.primary_patterns
    return 0 if patterns is None else batch.match(decision, text, patterns)


def summarise(relay: Relay, batch: BatchSummary, first: Decision | None) -> bool:
    """False if a decision is missing. `first` is that of the first message, if the caller has it."""
    inbox, at = relay.client.inbox, 0
    in_transaction = relay.transaction.status != ord("I")
    has_choice = relay.routes.standby >= 0 and not relay.slot.pinned
    parsed_name: bytes | None = None  # the last that the batch itself has prepared
    parsed = first
    begin(relay, batch)
    for _step in range(_LOOK_AHEAD):
        if at + 5 > inbox.size or not (in_transaction or batch.repeatable or (has_choice and not batch.obstacle)):
            break
        kind, end = inbox.byte(at), at + 1 + inbox.int32(at + 1)
        # A Query is no end to a pipeline: if that has failed, the server skips the Query and waits for a Sync.
        if end < at + 5 or end > inbox.size or (at and kind == ord("Q")):
            break
        if kind == ord("Q") or kind == ord("P"):
            start = at + 5 if kind == ord("Q") else inbox.find_nul(at + 5, end) + 1
            parsed = _add_text(relay, batch, start, end, first if at == 0 else None, kind == ord("Q"))
            if parsed is None:
                return False
            if kind == ord("P") and start:
                parsed_name = forwarding.name_at(inbox, at + 5, start - 1)
        elif kind == ord("B") or (kind == ord("D") and end > at + 5 and inbox.byte(at + 5) == ord("S")):
            start = at + 6 if kind == ord("D") else inbox.find_nul(at + 5, end) + 1
            stop = inbox.find_nul(start, end) if start else -1
            name = forwarding.name_at(inbox, start, stop) if stop >= 0 else None
            if parsed is not None and name is not None and name == parsed_name:
                batch.add(parsed, kind == ord("B"))
            elif not _add_prepared(relay, batch, name, kind == ord("B")):
                return False
            batch.count_portals(kind == ord("B"))
        elif kind == ord("E"):
            batch.count_portals(-1 if end >= at + 10 and inbox.int32(end - 4) == 0 else 0)
        elif kind == ord("H") and end < inbox.size and inbox.byte(end) == ord("S"):
            pass  # after any other Flush the client may be waiting, so its replies cannot be withheld
        elif kind != ord("S") and kind != ord("D") and kind != ord("C"):
            batch.give_up()
        if kind == ord("Q") or kind == ord("S"):
            batch.finish(end)
            return True
        at = end
    batch.give_up()
    return True


def _add_text(
    relay: Relay, batch: BatchSummary, start: int, end: int, decision: Decision | None, runs: bool
) -> Decision | None:
    text = b""
    if decision is None or relay.routes.primary_patterns is not None:
        stop = relay.client.inbox.find_nul(start, end) if start else -1
        text = relay.client.inbox.peek(start, stop) if stop >= 0 else b""
        decision = _UNKNOWN_NAME if stop < 0 else decide(relay, text) if decision is None else decision
    if decision is not None:
        add(relay, batch, decision, text, runs)
    return decision


def _add_prepared(relay: Relay, batch: BatchSummary, name: bytes | None, runs: bool) -> bool:
    statement = None if name is None else relay.prepared.get(name)
    decision = _UNKNOWN_NAME if statement is None else decide_prepared(relay, statement)
    if decision is not None:
        add(relay, batch, decision, b"" if statement is None else statement.text, runs)
    return decision is not None
