"""The AES form of a password, byte for byte as Pgpool's pg_enc writes it."""

import base64
import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from greenpool.errors import UserError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers import Cipher, modes

MAX_KEY_BYTES = 255
_BLOCK = 16


def read_key(path: Path) -> bytes:
    """The first line. A carriage return or a blank at its end is part of the key, as it was for pg_enc."""
    try:
        with path.open("rb") as file:
            key = file.readline(MAX_KEY_BYTES).removesuffix(b"\n")
    except OSError as error:
        raise UserError(f"cannot read the AES key file {path}: {error.strerror}") from None
    if not key:
        raise UserError(f"the first line of the AES key file {path} is empty")
    return key


def encrypt(password: bytes, key: bytes) -> str:
    padding = _BLOCK - len(password) % _BLOCK
    encryptor = _cipher(key).encryptor()
    return base64.b64encode(encryptor.update(password + bytes([padding]) * padding) + encryptor.finalize()).decode()


def decrypt(text: str, key: bytes) -> bytes:
    """Raises ValueError for a wrong key or a damaged text; the format cannot tell which."""
    decryptor = _cipher(key).decryptor()
    padded = decryptor.update(base64.b64decode(text, validate=True)) + decryptor.finalize()
    padding = padded[-1] if padded else 0
    if not 1 <= padding <= _BLOCK or not padded.endswith(bytes([padding]) * padding):
        raise ValueError("bad padding")
    return padded[:-padding]


def _cipher(key: bytes) -> "Cipher[modes.CBC]":
    # Imported late: it is large, and most installations have no AES entry.
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    material = digest = b""
    while len(material) < 48:  # OpenSSL's EVP_BytesToKey with SHA-1, one round and no salt
        digest = hashlib.sha1(digest + key).digest()
        material += digest
    return Cipher(algorithms.AES(material[:32]), modes.CBC(material[32:48]))
