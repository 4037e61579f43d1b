"""A PostgreSQL client that sends exactly the bytes it is given and shows every message that comes back."""

import base64
import hashlib
import hmac
import select
import socket
import struct
from typing import NamedTuple

from tests.support import messages
from tests.support.tls_socket import TlsSocket

TIMEOUT = 30
END = "end of connection"


def text(data):
    return data.decode(errors="backslashreplace")


class Message(NamedTuple):
    kind: str
    body: bytes = b""

    @property
    def fields(self):
        """Of an ErrorResponse or a NoticeResponse, by their one-letter codes."""
        return {chr(field[0]): text(field[1:]) for field in self.body.split(b"\0") if field}

    @property
    def row(self):
        """Of a DataRow, as text."""
        row, at = [], 2
        while at < len(self.body):
            (size,) = struct.unpack_from("!i", self.body, at)
            row.append(None if size < 0 else text(self.body[at + 4 : at + 4 + size]))
            at += 4 + max(size, 0)
        return tuple(row)

    @property
    def columns(self):
        """Of a RowDescription: name, table, column number, type, size, modifier, format."""
        columns, at = [], 2
        while at < len(self.body):
            end = self.body.index(0, at)
            columns.append((text(self.body[at:end]), *struct.unpack_from("!IhIhih", self.body, end + 1)))
            at = end + 19
        return columns


class ServerError(Exception):
    def __init__(self, fields):
        super().__init__(" ".join(fields[code] for code in "SCMDH" if code in fields))
        self.fields, self.sqlstate = fields, fields.get("C")


def kinds(replies):
    return "".join(reply.kind for reply in replies)


def checked(replies):
    for reply in replies:
        if reply.kind == "E":
            raise ServerError(reply.fields)
        if reply.kind == END:
            raise ConnectionError(f"the connection closed after {replies[:-1]}")
    return replies


def rows_of(replies):
    return [reply.row for reply in checked(replies) if reply.kind == "D"]


def sqlstates(replies):
    return [reply.fields["C"] for reply in replies if reply.kind == "E"]


