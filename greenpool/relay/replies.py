"""From the server to the client."""

from greenpool.ipc.counters import DATABASE_COUNTERS, LATENCY_BOUNDS
from greenpool.native.buffer import Buffer
from greenpool.pool.server import UNKNOWN, Server
from greenpool.relay.link import Link
from greenpool.relay.pending_reply import PendingReply
from greenpool.routing import decision
from greenpool.wire.backend import ready_for_query

_WHOLE_ROW = 32 * 1024  # a row up to this size is passed on whole, so a lost server never leaves it cut short
_WITHHOLD = 8 * 1024  # PostgreSQL holds back as much itself
_PAID, _PAID_KEPT = PendingReply("S"), 15  # the list of replies is not shortened, and allocated anew, for each query
_COMMITS = decision.COMMITS
_IDLE, _IN_TRANSACTION, _FAILED = ready_for_query("I"), ready_for_query("T"), ready_for_query("E")

_TRANSACTIONS = DATABASE_COUNTERS.index("xact_count")
_QUERIES = DATABASE_COUNTERS.index("query_count")
_SENT = DATABASE_COUNTERS.index("sent")
_TRANSACTION_TIME = DATABASE_COUNTERS.index("xact_time")
_QUERY_TIME = DATABASE_COUNTERS.index("query_time")
_LATENCY = DATABASE_COUNTERS.index("latency_0")
_FIRST_BOUND = LATENCY_BOUNDS[0]
_BUCKETS = len(LATENCY_BOUNDS)


