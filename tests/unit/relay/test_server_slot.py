"""Acquiring, pinning and releasing connections, with pools whose connections lead nowhere."""

import socket

import pytest

from greenpool.ipc.budget import Account
from greenpool.ipc.memory import Shared
from greenpool.pool.queue import PoolQueue, Waiter
from greenpool.pool.server import Server
from greenpool.pool.share_table import ShareTable
from greenpool.relay.parts.server_slot import ServerSlot
from greenpool.transport.channel import Loop

SHARED = Shared()


class FixedPool(PoolQueue):
    """It opens no connection."""

    def __init__(self, node):
        account, counters = Account(node, 1, 1, 1, 1), SHARED.counters.node_row(0, node)
        super().__init__(account, SHARED.budget, ShareTable(SHARED, account), SHARED.clock, counters, 0)
        self.retired = []

    def demand(self):
        pass

    def retire(self, server):
        self.retired.append(server)

    def set_pinned(self, server, pinned):
        server.pinned = pinned


@pytest.fixture
def pool():
    """pool(node, size)"""
    loop, ends = Loop(), []

    def make(node, size):
        made = FixedPool(node)
        for number in range(size):
            ours, theirs = socket.socketpair()
            server = Server(loop, ours, b"", made)
            server.slot, server.expires = number, 2**62
            ends.extend([server, theirs])
            made.release(server)
        return made

    yield make
    for end in ends:
        end.close()


def new_slot(session_mode=False):
    return ServerSlot(SHARED.counters.database_row(0, "db"), session_mode, 1), Waiter()


def test_in_transaction_mode_a_change_of_pools_gives_the_connection_back(pool):
    (slot, waiter), primary, standby = new_slot(), pool(0, 1), pool(1, 1)
    assert slot.acquire(primary, waiter) and slot.acquire(primary, waiter)
    assert (slot.server.client, primary.idle) == (waiter, [])
    assert slot.acquire(standby, waiter)
    assert (slot.server.pool, len(primary.idle), slot.spares) == (standby, 1, [])


def test_in_session_mode_it_is_kept_and_used_again(pool):
    (slot, waiter), primary, standby = new_slot(session_mode=True), pool(0, 2), pool(1, 1)
    slot.acquire(primary, waiter)
    first = slot.server
    slot.acquire(standby, waiter)
    assert (slot.spares, len(primary.idle)) == ([first], 1)
    slot.acquire(primary, waiter)
    assert slot.server is first


def test_a_spare_that_is_to_close_is_not_used_again(pool):
    (slot, waiter), primary = new_slot(session_mode=True), pool(0, 2)
    slot.acquire(primary, waiter)
    first = slot.server
    slot.release()
    first.close_needed = True
    assert slot.acquire(primary, waiter) and slot.server is not first
    slot.close_stale_spares()
    assert (primary.retired, slot.spares) == ([first], [])


def test_with_no_connection_at_hand_the_waiter_is_queued(pool):
    (slot, waiter), primary = new_slot(), pool(0, 0)
    assert not slot.acquire(primary, waiter)
    assert (slot.server, list(primary.waiters)) == (None, [waiter])
    assert (slot.leave_queue(), slot.queued_at) == (primary, None)


def test_a_pin_reaches_the_pool_and_a_discarded_connection_is_closed(pool):
    (slot, waiter), primary = new_slot(), pool(0, 1)
    slot.acquire(primary, waiter)
    server = slot.server
    slot.pin("LISTEN")
    assert (slot.pinned, slot.pin_reason, server.pinned) == (True, "LISTEN", True)
    slot.pin("")
    assert not (slot.pinned or server.pinned)
    slot.discard()
    assert (slot.server, primary.retired, primary.idle) == (None, [server], [])


def test_a_new_token_keeps_only_the_present_connection_valid(pool):
    (slot, waiter), primary, standby = new_slot(session_mode=True), pool(0, 1), pool(1, 1)
    for each in (primary, standby):
        slot.acquire(each, waiter)
        slot.server.private_to = slot.token
    slot.renew_token(2)
    assert (slot.token, slot.server.private_to, slot.spares[0].private_to) == (2, 2, 1)
