"""Gets the connection that routing/choose.py picks for a batch. Each step returns False if that takes time."""

from greenpool.relay import commit_marks, lookahead, strict_reads
from greenpool.relay.relay import Relay
from greenpool.routing import choose, reasons
from greenpool.routing.batch import BatchSummary
from greenpool.routing.decision import Decision
from greenpool.routing.routes import STRICT

_STRICT, _READ_NODE = STRICT, reasons.READ_NODE


def begin_batch(relay: Relay) -> bool:
    """Before the first message of a Query or pipeline: whether it may go now."""
    slot, cluster, idle = relay.slot, relay.cluster, relay.transaction.status == ord("I")
    cluster.catch_up()
    if relay.pipeline.owed and not (commit_marks.only_questions_owed(relay) and cluster.lease.holds_now()):
        return _may_follow(relay)
    if relay.cache is not None:
        relay.cache.drop_fill()
    if relay.routes.version != cluster.routes_version:
        relay.hooks.refresh_routes(relay.session)
    now = relay.context.clock.now()
    relay.timer.touch(now)
    relay.since = now
    if relay.context.recorder.wanted:
        if relay.calls is None:
            relay.calls = relay.context.recorder.take()
        relay.calls.arrive(now)
    if not slot.just_granted:
        relay.timer.begin(now, idle)
        if relay.diverted and idle:
            relay.hooks.divert(relay.session)
            return False
    if relay.listener is not None and not relay.hooks.listener_may_begin(relay.session):
        return False
    relay.decisions.follow_generation(cluster.write_times.catalog_generation(relay.routes.database))
    return True


def _may_follow(relay: Relay) -> bool:
    """A batch may follow those in flight only if nothing about them could change how it is to be treated."""
    server, primary = relay.slot.server, relay.slot.primary
    if relay.slot.statement_mode:  # one of them may open a transaction block, which this one must not commit
        return False
    if relay.listener is not None:  # its notifications go between them
        return False
    if relay.permit is not None:  # each batch takes its own turn
        return False
    if relay.pipeline.batch_waits or server is None or primary is None or server.pool is not primary:
        return False
    if relay.routes.version != relay.cluster.routes_version or primary.waiters or primary.budget.anyone_waits():
        return False
    relay.release_reply()
    relay.reads.end_batch()
    return relay.cluster.lease.holds_now()


def route(relay: Relay, first: Decision | None) -> bool:
    """Get the right server, in the session's state. `first` is the decision for the message in hand."""
    slot, batch = relay.slot, relay.context.batch
    if relay.pipeline.is_busy():
        return True
    if relay.retry.bet:  # from an earlier routing of this batch, which was not sent
        relay.retry.set_bet(0)
    if relay.transaction.status != ord("I"):
        return _route_in_transaction(relay, batch, first)
    if relay.context.draws_each_time and not slot.just_granted and not relay.retry.held:
        relay.hooks.redraw(relay.session)
    if not lookahead.summarise(relay, batch, first):
        return False
    stays = slot.pinned or slot.just_granted or slot.holds_sequences
    if slot.server is not None and slot.server.close_needed and not stays:
        slot.release()
    server, pool = slot.server, slot.primary
    waited_for_primary = slot.just_granted and server is not None and server.pool is pool
    if not waited_for_primary and not _choose_with_room(relay, batch):
        pool = slot.standby
    leaves_standby = relay.routes.shown and (pool is slot.primary or relay.routes.standby != relay.routes.shown_by)
    if leaves_standby and not strict_reads.may_leave_standby(relay):
        return False
    if slot.pinned and pool is not None:
        pool = server.pool  # type: ignore[union-attr]
    if slot.holds_sequences and server is not None and server.pool is not pool:
        relay.park(relay.hooks.save_sequences)
        return False
    if pool is None or (pool is slot.primary and not relay.cluster.lease.holds(relay.timer.active)):
        relay.park(relay.hooks.get_server, first, None)
        return False
    if not slot.acquire(pool, relay):
        if relay.permit is not None or slot.spares:
            relay.hooks.queued(relay.session)
        return False
    if not relay.server_matches():
        relay.park(relay.hooks.get_server, first, pool)
        return False
    if pool is not slot.primary and not _is_fresh(relay, batch, batch.repeatable):
        return False
    relay.transaction.place(pool is not slot.primary)
    return _keep_for_retry(relay, batch) if pool is not slot.primary or batch.repeatable else True


def _route_in_transaction(relay: Relay, batch: BatchSummary, first: Decision | None) -> bool:
    server, transaction = relay.slot.server, relay.transaction
    if server is not None and not transaction.on_standby:
        if relay.cluster.lease.holds(relay.timer.active):
            return True
        relay.park(relay.hooks.await_lease)
        return False
    if server is not None:
        if not lookahead.summarise(relay, batch, first):
            return False
        if transaction.status == ord("E"):  # a standby can refuse the batch as well as the primary can
            if batch.size and (not batch.obstacle or not batch.ends):  # with no size, what follows is not known
                return True
        elif server.pool is relay.slot.standby and not _choose(relay, batch):
            return _is_fresh(relay, batch, False) and _keep_for_retry(relay, batch)
    if not relay.routes.shown or strict_reads.may_leave_standby(relay):
        relay.park(relay.hooks.move_transaction, first)
    return False


def _choose(relay: Relay, batch: BatchSummary) -> int:
    """The reason why the batch goes to the primary, or 0."""
    reason = choose.choose(batch, relay.routes, relay.transaction, relay.cluster.write_times)
    if relay.routes.read_your_writes == _STRICT and batch.reads_data:
        reason = strict_reads.begin(relay, reason)
    relay.reads.set_reason(reason)
    return reason


def _choose_with_room(relay: Relay, batch: BatchSummary) -> int:
    """In transaction mode, a session changes its read node rather than queue there while another has room."""
    slot, reason = relay.slot, _choose(relay, batch)
    pool = slot.primary if reason == _READ_NODE else None if reason else slot.standby
    if pool is None or pool.idle or slot.server is not None or slot.session_mode:
        return reason
    if relay.timer.active < relay.cluster.no_room_until or not pool.budget.blocked(pool.account, 1):
        return reason
    return _choose(relay, batch) if relay.hooks.find_room(relay.session) else reason


def _is_fresh(relay: Relay, batch: BatchSummary, may_bet: bool) -> bool:
    """Of the standby's connection that the batch has got."""
    if relay.routes.read_your_writes != _STRICT or not batch.reads_data:
        return True
    assert relay.slot.server is not None
    return strict_reads.may_send(relay, relay.slot.server, may_bet)


def _keep_for_retry(relay: Relay, batch: BatchSummary) -> bool:
    relay.retry.keep(relay.client.inbox.peek(0, batch.size))
    relay.prepared.checkpoint()
    return True
