"""The tokens of those who have signed in to the status page. They are in memory only, so a restart ends them."""

import hashlib
import secrets
from dataclasses import dataclass, field

LIFETIME = 12 * 3600.0
MOST = 100


@dataclass(frozen=True, slots=True)
class SignIn:
    user: str
    stored_password: str = field(repr=False)  # as in pcp.conf; the token is good only while that has it
    expires: float


class SignInTokens:
    def __init__(self) -> None:
        self._by_digest: dict[bytes, SignIn] = {}  # so that the time of a look-up tells nothing about a token

    def issue(self, user: str, stored_password: str, now: float) -> str:
        if len(self._by_digest) >= MOST:
            del self._by_digest[next(iter(self._by_digest))]
        token = secrets.token_urlsafe(32)
        self._by_digest[_digest(token)] = SignIn(user, stored_password, now + LIFETIME)
        return token

    def find(self, token: str, now: float) -> SignIn | None:
        found = self._by_digest.get(_digest(token))
        return found if found and now < found.expires else None

    def revoke(self, token: str) -> None:
        self._by_digest.pop(_digest(token), None)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
