"""What the servers last said to each user's login, which later logins go by while it is recent or confirmed."""

import hmac
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from greenpool.auth.credentials import Credentials
from greenpool.ipc.bus import Bus, BusError
from greenpool.ipc.memory import Shared
from greenpool.ipc.plain import record
from greenpool.pool.baseline import Baseline
from greenpool.pool.connect import PoolKey
from greenpool.pool.server import Server
from greenpool.pool.session_settings import DEFAULTS, SessionSettings, intern_settings

# Nanoseconds. A change on a server holds for every login that begins this long after it.
GOOD_FOR = 2_000_000_000
_MAX_LOGINS = 4096
_MAX_PROOFS = 8


@record("accepted_login")
@dataclass(slots=True)
class AcceptedLogin:
    asked: str  # how the server wanted us to authenticate
    reported: dict[bytes, bytes]
    isolation: str
    defaults: tuple[bytes, ...]
    baseline: Baseline
    fingerprint: bytes
    has_triggers: bool
    logged_in: int  # when that login began
    confirmed: int  # when the server was last asked, and its answer was the same
    # The fingerprint is read just after the login, so it may be newer than what the login got. If settled, it is not.
    settled: bool
    proofs: dict[bytes, int] = field(repr=False)  # digests of credentials, and when the server last took each
    connect_settings: SessionSettings = DEFAULTS  # what the entry's connect_query has set
    outdated: bool = False  # a pooled connection has shown another login fingerprint
    refused: bool = False  # the server has refused this user since
    under: tuple[SessionSettings, dict[bytes, bytes]] | None = None  # start-up settings, and what it reported with them

    def starting_with(self, own: SessionSettings) -> SessionSettings:
        """A client's settings, over those of connect_query."""
        made = self.connect_settings
        return own if made is DEFAULTS else intern_settings({**made.values, **own.values})


class LoginCache:
    """The keys are those of login pools, which have no baseline."""

    def __init__(self, shared: Shared, bus: Bus, renew: Callable[[PoolKey, AcceptedLogin], None]) -> None:
        self._shared, self._bus = shared, bus
        self._renew = renew  # replaces the connections that were opened before this login
        self._known: OrderedDict[PoolKey, AcceptedLogin] = OrderedDict()

    def get(self, key: PoolKey) -> AcceptedLogin | None:
        return self._known.get(key)

    def newest(self, key: PoolKey) -> AcceptedLogin | None:
        """From any node. None if that user has been refused since."""
        newest = None
        for node in self._shared.view.read().nodes:
            found = self._known.get(PoolKey(node.id, key.target, key.startup_only))
            if found is not None and (newest is None or found.confirmed > newest.confirmed):
                newest = found
        return None if newest is None or newest.refused else newest

    def of_user(self, user: str) -> AcceptedLogin | None:
        """The newest in any database."""
        found = (it for key, it in self._known.items() if key.target.user == user and not it.refused)
        return max(found, key=lambda accepted: accepted.confirmed, default=None)

    def find_anywhere(self, key: PoolKey) -> AcceptedLogin | None:
        """Like `newest`, but other workers are asked too."""
        found = self.newest(key)
        if found is None:
            with suppress(BusError):
                found = next(filter(None, self._bus.gather("accepted_login", key, timeout=1)), None)
        return found

    def proof(self, credentials: Credentials) -> bytes:
        secrets = credentials.password, credentials.md5, credentials.scram and credentials.scram.client_key
        return hmac.digest(self._shared.key, ascii(secrets).encode(), "sha256")

    def record(self, key: PoolKey, server: Server, credentials: Credentials) -> AcceptedLogin:
        """Take in a login that the server has just accepted."""
        login, began, before = server.login, server.connected, self._known.get(key)
        same = before is not None and (before.fingerprint, before.baseline) == (login.fingerprint, login.baseline)
        proofs = dict(list(before.proofs.items())[-_MAX_PROOFS:]) if before and same else {}
        proofs[self.proof(credentials)] = began
        accepted = AcceptedLogin(
            *(login.asked, login.reported, login.isolation, login.defaults, login.baseline, login.fingerprint),
            has_triggers=login.has_triggers,
            logged_in=began,
            confirmed=began,
            settled=bool(login.fingerprint) and (same or (before is None and not login.baseline.defaults)),
            proofs=proofs,
            connect_settings=login.connect_settings,
        )
        renew = before is not None and (before.outdated or not same)
        self.learn(key, accepted, renew)
        if renew or before is None or before.refused or before.settled != accepted.settled:
            self._bus.broadcast("login_accepted", key, accepted, renew)
        return accepted

    def learn(self, key: PoolKey, accepted: AcceptedLogin, renew: bool) -> None:
        known = self._known.get(key)
        if known is None or known.logged_in < accepted.logged_in:
            self._known[key] = accepted
            self._known.move_to_end(key)
            if len(self._known) > _MAX_LOGINS:
                self._known.popitem(last=False)
        if renew:
            self._renew(key, accepted)
