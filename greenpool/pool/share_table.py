"""One pool's shares in one worker: making and dropping them, and keeping invented application names from paying off."""

import hashlib
from collections import defaultdict

from greenpool.config.classes import NO_CLASSES, Classes, class_named
from greenpool.ipc.budget import Account
from greenpool.ipc.class_counters import class_number
from greenpool.ipc.memory import Shared
from greenpool.ipc.usage import CELLS
from greenpool.pool.share import OWN_WORK, Group, Share

MAX_APPLICATIONS = 32  # of one user and class; the later ones are spread over _OVERFLOW shares
MAX_MAJOR = 8  # of those, how many compete each for itself. All the others compete as one
_OVERFLOW = 16
_MAX_REMEMBERED = 4096
_MAJOR_AFTER = 1_000_000_000
_UNUSED_FOR = 30_000_000_000

_Owner = tuple[str, str]  # a class and a user


class ShareTable:
    def __init__(self, shared: Shared, account: Account) -> None:
        self.by_group: dict[Group, Share] = {}
        self.usage = shared.fairness.usage
        self._shared, self._account = shared, account
        self._classes = NO_CLASSES
        self._named: dict[_Owner, dict[str | int, Share]] = defaultdict(dict)  # by application, or number of overflow
        self._counted: dict[Share, tuple[int, int, int]] = {}  # every share, and what its class's totals have of it
        self._common: dict[Share, int] = {}

    def add(self, group: Group, now: int) -> Share:
        if len(self.by_group) > _MAX_REMEMBERED:
            self.by_group.clear()
        named = self._named[group.service_class.name, group.user]
        name: str | int = group.application
        if name not in named and len(named) >= MAX_APPLICATIONS:
            name = self._cell(name) % _OVERFLOW
        if name not in named:
            own = Group(group.user, group.database, name if isinstance(name, str) else f"\0{name}", group.service_class)
            share = named[name] = Share(own, self.usage, now)
            self._counted[share] = 0, 0, 0
            self._place(share, group.service_class.name)
        self.by_group[group] = named[name]
        return named[name]

    def configure(self, classes: Classes, now: int) -> bool:
        """Returns whether the classes have changed, so that clients may have other shares."""
        if classes == self._classes:
            return False
        self.report(now)
        self._classes = classes
        self.by_group.clear()
        for (class_name, _), named in self._named.items():
            for share in named.values():
                self._place(share, class_name)
        return True

    def _place(self, share: Share, class_name: str) -> None:
        """By the class that it was made for, which one reload may remove and the next bring back."""
        group, node, quota = share.group, self._account.node, self._account.quota
        group.assign(class_named(self._classes, class_name))
        name = group.service_class.name if group.user else OWN_WORK
        share.quota, share.service_class = quota, class_number(name)
        share.set_weight(group.service_class.weight)
        share.class_on_node, share.user_on_node = self.class_on_node(name), self._cell(node, name, group.user)
        share.class_in_pool, share.user_in_pool = self._cell(quota, name), self._cell(quota, name, group.user)
        share.application = self._cell(quota, name, group.user, group.application)
        share.rival = self._common[share] = self._cell(quota, name, group.user, None)

    def class_on_node(self, name: str) -> int:
        return self._cell(self._account.node, name)

    def _cell(self, *names: object) -> int:
        digest = hashlib.blake2b(ascii(names).encode(), digest_size=4, key=self._shared.key).digest()
        return int.from_bytes(digest) % CELLS

    def report(self, now: int) -> None:
        """Bring shared memory up to date."""
        for share, before in self._counted.items():
            share.charge(now, 0)
            totals = share.assignments, share.connection_time, share.wait_time
            if totals != before:
                self._counted[share] = totals
                assignments, held, waited = (new - old for new, old in zip(totals, before, strict=True))
                name = share.group.service_class.name
                self._shared.fairness.classes.add(name, assignments=assignments, connection_time=held, wait_time=waited)

    def tidy(self, now: int) -> None:
        self.report(now)
        for owner, named in list(self._named.items()):
            for name, share in list(named.items()):
                if not (share.held or share.count) and now - max(share.released, share.made) > _UNUSED_FOR:
                    del named[name], self._counted[share], self._common[share]
                    self.by_group.clear()
            self._choose_major(named, now)
            if not named:
                del self._named[owner]

    def _choose_major(self, named: dict[str | int, Share], now: int) -> None:
        """The names with the most clients at work. One that is new, or that a single client uses, gets no own turn."""
        able = [
            share
            for name, share in named.items()
            if isinstance(name, str) and share.held + share.count > 1 and now - share.made > _MAJOR_AFTER
        ]
        major = sorted(able, key=lambda share: -share.held - share.count)[:MAX_MAJOR]
        for share in named.values():
            share.rival = share.application if share in major else self._common[share]
