"""A notification as a server sent it, and its conversion to a client's encoding."""

from functools import lru_cache

from greenpool.errors import PgError
from greenpool.wire.codec import decode, message

_TEXT_AT = 9  # after the kind, the length and the sender's process id
_UTF8 = (b"UTF8", b"UNICODE")
_UNCHECKED = b"SQL_ASCII"
# For these, Python's tables are PostgreSQL's. That is not so for the encodings of several bytes.
SINGLE_BYTE_CODECS = {
    **{b"LATIN%d" % n: f"iso8859-{part}" for n, part in enumerate((1, 2, 3, 4, 9, 10, 13, 14, 15, 16), start=1)},
    **{b"ISO_8859_%d" % part: f"iso8859-{part}" for part in (5, 6, 7, 8)},
    **{b"WIN%d" % page: f"cp{page}" for page in (866, 874, *range(1250, 1259))},
    b"KOI8R": "koi8-r",
    b"KOI8U": "koi8-u",
}
_CODECS = {**SINGLE_BYTE_CODECS, **dict.fromkeys(_UTF8, "utf-8")}


class Notification:
    """One copy serves all its listeners."""

    __slots__ = ("channel", "is_plain", "message", "received")

    def __init__(self, data: bytes, received: int) -> None:
        self.message = data  # the whole NotificationResponse
        self.received = received
        self.channel = data[_TEXT_AT : data.index(0, _TEXT_AT)]
        self.is_plain = data[_TEXT_AT:].isascii()  # so it needs no conversion

    @property
    def sender(self) -> int:
        return int.from_bytes(self.message[5:_TEXT_AT])

    @property
    def payload(self) -> bytes:
        return self.message[_TEXT_AT + len(self.channel) + 1 : -1]


def can_convert(server: bytes, client: bytes) -> bool:
    """Whether `convert` gives just what the server would."""
    if client in (server, _UNCHECKED):
        return True
    if server == _UNCHECKED:
        return client in _CODECS
    return server in _CODECS and client in _CODECS and (server in _UTF8 or client in _UTF8)


@lru_cache(maxsize=8)
def convert(data: bytes, server: bytes, client: bytes) -> bytes:
    """A NotificationResponse in the client's encoding. Raises PgError if that has no such text."""
    if client in (server, _UNCHECKED) or (server == _UNCHECKED and client in SINGLE_BYTE_CODECS):
        return data
    if can_convert(server, client):
        try:
            text = data[_TEXT_AT:].decode(_CODECS[client if server == _UNCHECKED else server])
            return message(b"A", data[5:_TEXT_AT] + text.encode(_CODECS[client]))
        except UnicodeError:
            pass
    raise PgError("22P05", f'a notification in encoding "{decode(server)}" cannot be given in "{decode(client)}"')
