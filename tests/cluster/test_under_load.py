"""Short runs of bench.failover."""

import pytest

from bench import failover


def test_ten_idle_sessions_outlive_kill_9_with_their_settings():
    assert failover.resume("session")[0] == 10


def test_the_ledger_has_no_write_lost_or_doubled():
    book = failover.ledger(2, (failover.kill, failover.kill_with_a_standby))
    assert (book.lost, book.doubled, book.phantoms, book.surprises) == (0, 0, 0, [])
    assert len(book.acknowledged) >= 300


@pytest.mark.parametrize(("method", "pool_mode"), [("builtin", "transaction"), ("command", "session")])
def test_under_pgbench_no_client_gets_an_error_and_no_write_is_lost(method, pool_mode):
    switch = failover.switchover(method, pool_mode, transactions=100)
    assert switch.errors == 0
    assert switch.stored == switch.acknowledged > 0
