"""Checks a client against a stored secret.

A user with no usable secret goes through the same exchange, against a made-up one, and fails at the same point as a
wrong password does. Nothing tells the client which it was.
"""

import hmac
import os
from collections.abc import Callable

from greenpool.auth import exchanges, keys
from greenpool.auth.credentials import Credentials
from greenpool.config.passwords import Secret, Verifier
from greenpool.net.stream import Stream
from greenpool.wire.codec import encode

_SALT_BYTES = 16


class Denied(Exception):
    """Why a client failed. It is for the log alone."""


class Challenge:
    def __init__(self, stream: Stream, user: str, secret: Secret, salt_key: bytes, iterations: int) -> None:
        self._stream = stream
        self._user = user
        self._secret = secret
        self._salt_key = salt_key
        self._iterations = iterations

    def method(self, name: str) -> Callable[[], Credentials]:
        return {"password": self.password, "md5": self.md5, "scram-sha-256": self.scram}[name]

    def password(self) -> Credentials:
        given, secret = exchanges.ask_password(self._stream), self._secret
        # Derived whatever the secret's form, so that the time taken does not tell who exists.
        verifier = secret.verifier or self._made_up()
        if verifier.iterations > keys.MAX_ITERATIONS:  # users choose their own verifiers
            raise Denied(f"the verifier takes more than {keys.MAX_ITERATIONS} iterations")
        derived = keys.scram_keys(given, verifier.salt, verifier.iterations).verifier
        if secret.password:
            right = hmac.compare_digest(given, secret.password)
        elif secret.md5:
            right = hmac.compare_digest(keys.md5_hash(given, self._user), secret.md5)
        else:
            right = hmac.compare_digest(derived.stored_key, verifier.stored_key)
        if not (right and given):
            raise self._denied()
        return Credentials(password=given, checked=True)

    def md5(self) -> Credentials:
        secret = self._secret
        hashed = secret.md5 or keys.md5_hash(secret.password or os.urandom(32), self._user)
        if not exchanges.ask_md5(self._stream, hashed):
            raise self._denied()
        return Credentials.of(secret)

    def scram(self) -> Credentials:
        secret = self._secret
        verifier = secret.verifier or self._made_up()
        if secret.password:
            verifier = keys.scram_keys(secret.password, verifier.salt, verifier.iterations).verifier
        revealed = exchanges.ask_scram(self._stream, verifier)
        if revealed is None:
            raise Denied("only an md5 hash is stored, which cannot check SCRAM") if secret.md5 else self._denied()
        return Credentials.of(secret) if secret.password else Credentials(scram=revealed, checked=True)

    def _made_up(self) -> Verifier:
        """No password fits it. Its salt is the same at each attempt, as a real one's is."""
        salt = hmac.digest(self._salt_key, encode(self._user), "sha256")[:_SALT_BYTES]
        unguessable = os.urandom(32)
        return Verifier(self._iterations, salt, unguessable, unguessable)

    def _denied(self) -> Denied:
        return Denied(self._secret.problem or "the password does not match")
