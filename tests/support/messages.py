"""Frontend messages, written apart from greenpool.wire so that a mistake there cannot hide itself."""

import struct

PROTOCOL_3_0 = 3 << 16
SSL_REQUEST = struct.pack("!ii", 8, 80877103)
GSS_REQUEST = struct.pack("!ii", 8, 80877104)


def raw(text):
    return text if isinstance(text, bytes) else str(text).encode()


def string(text):
    return raw(text) + b"\0"


def message(kind, body=b""):
    return kind.encode() + struct.pack("!i", len(body) + 4) + body


def array(code, items):
    return struct.pack(f"!H{len(items)}{code}", len(items), *items)


def values(items):
    fields = (
        struct.pack("!i", -1) if item is None else struct.pack("!i", len(raw(item))) + raw(item) for item in items
    )
    return struct.pack("!H", len(items)) + b"".join(fields)


def startup(parameters, version=PROTOCOL_3_0):
    body = b"".join(string(name) + string(value) for name, value in parameters.items()) + b"\0"
    return struct.pack("!ii", len(body) + 8, version) + body


def cancel_request(key):
    return struct.pack("!ii", len(key) + 8, 80877102) + key


def query(sql):
    return message("Q", string(sql))


def parse(sql, name="", types=()):
    return message("P", string(name) + string(sql) + array("I", types))


def bind(statement="", parameters=(), portal="", formats=(), result_formats=()):
    body = string(portal) + string(statement) + array("h", formats) + values(parameters) + array("h", result_formats)
    return message("B", body)


def describe_statement(name=""):
    return message("D", b"S" + string(name))


def describe_portal(name=""):
    return message("D", b"P" + string(name))


def execute(portal="", rows=0):
    return message("E", string(portal) + struct.pack("!i", rows))


def close_statement(name=""):
    return message("C", b"S" + string(name))


def close_portal(name=""):
    return message("C", b"P" + string(name))


def copy_data(data):
    return message("d", raw(data))


def copy_fail(reason):
    return message("f", string(reason))


def function_call(oid, *arguments):
    return message("F", struct.pack("!I", oid) + array("h", ()) + values(arguments) + struct.pack("!h", 0))


def run(statement="", *parameters):
    """Bind, Describe and Execute a statement that is prepared already. No Sync."""
    return bind(statement, parameters) + describe_portal() + execute()


def extended(sql, *parameters):
    """What a driver sends for one statement with parameters, less the Sync."""
    return parse(sql) + run("", *parameters)


SYNC = message("S")
FLUSH = message("H")
COPY_DONE = message("c")
TERMINATE = message("X")
