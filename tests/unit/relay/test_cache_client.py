"""Sessions' use of the query cache in shared memory."""

from types import SimpleNamespace

import pytest

from greenpool.config import Settings
from greenpool.ipc.memory import Shared
from greenpool.native.buffer import Buffer
from greenpool.pool.server import Server
from greenpool.querycache import policy
from greenpool.querycache.cache import QueryCache
from greenpool.relay.parts.cache_client import CacheClient
from greenpool.relay.parts.cache_writes import CacheWrites
from greenpool.routing.transaction import IDLE, IN_TRANSACTION, Transaction
from greenpool.sql.shape import Shaper
from greenpool.wire.backend import command_complete, data_row
from tests.unit.routing.test_choose import decide

REPLY = data_row(["1"]) + command_complete("SELECT 1")
BACKEND = Server.__new__(Server)
BACKEND.slot, BACKEND.login = 0, SimpleNamespace(pid=4711)


def decision_for(sql, course=policy.KEEPS_USE):
    decision = decide(sql)
    decision.cache = SimpleNamespace(tables=decision.reads, course=course, everywhere=False)
    return decision


class User:
    def __init__(self, shared, cache):
        self.shared, self.transaction = shared, Transaction()
        self.writes = CacheWrites(cache, shared.write_times, self.transaction, 0, 0, None)
        self.client = CacheClient(cache, shared.write_times, Shaper(shared.key), 0, self.writes, None)

    def find(self, sql):
        generation = self.shared.write_times.catalog_generation(0)
        return self.client.find(decision_for(sql), sql.encode(), sql.encode(), generation, self.shared.clock.now())

    def send(self, sql):
        assert self.find(sql) is None
        self.client.begin_fill(self.shared.clock.now(), -1)

    def receive(self, reply=REPLY):
        inbox = Buffer()
        inbox.append(reply)
        self.client.add_to_fill(inbox, inbox.size)
        self.client.store_fill(self.shared.clock.now())

    def write(self, sql):
        self.transaction.add(decide(sql), sql.encode(), False, True)
        self.writes.sending(decision_for(sql), BACKEND, 0)


@pytest.fixture
def users():
    shared = Shared()
    cache = QueryCache(None, shared, Settings().replace(memory_cache_enabled=True), 0)
    return User(shared, cache), User(shared, cache)


def test_a_result_is_hidden_from_the_moment_that_a_write_to_its_table_is_sent(users):
    reader, writer = users
    for sql in ("TABLE a", "TABLE b"):
        reader.send(sql)
        reader.receive()
    assert reader.find("TABLE a") == REPLY
    writer.write("DELETE FROM a")
    assert (reader.find("TABLE a"), reader.find("TABLE b")) == (None, REPLY)
    writer.writes.ready(IDLE, True)
    assert writer.writes.marks is None
    assert (reader.find("TABLE a"), reader.find("TABLE b")) == (None, REPLY)


def test_a_result_that_a_write_overtook_is_not_stored(users):
    reader, writer = users
    reader.send("TABLE a")
    writer.write("DELETE FROM a")
    writer.writes.ready(IDLE, True)
    reader.receive()
    assert reader.find("TABLE a") is None


def test_a_result_that_was_cut_short_is_not_stored(users):
    reader, _ = users
    reader.send("TABLE a")
    reader.receive(data_row(["1"]))
    assert reader.find("TABLE a") is None


def test_a_write_whose_answer_never_came_keeps_the_cache_away(users):
    reader, writer = users
    writer.write("DELETE FROM a")
    writer.writes.abandon()
    reader.send("TABLE a")
    reader.receive()
    assert reader.find("TABLE a") is None


@pytest.mark.parametrize("reads_committed", [True, False])
def test_only_a_read_committed_transaction_that_has_not_written_uses_it(users, reads_committed):
    client = users[0].client
    client.identify(b"who", b"owner", None, reads_committed)
    client.sending(decision_for("BEGIN", policy.BEGINS_AS_DEFAULT), IDLE, True)
    assert client.is_usable(IN_TRANSACTION) == reads_committed
    client.sending(decision_for("DELETE FROM a"), IN_TRANSACTION, True)
    assert not client.is_usable(IN_TRANSACTION)
    client.end_transaction()
    assert client.is_usable(IDLE)
