"""Requests and responses, and how they are read from a socket and written to it."""

import io
import json
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler
from typing import Any

_MAX_REQUEST_BYTES = 64 * 1024
_MAX_BODY_BYTES = 4096
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str
    headers: Message
    body: bytes = field(repr=False)  # it may hold a password
    peer: str
    local_address: str

    def header(self, name: str) -> str:
        return str(self.headers.get(name, "")).strip()


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, str] = field(default_factory=dict)


class HttpError(Exception):
    """Ends a request with a sentence that says why."""

    def __init__(self, status: int, reason: str, headers: Mapping[str, str] | None = None) -> None:
        self.response = text(status, reason, headers)


def text(status: int, sentence: str, headers: Mapping[str, str] | None = None) -> Response:
    return Response(status, f"{sentence}\n".encode(errors="backslashreplace"), headers=headers or {})


def data(content: object) -> Response:
    return Response(200, json.dumps(content, separators=(",", ":")).encode(), "application/json")


class _BoundedReader(io.RawIOBase):
    def __init__(self, sock: socket.socket) -> None:
        self._sock, self._left = sock, _MAX_REQUEST_BYTES

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._left:
            raise HttpError(431, f"the request is longer than {_MAX_REQUEST_BYTES} bytes")
        count = self._sock.recv_into(buffer, min(len(buffer), self._left))
        self._left -= count
        return count


class Exchange(BaseHTTPRequestHandler):
    """One request and its response. No connection is kept, so none is cut when an online restart replaces us."""

    def __init__(self, sock: socket.socket, peer: str) -> None:  # the base class would serve the request here
        self._sock, self._peer = sock, peer
        self.rfile, self.wfile = io.BufferedReader(_BoundedReader(sock)), io.BytesIO()
        self.command = self.requestline = ""

    def read(self) -> Request | None:
        """None if the client has nothing to say, as when a load balancer only tries the port."""
        self.raw_requestline = self.rfile.readline()
        if not self.parse_request():
            return None
        length = self.headers.get("Content-Length", "0").strip()
        if "Transfer-Encoding" in self.headers or not (length.isascii() and length.isdigit()):
            raise HttpError(411, "a body needs a Content-Length")
        if len(length) > 9 or int(length) > _MAX_BODY_BYTES:
            raise HttpError(413, f"the body is longer than {_MAX_BODY_BYTES} bytes")
        body, path = self.rfile.read(int(length)), self.path.partition("?")[0]
        return Request(self.command, path, self.headers, body, self._peer, self._sock.getsockname()[0])

    def write(self, response: Response) -> None:
        self.request_version = self.protocol_version
        self.send_response_only(response.status)
        entity = {"Content-Type": response.content_type, "Content-Length": str(len(response.body))}
        for name, value in {"Date": self.date_time_string(), **_HEADERS, **entity, **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        assert isinstance(self.wfile, io.BytesIO)
        self._sock.sendall(self.wfile.getvalue() + (b"" if self.command == "HEAD" else response.body))

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        raise HttpError(code, "this is not an HTTP request that greenpool can read")
