"""SCRAM-SHA-256 (RFC 5802), both roles, with channel binding. No I/O."""

import base64
import hashlib
import hmac
import os
import re
from collections.abc import Collection

from greenpool.auth.keys import MAX_ITERATIONS, ScramKeys
from greenpool.config.passwords import Verifier
from greenpool.errors import PgError
from greenpool.wire.codec import violation

PLAIN = b"SCRAM-SHA-256"
PLUS = b"SCRAM-SHA-256-PLUS"

_BINDING = b"p=tls-server-end-point"
_NONCE = rb"[\x21-\x2b\x2d-\x7e]+"
_EXTENSIONS = rb"(?:,[A-Za-z]=[^,\0]*)*"
_CLIENT_FIRST = re.compile(rb"((n|y|p=[^,]*),,)(n=[^,\0]*,r=(%b)%b)" % (_NONCE, _EXTENSIONS))
_CLIENT_FINAL = re.compile(rb"(c=([^,]*),r=([^,]*)%b),p=([A-Za-z0-9+/]{43}=)" % _EXTENSIONS)
_SERVER_FIRST = re.compile(rb"r=(%b),s=([A-Za-z0-9+/]+=*),i=([0-9]{1,9})" % _NONCE)


def _new_nonce() -> bytes:
    return base64.b64encode(os.urandom(18))


def _xor(left: bytes, right: bytes) -> bytes:
    return (int.from_bytes(left, "big") ^ int.from_bytes(right, "big")).to_bytes(32, "big")


def _malformed(detail: str) -> PgError:
    return violation("malformed SCRAM message", detail)


def _signature(verifier: Verifier, transcript: bytes) -> bytes:
    return b"v=" + base64.b64encode(hmac.digest(verifier.server_key, transcript, "sha256"))


class ServerExchange:
    """Checks a client against a verifier. `binding` is the hash of our certificate, on a TLS connection."""

    def __init__(self, verifier: Verifier, binding: bytes | None) -> None:
        self._verifier = verifier
        self._binding = binding
        self._nonce = self._channel = self._transcript = b""
        self.mechanisms = (PLUS, PLAIN) if binding else (PLAIN,)

    def first(self, mechanism: bytes, data: bytes) -> bytes:
        if mechanism not in self.mechanisms:
            raise violation("client selected an invalid SASL authentication mechanism")
        match = _CLIENT_FIRST.fullmatch(data)
        if not match:
            raise _malformed("The client's first message is not valid.")
        header, flag, bare, nonce = match.groups()
        if flag == b"y" and self._binding:  # somebody took PLUS out of our offer
            detail = "The client supports channel binding and thinks that the server does not, but it does."
            raise PgError("28000", "SCRAM channel binding negotiation error", detail, severity="FATAL")
        if flag not in ((_BINDING,) if mechanism == PLUS else (b"n", b"y")):
            raise _malformed("The channel binding flag does not fit the mechanism.")
        self._channel = base64.b64encode(header + (self._binding or b"") if mechanism == PLUS else header)
        self._nonce = nonce + _new_nonce()
        reply = b"r=%b,s=%b,i=%d" % (self._nonce, base64.b64encode(self._verifier.salt), self._verifier.iterations)
        self._transcript = bare + b"," + reply
        return reply

    def final(self, data: bytes) -> tuple[ScramKeys, bytes] | None:
        """The keys that a right proof reveals, and our signature. None for a wrong password."""
        match = _CLIENT_FINAL.fullmatch(data)
        if not match:
            raise _malformed("The client's final message is not valid.")
        without_proof, channel, nonce, proof = match.groups()
        if channel != self._channel:
            raise PgError("28000", "SCRAM channel binding check failed", severity="FATAL")
        if nonce != self._nonce:
            raise _malformed("The nonce does not match.")
        transcript = self._transcript + b"," + without_proof
        client_key = _xor(base64.b64decode(proof), hmac.digest(self._verifier.stored_key, transcript, "sha256"))
        if not hmac.compare_digest(hashlib.sha256(client_key).digest(), self._verifier.stored_key):
            return None
        return ScramKeys(client_key, self._verifier), _signature(self._verifier, transcript)


class ClientExchange:
    """Logs in to a server. `binding` is the hash of its certificate, on a TLS connection."""

    def __init__(self, offered: Collection[bytes], binding: bytes | None) -> None:
        self.mechanism = PLUS if binding and PLUS in offered else PLAIN
        if self.mechanism not in offered:
            raise PgError("0A000", "the server offers no SASL mechanism that greenpool supports", severity="FATAL")
        header = (_BINDING if self.mechanism == PLUS else b"y" if binding else b"n") + b",,"
        self._channel = base64.b64encode(header + (binding or b"") if self.mechanism == PLUS else header)
        self._nonce = _new_nonce()
        self._transcript = b"n=,r=" + self._nonce
        self._expected = b""
        self.first = header + self._transcript

    def challenge(self, data: bytes) -> tuple[bytes, int]:
        """The salt and iteration count that the keys must have."""
        match = _SERVER_FIRST.fullmatch(data)
        if not match or not match[1].startswith(self._nonce) or len(match[2]) % 4:
            raise _malformed("The server's first message is not valid.")
        if not 0 < int(match[3]) <= MAX_ITERATIONS:
            raise _malformed(f"The server asks for {int(match[3])} iterations; the limit is {MAX_ITERATIONS}.")
        self._nonce = match[1]
        self._transcript += b"," + data
        return base64.b64decode(match[2]), int(match[3])

    def proof(self, keys: ScramKeys) -> bytes:
        without_proof = b"c=%b,r=%b" % (self._channel, self._nonce)
        transcript = self._transcript + b"," + without_proof
        self._expected = _signature(keys.verifier, transcript)
        proof = _xor(keys.client_key, hmac.digest(keys.verifier.stored_key, transcript, "sha256"))
        return without_proof + b",p=" + base64.b64encode(proof)

    def verify(self, data: bytes) -> None:
        if not self._expected or not hmac.compare_digest(data, self._expected):
            raise PgError("28000", "the server's SCRAM signature is wrong", severity="FATAL")
