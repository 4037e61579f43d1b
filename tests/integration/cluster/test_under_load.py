"""Short runs of bench.failover."""

import pytest

from bench import failover, power_cuts
from tests.support.marks import SEED, long


def test_ten_idle_sessions_outlive_kill_9_with_their_settings():
    assert failover.resume("session")[0] == 10


def test_the_ledger_has_no_write_lost_or_doubled():
    book = failover.ledger(2, (failover.kill, failover.kill_with_a_standby))
    assert (book.lost, book.doubled, book.phantoms, book.surprises) == (0, 0, 0, [])
    assert len(book.acknowledged) >= 300


@long
@pytest.mark.timeout(600)
@pytest.mark.parametrize("synchronous", [True, False])
def test_restarts_and_power_cuts_lose_nothing_that_was_promised(synchronous):
    tally = power_cuts.play(4, synchronous, SEED)
    assert (tally.broken, tally.book.doubled, tally.book.phantoms, tally.crashes) == (0, 0, 0, 0)
    assert len(tally.promised) >= 100


@pytest.mark.parametrize(
    ("method", "pool_mode"), [("builtin", "transaction"), pytest.param("command", "session", marks=long)]
)
def test_under_pgbench_no_client_gets_an_error_and_no_write_is_lost(method, pool_mode):
    switch = failover.switchover(method, pool_mode, transactions=100)
    assert switch.errors == 0
    assert switch.stored == switch.acknowledged > 0
