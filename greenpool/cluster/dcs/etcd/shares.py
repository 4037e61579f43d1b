"""Sharing max_db_connections out over the instances that are alive. No I/O.

The claims are one key in etcd, and never add up to more than the budget. An instance raises its claim before it opens
connections, and closes connections before it lowers its claim. The claim of one that was lost stays until the servers
have dropped its connections, which for a host that is cut off takes as long as their TCP keepalive.
"""

import math
from collections.abc import Callable
from typing import Protocol

from greenpool.cluster.dcs.etcd.keys import REGISTRATIONS, SHARES, EtcdKeys, Observer, Shares, encode
from greenpool.cluster.dcs.etcd.member import Write

VALID = 3.0  # a claim may be used for this long after etcd showed it, or a server showed that it holds us present
RECLAIM_AFTER = 5.0


class ConnectionLimit(Protocol):
    """This instance's connections."""

    def set_ceiling(self, most: int) -> None: ...
    def fullest(self) -> int: ...


def even_share(total: int, names: list[str], name: str) -> int:
    """The remainder goes to the first names."""
    each, remainder = divmod(max(total, 0), len(names))
    return each + (sorted(names).index(name) < remainder)


class LiveShare:
    def __init__(self, name: str, budget: int, limit: ConnectionLimit) -> None:
        self.name, self.budget, self._limit = name, budget, limit
        self.absent_for: Callable[[str, float], float] = lambda name, now: 0.0  # from every server
        self.lost: set[str] = set()  # those that have a claim, and have been gone from etcd for a while
        self.claims: dict[str, int] = {}
        self.ceiling = 0
        self._target = 0
        self._valid_until = -math.inf
        self._offered = (-1, 0)  # a claim that we sent, and the revision at which it could still be applied

    def see(self, keys: EtcdKeys, observer: Observer, asked: float, now: float) -> None:
        self.claims = keys.shares.claims
        present = {
            name
            for name, member in observer.members.items()
            if not member.registration.left and now < member.absent_since + RECLAIM_AFTER
        }
        self.lost = self.claims.keys() - present - {self.name}
        free = self.budget - sum(self.claims[name] for name in self.lost)
        self._target = even_share(free, list(present | {self.name}), self.name)
        if self.name not in keys.alive:
            return
        self._valid_until = max(self._valid_until, asked + VALID)
        revision, offered = self._offered
        limits = [self._target, self.claims.get(self.name, 0)]
        self._set(min(*limits, offered) if revision == keys.changed_at(SHARES) else min(limits))

    def is_valid(self, now: float) -> bool:
        return now < self._valid_until

    def confirm(self, asked: float, now: float) -> None:
        """A server has answered on our standing connection, so nobody takes the claim back, even without etcd."""
        if self.is_valid(now):
            self._valid_until = max(self._valid_until, asked + VALID)

    def check(self, now: float) -> None:
        if not self.is_valid(now):
            self._set(0)

    def _set(self, ceiling: int) -> None:
        self.ceiling = ceiling
        self._limit.set_ceiling(ceiling)

    def next_write(self, keys: EtcdKeys, now: float) -> Write | None:
        for name in sorted(self.lost):
            if self.absent_for(name, now) >= RECLAIM_AFTER:
                return _without(keys, name, REGISTRATIONS + name)
        claims, revision = keys.shares.claims, keys.changed_at(SHARES)
        mine = claims.get(self.name, 0)
        wanted = min(self._target, mine + max(0, self.budget - sum(claims.values())))
        if wanted < mine:
            wanted = min(mine, max(wanted, self._limit.fullest()))
        if wanted == mine and self._offered[0] != revision:
            return None
        self._offered = (revision, min(wanted, self._offered[1]) if self._offered[0] == revision else wanted)
        return Write((SHARES,), {SHARES: encode(Shares({**claims, self.name: wanted}))})

    def give_back(self, keys: EtcdKeys) -> Write | None:
        """Once the workers have ended."""
        return _without(keys, self.name) if self.name in keys.shares.claims else None


def _without(keys: EtcdKeys, name: str, *unchanged: str) -> Write:
    claims = {other: claim for other, claim in keys.shares.claims.items() if other != name}
    return Write((SHARES, *unchanged), {SHARES: encode(Shares(claims))})
