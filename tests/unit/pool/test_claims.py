"""How often workers pass the connections of a full pool to each other, on a simulated clock."""

import pytest

from greenpool.config.classes import DEFAULT_CLASS
from greenpool.ipc.budget import BY_POOL, Account
from greenpool.ipc.memory import Shared
from greenpool.pool.claims import Claims
from greenpool.pool.share import Group
from greenpool.pool.share_table import ShareTable

MS, SECOND = 1_000_000, 1_000_000_000


class Workers:
    """Each has connections and waiters, and always finds that the others' waiters came long before its own."""

    def __init__(self, count):
        shared, account, self.now = Shared(), Account(0, 1, 1, 1, 1), 100 * SECOND
        table = ShareTable(shared, account)
        table.configure((DEFAULT_CLASS,), self.now)
        self.own = table.add(Group("ann", "db", "web", DEFAULT_CLASS), self.now)
        self.claims = [Claims(shared.budget, table.usage, account, worker) for worker in range(count)]
        self.budget, self.waited = shared.budget, 500 * MS
        for worker in range(count):
            shared.budget.set_waiting(worker, True)
            shared.budget.want(worker, 0, account, BY_POOL, True)
            shared.budget.describe(worker, 0, self.own, False, False)

    def run(self, seconds, took):
        """Each worker ends a transaction whenever `took` has passed. Returns the looks and the moves of all."""
        looks = moves = 0
        for _ in range(seconds * SECOND // took):
            self.now = self.own.since = self.now + took
            for worker in range(len(self.claims)):
                self.budget.advance(worker, 0, self.now - self.waited, 10)
            for claims in self.claims:
                if claims.is_look_due(took, self.now):
                    looks += 1
                    if claim := claims.find(self.own, None, True, 0, self.now):
                        claims.pay_for(claim, True, took, self.now)
                        moves += 1
        return looks, moves


@pytest.mark.parametrize("count", [2, 4, 16])
def test_short_transactions_move_few_connections_however_many_workers_wait(count):
    workers = Workers(count)
    workers.run(1, MS // 4)
    looks, moves = workers.run(3, MS // 4)
    assert 100 < moves <= 3 * 80 + count
    assert looks <= 3000 * count


def test_a_worker_whose_own_connections_never_come_free_gets_one_whatever_the_charges():
    workers = Workers(2)
    workers.run(1, MS)
    claims, now = workers.claims[0], workers.now
    claims.pay_for(claims.find(None, None, True, SECOND, now), False, MS, now)
    assert claims.find(workers.own, None, True, 0, now) is None
    workers.budget.advance(1, 0, now - SECOND, 10)
    assert claims.find(workers.own, None, True, 0, now).worker == 1


def test_long_transactions_are_served_in_order_over_all_workers():
    assert Workers(16).run(10, 50 * MS) == (3200, 3200)


def test_a_connection_that_arrives_stays_for_a_turn_only_while_moves_are_frequent():
    workers = Workers(2)
    claims = workers.claims[0]
    claims.begin_turn(True, workers.now)
    assert claims.is_look_due(MS, workers.now + MS)
    workers.run(1, MS)
    claims.begin_turn(True, workers.now)
    assert [claims.is_look_due(MS, workers.now + later * MS) for later in (1, 9, 10)] == [False, False, True]
