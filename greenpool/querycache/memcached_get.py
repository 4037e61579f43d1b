"""memcached's `get`, on the relay's own loop. Through pymemcache, a hit costs more than the query that it saves."""

from collections import deque
from collections.abc import Callable
from typing import Any, TypeAlias

from greenpool.native.buffer import Buffer
from greenpool.transport.channel import Actor, Channel

TOKEN_BYTES = 12
_NO_TOKEN = bytes(TOKEN_BYTES)
_MAX_LINE, _MAX_VALUE = 400, 1 << 30

# Takes the result, or else the seal to store one under, or neither. Quoted, since Cython 0.29 cannot subscript a class.
Answer: TypeAlias = "Callable[[bytes | None, bytes | None], object]"


class Tokens:
    """Those that vouch for the results of some tables."""

    def __init__(self, names: list[bytes]) -> None:
        self.names = names
        self.command = b"get %b " % b" ".join(names)
        self.count = b"%d" % len(names)  # keeps the seal of fewer tables from matching the start of a longer one
        self.seal = b""  # for a text that has no token of its own, as they were last read
        self.read = 0  # when they were asked for


class Question:
    def __init__(self, key: bytes, text: bytes, tokens: Tokens, now: int, answer: Answer) -> None:
        self.key = key
        self.text = text  # the key of a token that exists only after PGPOOL SET CACHE DELETE
        self.tokens = tokens
        self.asked = now
        self.answer = answer
        self.found: dict[bytes, bytes] = {}

    def settle(self, unsent: dict[bytes, bytes]) -> bool:
        """Give the answer. False if a token has to be made first."""
        tokens, parts = self.tokens, [_NO_TOKEN, self.tokens.count]
        for name in tokens.names:
            if name not in self.found:
                return False
            parts.append(self.found[name])
        seal = tokens.seal = b"".join(parts)
        tokens.read = self.asked
        if self.text in self.found:
            seal = self.found[self.text] + seal[len(_NO_TOKEN) :]
        entry = unsent.get(self.key) or self.found.get(self.key)
        if entry is not None and entry.startswith(seal):
            self.answer(entry[len(seal) :], None)
        else:
            self.answer(None, seal)
        return True


class Lookups(Actor):
    """Questions go out at once and are answered in order, so none waits for another's round trip."""

    def __init__(self, owner: Any) -> None:
        Actor.__init__(self)
        self._owner = owner
        self.channel: Channel | None = None
        self.waiting: deque[Question] = deque()
        self.unsent: dict[bytes, bytes] = {}  # entries that are about to be stored

    def ask(self, question: Question) -> int:
        self.waiting.append(question)
        return 0 if self.channel is None else self._send(question)

    def _send(self, question: Question) -> int:
        assert self.channel is not None
        return self.channel.write(b"".join([question.tokens.command, question.text, b" ", question.key, b"\r\n"]))

    def use(self, channel: Channel) -> None:
        self.channel, channel.actor = channel, self
        for question in self.waiting:
            self._send(question)

    def give_up(self) -> None:
        channel, self.channel = self.channel, None
        if channel is not None:
            channel.actor = None
            channel.close()
        while self.waiting:
            self.waiting.popleft().answer(None, None)

    def run(self) -> int:
        channel = self.channel
        if channel is None:
            return 0
        inbox = channel.inbox
        while inbox.size:
            size = self._take(inbox) if self.waiting else -1
            if size < 0:
                self._owner.failed("it does not answer as memcached does")
                return 0
            channel.needed = size
            if size > inbox.size:
                break
            inbox.drop(size)
        if channel.ended:
            self._owner.failed("it closed the connection")
        return channel.touch()

    def _take(self, inbox: Buffer) -> int:
        """Take in an END, or a "VALUE key flags size" and its value. Returns the bytes that it needs; -1 if neither."""
        end = key_end = size = 0
        while end < inbox.size and inbox.byte(end) != ord("\r"):
            byte = inbox.byte(end)
            if byte == ord(" "):
                key_end, size = key_end or (end if end > 6 else 0), 0
            elif key_end:
                size = 10 * size + byte - ord("0")
            if end > _MAX_LINE or not 0 <= size <= _MAX_VALUE:
                return -1
            end += 1
        if end + 2 > inbox.size:
            return end + 2
        question = self.waiting[0]
        if end == 3 and inbox.peek(0, 3) == b"END":
            self.waiting.popleft()
            if not question.settle(self.unsent):
                self._owner.make_tokens(question)
            return 5
        if not key_end or inbox.peek(0, 6) != b"VALUE ":
            return -1
        if end + size + 4 <= inbox.size:
            question.found[inbox.peek(6, key_end)] = inbox.peek(end + 2, end + 2 + size)
        return end + size + 4
