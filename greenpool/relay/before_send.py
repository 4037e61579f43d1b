"""The steps before a statement is sent, whichever protocol it came by. One that returns False is taken again later."""

from greenpool.pool.queue import PoolQueue
from greenpool.pool.server import SEVERAL, Server
from greenpool.relay import cache_lookup, commit_marks, router
from greenpool.relay.parts.pending_reply import PreparedStatement
from greenpool.relay.relay import Relay
from greenpool.routing import decision as places
from greenpool.routing.decision import Decision

MALFORMED = Decision("the server will say what is wrong with it")
_SET_LOCAL, _END, _SEVERAL = places.SET_LOCAL, places.END, SEVERAL


def is_allowed(relay: Relay, decision: Decision) -> bool:
    """Whether its class's rate and any limit on its shape let it run now."""
    if relay.group.has_rate or (relay.context.limited_shapes and decision.shape.id in relay.context.limited_shapes):
        return relay.hooks.may_run(relay.session, decision)
    return True


def is_current(relay: Relay, decision: Decision) -> bool:
    """Whether the catalog has been checked lately enough for this decision."""
    if relay.shape is not decision.shape:
        relay.shape = decision.shape
    if relay.timer.active < relay.decisions.table.due or not decision.needs_facts:
        return True
    return relay.hooks.check_catalog(relay.session, decision)


def admit(relay: Relay, decision: Decision, statement: PreparedStatement | None) -> bool:
    """Get a server ready for a message about this statement."""
    if relay.shape is not decision.shape:
        relay.shape = decision.shape
    if decision.local:
        if relay.settle():
            relay.park(relay.hooks.answer_locally)
        return False
    if not router.route(relay, decision):
        return False
    if relay.permit is not None and not relay.hooks.take_place(relay.session, decision):
        return False
    if decision.reads_settings is not None and relay.slot.server.custom_settings:  # type: ignore[union-attr]  # noqa: SIM102
        if not relay.hooks.check_placeholders(relay.session, decision):
            return False
    if relay.listener is not None and not relay.hooks.listener_may_run(relay.session):
        return False
    if decision.needs_preparing and not relay.prepared.arranged:
        if relay.settle():
            relay.hooks.arrange(relay.session, decision, statement)
        return False
    if relay.calls is not None:
        relay.calls.send(relay.timer.active)
    return True


def about_to_run(relay: Relay, decision: Decision, text: bytes, simple: bool) -> int:
    """Take in what a statement may do."""
    server, transaction = relay.slot.server, relay.transaction
    assert server is not None
    pool: PoolQueue = server.pool
    pool.counters.tally(decision.counter, 1)
    if relay.permit is not None:
        relay.permit.use(decision.shape.id)
    relay.reads.add(decision.access, pool.counters, relay.routes, transaction)
    _mark_server(relay, pool, server, decision)
    if relay.tracing:
        relay.hooks.trace(relay.session, "statement", 0, text)
    if relay.retry.messages is not None and not decision.plain and not transaction.on_standby:
        relay.release_reply()  # the look ahead took it for an older statement of the same name
    transaction.add(decision, text, relay.pipeline.has_bound(), relay.context.stamps_tables)
    if transaction.id and transaction.unmarked and transaction.is_committing():  # noqa: SIM102
        if transaction.traceable and transaction.status == ord("T"):
            commit_marks.before_commit(relay, server)
    if decision.control and transaction.read_back:
        relay.pipeline.hold_next_batch()
    # A standby has no values to give away.
    if decision.uses_sequences and not transaction.on_standby and not relay.slot.owns_sequences():
        relay.hooks.claim_sequences(relay.session, simple)
    if decision.advances is not None and not relay.slot.session_mode:
        relay.hooks.advance_sequences(relay.session, decision, text)
    return 0 if relay.cache is None else cache_lookup.sending(relay, relay.cache, decision, server)


def _mark_server(relay: Relay, pool: PoolQueue, server: Server, decision: Decision) -> int:
    """So that the connection's next client knows whose statements it has run. See session/work/reuse.py."""
    if server.used_by == 0:
        server.used_by, server.generation = relay.id, relay.decisions.table.generation
    elif server.used_by != relay.id:
        server.used_by = _SEVERAL
    server.last_user = relay.id
    if decision.versions is not None and (decision.runs_code or relay.timer.active >= pool.optional_checks_from):
        relay.wants_last_server = True  # which spares the check
        server.note_unchecked(relay.id, decision.versions)
    return 0


def is_tracked(relay: Relay, decision: Decision) -> bool:
    """BEGIN and SET LOCAL on a standby are too, since they must run again if the transaction moves."""
    if relay.transaction.on_standby:
        return decision.noted or _SET_LOCAL <= decision.place < _END
    return decision.noted and not _sets_known_custom(relay, decision)


def _sets_known_custom(relay: Relay, decision: Decision) -> bool:
    """Many applications send a SET LOCAL of a custom setting in every transaction. Only the first creates it."""
    names = decision.local_settings
    if names is None or len(names) < len(decision.facts.sets_locally):
        return False
    return bool(relay.session_settings.values.keys() >= names)
