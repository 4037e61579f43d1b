"""When the primary is known to show all that a standby has shown."""

import random

import pytest

from greenpool.routing.visibility import OpenTransactions, VisibilityCheck
from tests.support.marks import seeds


def test_with_no_open_transaction_the_primary_alone_can_tell():
    check = VisibilityCheck()
    check.note_primary(OpenTransactions.parse(10, b"700:700:", 1))
    assert check.visible == 0
    check.note_primary(OpenTransactions.parse(20, b"701:701:", 0))
    assert check.visible == 20


def test_only_what_has_committed_on_the_standby_is_waited_for():
    check, first = VisibilityCheck(), OpenTransactions.parse(10, b"690:700:690,695", 0)
    check.note_standby(first, [695], first)
    check.note_primary(OpenTransactions.parse(20, b"690:705:690,695", 0))
    assert (check.visible, check.awaited) == (0, [695])
    check.note_primary(OpenTransactions.parse(30, b"690:705:690,704", 2))
    assert (check.visible, check.awaited) == (10, [])


@pytest.mark.parametrize("seed", seeds(20))
def test_the_primary_shows_all_that_the_standby_showed_before_the_time_found(seed):
    dice, check = random.Random(seed), VisibilityCheck()
    running, replayed, ended, next_xid = {1}, {}, {0}, 2  # the first never ends, so the standby must always be asked
    latest = asked_about = OpenTransactions()
    for now in range(1, 1000):
        if dice.random() < 0.3:
            running.add(next_xid)
            next_xid += 1
        for xid in sorted(running - {1}):
            if dice.random() < 0.2:
                replayed.setdefault(xid, now)
            if dice.random() < 0.1:
                running.remove(xid)
                ended.add(xid)
        if dice.random() < 0.5:
            xmax = max(ended) + 1
            latest = OpenTransactions(now, tuple(xid for xid in running if xid < xmax), xmax, next_xid)
            check.note_primary(latest)
        if dice.random() < 0.5:
            asked = [*asked_about.listed, *range(asked_about.xmax, asked_about.next_xid)]
            check.note_standby(asked_about, [xid for xid in asked if xid in replayed], latest)
            asked_about = latest
        assert all(xid in ended for xid, when in replayed.items() if when <= check.visible)
    assert check.visible > 800
