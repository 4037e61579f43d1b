"""Messages that a client sends, for when we speak to a server."""

from collections.abc import Mapping, Sequence

from greenpool.wire.codec import INT16, INT32, UINT16, UINT32, Text, counted, cstring, encode, message

PROTOCOL_3_0 = 3 << 16
CANCEL_CODE = 80877102
SSL_CODE = 80877103
GSSENC_CODE = 80877104

SYNC = message(b"S")
FLUSH = message(b"H")
TERMINATE = message(b"X")
COPY_DONE = message(b"c")


def _packet(code: int, body: bytes = b"") -> bytes:
    """The first thing on a connection has a code where later messages have a kind."""
    return UINT32.pack(len(body) + 8) + UINT32.pack(code) + body


SSL_REQUEST = _packet(SSL_CODE)
GSSENC_REQUEST = _packet(GSSENC_CODE)


def startup(parameters: Mapping[str, str], version: int = PROTOCOL_3_0) -> bytes:
    return _packet(version, b"".join(cstring(name) + cstring(value) for name, value in parameters.items()) + b"\0")


def cancel_request(pid: int, secret: bytes) -> bytes:
    return _packet(CANCEL_CODE, UINT32.pack(pid) + secret)


def function_call(oid: int, *arguments: bytes) -> bytes:
    """With the arguments and the result in binary."""
    values = UINT16.pack(len(arguments)) + b"".join(map(counted, arguments))
    return message(b"F", UINT32.pack(oid) + UINT16.pack(1) * 2 + values + UINT16.pack(1))


def password(text: Text) -> bytes:
    return message(b"p", cstring(text))


def sasl_initial_response(mechanism: Text, data: bytes) -> bytes:
    return message(b"p", cstring(mechanism) + counted(data))


def sasl_response(data: bytes) -> bytes:
    return message(b"p", data)


def query(sql: Text) -> bytes:
    return message(b"Q", cstring(sql))


def parse(name: Text, sql: Text, type_oids: Sequence[int] = ()) -> bytes:
    types = UINT16.pack(len(type_oids)) + b"".join(map(UINT32.pack, type_oids))
    return message(b"P", cstring(name) + cstring(sql) + types)


def bind(
    portal: Text,
    statement: Text,
    values: Sequence[Text | None] = (),
    formats: Sequence[int] = (),
    result_formats: Sequence[int] = (),
) -> bytes:
    arguments = UINT16.pack(len(values)) + b"".join(map(counted, values))
    return message(
        b"B", cstring(portal) + cstring(statement) + _formats(formats) + arguments + _formats(result_formats)
    )


def _formats(codes: Sequence[int]) -> bytes:
    return UINT16.pack(len(codes)) + b"".join(map(INT16.pack, codes))


def describe(target: Text, name: Text = b"") -> bytes:
    """The target is S for a statement or P for a portal."""
    return message(b"D", encode(target) + cstring(name))


def execute(portal: Text = b"", max_rows: int = 0) -> bytes:
    return message(b"E", cstring(portal) + INT32.pack(max_rows))


def close(target: Text, name: Text = b"") -> bytes:
    """The target is S for a statement or P for a portal."""
    return message(b"C", encode(target) + cstring(name))


def copy_data(data: bytes) -> bytes:
    return message(b"d", data)


def copy_fail(reason: Text) -> bytes:
    return message(b"f", cstring(reason))
