"""The pieces that every message is made of."""

import struct
from collections.abc import Iterator

from greenpool.errors import PgError

HEADER = struct.Struct("!cI")  # the kind, then a length that counts itself but not the kind
INT16 = struct.Struct("!h")
UINT16 = struct.Struct("!H")
INT32 = struct.Struct("!i")
UINT32 = struct.Struct("!I")
NULL = INT32.pack(-1)

Text = str | bytes


def encode(text: Text) -> bytes:
    """Names need not be UTF-8; whatever `decode` read goes back out as the same bytes."""
    return text if isinstance(text, bytes) else text.encode("utf-8", "surrogateescape")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def cstring(text: Text) -> bytes:
    """A terminated string. A NUL inside would turn the rest into further fields, so it is refused."""
    data = encode(text)
    if b"\0" in data:
        raise PgError("22021", "a name or statement cannot contain a NUL byte")
    return data + b"\0"


def counted(value: Text | None) -> bytes:
    """A value behind its length, as in DataRow and Bind."""
    if value is None:
        return NULL
    data = encode(value)
    return INT32.pack(len(data)) + data


def message(kind: bytes, body: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(body) + 4) + body


def violation(text: str, detail: str = "") -> PgError:
    return PgError("08P01", text, detail, severity="FATAL")


def split_messages(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The kind and body of each message in a run of whole messages."""
    reader = Reader(data)
    while reader.remaining:
        kind = reader.take(1)
        yield kind, reader.take(reader.int32() - 4)


class Reader:
    """Walks a message body. Running off its end is a protocol violation, never an IndexError."""

    __slots__ = ("data", "position")

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    @property
    def remaining(self) -> int:
        return len(self.data) - self.position

    def take(self, count: int) -> bytes:
        if not 0 <= count <= self.remaining:
            raise violation("insufficient data left in message")
        self.position += count
        return self.data[self.position - count : self.position]

    def int16(self) -> int:
        return int.from_bytes(self.take(2), "big", signed=True)

    def uint16(self) -> int:
        return int.from_bytes(self.take(2), "big")

    def int32(self) -> int:
        return int.from_bytes(self.take(4), "big", signed=True)

    def uint32(self) -> int:
        return int.from_bytes(self.take(4), "big")

    def cstring(self) -> bytes:
        end = self.data.find(b"\0", self.position)
        if end < 0:
            raise violation("invalid string in message")
        start, self.position = self.position, end + 1
        return self.data[start:end]

    def counted(self) -> bytes | None:
        length = self.int32()
        return None if length == -1 else self.take(length)

    def finish(self) -> None:
        if self.remaining:
            raise violation("invalid message format")
