"""How much connection time each class, user and application has had lately, over all workers.

Time that was had counts for less as it ages, by a factor of e each second, so nobody banks credit or owes for long.
One word holds such a sum, as the moment at which it will have faded to 1 ms. That moment need not be updated as time
passes, and the lower of two words is the lower sum. A word is found by a keyed hash, so no name takes up memory.
"""

from math import exp, log

from greenpool.native.atomic_array import AtomicArray

CELLS = 1 << 16
BYTES = 8 * CELLS
FADING = _FADING = 1_000_000_000  # a sum that is e times another lies this much later
# Why a group goes first, whatever it has had
OVERDUE = _OVERDUE = 1  # it has been passed over for too long
RESERVED = 2  # its class has not got its reserved connections

_UNIT = 1_000_000
_DECISIVE = 1 << 50


class Standing:
    """What decides when a group of one pool has its turn. The group is the clients of one user and application."""

    def __init__(self) -> None:
        self.quota = 0  # of the pool's Account
        self.service_class = 0  # the number of its name; 0 if a worker of an earlier version does not say
        self.weight = 1
        self.head_start = 0  # what the weight is worth
        # Its words in the table
        self.class_on_node = self.user_on_node = self.class_in_pool = self.user_in_pool = self.application = 0
        self.rival = 0  # the one by which it competes with its user's other applications: its own, or a common one
        self.since = 0  # when its first waiter came
        self.count = 0  # of waiters
        self.held = 0  # connections
        self.urgency = 0

    def set_weight(self, weight: int) -> None:
        self.weight, self.head_start = weight, int(_FADING * log(weight))


class Usage:
    def __init__(self, memory: memoryview) -> None:
        self._words = AtomicArray(memory)

    def charge(self, who: Standing, nanoseconds: int, now: int) -> int:
        if who.rival != who.application:
            self._add(who.rival, nanoseconds, now)
        self._add(who.application, nanoseconds, now)
        self._add(who.user_in_pool, nanoseconds, now)
        self._add(who.class_in_pool, nanoseconds, now)
        self._add(who.user_on_node, nanoseconds, now)
        return self._add(who.class_on_node, nanoseconds, now)

    def _add(self, cell: int, nanoseconds: int, now: int) -> int:
        while True:
            old = self._words.get(cell)
            had = exp(min(old - now, 100 * _FADING) / _FADING) if old > now - 30 * _FADING else 0.0
            ahead = _FADING * log(had + nanoseconds / _UNIT)
            if self._words.swap(cell, old, now + int(ahead)):
                return 0

    def fades_at(self, cell: int) -> int:
        return self._words.get(cell)

    def lead(self, one: Standing, other: Standing, now: int) -> int:
        """How far the first is ahead of the second: FADING if it has had 1/e as much. With 0, the older goes first."""
        if one.application == other.application or not one.service_class or not other.service_class:
            return 0
        if one.urgency != other.urgency:
            return _DECISIVE if one.urgency > other.urgency else -_DECISIVE
        if one.urgency == _OVERDUE:
            return 0
        same_pool = one.quota == other.quota
        if one.service_class != other.service_class:
            if same_pool:
                return self._less(one.class_in_pool, other.class_in_pool, now) + one.head_start - other.head_start
            return self._less(one.class_on_node, other.class_on_node, now) + one.head_start - other.head_start
        if not same_pool and one.user_on_node != other.user_on_node:
            return self._less(one.user_on_node, other.user_on_node, now)
        if one.user_in_pool != other.user_in_pool:
            return self._less(one.user_in_pool, other.user_in_pool, now)
        if one.rival != other.rival:
            return self._less(one.rival, other.rival, now)
        return self._less(one.application, other.application, now)

    def _less(self, cell: int, other: int, now: int) -> int:
        return max(self._words.get(other), now) - max(self._words.get(cell), now)

    def precedes(self, one: Standing, other: Standing, now: int) -> bool:
        lead = self.lead(one, other, now)
        return lead > 0 or (lead == 0 and one.since < other.since)
