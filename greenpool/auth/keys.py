"""From a password to the hashes and keys that stand for it."""

import hashlib
import hmac
import os
import stringprep
import unicodedata
from dataclasses import dataclass

from greenpool.auth.threads import Lane
from greenpool.config.passwords import Verifier
from greenpool.ipc.plain import record
from greenpool.wire.codec import encode

MAX_ITERATIONS = 10_000_000  # a few seconds of work

_CACHE_ENTRIES = 4096
_CACHE_KEY = os.urandom(32)  # the cache is indexed by digest, so that it holds no password
_PROHIBITED = (
    stringprep.in_table_a1,
    stringprep.in_table_c12,
    stringprep.in_table_c21_c22,
    stringprep.in_table_c3,
    stringprep.in_table_c4,
    stringprep.in_table_c5,
    stringprep.in_table_c6,
    stringprep.in_table_c7,
    stringprep.in_table_c8,
    stringprep.in_table_c9,
)


@record("scram_keys")
@dataclass(frozen=True, slots=True, repr=False)
class ScramKeys:
    """Enough to log in to any server that holds the verifier."""

    client_key: bytes
    verifier: Verifier


record("scram_verifier")(Verifier)

_derived: dict[bytes, ScramKeys] = {}
_lane = Lane(2)


def md5_hash(password: bytes, user: str) -> bytes:
    return hashlib.md5(password + encode(user)).hexdigest().encode()


def md5_response(hashed: bytes, salt: bytes) -> bytes:
    return b"md5" + hashlib.md5(hashed + salt).hexdigest().encode()


def scram_keys(password: bytes, salt: bytes, iterations: int) -> ScramKeys:
    """Derivation is slow by design, so it runs in a thread and is remembered."""
    index = hmac.digest(_CACHE_KEY, b"%d:%d:%b%b" % (iterations, len(salt), salt, password), "sha256")
    keys = _derived.pop(index, None) or _lane.run(lambda: _derived.get(index) or derive(password, salt, iterations))
    _derived[index] = keys
    if len(_derived) > _CACHE_ENTRIES:
        del _derived[next(iter(_derived))]
    return keys


def derive(password: bytes, salt: bytes, iterations: int) -> ScramKeys:
    salted = hashlib.pbkdf2_hmac("sha256", saslprep(password), salt, iterations)
    client_key = hmac.digest(salted, b"Client Key", "sha256")
    server_key = hmac.digest(salted, b"Server Key", "sha256")
    return ScramKeys(client_key, Verifier(iterations, salt, hashlib.sha256(client_key).digest(), server_key))


def saslprep(password: bytes) -> bytes:
    """RFC 4013 as PostgreSQL applies it: a password that the RFC would refuse is used as it is."""
    if password.isascii():
        return password
    text = password.decode("utf-8", "surrogateescape")  # bad bytes become surrogates, which are prohibited
    spaced = (" " if stringprep.in_table_c12(character) else character for character in text)
    mapped = "".join(character for character in spaced if not stringprep.in_table_b1(character))
    if not mapped or any(table(character) for character in mapped for table in _PROHIBITED):
        return password
    if any(map(stringprep.in_table_d1, mapped)):
        right_to_left_ends = stringprep.in_table_d1(mapped[0]) and stringprep.in_table_d1(mapped[-1])
        if not right_to_left_ends or any(map(stringprep.in_table_d2, mapped)):
            return password
    return unicodedata.normalize("NFKC", mapped).encode()
