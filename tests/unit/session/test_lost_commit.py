"""When the status of a transaction's id can be believed."""

from dataclasses import replace

import pytest

from greenpool.session.work.lost_commit import CommitMark, CommitOutcome, CommitReport, judge

MARK = CommitMark(id=700, position=5000, is_last=True, node=0, timeline=3, replayed=100)
PROMOTED = CommitReport("committed", 1, 4, 6000, restarted=False, crashed=False, has_unlogged_triggers=False)
SAME = replace(PROMOTED, node=0, timeline=3, replayed=100)


@pytest.mark.parametrize(
    ("report", "outcome"),
    [
        (PROMOTED, CommitOutcome.COMMITTED),
        (replace(PROMOTED, status="aborted"), CommitOutcome.ROLLED_BACK),
        (replace(PROMOTED, status="unused"), CommitOutcome.ROLLED_BACK),
        (replace(PROMOTED, replayed=5000), CommitOutcome.ROLLED_BACK),
        (replace(PROMOTED, replayed=5000, status="in progress"), CommitOutcome.ROLLED_BACK),
        (replace(PROMOTED, status="in progress"), CommitOutcome.UNDECIDED),
        (replace(PROMOTED, timeline=5), CommitOutcome.UNKNOWN),  # a second failover
        (replace(PROMOTED, crashed=True), CommitOutcome.UNKNOWN),
        (replace(PROMOTED, restarted=True, replayed=0), CommitOutcome.UNKNOWN),
        (replace(PROMOTED, has_unlogged_triggers=True), CommitOutcome.UNKNOWN),
        (SAME, CommitOutcome.COMMITTED),  # only the connection was lost
        (replace(SAME, crashed=True), CommitOutcome.COMMITTED),  # its statistics were reset
        (replace(SAME, status="in progress"), CommitOutcome.UNDECIDED),
        (replace(SAME, restarted=True, replayed=0), CommitOutcome.COMMITTED),
        (
            replace(SAME, restarted=True, crashed=True, replayed=0),
            CommitOutcome.UNKNOWN,
        ),  # a crash, then a clean restart
        (replace(SAME, crashed=True, replayed=6000), CommitOutcome.UNKNOWN),
        (replace(SAME, crashed=True, replayed=4000), CommitOutcome.ROLLED_BACK),
        (replace(SAME, node=1), CommitOutcome.UNKNOWN),  # one server under two names
    ],
)
def test_the_verdict(report, outcome):
    assert judge(MARK, report)[0] is outcome


def test_a_position_from_before_the_last_write_cannot_show_that_a_new_primary_knew_the_id():
    early = replace(MARK, is_last=False)
    assert [judge(early, report)[0] for report in (PROMOTED, SAME)] == [CommitOutcome.UNKNOWN, CommitOutcome.COMMITTED]
