"""PCP's messages. No I/O.

A frame is a type byte, a length that counts itself, and a body of NUL-terminated fields, as in PostgreSQL's protocol.
"""

import hashlib
import re
import struct

from greenpool.errors import PgError
from greenpool.wire.codec import decode, encode

HEADER = struct.Struct("!ci")
MAX_REQUEST_LENGTH = 259
COMPLETE = "CommandComplete"
ACCEPTED = "AuthenticationOK"

# Our own requests, on letters that Pgpool-II does not use.
LOCAL_LOGIN = b"U"  # by the Unix socket's peer credentials; answered like a password
CALL, CALL_REPLY = b"Q", b"q"  # a JSON array of a name and its arguments; answered with a JSON value


def frame(kind: bytes, body: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(body) + 4) + body


def pack(*fields: object) -> bytes:
    return b"".join(encode(str(field)).replace(b"\0", b"") + b"\0" for field in fields)


def reply(kind: bytes, *fields: object) -> bytes:
    return frame(kind, pack(*fields))


def unpack(body: bytes) -> list[str]:
    return [decode(field) for field in body.removesuffix(b"\0").split(b"\0")] if body else []


def refusal(message: str, detail: str = "", fatal: bool = False) -> PgError:
    return PgError("XX000", message, detail, severity="FATAL" if fatal else "ERROR")


def number(body: bytes, what: str) -> int:
    """The first field of a request."""
    text = decode(body.partition(b"\0")[0]).strip()
    if not re.fullmatch(r"-?[0-9]{1,10}", text):
        raise refusal(f'invalid {what} "{text}"')
    return int(text)


def error_frame(error: PgError) -> bytes:
    fields = [f"S{error.severity}", f"C{error.sqlstate}", f"M{_defused(error.message)}"]
    return frame(b"E", pack(*fields, *([f"D{_defused(error.detail)}"] if error.detail else ())) + b"\0")


def _defused(text: str) -> str:
    """Pgpool's client library takes a first letter S, M or D for the code of another field."""
    return f" {text}" if text.startswith(("S", "M", "D")) else text


def read_error(body: bytes) -> PgError:
    fields = {field[0]: field[1:].strip() for field in unpack(body) if field}
    return refusal(fields.get("M", "unknown error"), fields.get("D", ""), fields.get("S") == "FATAL")


def stored_form(password: str) -> str:
    """As pcp.conf holds it."""
    return _md5(encode(password))


def response(stored: str, user: str, salt: bytes) -> str:
    return _md5(_md5(encode(stored + user)).encode() + salt)


def _md5(data: bytes) -> str:
    return hashlib.md5(data, usedforsecurity=False).hexdigest()  # the protocol has no other
