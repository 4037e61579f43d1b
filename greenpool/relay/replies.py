"""From the server to the client."""

from greenpool.errors import PgError
from greenpool.ipc.counters import DATABASE_COUNTERS
from greenpool.native.buffer import Buffer
from greenpool.pool.server import UNKNOWN, Server
from greenpool.relay import commit_marks, counting, strict_reads
from greenpool.relay.parts.pending_reply import PendingReply
from greenpool.relay.relay import Relay
from greenpool.wire.backend import ready_for_query

_WHOLE_ROW = 32 * 1024  # a row up to this size is passed on whole, so a lost server never leaves it cut short
_WITHHOLD = 8 * 1024  # PostgreSQL holds back as much itself
_MAX_UNCOUNTED = 256  # statements of one pipeline that wait for the statistics
_IDLE, _IN_TRANSACTION, _FAILED = ready_for_query("I"), ready_for_query("T"), ready_for_query("E")
_SENT = DATABASE_COUNTERS.index("sent")


def relay_replies(relay: Relay) -> int:
    server, pipeline = relay.slot.server, relay.pipeline
    if relay.retry.bet and not strict_reads.may_answer(relay):
        return 0
    if server is None or not (server.inbox.size or server.ended):
        return 0
    inbox = server.inbox
    if inbox.size and not _may_acknowledge(relay, server):
        return 0
    server.touch()
    while inbox.size:
        if relay.client.full():
            return 0
        if pipeline.reply_left:
            _pass_on(relay, inbox, pipeline.take_reply(inbox.size))
            continue
        if not relay.tracing and _pass_plain(relay, inbox):
            server.needed = 0
            continue
        if inbox.size < 5:
            break
        kind, total = inbox.byte(0), inbox.int32(1) + 1
        if total < 5 or (kind == ord("Z") and total != 6):
            server.close()
            break
        if relay.tracing and (inbox.size >= total or total > _WHOLE_ROW):
            relay.hooks.trace(relay.session, "backend", kind, b"")
        if kind == ord("D") or kind == ord("d"):
            if inbox.size < total <= _WHOLE_ROW:
                break
            pipeline.begin_reply(total)
            if relay.calls is not None:
                relay.calls.add_data_rows(1)
        elif inbox.size < total:
            server.needed = total
            break
        else:
            server.needed = 0
            _reply(relay, server, kind, total)
            if relay.slot.server is not server or relay.parked:
                return 0
    if server.ended:
        if relay.transaction.wrote:
            relay.stamp()
        relay.park(relay.hooks.recover)
    return 0


def _may_acknowledge(relay: Relay, server: Server) -> bool:
    """Any of these replies may tell of a commit. Before the client hears, the rest of the instance must."""
    transaction, cache = relay.transaction, relay.cache
    if cache is not None and cache.writes.marks is not None and not cache.writes.memcached_has_heard(server.inbox.size):
        return False
    if not transaction.changed or (transaction.status != ord("I") and not transaction.is_committing()):
        return True
    if transaction.wrote:
        relay.stamp()
    if not relay.cluster.lease.holds_now():
        relay.park(relay.hooks.await_lease)
        return False
    relay.cluster.catch_up()
    if server.fd < 0:  # the new view has another primary, and any session may have been the one to notice
        server.inbox.drop(server.inbox.size)
    quiet = transaction.hides_warnings or transaction.may_hide_warnings or server.quiet
    return not quiet or relay.hooks.may_acknowledge(relay.session)


def _pass_plain(relay: Relay, inbox: Buffer) -> bool:
    """Pass on, in one go, the whole messages at the head of the inbox that need no thought. False if none does."""
    count = rows = 0
    while count + 5 <= inbox.size:
        kind, total = inbox.byte(count), inbox.int32(count + 1) + 1
        if total < 5 or count + total > inbox.size:
            break
        if kind != ord("D") and kind != ord("d"):
            if kind not in b"12TCn":
                break
            head = relay.pipeline.head()
            if head is None or head.watched or head.hidden:
                break
            if kind == ord("C") and relay.calls is not None:
                relay.calls.complete(inbox, count + total)
            rows = 0
            _take_as_answer(relay, head, kind)
        else:
            rows += 1
        count += total
    if rows and relay.calls is not None:
        relay.calls.add_data_rows(rows)
    if count:
        _pass_on(relay, inbox, count)
    return count > 0


