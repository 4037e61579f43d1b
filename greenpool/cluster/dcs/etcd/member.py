"""One member's dealings with etcd: given the keys, what it may do and what it should write. No I/O."""

import math
from dataclasses import dataclass, field, replace

from greenpool.cluster.dcs.etcd.keys import (
    ALIVE,
    LEADER,
    REGISTRATIONS,
    TERM,
    VIEW,
    EtcdKeys,
    EtcdTiming,
    MemberStatus,
    Observer,
    Registration,
    StoredView,
    Term,
    encode,
)

_TURN = 1.0  # how long each better candidate gets to take a vacant lead
_KEEP_REGISTRATIONS = 600.0  # so that `greenpool status` shows who has gone


@dataclass(frozen=True, slots=True)
class Write:
    """One transaction."""

    unchanged: tuple[str, ...]  # keys that must still be as they were last read
    put: dict[str, bytes] = field(default_factory=dict)
    leased: dict[str, bytes] = field(default_factory=dict)
    delete: tuple[str, ...] = ()


class LocalMember:
    """After each reply from etcd the caller calls `see`, acts on the results, and sends any `next_write`."""

    def __init__(self, name: str, registration: Registration, timing: EtcdTiming) -> None:
        self.name, self.registration, self.timing = name, registration, timing
        self.observer = Observer(timing.promise)
        # Inputs
        self.lease = 0  # etcd's
        self.view = StoredView()  # the one that the proxy serves by
        self.status = MemberStatus()
        self.proposal: StoredView | None = None
        self.address_gone = True  # the virtual IP is certainly not on this host
        self.starting = False  # being unfit is no reason to step down, since this process has only just started
        # Results
        self.serve_until = self.leads_until = -math.inf
        self.resigning = ""  # why
        self._impaired_since = math.inf

    def is_newer(self, view: StoredView) -> bool:
        """Whether to adopt it. An older one is in etcd only after a restore, and we then put ours back."""
        return bool(view.mark) and view.mark != self.view.mark and view.serial >= self.view.serial

    def see(self, keys: EtcdKeys, asked: float, now: float) -> None:
        """`asked` was taken before the request for these keys, and `view` has been brought up to date."""
        self.observer.see(keys, now)
        present = self.name in keys.alive and self.name in keys.registrations
        if present and keys.view.mark == self.view.mark != "":
            self.serve_until = max(self.serve_until, asked + self.timing.lease)
        if keys.term.holder != self.name:
            self.resigning, self._impaired_since = "", math.inf
            if keys.changed_at(TERM):  # if it was only erased, the others wait for our lease
                self.leads_until = -math.inf
            return
        self.resigning = self.resigning or self._reason_to_resign(keys, now)
        if self.resigning:
            self.leads_until = -math.inf
        elif keys.leader and keys.lease_of(LEADER) == self.lease and not self.status.unfit:
            # Only on a key of our own making: an earlier control process's resignation may still be on its way.
            self.leads_until = max(self.leads_until, asked + self.timing.lease)

    def _reason_to_resign(self, keys: EtcdKeys, now: float) -> str:
        if self.status.unfit:
            return "" if self.starting else self.status.unfit
        better = any(not keys.alive[name].impaired for name in keys.candidates())
        self._impaired_since = min(self._impaired_since, now) if self.status.impaired and better else math.inf
        if now >= self._impaired_since + self.timing.lease:
            return "it cannot reach the primary, and another member can"
        return ""

    def next_write(self, keys: EtcdKeys, now: float) -> Write | None:
        alive, registration = ALIVE + self.name, REGISTRATIONS + self.name
        status = replace(self.status, took=self.view.mark)
        if keys.lease_of(alive) != self.lease or keys.registrations.get(self.name) != self.registration:
            return Write((registration,), {registration: encode(self.registration)}, {alive: encode(status)})
        if keys.view.serial < self.view.serial:
            return Write((VIEW,), {VIEW: encode(self.view)})
        if keys.alive[self.name] != status:
            return Write((alive,), leased={alive: encode(status)})
        if self.resigning:
            return self.step_down(keys)
        if keys.term.holder == self.name and keys.lease_of(LEADER) == self.lease:
            return self._govern(keys, now)
        if not self.status.unfit and (keys.term.holder == self.name or self._may_stand(keys, now)):
            term = Term(self.name, self.timing.promise, keys.term.number + 1)
            return Write((TERM,), {TERM: encode(term)}, {LEADER: self.name.encode()})
        return None

    def step_down(self, keys: EtcdKeys) -> Write | None:
        """Without the key, the others begin to count; with a free term, they need not."""
        if self.address_gone:
            return Write((TERM,), {TERM: encode(Term(number=keys.term.number))}, delete=(LEADER,))
        return Write((TERM,), delete=(LEADER,)) if keys.leader else None

    def _may_stand(self, keys: EtcdKeys, now: float) -> bool:
        if not keys.changed_at(TERM) and now < self.leads_until:  # the keys were erased, and we lead still
            return True
        candidates = keys.candidates()
        return self.name in candidates and now >= self.observer.vacant_at + _TURN * candidates.index(self.name)

    def _govern(self, keys: EtcdKeys, now: float) -> Write | None:
        if now >= self.leads_until:
            return None
        if self.proposal and self.proposal.serial == keys.view.serial + 1:
            return Write((TERM, VIEW), {VIEW: encode(self.proposal)})
        taken = {
            (keys.registrations[name].host, keys.registrations[name].port)
            for name in keys.alive
            if name in keys.registrations
        }
        for name, registration in keys.registrations.items():
            member = self.observer.members[name]
            forgotten = (
                registration.host,
                registration.port,
            ) in taken or now >= member.absent_since + _KEEP_REGISTRATIONS
            if forgotten and now >= member.out_at and name not in keys.alive and name not in keys.shares.claims:
                return Write((REGISTRATIONS + name,), delete=(REGISTRATIONS + name,))
        return None

    def deregister(self) -> Write:
        """Once the serving lease has been given up."""
        registration = REGISTRATIONS + self.name
        return Write(
            (registration,), {registration: encode(replace(self.registration, left=True))}, delete=(ALIVE + self.name,)
        )