class Client:
    """Client(server or instance, database, user=..., **startup parameters), logged in unless login=False.

    A `host` that starts with a slash is a directory with a Unix socket. With `tls`, the target must
    show a certificate from pki.py. Every read has a deadline.
    """

    def __init__(
        self, target, database="postgres", user="postgres", *, password="", host=None, login=True, tls=False, **startup
    ):
        self.address = (host or target.host, target.port)
        self.startup = {"user": user, "database": database, **startup}
        self.password = password
        self.parameters = {}  # as ParameterStatus last reported them
        self.key = self.status = None
        self.greeting = []
        self._buffer = bytearray()
        self.sock = self._connect()
        try:
            if tls:
                self._start_tls()
            if login:
                self.login()
        except BaseException:
            self.sock.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _connect(self):
        host, port = self.address
        if host.startswith("/"):
            sock = socket.socket(socket.AF_UNIX)
            sock.settimeout(TIMEOUT)
            sock.connect(f"{host}/.s.PGSQL.{port}")
            return sock
        sock = socket.create_connection(self.address, TIMEOUT)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock

    def _start_tls(self):
        self.send(messages.SSL_REQUEST)
        assert self.sock.recv(1) == b"S", "TLS is not offered"
        self.sock = TlsSocket(self.sock, self.address[0])

    def login(self, version=messages.PROTOCOL_3_0):
        self.send(messages.startup(self.startup, version))
        self.finish_login()

    def finish_login(self):
        while not self.greeting or self.greeting[-1].kind != "Z":
            reply = self.receive()
            self.greeting += checked([reply])
            if reply.kind == "R":
                self._authenticate(int.from_bytes(reply.body[:4]), reply.body[4:])

    def _authenticate(self, code, data):
        if code == 3:
            self.send(messages.message("p", messages.string(self.password)))
        elif code == 5:
            stored = hashlib.md5((self.password + self.startup["user"]).encode()).hexdigest().encode()
            self.send(messages.message("p", messages.string("md5" + hashlib.md5(stored + data).hexdigest())))
        elif code == 10:
            first = b"n,,n=,r=testnonce"
            self.send(messages.message("p", b"SCRAM-SHA-256\0" + struct.pack("!i", len(first)) + first))
        elif code == 11:
            self.send(messages.message("p", _scram_proof(self.password, b"n=,r=testnonce", data)))

    def send(self, *parts):
        self.sock.sendall(b"".join(parts))

    def _fill(self, size):
        while len(self._buffer) < size:
            try:
                data = self.sock.recv(1 << 18)
            except ConnectionResetError:
                data = b""
            if not data:
                return False
            self._buffer += data
        return True

    def receive(self):
        """The next message; its kind is END once the other side has closed."""
        if not self._fill(5) or not self._fill(size := 1 + int.from_bytes(self._buffer[1:5])):
            return Message(END)
        reply = Message(chr(self._buffer[0]), bytes(self._buffer[5:size]))
        del self._buffer[:size]
        if reply.kind == "S":
            name, value, _ = map(text, reply.body.split(b"\0"))
            self.parameters[name] = value
        elif reply.kind == "K":
            self.key = reply.body
        elif reply.kind == "Z":
            self.status = reply.body.decode()
        return reply

    def until(self, stops="Z", count=1):
        """Messages up to the count-th whose kind is in `stops`, or up to the end of the connection."""
        replies = []
        while count:
            try:
                replies.append(self.receive())
            except TimeoutError:
                raise TimeoutError(f"still waiting for {stops!r} after {kinds(replies)[-60:]!r}") from None
            if replies[-1].kind == END:
                break
            count -= replies[-1].kind in stops
        return replies

    def has_buffered(self):
        return bool(self._buffer)

    def has_input(self, wait=0.0):
        poller = select.poll()
        poller.register(self.sock, select.POLLIN)
        return bool(self._buffer or poller.poll(wait * 1000))

    def exchange(self, *parts):
        """Send, and return the replies up to one ReadyForQuery, errors included."""
        self.send(*parts)
        return self.until()

    def begin(self, sql):
        """Send a query without waiting; finish() has its rows."""
        self.send(messages.query(sql))

    def finish(self):
        return rows_of(self.until())

    def query(self, sql, *parameters):
        """Rows as tuples of text; an error is raised. With parameters it uses the extended protocol."""
        request = messages.extended(sql, *parameters) + messages.SYNC if parameters else messages.query(sql)
        return rows_of(self.exchange(request))

    def value(self, sql, *parameters):
        ((value,),) = self.query(sql, *parameters)
        return value

    def table(self, sql):
        """Rows as dictionaries."""
        replies = checked(self.exchange(messages.query(sql)))
        names = [column[0] for reply in replies if reply.kind == "T" for column in reply.columns]
        return [dict(zip(names, row, strict=True)) for row in rows_of(replies)]

    def error(self, sql):
        """The SQLSTATE that a query ends in, or None."""
        return next(iter(sqlstates(self.exchange(messages.query(sql)))), None)

    def cancel(self, key=None):
        """Send a cancel request and, as libpq does, wait until the other side hangs up."""
        with self._connect() as sock:
            sock.sendall(messages.cancel_request(key or self.key))
            assert sock.recv(1) == b""

    def vanish(self):
        """Go as a killed process does, without a Terminate."""
        self.sock.close()

    def close(self):
        try:
            self.sock.setblocking(False)
            self.sock.send(messages.TERMINATE)
        except OSError:
            pass  # closed already, by either side
        self.sock.close()


def _scram_proof(password, client_first, server_first):
    offer = dict(part.split(b"=", 1) for part in server_first.split(b","))
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), base64.b64decode(offer[b"s"]), int(offer[b"i"]))
    key = hmac.digest(salted, b"Client Key", "sha256")
    final = b"c=biws,r=" + offer[b"r"]
    signature = hmac.digest(hashlib.sha256(key).digest(), b",".join([client_first, server_first, final]), "sha256")
    return final + b",p=" + base64.b64encode(bytes(a ^ b for a, b in zip(key, signature, strict=True)))
