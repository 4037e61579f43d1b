"""The budget of server connections over all workers, and the queue of workers that wait for one.

Every server connection has a slot, taken by compare-and-swap and tagged with its owner. A worker tags a slot
first and counts afterwards, so two workers can never both take the last one, and no lock is needed.
"""

from typing import Any

from greenpool.ipc.limits import MAX_AREAS, MAX_NODES, MAX_SERVER_CONNECTIONS, MAX_WORKERS
from greenpool.ipc.usage import Standing
from greenpool.native.atomic_array import AtomicArray

WANTS_EACH = _WANTS_EACH = 512  # groups that can stand in the queue at once, in each worker
BY_POOL = _BY_POOL = 1
BY_DATABASE = _BY_DATABASE = 2
BY_NODE = _BY_NODE = 3
BY_ROLE = _BY_ROLE = 4  # only a server sets this limit
BY_USER = _BY_USER = 5
BY_CLASS = _BY_CLASS = 6  # on the connections that a class holds, rather than on those that are open
UNLIMITED = 2**31 - 1

_MAX_WORKERS = MAX_WORKERS
_WAITING = 0  # a bit for each worker that has a want
_CEILING = 1  # this instance's share of each node, plus one; 0 if it does not share
_SLOTS_USED = 8
_WANTS_USED = 16
_CAPACITIES = _WANTS_USED + MAX_WORKERS  # what each node's max_connections leaves for us; 0 until it is known
_WANTS = _CAPACITIES + MAX_AREAS * MAX_NODES
_WIDTH = 10  # words in a slot, and in a want
_SLOTS = _WANTS + _WIDTH * MAX_WORKERS * _WANTS_EACH
BYTES = 8 * (_SLOTS + _WIDTH * MAX_SERVER_CONNECTIONS)

# The words of a slot. The owner is a worker's number plus one; while the slot is on its way to that worker,
# the sender's stands in the second byte.
_OWNER, _NODE, _DATABASE, _QUOTA, _ROLE, _PROMISED, _PID, _SECRET, _IDLE = 0, 1, 2, 3, 4, 5, 6, 7, 8
_USER = 9
# A want has the same node, database, quota, role and user words, and these.
_SINCE, _COUNT, _BLOCKED, _HOLDS, _POOL = 0, 5, 6, 7, 8
_ORPHANED = 255

# The details lie in ipc/fairness.py's memory: the holder of each slot, and then these words for each want.
_CLASS, _WEIGHT, _HEAD_START, _HELD, _URGENCY, _GATED, _HAS_IDLE = 0, 1, 2, 3, 4, 5, 6
_CLASS_ON_NODE, _USER_ON_NODE, _CLASS_IN_POOL, _USER_IN_POOL, _APPLICATION, _RIVAL = 7, 8, 9, 10, 11, 12
_DETAIL_WIDTH = 16
_WANT_DETAILS = MAX_SERVER_CONNECTIONS
DETAIL_BYTES = 8 * (_WANT_DETAILS + _DETAIL_WIDTH * MAX_WORKERS * _WANTS_EACH)


class Account:
    """What a pool's connections are counted under, and the limits on each count.

    The pools of one user and database differ if their sessions logged in with different defaults. They cannot use each
    other's connections, but have one `quota`, which is what the pool's size limits.

    `role` is counted on one node. The other numbers are counted on all, so each must say how far its limit reaches.
    """

    def __init__(self, node: int, database: int, role: int, quota: int, pool: int) -> None:
        self.node = node  # its id, plus its cluster's Shared.first_node
        self.database = database
        self.role = role
        self.quota = quota
        self.pool = pool
        self.pool_limit = self.database_limit = self.node_limit = 0
        self.beyond_capacity = UNLIMITED  # how far it may go past the node's capacity
        self.user = 0  # what max_user_connections counts it under
        self.user_limit = 0  # 0 for none

    def with_pool_limit(self, quota: int, pool_limit: int) -> "Account":
        """A copy that has the same other limits."""
        copy = Account(self.node, self.database, self.role, quota, self.pool)
        copy.pool_limit, copy.database_limit, copy.node_limit = pool_limit, self.database_limit, self.node_limit
        copy.beyond_capacity, copy.user, copy.user_limit = self.beyond_capacity, self.user, self.user_limit
        return copy