def _pass_on(relay: Relay, inbox: Buffer, count: int) -> int:
    retry = relay.retry
    if relay.cache is not None:
        relay.cache.add_to_fill(inbox, count)
    if retry.refused:
        return inbox.drop(count)
    relay.stats.tally(_SENT, count)
    if retry.messages is None:
        inbox.move_to(relay.client.outbox, count)
        return relay.client.touch()
    inbox.move_to(retry.withheld, count)
    return relay.release_reply() if retry.withheld.size >= _WITHHOLD else 0


def _reply(relay: Relay, server: Server, kind: int, total: int) -> int:
    if kind == ord("Z"):
        status = server.inbox.byte(5)
        server.inbox.drop(total)
        return _ready(relay, server, status)
    if kind == ord("E"):
        return _error(relay, server, total)
    head = relay.pipeline.head()
    if head is None or kind == ord("N") or kind == ord("S") or kind == ord("A"):
        return _asynchronous(relay, server, kind, total)
    if kind == ord("V") and head.hidden:
        return commit_marks.hear(relay, server, head, total)
    if (head.watched and head.hear(kind, server.inbox.peek(5, total))) or head.hidden:
        server.inbox.drop(total)
    else:
        if kind == ord("C") and relay.calls is not None:
            relay.calls.complete(server.inbox, total)
        elif kind == ord("s") and relay.calls is not None:
            relay.calls.suspend()
        _pass_on(relay, server.inbox, total)
    return _take_as_answer(relay, head, kind)


def _take_as_answer(relay: Relay, head: PendingReply, kind: int) -> int:
    if kind == ord("G"):
        relay.pipeline.begin_copy()
    elif head.request == ord("E"):
        if kind == ord("C") or kind == ord("I") or kind == ord("s"):
            if relay.calls is not None:
                relay.calls.answered(head, relay.transaction.on_standby)
                if relay.calls.count >= _MAX_UNCOUNTED:
                    counting.count(relay, relay.calls, relay.context.clock.now())
            _pop(relay)
    elif head.request != ord("Q") and head.request != ord("S") and kind != ord("t"):
        if kind == ord("1") and _is_unnamed_parse(head):
            relay.prepared.confirm_unnamed(head)  # type: ignore[arg-type]
        _pop(relay)
    return 0


def _is_unnamed_parse(reply: PendingReply) -> bool:
    return reply.request == ord("P") and not reply.watched and not reply.hidden


def _pop(relay: Relay) -> int:
    relay.pipeline.pop()
    if not relay.pipeline.owed and relay.pipeline.is_open():  # a client that fetches from a portal sends no Sync
        _catch_up(relay)
    return 0


def _catch_up(relay: Relay) -> int:
    """Part of a pipeline is answered, and its client may take its time over the rest."""
    relay.timer.touch(relay.context.clock.now())
    return 0 if relay.calls is None else counting.count(relay, relay.calls, relay.timer.active)


def _asynchronous(relay: Relay, server: Server, kind: int, total: int) -> int:
    """A message that a server may send at any time."""
    body = server.inbox.peek(5, total)
    if kind == ord("S"):  # told to the client before ReadyForQuery, if it is news then
        name, _, value = body[:-1].partition(b"\0")
        server.reported[name] = value.partition(b"\0")[0]
        server.reported_changed = True
        relay.transaction.require_read_back()
    elif kind == ord("A"):
        relay.hooks.notification(relay.session, server.inbox.peek(0, total))
    elif kind == ord("N") and not relay.hooks.notice(relay.session, body):
        return 0
    elif b"\0C57P0" not in body:  # a server's warning that it is crashing is not about this session
        _pass_on(relay, server.inbox, total)
        return 0 if relay.retry.refused else relay.release_reply()
    return server.inbox.drop(total)


def _error(relay: Relay, server: Server, total: int) -> int:
    body = server.inbox.peek(5, total)
    server.inbox.drop(total)
    relay.pipeline.end_copy()
    if relay.cache is not None:
        relay.cache.drop_fill()
    head = relay.pipeline.head()
    body = relay.hooks.error(relay.session, body)
    if server.fatal_error is not None:
        server.close()
        return server.inbox.drop(server.inbox.size)
    if head is not None and relay.calls is not None:
        counting.failed(relay, relay.calls, head)
    if head is not None and head.request == ord("Q"):
        head.undo(True)
        if head.hidden:
            return 0
    elif head is not None and head.request != ord("S"):
        _skip_to_sync(relay, server)
    return 0 if relay.retry.refused else relay.say(body)