class ReplyRelay(Link):
    def _relay_replies(self) -> int:
        server = self.server
        if server is None or not (server.inbox.size or server.ended):
            return 0
        if self.changed and server.inbox.size and not self._may_acknowledge(server):
            return 0
        inbox = server.inbox
        server.touch()
        while inbox.size:
            if self.client.full():
                return 0
            if self.reply_left:
                total = min(self.reply_left, inbox.size)
                self.reply_left -= total
                self._pass_on(inbox, total)
                continue
            if not self.tracing and self._pass_plain(inbox):
                server.needed = 0
                continue
            if inbox.size < 5:
                break
            kind, total = inbox.byte(0), inbox.int32(1) + 1
            if total < 5 or (kind == ord("Z") and total != 6):
                server.close()
                break
            if self.tracing and (inbox.size >= total or total > _WHOLE_ROW):
                self.on_trace("backend", kind, inbox.peek(5, min(total, inbox.size, 256)))
            if kind == ord("D") or kind == ord("d"):
                if inbox.size < total <= _WHOLE_ROW:
                    break
                self.reply_left = total
            elif inbox.size < total:
                server.needed = total
                break
            else:
                server.needed = 0
                self._reply(server, kind, total)
                if self.server is not server or self.parked:
                    return 0
        if server.ended:
            self.need_recovery()
        return 0

    def _may_acknowledge(self, server: Server) -> bool:
        """Any of these replies may tell of a commit. Before the client hears, the rest of the instance must."""
        if self.status != ord("I") and not self.control & _COMMITS:
            return True
        if self.wrote:
            self.stamp()
        if not self.context.lease.holds_now():
            self.need_lease()
            return False
        self.context.catch_up()
        if server.fd < 0:  # the new view has another primary, and any session may have been the one to notice
            server.inbox.drop(server.inbox.size)
        return not (self.quiet or server.quiet) or self.on_acknowledge()

    def _pass_plain(self, inbox: Buffer) -> bool:
        """Pass on, in one go, the whole messages at the head of the inbox that need no thought. False if none does."""
        count = 0
        while count + 5 <= inbox.size:
            kind, total = inbox.byte(count), inbox.int32(count + 1) + 1
            if total < 5 or count + total > inbox.size:
                break
            if kind != ord("D") and kind != ord("d"):
                head = self._head()
                if kind not in b"12TCn" or head is None or head.watched or head.hidden:
                    break
                self._take_as_answer(head, kind)
            count += total
        if count:
            self._pass_on(inbox, count)
        return count > 0

    def _pass_on(self, inbox: Buffer, count: int) -> int:
        if self.refused_by_standby:
            return inbox.drop(count)
        self.stats.tally(_SENT, count)
        if self.retry is None:
            inbox.move_to(self.client.outbox, count)
            return self.client.touch()
        inbox.move_to(self.withheld, count)
        return self.commit_to_reply() if self.withheld.size >= _WITHHOLD else 0

    def say(self, data: bytes) -> int:
        """Add a message of our own to the reply."""
        return self.client.write(data) if self.retry is None else self.withheld.append(data)

    def commit_to_reply(self) -> int:
        """Let the client see the reply, which ends the chance of a second try."""
        self.retry = self.unnamed_before = None
        if self.withheld.size:
            self.withheld.move_to(self.client.outbox, self.withheld.size)
            self.client.touch()
        return 0

    def _reply(self, server: Server, kind: int, total: int) -> int:
        if kind == ord("Z"):
            status = server.inbox.byte(5)
            server.inbox.drop(total)
            return self._ready(server, status)
        if kind == ord("E"):
            return self._error(server, total)
        head = self._head()
        if head is None or kind == ord("N") or kind == ord("S") or kind == ord("A"):
            return self._aside(server, kind, total)
        if (head.watched and head.hear(kind, server.inbox.peek(5, total))) or head.hidden:
            server.inbox.drop(total)
        else:
            self._pass_on(server.inbox, total)
        return self._take_as_answer(head, kind)

    def _take_as_answer(self, head: PendingReply, kind: int) -> int:
        if kind == ord("G"):
            self.copying = True
        elif head.request == ord("E"):
            if kind == ord("C") or kind == ord("I") or kind == ord("s"):
                self._pop()
        elif head.request != ord("Q") and head.request != ord("S") and kind != ord("t"):
            if kind == ord("1") and head.request == ord("P") and not head.watched and not head.hidden:
                self.parsed_unnamed = head  # type: ignore[assignment]
            self._pop()
        return 0

    def _aside(self, server: Server, kind: int, total: int) -> int:
        """A message that a server may send at any time."""
        body = server.inbox.peek(5, total)
        if kind == ord("S"):  # told to the client before ReadyForQuery, if it is news then
            name, _, value = body[:-1].partition(b"\0")
            server.reported[name] = value.partition(b"\0")[0]
            server.reported_changed = self.read_back = True
        elif kind == ord("A"):
            self.client.write(self.on_notification(body))
        elif kind == ord("N") and not self.on_notice(body):
            return 0
        elif b"\0C57P0" not in body:  # a server's warning that it is crashing is not about this session
            self._pass_on(server.inbox, total)
            return 0 if self.refused_by_standby else self.commit_to_reply()
        return server.inbox.drop(total)

    def _head(self) -> PendingReply | None:
        return self.owed[self.owed_head] if self.owed_head < len(self.owed) else None

    def _pop(self) -> int:
        self.owed[self.owed_head] = _PAID
        self.owed_head += 1
        done = self.owed_head == len(self.owed)
        if self.owed_head > (_PAID_KEPT if done else max(1024, len(self.owed) // 2)):
            del self.owed[: self.owed_head]
            self.owed_head = 0
            done = True
        if done and self.open:  # a client that fetches from a portal sends no Sync for long
            self.active = self.context.clock.now()
        return 0

    def _error(self, server: Server, total: int) -> int:
        body = server.inbox.peek(5, total)
        server.inbox.drop(total)
        self.copying = False
        head = self._head()
        body = self.on_error(body)
        if server.fatal_error is not None:
            server.close()
            server.inbox.drop(server.inbox.size)
            return 0
        if head is not None and head.request == ord("Q"):
            head.undo(True)
            if head.hidden:
                return 0
        elif head is not None and head.request != ord("S"):
            self._skip_to_sync(server)
        return 0 if self.refused_by_standby else self.say(body)

    def _skip_to_sync(self, server: Server) -> int:
        """After an error in a pipeline, the server ignores everything up to the next Sync."""
        stop = self.owed_head
        while stop < len(self.owed):
            owed = self.owed[stop]
            if owed.request == ord("S"):
                break
            stop += 1
        else:
            self.skipping = self.open = True
        for index in range(stop - 1, self.owed_head - 1, -1):
            owed = self.owed[index]
            owed.undo(index == self.owed_head)
            if owed.request == ord("P") and not owed.watched and not owed.hidden:
                if index == self.owed_head:  # the server drops the old one before it parses the new
                    self.parsed_unnamed = None
                if self.unnamed is owed or server.unnamed is UNKNOWN:
                    self.unnamed = self.parsed_unnamed
                    server.unnamed = UNKNOWN
        while self.owes() and self._head().request != ord("S"):  # type: ignore[union-attr]
            self._pop()
        return 0

    def _ready(self, server: Server, status: int) -> int:
        head = self._head()
        if head is None or (head.request != ord("Q") and head.request != ord("S")):
            server.close()  # we have lost track of the conversation
            return 0
        self._pop()
        if head.hidden:
            return 0
        if self.refused_by_standby:
            self.need_retry()
            return 0
        if head.request == ord("Q"):
            self.parsed_unnamed = None
        before, self.status = self.status, status
        if before != ord("I") and status == ord("I"):
            self.has_written_in_transaction |= self.wrote
            self.moves = self.moves if self.changed else 0
        if self.read_back and self.control & _COMMITS:
            self.on_commit_unread()
        if self.owes() or self.open:  # more is under way, so this is no place to stop
            self._count()
            return self.say_ready()
        if self.read_back and status == ord("I"):
            self.need_read_back()
            return 0
        return self.conclude()

    def conclude(self) -> int:
        """Every reply is in: say ReadyForQuery, and between transactions let the server go."""
        self._count()
        self.say_ready()
        self.control = 0
        self.careful = self.barrier = self.shuns_standby = self.bound = False
        if self.one_offs:
            self.one_offs.clear()
        if self.status == ord("I"):
            self.end_transaction()
            server = self.server
            if server is not None and self.holds_sequences:
                self.on_sequences_held()
            elif server is not None and not self.pinned and (not self.keeps or server.close_needed):
                self.detach()
        return 0

    def say_ready(self) -> int:
        self.commit_to_reply()
        if self.server is not None and self.server.reported_changed:
            self.on_parameters_changed()
        if self.status == ord("I"):
            return self.client.write(_IDLE)
        return self.client.write(_IN_TRANSACTION if self.status == ord("T") else _FAILED)

    def _count(self) -> int:
        now = self.active = self.context.clock.now()
        self.stats.tally(_QUERIES, 1)
        self.stats.tally(_QUERY_TIME, now - self.began)
        bucket = 0
        while bucket < _BUCKETS and now - self.began > _FIRST_BOUND << bucket:
            bucket += 1
        self.stats.tally(_LATENCY + bucket, 1)
        self.began, self.catalog_checked = now, False
        if self.status == ord("I"):
            self.stats.tally(_TRANSACTIONS, 1)
            self.stats.tally(_TRANSACTION_TIME, now - self.transaction_began)
            self.transaction_began = now
        return 0
