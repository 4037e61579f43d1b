"""Whose turn it is, played on a simulated clock with the real shares and the real table of usage."""

import heapq
import itertools
from collections import Counter

import pytest

from greenpool.config.classes import DEFAULT_CLASS, ServiceClass
from greenpool.ipc.budget import BY_CLASS, BY_NODE, BY_POOL, UNLIMITED, Account
from greenpool.ipc.memory import Shared
from greenpool.ipc.rate import Rate
from greenpool.native.atomic_array import AtomicArray
from greenpool.pool.gate import ClassGate, ClassRule
from greenpool.pool.share import Group
from greenpool.pool.share_table import ShareTable

MS, SECOND = 1_000_000, 1_000_000_000
HEAVY = ServiceClass("heavy", weight=3)


@pytest.fixture
def shared():
    made = Shared()
    made.key = bytes(16)  # so that no run has two names in one word by chance
    return made


class Simulation:
    """Clients that send one statement after another to a pool of 8."""

    def __init__(self, shared):
        self.table, self.now = ShareTable(shared, Account(0, 1, 1, 1, 1)), 100 * SECOND
        self.table.configure((HEAVY, DEFAULT_CLASS), self.now)
        self.waiting, self.running, self.serial, self.tidied = [], [], itertools.count(), 0

    def add(self, count, label, milliseconds, user="ann", application=None, service_class=DEFAULT_CLASS):
        """`application` gives the name for a client's number and a statement's; by default that is the label."""
        for number in range(count):
            self._ask((label, milliseconds * MS, user, application or (lambda *_: label), service_class, number))

    def _ask(self, client):
        _, _, user, application, service_class, number = client
        share = self.table.add(Group(user, "db", application(number, next(self.serial)), service_class), self.now)
        share.queue.append((self.now, client))
        share.count, share.since = len(share.queue), share.queue[0][0]
        if share.count == 1:
            self.waiting.append(share)

    def _grant(self):
        best = self.waiting[0]
        for share in self.waiting:
            share.charge(self.now, 2 * MS)
        for share in self.waiting:
            best = share if self.table.usage.precedes(share, best, self.now) else best
        _, client = best.queue.popleft()
        best.count, best.since = len(best.queue), best.queue[0][0] if best.queue else 0
        if not best.count:
            self.waiting.remove(best)
        best.hold(1, self.now)
        heapq.heappush(self.running, (self.now + client[1], next(self.serial), best, client))
        return client

    def run(self, seconds):
        """Each label's part of the connection time that was given out."""
        end, had = self.now + seconds * SECOND, Counter()
        while self.now < end:
            while len(self.running) < 8 and self.waiting:
                label, length, *_ = self._grant()
                had[label] += length
            self.now, _, share, client = heapq.heappop(self.running)
            share.hold(-1, self.now)
            share.released = self.now
            self._ask(client)
            if self.now > self.tidied + SECOND // 4:
                self.tidied = self.now
                self.table.tidy(self.now)
        return {label: time / had.total() for label, time in had.items()}


def test_applications_get_equal_time_whatever_their_clients_and_statements(shared):
    pool = Simulation(shared)
    pool.add(64, "reports", 200)
    pool.add(10, "web", 11)
    assert pool.run(20)["web"] == pytest.approx(0.5, abs=0.05)


def test_a_user_gets_no_more_for_having_more_applications(shared):
    pool = Simulation(shared)
    pool.add(60, "many", 53, application=lambda client, _: f"app {client % 6}")
    pool.add(10, "one", 47, user="ben")
    assert pool.run(20)["one"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("per", [0, 1], ids=["a name for each client", "a name for each statement"])
def test_invented_names_gain_nothing_and_take_bounded_memory(shared, per):
    pool = Simulation(shared)
    pool.add(10, "honest", 47)
    pool.add(100, "inventor", 53, application=lambda *numbers: f"name {numbers[per]}")
    pool.run(2)
    assert pool.run(20)["honest"] > 0.45
    assert len(set(pool.table.by_group.values())) <= 48 and len(pool.table.by_group) <= 4097


def test_classes_get_time_by_their_weights(shared):
    pool = Simulation(shared)
    pool.add(10, "heavy", 23, service_class=HEAVY)
    pool.add(50, "light", 59)
    assert pool.run(20)["heavy"] == pytest.approx(0.75, abs=0.05)


def test_an_idle_application_banks_under_a_second_of_credit(shared):
    pool = Simulation(shared)
    pool.add(20, "busy", 53)
    pool.run(60)
    pool.add(20, "rested", 47)
    pool.run(1)
    assert pool.run(2)["busy"] == pytest.approx(0.5, abs=0.06)


def test_the_gate_keeps_reserved_connections_free_and_a_class_within_its_maximum(shared):
    account, budget = Account(0, 1, 1, 1, 1), shared.budget
    account.pool_limit, account.database_limit, account.node_limit = 8, UNLIMITED, 20
    web, batch, other = 1, 2, 3
    rules = [ClassRule(*limits, True, True, True) for limits in ((web, 0, 2), (batch, 3, 0), (other, 0, 0))]
    gate = ClassGate(budget, account, 8, rules)

    def rooms(*holders):
        for holder in holders:
            budget.set_holder(budget.take(0, account), holder)
        gate.count(-1)
        return [(gate.room(each, 0, 0), gate.limit) for each in (web, batch, other)]

    assert rooms() == [(8, BY_POOL), (3, BY_CLASS), (6, BY_POOL)]
    assert rooms(batch, batch, batch, web) == [(4, BY_POOL), (0, BY_CLASS), (3, BY_POOL)]
    assert rooms(other, other, 99) == [(1, BY_POOL), (0, BY_CLASS), (0, BY_POOL)]  # 99 has left the configuration
    assert (gate.room(other, 0, BY_NODE), gate.limit) == (12, BY_NODE)
    shared.reap(0)
    assert rooms()[1] == (3, BY_CLASS)


def test_a_rate_gives_evenly_spaced_turns_and_saves_up_little():
    rate, now = Rate(AtomicArray(bytearray(8)), 0, 20), 100 * SECOND
    assert [rate.book(now, now + 100 * MS) for _ in range(6)] == [*(now + n * 50 * MS for n in range(-2, 3)), None]


def test_places_under_a_limit_go_to_the_older_waiter_and_come_back_from_a_dead_worker(shared):
    limits = shared.fairness.statement_limits
    assert limits.impose(7, False, 0, 2)
    (limit,) = limits.in_force()
    assert [limits.enter(limit, worker, 10) for worker in (0, 1, 2)] == [True, True, False]
    limits.set_waiting(limit.row, 2, 10)
    shared.reap(0)
    assert (limits.enter(limit, 1, 11), limits.enter(limit, 2, 10)) == (False, True)
    assert all(limits.impose(shape, True, 0, 0) for shape in range(1, 101)) and not limits.impose(101, True, 0, 0)
    assert (limits.lift(7), limits.lift(7), limits.lift(None), limits.in_force()) == (1, 0, 99, [])
