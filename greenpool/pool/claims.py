"""Weighs one pool's waiters against those of other workers and pools, which stand in the shared queue."""

from greenpool.ipc.budget import BY_POOL, Account, Budget, Claim, Want
from greenpool.ipc.usage import FADING, RESERVED, Usage
from greenpool.pool.gate import ClassGate
from greenpool.pool.share import Share

# Serving all workers' waiters in strict order would move a connection at every other transaction. So each move is
# charged this many nanoseconds. While the charges run half of _BURST ahead of the clock, another worker's waiter goes
# first only if it has waited clearly longer than ours; past _BURST, only if that worker has no connection at all.
_MOVE_COST = 25_000_000
_RECONNECT_COST = 400_000_000
_BURST = 2_000_000_000
_UNUSED = 10_000_000  # a connection that has been idle this long goes to whoever wants it

# Beside a transaction that is shorter than this, a move is dear, and so is a look at the other workers' waiters. The
# charge is then multiplied by the number of those workers, so that many together move no more connections than two.
_BRIEF = 10_000_000
_LOOK_EVERY = 1_000_000
# With more workers than connections, some always have none. One that gets a connection has the use of it this long.
_TURN, _LONG_TURN = 10_000_000, 50_000_000

# A worker that has connections of its own will soon have one free, so its waiters claim others' only after a while:
# a short one if the socket can simply move, a longer one if it means closing and connecting again.
_PATIENCE = 2_000_000
_LONG_PATIENCE = 50_000_000
_SHORT_PATIENCE = 10_000_000  # in place of the long one, for a group that has less than its share
_STUCK = 1_000_000_000  # after this long, whatever the charges: its own may be pinned, or in long transactions

_CLEAR_LEAD = FADING // 10  # a group that has had a tenth less is worth a move
_FAR_LEAD = FADING * 14 // 10  # one that has had a quarter as much is worth it whatever the charges
_CHARGE_EVERY = 2_000_000
_BY_POOL, _RESERVED = BY_POOL, RESERVED


class Claims:
    def __init__(self, budget: Budget, usage: Usage, account: Account, worker: int) -> None:
        self._budget, self._usage, self._account, self._worker = budget, usage, account, worker
        self._want = Want()
        self.best = Want()  # behind the last claim that was found
        self._in_order_until = self._next_look = 0

    def is_look_due(self, took: int, now: int) -> bool:
        """Whether to weigh the others before a connection goes to a waiter of our own. Its last use `took` so long."""
        if now >= self._next_look:
            self._next_look = now + _LOOK_EVERY
            return True
        return took >= _BRIEF or self._in_order_until <= now + _BURST // 2

    def begin_turn(self, movable: bool, now: int) -> int:
        """The pool has got its only connection in this worker."""
        self._next_look = now + (_TURN if movable else _LONG_TURN)
        return 0

    def find(self, own: Share | None, gate: ClassGate | None, movable: bool, idle_for: int, now: int) -> Claim | None:
        """Who comes before our own first waiter, for what a free connection could give."""
        needy = self._in_order_until > now + _BURST and idle_for < _UNUSED
        before, most, found, at = now + 1, 1 << 30, False, 0
        if own is not None:
            before, most = own.since, 2
            if self._in_order_until > now + _BURST // 2:
                before -= (now - own.since) // 4 + (_MOVE_COST if movable else _RECONNECT_COST) // 8
        while True:
            want = self._want
            at = self._budget.next_want(at, self._worker, self._account, want)
            if not at:
                break
            if not want.servable or want.has_idle or not self._passes(want, gate):
                continue
            lead = 0
            if own is not None:
                if want.application != own.application:
                    own.charge(now, _CHARGE_EVERY)
                lead = self._usage.lead(want, own, now)
            if want.since >= before if lead == 0 else lead < _CLEAR_LEAD:
                continue
            if want.holds and not self._is_pressing(want, own, lead, movable and want.same_pool, needy, now):
                continue
            if found and not self._usage.precedes(want, self.best, now):
                continue
            if self._budget.inbound(want.worker, want.pool) < min(1 if needy else most, want.count):
                self._want, self.best, found = self.best, want, True
        return Claim(self.best.worker, self.best.pool, self.best.same_pool) if found else None

    def _passes(self, want: Want, gate: ClassGate | None) -> bool:
        """Whether its class may hold another connection. What its own worker says of that is out of date by now."""
        if gate is None:
            return not want.gated
        if not gate.room(want.service_class, 0, 0 if want.same_pool else want.blocked):
            return False
        if gate.reserved:
            want.urgency = _RESERVED
        elif want.urgency == _RESERVED:
            want.urgency = 0
        return True

    def _is_pressing(self, want: Want, own: Share | None, lead: int, moves: bool, needy: bool, now: int) -> bool:
        """Of a waiter whose worker has connections in that pool."""
        if want.urgency == _RESERVED:
            return True
        # The time that was had lags behind the connections that are held, so those must speak for it too.
        is_short = own is not None and lead > 0 and want.held * own.weight < (own.held + 1) * want.weight
        far_ahead = is_short and lead > _FAR_LEAD
        if far_ahead and moves:
            return True
        patience = _PATIENCE if moves else _SHORT_PATIENCE if is_short else _LONG_PATIENCE
        return now - want.since >= patience and (far_ahead or not needy or now - want.since >= _STUCK)

    def pay_for(self, claim: Claim, movable: bool, took: int, now: int) -> int:
        cost = _MOVE_COST if movable and claim.same_pool else _RECONNECT_COST
        if took < _BRIEF:
            cost = min(cost * max(self._budget.others_waiting(self._worker), 1), _BURST)
        self._in_order_until = min(max(self._in_order_until, now), now + _BURST) + cost
        return 0

    def ahead_of(self, share: Share, since: int, now: int) -> int:
        """How many groups of its class come first on this node, outside our own queue."""
        want, count, at = self._want, 0, 0
        while True:
            at = self._budget.next_want(at, self._worker, self._account, want)
            if not at:
                return count
            if want.same_node and want.service_class == share.service_class:
                if want.urgency == _RESERVED:  # that is no reason to go before another group of the same class
                    want.urgency = 0
                lead = self._usage.lead(want, share, now)
                count += lead > 0 or (lead == 0 and want.since + _PATIENCE < since)

    def workers_let_through(self, gate: ClassGate) -> int:
        """A bit for each worker that takes a waiter for held back by its class, when it no longer is."""
        want, workers, at, counted = self._want, 0, 0, False
        while True:
            at = self._budget.next_want(at, self._worker, self._account, want)
            if not at:
                return workers
            if want.gated and want.same_node and (want.same_pool or want.blocked != _BY_POOL):
                if not counted:
                    gate.count(-1)
                    counted = True
                if self._passes(want, gate):
                    bit = 1
                    workers |= bit << want.worker