def _skip_to_sync(relay: Relay, server: Server) -> int:
    skipped = relay.pipeline.skip_to_sync()
    for index in range(len(skipped) - 1, -1, -1):
        reply = skipped[index]
        reply.undo(index == 0)
        if _is_unnamed_parse(reply):
            if index == 0:  # the server drops the old one before it parses the new
                relay.prepared.confirm_unnamed(None)
            if relay.prepared.unnamed is reply or server.unnamed is UNKNOWN:
                relay.prepared.withdraw_unnamed()
                server.unnamed = UNKNOWN
    return relay.timer.touch(relay.context.clock.now()) if relay.pipeline.owed else _catch_up(relay)


def _ready(relay: Relay, server: Server, status: int) -> int:
    pipeline, transaction = relay.pipeline, relay.transaction
    head = pipeline.head()
    if head is None or (head.request != ord("Q") and head.request != ord("S")):
        server.close()  # we have lost track of the conversation
        return 0
    pipeline.pop()
    if relay.cache is not None:
        if relay.retry.refused or transaction.read_back or server.reported_changed:
            relay.cache.drop_fill()
        elif not head.hidden:
            relay.cache.store_fill(relay.timer.began)
        relay.cache.writes.ready(status, not pipeline.is_busy())
    if head.hidden:
        return 0
    if relay.retry.refused:
        relay.park(relay.hooks.retry)
        return 0
    if head.request == ord("Q"):
        relay.prepared.confirm_unnamed(None)
        if relay.calls is not None:
            relay.calls.answered(head, transaction.on_standby)
    transaction.take_status(status)
    if transaction.read_back and transaction.is_committing():
        relay.hooks.committed(relay.session)
    if status != ord("I") and relay.slot.statement_mode:
        relay.park(relay.hooks.fail, _no_transaction_blocks())
        return 0
    if pipeline.is_busy():  # more is under way, so this is no place to stop
        return _say_ready(relay)
    if transaction.read_back and status == ord("I"):
        relay.park(relay.hooks.read_back)
        return 0
    conclude(relay)
    if status == ord("T") and transaction.unmarked and relay.cluster.marks_commits:  # noqa: SIM102
        if transaction.wrote and transaction.traceable and not transaction.id:
            commit_marks.after_write(relay, server)
    return 0


def _no_transaction_blocks() -> PgError:
    message = "transaction blocks not allowed in statement pooling mode"  # PgBouncer's words
    return PgError("08P01", message, hint="Use autocommit, or pool_mode = transaction.", severity="FATAL")


def conclude(relay: Relay) -> int:
    """Every reply is in: say ReadyForQuery, and between transactions let the server go."""
    slot = relay.slot
    if relay.cache is not None:
        relay.cache.end_batch()
    _say_ready(relay)
    relay.transaction.end_request()
    relay.pipeline.end_batch()
    relay.reads.end_batch()
    relay.decisions.forget_one_offs()
    if relay.retry.standby >= 0:
        strict_reads.end_read(relay)
    relay.retry.end_batch()
    if relay.permit is not None:
        relay.end_permit()
    if relay.transaction.status != ord("I"):
        return 0
    relay.end_transaction()
    if slot.server is None:
        return 0
    if slot.holds_sequences:
        relay.hooks.hold_sequences(relay.session)
    elif not slot.pinned and (not slot.session_mode or slot.server.close_needed):
        slot.release()
    return 0


def _say_ready(relay: Relay) -> int:
    status, now = relay.transaction.status, relay.context.clock.now()
    if status == ord("I"):
        relay.owner.add_transaction(now - relay.timer.transaction_began)
    relay.timer.end(now, status == ord("I"))
    if relay.decisions.catalog_checked:
        relay.decisions.set_catalog_checked(False)
    if relay.retry.messages is not None:
        relay.release_reply()
    if relay.calls is not None:
        counting.end_request(relay, now)
    if relay.listener is not None:
        relay.hooks.listener_ready(relay.session)
    if relay.slot.server is not None and relay.slot.server.reported_changed:
        relay.hooks.report_parameters(relay.session)
    return relay.client.write(_IDLE if status == ord("I") else _IN_TRANSACTION if status == ord("T") else _FAILED)
