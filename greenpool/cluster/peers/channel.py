"""A connection between two instances: JSON messages, encrypted and authenticated under wd_authkey.

Each side sends "GPFL", the protocol's version and 32 random bytes. The keys of the two directions come from both
greetings, and each message is sealed with its number, so nothing can be replayed, reflected, dropped or reordered.
"""

import hmac
import json
import os
import socket
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from greenpool.net.stream import Stream

VERSION = 1  # raise it only for a change that an older release would misread
MAX_MESSAGE = 1 << 20
_MAGIC = b"GPFL"
_MAX_FIRST = 1024  # a stranger gets no more memory than this


class Rejected(ConnectionError):
    """The other side is not an instance of this fleet."""


class Channel:
    """Its methods raise OSError. One greenlet may send while another receives."""

    def __init__(self, sock: socket.socket, secret: bytes, dialled: bool) -> None:
        self._stream = Stream(sock)
        ours = _MAGIC + bytes([VERSION]) + os.urandom(32)
        self._stream.send(ours)
        theirs = self._stream.read(len(_MAGIC) + 1)
        if not theirs.startswith(_MAGIC):
            raise Rejected("it is not greenpool's fleet_port")
        if theirs[-1] != VERSION:
            raise Rejected(f"it speaks version {theirs[-1]} of the protocol, and this release version {VERSION}")
        theirs += self._stream.read(32)
        both = ours + theirs if dialled else theirs + ours
        forward, backward = (AESGCM(hmac.digest(secret, label + both, "sha256")) for label in (b">", b"<"))
        self._sealer, self._opener = (forward, backward) if dialled else (backward, forward)
        self._sent = self._received = 0

    def send(self, *messages: bytes) -> None:
        frames = []
        for message in messages:
            sealed = self._sealer.encrypt(self._sent.to_bytes(12, "big"), message, None)
            frames += [len(sealed).to_bytes(4, "big"), sealed]
            self._sent += 1
        self._stream.send(b"".join(frames))

    def receive(self) -> list[Any]:
        length = int.from_bytes(self._stream.read(4), "big")
        if length > (MAX_MESSAGE + 16 if self._received else _MAX_FIRST):
            raise Rejected(f"it announces a message of {length} bytes")
        try:
            data = self._opener.decrypt(self._received.to_bytes(12, "big"), self._stream.read(length), None)
        except InvalidTag:
            raise Rejected("it has another wd_authkey or wd_etcd_prefix") from None
        self._received += 1
        try:
            if isinstance(message := json.loads(data), list) and message:
                return message
        except (ValueError, RecursionError):
            pass
        raise Rejected("it sent a message that this release cannot read")


def pack(*fields: Any) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode()
