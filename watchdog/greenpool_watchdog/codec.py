"""A member's message as bytes: "GPWD", the protocol's version, an HMAC-SHA256 under wd_authkey, then JSON."""

import hmac
from dataclasses import dataclass

from greenpool.config import json_codec
from greenpool_watchdog.core.messages import OPTIONAL_KEYS, Envelope

MAGIC = b"GPWD"
VERSION = 1  # raise it only for a change that an older release would misread
MAX_FRAME = 1 << 18
_HEADER = len(MAGIC) + 1
_BODY = _HEADER + 32


class InvalidMessage(Exception):
    """Not a message of this cluster. The text is one of a few fixed reasons, so it can be counted by."""


@dataclass(frozen=True, slots=True)
class SenderSettings:
    """Members compare these with their own."""

    system: str  # as `uname -sn`
    binding: dict[str, str]  # leases are safe only if every member has the same
    advisory: dict[str, str]  # a difference is probably a mistake


@dataclass(frozen=True, slots=True)
class Packet:
    envelope: Envelope
    terms: SenderSettings


def seal(packet: Packet, key: bytes) -> bytes:
    return sign(json_codec.encode(packet), key)


def sign(body: bytes, key: bytes) -> bytes:
    header = MAGIC + bytes([VERSION])
    return header + hmac.digest(key, header + body, "sha256") + body


def unseal(frame: bytes, key: bytes) -> Packet:
    """Nothing is parsed before the signature has been checked."""
    if len(frame) < _BODY or not frame.startswith(MAGIC):
        raise InvalidMessage("not a greenpool watchdog's message")
    if frame[len(MAGIC)] != VERSION:
        raise InvalidMessage("another version of the protocol")
    body = frame[_BODY:]
    if not hmac.compare_digest(frame[_HEADER:_BODY], hmac.digest(key, frame[:_HEADER] + body, "sha256")):
        raise InvalidMessage("not signed with this member's wd_authkey")
    try:
        return json_codec.decode(Packet, json_codec.parse(body), OPTIONAL_KEYS)
    except ValueError:
        raise InvalidMessage("malformed") from None
