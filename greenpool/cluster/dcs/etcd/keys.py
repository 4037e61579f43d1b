"""What the members keep in etcd, and what follows from it. No I/O.

    view          the cluster's state
    term          who leads, or led last; rewritten whenever `leader` is put
    leader        there while that member renews its etcd lease
    seats/NAME    a member's address; rewritten whenever alive/NAME is created
    alive/NAME    its status, there while it renews its etcd lease
    shares        each member's part of max_db_connections

etcd may end a lease early, and so may an operator, so a key's absence proves nothing by itself. A member counts its
right to serve or lead from before a read that showed its key, and the others count from after a read that did not,
for a little longer. That needs only linearizable reads, and clocks that run at about one rate.
"""

import json
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, TypeVar

from greenpool.cluster.dcs.etcd.client import Snapshot
from greenpool.config import json_codec
from greenpool.config.json_codec import Signed
from greenpool.errors import UserError

T = TypeVar("T")

FORMAT = 1  # raise it only for a change that an older release would misread; unknown fields are ignored
VIEW, TERM, LEADER, SHARES, REGISTRATIONS, ALIVE = "view", "term", "leader", "shares", "seats/", "alive/"


@dataclass(frozen=True, slots=True)
class EtcdTiming:
    """In seconds. The lease and the promise are those of the watchdog's own members."""

    deadtime: float
    beat: float
    ttl: int  # of the etcd lease. Short: it only starts the others' count, and to lose it costs nothing
    lease: float
    promise: float

    @classmethod
    def of(cls, deadtime: float) -> "EtcdTiming":
        lease = deadtime + 1.25
        return cls(deadtime, min(1.0, deadtime / 6), 2 if deadtime < 6 else 3, lease, 1.02 * lease + 0.25)


@dataclass(frozen=True, slots=True)
class StoredView:
    serial: int = 0
    mark: str = ""  # drawn at random, since serials and revisions repeat after etcd is restored from a backup
    record: Any = None  # the cluster state; like every field here, its name is a stored key


@dataclass(frozen=True, slots=True)
class Term:
    holder: str = ""  # empty once it has stepped down and let the virtual IP go
    promise: float = 0.0
    number: int = 0


@dataclass(frozen=True, slots=True)
class Registration:
    host: str = ""
    port: int = 0
    client_port: int = 0
    system: str = ""
    number: Signed = -1  # its pgpool_node_id, if it has one
    priority: int = 1
    promise: float = 0.0
    left: bool = False  # it has stopped, and given up its serving lease


@dataclass(frozen=True, slots=True)
class MemberStatus:
    took: str = ""  # the mark of the view that it serves by
    down: dict[str, int] = field(default_factory=dict)  # node -> how often it has found it down
    unfit: str = ""
    impaired: bool = False  # it cannot reach the primary
    holding: bool = False


@dataclass(frozen=True, slots=True)
class Shares:
    claims: dict[str, int] = field(default_factory=dict)


def encode(value: StoredView | Term | Registration | MemberStatus | Shares) -> bytes:
    return json.dumps(json_codec.to_object(value, FORMAT)).encode()


def decode(kind: type[T], key: str, data: bytes) -> T:
    try:
        return json_codec.from_object(kind, json_codec.parse(data), FORMAT)
    except ValueError as error:
        raise UserError(f'the key "{key}" under wd_etcd_prefix cannot be used: {error}') from None


class EtcdKeys:
    """One snapshot, decoded. Raises UserError."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.revision, self._entries = snapshot.revision, snapshot.entries
        self.view, self.term, self.shares = (
            self._one(StoredView, VIEW),
            self._one(Term, TERM),
            self._one(Shares, SHARES),
        )
        self.registrations, self.alive = self._all(Registration, REGISTRATIONS), self._all(MemberStatus, ALIVE)
        self.leader = self.term.holder if LEADER in self._entries else ""

    def _one(self, kind: type[T], key: str) -> T:
        return decode(kind, key, self._entries[key].value) if key in self._entries else kind()

    def _all(self, kind: type[T], folder: str) -> dict[str, T]:
        return {key.removeprefix(folder): self._one(kind, key) for key in self._entries if key.startswith(folder)}

    def changed_at(self, key: str) -> int:
        return self._entries[key].revision if key in self._entries else 0

    def lease_of(self, key: str) -> int:
        return self._entries[key].lease if key in self._entries else 0

    def candidates(self) -> list[str]:
        """Those that could lead, the best first."""
        fit = [name for name, status in self.alive.items() if not status.unfit and name in self.registrations]
        registrations = self.registrations
        return sorted(
            fit, key=lambda n: (self.alive[n].impaired, -registrations[n].priority, registrations[n].number, n)
        )

    def agreed_down(self, need_majority: bool) -> list[int]:
        """A report made under an older view may be about a node that has been repaired since."""
        tally: Counter[str] = Counter()
        for status in self.alive.values():
            if status.took == self.view.mark:
                tally.update(status.down)
        needed = len(self.alive) // 2 + 1 if need_majority else 1
        return sorted(int(node) for node, votes in tally.items() if votes >= needed and node.isdecimal())


@dataclass(slots=True)
class KnownMember:
    registration: Registration
    revision: int
    absent_since: float = math.inf
    took: str = ""

    @property
    def out_at(self) -> float:
        """When it has certainly stopped serving writes."""
        return -math.inf if self.registration.left else self.absent_since + self.registration.promise


class Observer:
    """What one member has learned from a run of reads. It remembers keys that someone has deleted."""

    def __init__(self, promise: float) -> None:
        self.members: dict[str, KnownMember] = {}
        self.vacant_at = math.inf  # when the last leader has certainly stopped leading
        self._promise = promise
        self._term: tuple[int, Term] | None = None
        self._mark, self._view_seen = "", -math.inf

    def see(self, keys: EtcdKeys, now: float) -> None:
        """`now` must be taken after the keys were read."""
        if keys.view.mark != self._mark:
            self._mark, self._view_seen = keys.view.mark, now
        self._see_term(keys, now)
        for name, registration in keys.registrations.items():
            known, revision = self.members.get(name), keys.changed_at(REGISTRATIONS + name)
            if known is None or known.revision != revision:
                self.members[name] = KnownMember(registration, revision)
        for name, member in list(self.members.items()):
            if status := keys.alive.get(name):
                member.absent_since, member.took = math.inf, status.took
                continue
            member.absent_since = min(member.absent_since, now)
            if name not in keys.registrations and now >= member.out_at:
                del self.members[name]

    def _see_term(self, keys: EtcdKeys, now: float) -> None:
        before, self._term = self._term, (keys.changed_at(TERM), keys.term)
        revision, term = self._term
        if keys.leader:
            self.vacant_at = math.inf
        elif before != self._term or self.vacant_at == math.inf:
            erased = before is not None and (not revision or term.number < before[1].number)
            wait = max(term.promise, self._promise) if erased else term.promise if term.holder else 0.0
            self.vacant_at = now + wait

    def laggards(self, now: float) -> list[str]:
        """Members that may still be serving by an older view. No read renews a lease for a view that has gone."""
        return [
            name
            for name, member in self.members.items()
            if member.took != self._mark and now < min(member.out_at, self._view_seen + member.registration.promise)
        ]

    def serving(self, now: float) -> dict[str, Registration]:
        """Members that may be serving writes."""
        return {name: member.registration for name, member in self.members.items() if now < member.out_at}
