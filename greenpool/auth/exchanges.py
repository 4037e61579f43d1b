"""Asking a client for its password, by each of the three methods."""

import hmac
import os

from greenpool.auth import keys, scram
from greenpool.auth.keys import ScramKeys
from greenpool.config.passwords import Verifier
from greenpool.net.stream import Disconnected, Stream
from greenpool.wire.backend import Auth, authentication
from greenpool.wire.codec import Reader, violation

MAX_PASSWORD_BYTES = 65_535  # as in PostgreSQL: cloud tokens stand in for passwords, and are long
MAX_SASL_BYTES = 1024


def ask_password(stream: Stream) -> bytes:
    return _terminated(_ask(stream, Auth.PASSWORD, b"", MAX_PASSWORD_BYTES))


def ask_md5(stream: Stream, hashed: bytes) -> bool:
    salt = os.urandom(4)
    answer = _terminated(_ask(stream, Auth.MD5, salt, MAX_PASSWORD_BYTES))
    return hmac.compare_digest(answer, keys.md5_response(hashed, salt))


def ask_scram(stream: Stream, verifier: Verifier) -> ScramKeys | None:
    """The keys that the client's proof reveals, or None if the proof is wrong."""
    exchange = scram.ServerExchange(verifier, stream.channel_binding)
    reader = Reader(_ask(stream, Auth.SASL, b"\0".join(exchange.mechanisms) + b"\0\0", MAX_SASL_BYTES))
    mechanism, first = reader.cstring(), reader.counted()
    reader.finish()
    if first is None:  # the first message is optional; an empty challenge asks for it
        first = _ask(stream, Auth.SASL_CONTINUE, b"", MAX_SASL_BYTES)
    outcome = exchange.final(_ask(stream, Auth.SASL_CONTINUE, exchange.first(mechanism, first), MAX_SASL_BYTES))
    if outcome is None:
        return None
    stream.send(authentication(Auth.SASL_FINAL, outcome[1]))
    return outcome[0]


def _ask(stream: Stream, code: Auth, data: bytes, limit: int) -> bytes:
    stream.send(authentication(code, data))
    kind, body = stream.read_message(limit)
    if kind == b"X":
        raise Disconnected
    if kind != b"p":
        raise violation(f"expected password response, got message type {kind[0]}")
    return body


def _terminated(body: bytes) -> bytes:
    reader = Reader(body)
    text = reader.cstring()
    reader.finish()
    return text
