"""Where a session stands in the protocol: the replies that its server owes, and what becomes of the next message."""

from greenpool.relay.parts.pending_reply import PendingReply

# What the server has been sent since the last Sync or Query
_SYNCED, _OPEN, _BOUND = range(3)  # nothing; some message; a Bind among them
# What becomes of the client's next messages
_FORWARDING, _COPYING, _SKIPPING = range(3)  # as usual; they are COPY data; after an error, all up to a Sync is dropped
# What becomes of the rest of a message that is too large to be held whole
PASS, DROP, REFRAME = _PASS, _DROP, _REFRAME = range(3)  # to reframe is to send each piece as a CopyData of its own

_ANSWERED = PendingReply("S")
_ANSWERED_KEPT = 15  # the list of replies is not shortened, and allocated anew, for each query


class Pipeline:
    def __init__(self) -> None:
        self._replies: list[PendingReply] = []
        self._head = 0
        self.owed = 0  # how many replies are still to come
        self._phase = _SYNCED
        self._mode = _FORWARDING
        self._flushed = False  # the server has been asked for all that it owes
        self.message_waits = False  # the next message waits for all replies
        self.batch_waits = False  # the next Query or pipeline does
        self.request_left = 0  # bytes of a client's message that has begun to pass
        self.request_rest = _PASS
        self.reply_left = 0  # likewise, of a server's

    def is_open(self) -> bool:
        """Whether messages have gone to the server since the last Sync or Query."""
        return self._phase != _SYNCED

    def has_bound(self) -> bool:
        return self._phase == _BOUND

    def is_busy(self) -> bool:
        return self.owed > 0 or self._phase != _SYNCED

    def is_copying(self) -> bool:
        return self._mode == _COPYING

    def is_skipping(self) -> bool:
        return self._mode == _SKIPPING

    def is_mid_request(self) -> bool:
        """Whether the server expects more of a request."""
        return self._phase != _SYNCED or self._mode == _COPYING or self.request_left > 0

    # Requests

    def sent(self, reply: PendingReply) -> int:
        """A message has gone to the server. A Query or a Sync ends the batch."""
        if reply.request == ord("Q") or reply.request == ord("S"):
            self._phase = _SYNCED
        elif reply.request == ord("B"):
            self._phase = _BOUND
        elif self._phase == _SYNCED:
            self._phase = _OPEN
        return self.expect(reply)

    def sent_hidden(self, reply: PendingReply) -> None:
        """A message of greenpool's own, inside the client's pipeline."""
        self.expect(reply)
        self.open()

    def expect(self, reply: PendingReply) -> int:
        self._replies.append(reply)
        self.owed += 1
        self._flushed = False
        return 0

    def open(self) -> None:
        """The server needs a Sync before it will say ReadyForQuery."""
        self._phase = self._phase or _OPEN

    def close(self) -> None:
        """It no longer does."""
        self._phase = _SYNCED

    def needs_flush(self) -> bool:
        """Whether the server holds back replies until it gets a Flush."""
        return self.owed > 0 and self._phase != _SYNCED and not self._flushed

    def sent_flush(self) -> int:
        self._flushed = True
        return 0

    def hold_next_message(self, hold: bool) -> int:
        self.message_waits = hold
        return 0

    def hold_next_batch(self) -> None:
        self.batch_waits = True

    def begin_copy(self) -> None:
        self._mode = _COPYING

    def end_copy(self) -> None:
        if self._mode == _COPYING:
            self._mode, self._flushed = _FORWARDING, False

    def begin_skipping(self) -> None:
        self._mode = _SKIPPING

    def end_skipping(self) -> int:
        if self._mode == _SKIPPING:
            self._mode = _FORWARDING
        return 0

    def begin_request(self, size: int, rest: int) -> int:
        self.request_left, self.request_rest = size, rest
        return 0

    def take_request(self, available: int) -> int:
        """How many of the available bytes belong to the client's message that is passing."""
        count = min(self.request_left, available)
        self.request_left -= count
        return count

    # Replies

    def head(self) -> PendingReply | None:
        return self._replies[self._head] if self.owed else None

    def pending(self) -> list[PendingReply]:
        return self._replies[self._head :]

    def pending_batches(self) -> int:
        """How many ReadyForQuery are owed."""
        return sum([reply.request in (ord("Q"), ord("S")) for reply in self.pending()])

    def pop(self) -> int:
        self._replies[self._head] = _ANSWERED
        self._head += 1
        self.owed -= 1
        if self._head > (max(1024, self.owed) if self.owed else _ANSWERED_KEPT):
            del self._replies[: self._head]
            self._head = 0
        return 0

    def begin_reply(self, size: int) -> int:
        self.reply_left = size
        return 0

    def take_reply(self, available: int) -> int:
        count = min(self.reply_left, available)
        self.reply_left -= count
        return count

    def skip_to_sync(self) -> list[PendingReply]:
        """After an error, the server ignores all up to the next Sync. Returns the failed request and the ignored."""
        skipped = []
        for reply in self.pending():
            if reply.request == ord("S"):
                break
            skipped.append(reply)
            self.pop()
        if not self.owed:
            self.open()
            self.begin_skipping()
        return skipped

    def end_batch(self) -> int:
        self.message_waits = self.batch_waits = False
        return 0

    def abandon(self) -> list[PendingReply]:
        """The connection is lost. Returns the replies that will never come."""
        pending = self.pending()
        self._replies.clear()
        self._head = self.owed = 0
        self.request_rest = _DROP
        return pending

    def rewind(self) -> None:
        """The batch is to be sent again from its first message."""
        self._phase, self._mode, self.message_waits = _SYNCED, _FORWARDING, False
