"""Each rule that sends a batch to the primary, and its reason."""

import pytest

from greenpool.catalog.dependencies import Dependencies
from greenpool.config import Settings
from greenpool.ipc.write_times import BYTES, STANDBYS_BYTES, WriteTimes
from greenpool.routing import policy, reasons
from greenpool.routing.batch import BatchSummary
from greenpool.routing.choose import MAX_MOVES, choose
from greenpool.routing.routes import Routes
from greenpool.routing.transaction import IDLE, IN_TRANSACTION, Transaction
from greenpool.sql.analyze import analyze

STANDBY = 1
TABLES = {"a": 20001, "b": 20002}


def decide(sql):
    facts = analyze(sql.encode())
    reads, writes = (frozenset(TABLES[name.name] for name in names) for names in (facts.reads, facts.writes))
    return policy.decide(facts, Dependencies(reads=reads, writes=writes), Settings(), 0)


class Client:
    """A session with a standby that has replayed everything so far."""

    def __init__(self, times=None, standby=STANDBY, isolation="read committed", **parameters):
        self.times = times or WriteTimes(memoryview(bytearray(BYTES)), memoryview(bytearray(STANDBYS_BYTES)))
        self.transaction, self.routes = Transaction(), Routes(0)
        self.routes.configure(Settings().replace(**parameters), 0)
        self.routes.set_standby(standby, isolation)
        self.replay()

    def replay(self):
        self.times.set_fresh(STANDBY, self.times.now() + 1)

    def choose(self, *statements, pinned=False, second_try=False, generation=0, portals=0):
        batch = BatchSummary()
        batch.reset(self.transaction.status != IDLE, pinned, second_try, generation)
        for sql in statements:
            batch.add(decide(sql), True)
        batch.count_portals(portals)
        batch.finish(0)
        return choose(batch, self.routes, self.transaction, self.times)

    def begin(self, on_standby):
        self.transaction.place(on_standby)
        self.transaction.take_status(IN_TRANSACTION)

    def commit(self, sql):
        self.transaction.add(decide(sql), sql.encode(), False, True)
        self.transaction.stamp(self.times, 0, 0)
        self.transaction.take_status(IDLE)
        self.transaction.end()


@pytest.mark.parametrize(
    ("statements", "reason"),
    [
        (["SELECT * FROM a"], reasons.NONE),
        (["BEGIN", "SET LOCAL work_mem = 100", "SELECT * FROM a", "COMMIT"], reasons.NONE),
        (["SELECT * FROM a", "DELETE FROM b"], reasons.STATEMENT),
        (["SELECT * FROM a FOR UPDATE"], reasons.STATEMENT),
        (["COMMIT"], reasons.NO_TRANSACTION),
        (["SELECT * FROM a", "BEGIN"], reasons.LATE_BEGIN),
        (["BEGIN", "SET work_mem = 100"], reasons.TIES_TRANSACTION),
        (["BEGIN", "COMMIT", "SELECT * FROM a"], reasons.PIPELINE),
    ],
)
def test_the_statements_of_a_batch(statements, reason):
    assert Client().choose(*statements) == reason


def test_what_keeps_a_session_on_the_primary():
    assert Client().choose("SELECT 1", pinned=True) == reasons.PINNED
    assert Client().choose("SELECT 1", second_try=True) == reasons.SECOND_TRY
    assert Client(standby=None).choose("SELECT 1") == reasons.NO_STANDBY


def test_a_transaction_stays_where_it_began():
    here, there = Client(), Client()
    here.begin(on_standby=False)
    there.begin(on_standby=True)
    assert here.choose("SELECT 1") == reasons.TRANSACTION
    assert there.choose("SELECT 1") == reasons.NONE
    assert there.choose("SELECT 1", portals=1) == reasons.TIES_TRANSACTION


def test_only_a_transaction_that_can_move_begins_on_a_standby():
    client = Client(isolation="repeatable read")
    assert client.choose("BEGIN") == reasons.ISOLATION
    assert client.choose("BEGIN ISOLATION LEVEL READ COMMITTED") == reasons.NONE


def test_transactions_that_keep_moving_begin_on_the_primary():
    client = Client()
    for _ in range(MAX_MOVES):
        assert client.choose("BEGIN") == reasons.NONE
        client.begin(on_standby=True)
        client.transaction.move_to_primary()
        client.commit("DELETE FROM a")
        client.replay()
    assert (client.choose("BEGIN"), client.choose("SELECT 1")) == (reasons.MOVES, reasons.NONE)


@pytest.mark.parametrize(
    ("level", "read", "begin"),
    [
        ("transaction", reasons.NONE, reasons.NONE),
        ("trans_transaction", reasons.NONE, reasons.TRANSACTION_WROTE),
        ("always", reasons.SESSION_WROTE, reasons.TRANSACTION_WROTE),
    ],
)
def test_disable_load_balance_on_write(level, read, begin):
    client = Client(disable_load_balance_on_write=level)
    client.begin(on_standby=False)
    client.commit("DELETE FROM a")
    client.replay()
    assert (client.choose("SELECT 1"), client.choose("BEGIN")) == (read, begin)


@pytest.mark.parametrize(
    ("level", "own", "others"),
    [("off", False, False), ("session", True, False), ("all", True, True)],
)
def test_whose_writes_the_standby_must_have_replayed(level, own, others):
    writer = Client(read_your_writes=level)
    reader = Client(writer.times, read_your_writes=level)
    writer.commit("DELETE FROM a")
    assert writer.choose("SELECT * FROM a") == own * reasons.BEHIND
    assert reader.choose("SELECT * FROM b", "SELECT * FROM a") == others * reasons.BEHIND
    assert reader.choose("SELECT * FROM b") == writer.choose("SELECT * FROM b") == reasons.NONE
    writer.replay()
    assert writer.choose("SELECT * FROM a") == reader.choose("SELECT * FROM a") == reasons.NONE


def test_under_strict_only_a_read_needs_a_standby_that_is_worth_waiting_for():
    client = Client(read_your_writes="strict")
    client.commit("DELETE FROM a")
    assert client.choose("SELECT * FROM a") == reasons.NONE
    client.routes.set_unprovable(reasons.LATE)
    assert (client.choose("BEGIN"), client.choose("BEGIN", "TABLE a")) == (reasons.NONE, reasons.LATE)


def test_the_standby_must_have_the_catalog_that_the_decisions_rest_on():
    client = Client(read_your_writes="session")
    assert client.choose("SELECT * FROM a", generation=client.times.now() + 1) == reasons.BEHIND


def test_a_pattern_keeps_a_read_from_the_standby():
    class Secret:
        matches = staticmethod(lambda text: "secret" in text)

    for text, reason in ((b"SELECT 'secret'", reasons.PATTERN), (b"SELECT 'open'", reasons.NONE)):
        batch, decision = BatchSummary(), decide(text.decode())
        batch.add(decision, True)
        batch.match(decision, text, Secret)
        assert batch.obstacle == reason


@pytest.mark.parametrize(
    ("sql", "repeatable"), [("SELECT * FROM a", True), ("DELETE FROM a", False), ("NOTIFY c", False)]
)
def test_only_a_read_may_be_sent_twice(sql, repeatable):
    batch = BatchSummary()
    batch.add(decide(sql), True)
    assert batch.repeatable == repeatable
