"""Messages that a server sends: builders for when we answer a client, readers for when we listen to a server."""

import re
import struct
from collections.abc import Iterable, Sequence
from enum import IntEnum

from greenpool.errors import PgError
from greenpool.wire.codec import INT32, UINT16, UINT32, Reader, Text, counted, cstring, decode, encode, message

TEXT_OID = 25

PARSE_COMPLETE = message(b"1")
BIND_COMPLETE = message(b"2")
CLOSE_COMPLETE = message(b"3")
NO_DATA = message(b"n")
EMPTY_QUERY_RESPONSE = message(b"I")
PORTAL_SUSPENDED = message(b"s")

_COLUMN = struct.Struct("!IhIhih")  # table, attribute, type, size, modifier, format
_TYPE_SIZES = {16: 1, 20: 8, 21: 2, 23: 4, 26: 4, 700: 4, 701: 8}


class Auth(IntEnum):
    """The first field of an Authentication message."""

    OK = 0
    PASSWORD = 3
    MD5 = 5
    SASL = 10
    SASL_CONTINUE = 11
    SASL_FINAL = 12


def authentication(code: Auth, data: bytes = b"") -> bytes:
    return message(b"R", INT32.pack(code) + data)


AUTHENTICATION_OK = authentication(Auth.OK)


def error_response(error: PgError) -> bytes:
    return message(b"E", _error_fields(error, error.severity))


def notice_response(notice: PgError) -> bytes:
    """A notice has the same fields as an error. One left at the default severity goes out as NOTICE."""
    return message(b"N", _error_fields(notice, "NOTICE" if notice.severity == "ERROR" else notice.severity))


def _error_fields(error: PgError, severity: str) -> bytes:
    fields = {"S": severity, "V": severity, "C": error.sqlstate, "M": error.message, "D": error.detail, "H": error.hint}
    fields.update((code, value) for code, value in error.fields.items() if code not in fields)
    # Reporting an error must not fail, so a NUL in quoted input is dropped instead of refused.
    parts = [encode(code + value).replace(b"\0", b"") + b"\0" for code, value in fields.items() if value or code == "M"]
    return b"".join(parts) + b"\0"


def parameter_status(name: Text, value: Text) -> bytes:
    return message(b"S", cstring(name) + cstring(value))


def means_shutdown(sqlstate: str) -> bool:
    """Whether a server that ends or refuses a connection with this code may be stopping, crashing or starting."""
    return sqlstate in ("57P01", "57P02", "57P03")


def last_sqlstates(data: bytes) -> list[str]:
    """Of the errors and notices in a closed connection's unread bytes. A crash is announced by a mere warning."""
    return [code.decode() for code in re.findall(rb"\0C([0-9A-Z]{5})\0", data)]


def backend_key_data(pid: int, secret: bytes) -> bytes:
    return message(b"K", UINT32.pack(pid) + secret)


def negotiate_protocol_version(version: int, unknown_options: Sequence[Text]) -> bytes:
    return message(
        b"v", UINT32.pack(version) + INT32.pack(len(unknown_options)) + b"".join(map(cstring, unknown_options))
    )


def ready_for_query(status: Text = b"I") -> bytes:
    """The status is I (idle), T (in a transaction) or E (in a failed one)."""
    return message(b"Z", encode(status))


def row_description(columns: Iterable[Text | tuple[Text, int]], formats: Sequence[int] = ()) -> bytes:
    """A column is a name (of type text) or a name and a type. Formats are as in Bind: none, one, or one each."""
    parts = []
    for index, column in enumerate(columns):
        name, type_oid = column if isinstance(column, tuple) else (column, TEXT_OID)
        code = formats[min(index, len(formats) - 1)] if formats else 0
        parts.append(cstring(name) + _COLUMN.pack(0, 0, type_oid, _TYPE_SIZES.get(type_oid, -1), -1, code))
    return message(b"T", UINT16.pack(len(parts)) + b"".join(parts))


def parameter_description(type_oids: Sequence[int] = ()) -> bytes:
    return message(b"t", UINT16.pack(len(type_oids)) + b"".join(map(UINT32.pack, type_oids)))


def data_row(values: Sequence[Text | None]) -> bytes:
    return message(b"D", UINT16.pack(len(values)) + b"".join(map(counted, values)))


def command_complete(tag: Text) -> bytes:
    return message(b"C", cstring(tag))


def read_error(body: bytes) -> PgError:
    """An ErrorResponse or NoticeResponse. The severity is the untranslated one, so that code can test it."""
    fields = {chr(part[0]): decode(part[1:]) for part in body.split(b"\0") if part}
    translated = fields.pop("S", "ERROR")
    severity = fields.pop("V", translated)
    sqlstate, text = fields.pop("C", "XX000"), fields.pop("M", "")
    return PgError(sqlstate, text, fields.pop("D", ""), fields.pop("H", ""), severity, fields)


def read_data_row(body: bytes) -> list[bytes | None]:
    reader = Reader(body)
    return [reader.counted() for _ in range(reader.uint16())]


def read_row_description(body: bytes) -> list[tuple[str, int]]:
    """Each column's name and type."""
    reader = Reader(body)
    return [(decode(reader.cstring()), _COLUMN.unpack(reader.take(_COLUMN.size))[2]) for _ in range(reader.uint16())]


def read_parameter_status(body: bytes) -> tuple[bytes, bytes]:
    reader = Reader(body)
    return reader.cstring(), reader.cstring()
