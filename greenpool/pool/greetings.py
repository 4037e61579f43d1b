"""What the servers last said to each user's login, which later logins go by while it is recent or confirmed."""

import hmac
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from greenpool.auth.credentials import Credentials
from greenpool.ipc.bus import BusError
from greenpool.pool.baseline import Baseline
from greenpool.pool.connect import PoolKey
from greenpool.pool.server import Server
from greenpool.pool.session_settings import SessionSettings

if TYPE_CHECKING:
    from greenpool.pool.pools import Pools

# Nanoseconds. A change on a server holds for every login that begins this long after it.
GOOD_FOR = 2_000_000_000
_MAX_GREETINGS = 4096
_MAX_PROOFS = 8


@dataclass(slots=True)
class Greeting:
    asked: str  # how the server wanted us to authenticate
    reported: dict[bytes, bytes]
    isolation: str
    defaults: tuple[bytes, ...]
    baseline: Baseline
    standing: bytes
    has_triggers: bool
    logged_in: int  # when that login began
    confirmed: int  # when the server was last asked, and its answer was the same
    # The standing is read just after the login, so it may be newer than what the login got. With this flag it is not.
    settled: bool
    proofs: dict[bytes, int] = field(repr=False)  # digests of credentials, and when the server last took each
    outdated: bool = False  # a pooled connection has shown another standing
    refused: bool = False  # the server has refused this user since
    under: tuple[SessionSettings, dict[bytes, bytes]] | None = None  # start-up settings, and what it reported with them


class Greetings:
    """The keys are those of login pools, which have no baseline."""

    def __init__(self, pools: "Pools") -> None:
        self._pools = pools
        self._known: OrderedDict[PoolKey, Greeting] = OrderedDict()
        pools.bus.handle("greeting", self.newest)
        pools.bus.handle("greeted", self._learn)

    def get(self, key: PoolKey) -> Greeting | None:
        return self._known.get(key)

    def newest(self, key: PoolKey) -> Greeting | None:
        """From any node. None if that user has been refused since."""
        nodes = [node.id for node in self._pools.shared.view.read().nodes]
        found = filter(None, (self._known.get(key._replace(node=node)) for node in nodes))
        newest = max(found, key=lambda greeting: greeting.confirmed, default=None)
        return None if newest is None or newest.refused else newest

    def of_user(self, user: str) -> Greeting | None:
        """The newest in any database."""
        found = (it for key, it in self._known.items() if key.user == user and not it.refused)
        return max(found, key=lambda greeting: greeting.confirmed, default=None)

    def find_anywhere(self, key: PoolKey) -> Greeting | None:
        """Like `newest`, but other workers are asked too."""
        found = self.newest(key)
        if found is None:
            with suppress(BusError):
                found = next(filter(None, self._pools.bus.gather("greeting", key, timeout=1)), None)
        return found

    def proof(self, credentials: Credentials) -> bytes:
        secrets = credentials.password, credentials.md5, credentials.scram and credentials.scram.client_key
        return hmac.digest(self._pools.shared.key, ascii(secrets).encode(), "sha256")

    def record(self, key: PoolKey, server: Server, credentials: Credentials) -> Greeting:
        """Take in a login that the server has just accepted."""
        login, began, before = server.login, server.connected, self._known.get(key)
        same = before is not None and (before.standing, before.baseline) == (login.standing, login.baseline)
        proofs = dict(list(before.proofs.items())[-_MAX_PROOFS:]) if before and same else {}
        proofs[self.proof(credentials)] = began
        greeting = Greeting(
            *(login.asked, login.reported, login.isolation, login.defaults, login.baseline, login.standing),
            has_triggers=login.has_triggers,
            logged_in=began,
            confirmed=began,
            settled=bool(login.standing) and (same or (before is None and not login.baseline.defaults)),
            proofs=proofs,
        )
        renew = before is not None and (before.outdated or not same)
        self._learn(key, greeting, renew)
        if renew or before is None or before.refused or before.settled != greeting.settled:
            self._pools.bus.broadcast("greeted", key, greeting, renew)
        return greeting

    def _learn(self, key: PoolKey, greeting: Greeting, renew: bool) -> None:
        known = self._known.get(key)
        if known is None or known.logged_in < greeting.logged_in:
            self._known[key] = greeting
            self._known.move_to_end(key)
            if len(self._known) > _MAX_GREETINGS:
                self._known.popitem(last=False)
        if renew:
            self._renew(key, greeting)

    def _renew(self, key: PoolKey, greeting: Greeting) -> None:
        """An older connection may have a role that the user has lost. Its holder keeps it for as long as it must."""
        for pool in self._pools.of(key.database):
            if (pool.key.user, pool.key.baseline) == (key.user, greeting.baseline):
                pool.stale_before = max(pool.stale_before, greeting.logged_in)
                pool.trim(self._pools.shared.clock.now())