class Claim:
    """A waiting pool of some worker, which a connection that has come free could serve."""

    def __init__(self, worker: int, pool: int, same_pool: bool) -> None:
        self.worker = worker
        self.pool = pool
        self.same_pool = same_pool


class Want(Standing):
    """A waiting group of some worker and pool, as another pool reads it from the queue."""

    def __init__(self) -> None:
        Standing.__init__(self)
        self.worker = self.pool = 0
        self.blocked = 0  # the limit that it waits at
        self.same_pool = self.same_node = False
        self.servable = False  # by the reader's connection, or by its slot
        self.holds = self.has_idle = False  # whether its pool has a connection in that worker, and an idle one
        self.gated = False  # the classes' rules hold it back


class Holdings:
    """The connections that one class's clients hold, under each of an account's limits."""

    def __init__(self, service_class: int) -> None:
        self.service_class = service_class
        self.in_pool = self.in_database = self.of_user = self.on_node = 0


class Budget:
    def __init__(self, memory: memoryview, details: memoryview) -> None:
        self._words = AtomicArray(memory)
        self._details = AtomicArray(details)

    # Slots

    def blocked(self, account: Account, room: int) -> int:
        """Which limit leaves no room for this many more connections: BY_POOL, BY_DATABASE, BY_USER, BY_NODE or 0."""
        in_pool = in_database = on_node = room
        for slot in range(self._words.get(_SLOTS_USED)):
            at = _SLOTS + _WIDTH * slot
            if self._words.get(at + _NODE):
                on_node += self._words.get(at + _NODE) == account.node + 1
                in_database += self._words.get(at + _DATABASE) == account.database
                in_pool += self._words.get(at + _QUOTA) == account.quota
        if in_pool > account.pool_limit:
            return _BY_POOL
        if in_database > account.database_limit:
            return _BY_DATABASE
        if account.user_limit and self.count(account, _BY_USER, False) + room > account.user_limit:
            return _BY_USER
        if on_node > account.node_limit or 0 < self._words.get(_CEILING) <= on_node:
            return _BY_NODE
        return _BY_NODE if 0 < self._words.get(_CAPACITIES + account.node) < on_node - account.beyond_capacity else 0

    def _shares_limit(self, at: int, account: Account, limit: int) -> bool:
        """Whether a slot or a want counts against the same limit of this kind. The caller has compared the nodes."""
        if limit == _BY_USER:
            return self._words.get(at + _USER) == account.user
        if limit == _BY_POOL:
            return self._words.get(at + _QUOTA) == account.quota
        if limit == _BY_DATABASE:
            return self._words.get(at + _DATABASE) == account.database
        if limit == _BY_CLASS:
            return False
        return limit != _BY_ROLE or self._words.get(at + _ROLE) == account.role

    def _counts_against(self, at: int, account: Account, limit: int) -> bool:
        node = self._words.get(at + _NODE)
        in_reach = node == account.node + 1 if limit in (_BY_NODE, _BY_ROLE) else node != 0
        return in_reach and self._shares_limit(at, account, limit)

    def count(self, account: Account, limit: int, only_open: bool) -> int:
        """How many slots count against one of the account's limits, in all workers."""
        count = 0
        for slot in range(self._words.get(_SLOTS_USED)):
            at = _SLOTS + _WIDTH * slot
            if self._counts_against(at, account, limit):
                count += not only_open or self._words.get(at + _PID) != 0
        return count

    def set_capacity(self, node: int, most: int) -> None:
        self._words.put(_CAPACITIES + node, most)

    def capacity(self, node: int) -> int:
        return self._words.get(_CAPACITIES + node)

    def node_limit(self, account: Account) -> int:
        """The lowest of the limits on the account's node."""
        most, ceiling, capacity = (
            account.node_limit,
            self._words.get(_CEILING),
            self._words.get(_CAPACITIES + account.node),
        )
        if ceiling:
            most = min(most, ceiling - 1)
        return min(most, capacity + account.beyond_capacity) if capacity else most

    def set_ceiling(self, most: int) -> None:
        """A slot is counted before it is checked, so `fullest` afterwards includes every one that passes the old."""
        self._words.put(_CEILING, most + 1)

    def ceiling(self) -> int | None:
        word = self._words.get(_CEILING)
        return word - 1 if word else None

    def fullest(self) -> int:
        """The most slots that any one node has."""
        nodes = [self._words.get(_SLOTS + _WIDTH * slot + _NODE) for slot in range(self._words.get(_SLOTS_USED))]
        return max([nodes.count(node) for node in set(nodes) if node], default=0)

    def take(self, worker: int, account: Account) -> int:
        """A slot for a new connection, or -1 if a limit forbids one."""
        if self.blocked(account, 1):
            return -1
        for slot in range(MAX_SERVER_CONNECTIONS):
            if self._words.get(_SLOTS + _WIDTH * slot) == 0 and self._words.swap(_SLOTS + _WIDTH * slot, 0, worker + 1):
                self._words.raise_to(_SLOTS_USED, slot + 1)
                return slot if self.retag(slot, account) else -1
        return -1

    def retag(self, slot: int, account: Account) -> bool:
        """Count a slot of ours under this account; if that passes a limit, give the slot up."""
        at = _SLOTS + _WIDTH * slot
        self._words.put(at + _PID, 0)
        self._words.put(at + _QUOTA, account.quota)
        self._words.put(at + _ROLE, account.role)
        self._words.put(at + _USER, account.user)
        self._words.put(at + _DATABASE, account.database)
        self._words.put(at + _NODE, account.node + 1)
        if self.blocked(account, 0):
            self.free(slot)
            return False
        return True

    def set_quota(self, slot: int, quota: int) -> None:
        """With 0, the slot counts against no pool's size."""
        self._words.put(_SLOTS + _WIDTH * slot + _QUOTA, quota)

    def set_user(self, slot: int, user: int) -> None:
        self._words.put(_SLOTS + _WIDTH * slot + _USER, user)

    def record_backend(self, slot: int, pid: int, secret: bytes) -> None:
        """Keep what it takes to cancel the backend's query, should its worker die."""
        self._words.put(_SLOTS + _WIDTH * slot + _SECRET, int.from_bytes(secret[:4], "big"))
        self._words.put(_SLOTS + _WIDTH * slot + _PID, pid)

    def set_idle(self, slot: int, idle: bool) -> int:
        return self._words.put(_SLOTS + _WIDTH * slot + _IDLE, idle)

    def set_holder(self, slot: int, service_class: int) -> int:
        """The class of the client that holds it, or 0. It is kept only while some class limits or reserves any."""
        return self._details.put(slot, service_class)

    def count_holdings(self, account: Account, classes: list[Any], but_slot: int) -> int:
        """Fill in these Holdings. The last also gets the classes that are not among them."""
        for each in classes:
            each.in_pool = each.in_database = each.of_user = each.on_node = 0
        for slot in range(self._words.get(_SLOTS_USED)):
            holder, at = self._details.get(slot), _SLOTS + _WIDTH * slot
            if not holder or slot == but_slot or not self._words.get(at + _NODE):
                continue
            for each in classes:
                if each.service_class == holder:
                    break
            each.on_node += self._words.get(at + _NODE) == account.node + 1
            each.in_database += self._words.get(at + _DATABASE) == account.database
            each.in_pool += self._words.get(at + _QUOTA) == account.quota
            each.of_user += self._words.get(at + _USER) == account.user
        return 0

    def free(self, slot: int) -> None:
        self.set_holder(slot, 0)
        for column in (_NODE, _PID, _PROMISED, _IDLE, _OWNER):
            self._words.put(_SLOTS + _WIDTH * slot + column, 0)

    def promise(self, slot: int, sender: int, claim: Claim) -> None:
        self._words.put(_SLOTS + _WIDTH * slot + _PROMISED, claim.pool)
        self._words.put(_SLOTS + _WIDTH * slot, claim.worker + 1 | sender + 1 << 8)

    def receive(self, slot: int, sender: int, worker: int) -> bool:
        """Take a promised slot. It is gone if either worker was reaped meanwhile."""
        return self._words.swap(_SLOTS + _WIDTH * slot, worker + 1 | sender + 1 << 8, worker + 1)

    def inbound(self, worker: int, pool: int) -> int:
        count = 0
        for slot in range(self._words.get(_SLOTS_USED)):
            at = _SLOTS + _WIDTH * slot
            owner = self._words.get(at)
            count += owner > 255 and owner & 255 == worker + 1 and self._words.get(at + _PROMISED) == pool
        return count

    def idle_holders(self, account: Account, blocked: int) -> set[int]:
        """The workers with an idle connection whose release would lift this limit."""
        holders = set()
        for slot in range(self._words.get(_SLOTS_USED)):
            at = _SLOTS + _WIDTH * slot
            if not self._words.get(at + _IDLE):
                continue
            owner = self._words.get(at)
            if 0 < owner <= _MAX_WORKERS and self._counts_against(at, account, blocked):
                holders.add(owner - 1)
        return holders

    def adopt_orphans(self, worker: int) -> list[tuple[int, int, int, bytes]]:
        """Take over dead workers' slots: (slot, node, backend's pid, its secret) for each."""
        orphans = []
        for slot in range(self._words.get(_SLOTS_USED)):
            at = _SLOTS + _WIDTH * slot
            if self._words.get(at) == _ORPHANED and self._words.swap(at, _ORPHANED, worker + 1):
                secret = self._words.get(at + _SECRET).to_bytes(4, "big")
                orphans.append((slot, self._words.get(at + _NODE) - 1, self._words.get(at + _PID), secret))
        return orphans

    def reap(self, worker: int) -> None:
        """A worker has ended. Its slots count until another worker has stopped what their backends were running."""
        self.set_waiting(worker, False)
        for entry in range(self._words.get(_WANTS_USED + worker)):
            self.advance(worker, entry, 0, 0)
        for slot in range(self._words.get(_SLOTS_USED)):
            owner = self._words.get(_SLOTS + _WIDTH * slot)
            if worker + 1 in (owner & 255, owner >> 8):
                self.set_holder(slot, 0)
                self._words.swap(_SLOTS + _WIDTH * slot, owner, _ORPHANED)

    # The queue

    def anyone_waits(self) -> bool:
        return self._words.get(_WAITING) != 0

    def others_waiting(self, worker: int) -> int:
        return sum(self._words.get(_WAITING) >> other & 1 for other in range(_MAX_WORKERS) if other != worker)

    def set_waiting(self, worker: int, waiting: bool) -> None:
        self._words.set_bit(_WAITING, worker, waiting)

    def want(self, worker: int, entry: int, account: Account, blocked: int, holds: bool) -> None:
        """Describe a waiting group's pool in one of our entries. It stands in the queue once `advance` dates it."""
        at = _WANTS + _WIDTH * (worker * _WANTS_EACH + entry)
        self._words.put(at + _NODE, account.node)
        self._words.put(at + _DATABASE, account.database)
        self._words.put(at + _POOL, account.pool)
        self._words.put(at + _QUOTA, account.quota)
        self._words.put(at + _ROLE, account.role)
        self._words.put(at + _USER, account.user)
        self._words.put(at + _BLOCKED, blocked)
        self._words.put(at + _HOLDS, holds)
        self._words.raise_to(_WANTS_USED + worker, entry + 1)

    def describe(self, worker: int, entry: int, who: Standing, gated: bool, has_idle: bool) -> int:
        """And the group itself."""
        details, at = self._details, _WANT_DETAILS + _DETAIL_WIDTH * (worker * _WANTS_EACH + entry)
        details.put(at + _CLASS, who.service_class)
        details.put(at + _WEIGHT, who.weight)
        details.put(at + _HEAD_START, who.head_start)
        details.put(at + _HELD, who.held)
        details.put(at + _URGENCY, who.urgency)
        details.put(at + _GATED, gated)
        details.put(at + _HAS_IDLE, has_idle)
        details.put(at + _CLASS_ON_NODE, who.class_on_node)
        details.put(at + _USER_ON_NODE, who.user_on_node)
        details.put(at + _CLASS_IN_POOL, who.class_in_pool)
        details.put(at + _USER_IN_POOL, who.user_in_pool)
        details.put(at + _APPLICATION, who.application)
        return details.put(at + _RIVAL, who.rival)

    def advance(self, worker: int, entry: int, since: int, count: int) -> int:
        """Say since when the group's first waiter waits, and how many do."""
        at = _WANTS + _WIDTH * (worker * _WANTS_EACH + entry)
        self._words.put(at + _COUNT, count)
        return self._words.put(at + _SINCE, since)

    def next_want(self, position: int, me: int, account: Account, want: Want) -> int:
        """Read the first want from this position on, and return the position after it; 0 if there is none.

        The account's own waiters in this worker are left out.
        """
        mask, first = self._words.get(_WAITING), position % _WANTS_EACH
        for worker in range(position // _WANTS_EACH, _MAX_WORKERS):
            if not mask >> worker:
                break
            for entry in range(first, self._words.get(_WANTS_USED + worker) if mask >> worker & 1 else 0):
                position = worker * _WANTS_EACH + entry
                at = _WANTS + _WIDTH * position
                want.since, want.pool = self._words.get(at + _SINCE), self._words.get(at + _POOL)
                if want.since and (worker != me or want.pool != account.pool):
                    want.worker = worker
                    self._read_want(position, account, want)
                    return position + 1
            first = 0
        return 0

    def _read_want(self, position: int, account: Account, want: Want) -> int:
        words, at = self._words, _WANTS + _WIDTH * position
        want.count, want.quota = words.get(at + _COUNT), words.get(at + _QUOTA)
        want.blocked, want.holds = words.get(at + _BLOCKED), words.get(at + _HOLDS) != 0
        want.same_pool, want.same_node = want.pool == account.pool, words.get(at + _NODE) == account.node
        in_reach = want.same_node or (want.blocked != _BY_NODE and want.blocked != _BY_ROLE)
        want.servable = want.same_pool or (in_reach and self._shares_limit(at, account, want.blocked))
        words, at = self._details, _WANT_DETAILS + _DETAIL_WIDTH * position
        want.gated = words.get(at + _GATED) != 0
        if not (want.servable or want.same_node):
            return 0
        want.service_class, want.weight = words.get(at + _CLASS), words.get(at + _WEIGHT)
        want.head_start, want.held = words.get(at + _HEAD_START), words.get(at + _HELD)
        want.urgency, want.has_idle = words.get(at + _URGENCY), words.get(at + _HAS_IDLE) != 0
        want.class_on_node, want.user_on_node = words.get(at + _CLASS_ON_NODE), words.get(at + _USER_ON_NODE)
        want.class_in_pool, want.user_in_pool = words.get(at + _CLASS_IN_POOL), words.get(at + _USER_IN_POOL)
        want.application, want.rival = words.get(at + _APPLICATION), words.get(at + _RIVAL)
        return 0
