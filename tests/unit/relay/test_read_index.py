"""What the read index concludes from the servers' answers. Times are small numbers of nanoseconds, or of seconds."""

import random

import pytest

from greenpool.relay.read_index import DISPROVEN, PROVEN, WAIT, ReadIndex
from tests.support.marks import seeds

NODE, SECOND = 1, 10**9


def test_one_question_serves_all_the_reads_that_came_before_it():
    index = ReadIndex()
    assert [index.want(NODE, arrived, arrived) for arrived in (10, 11, 12)] == [True, False, False]
    index.want(NODE, 14, 14)
    index.note_primary(500, asked=13, now=15)
    index.note_standby(NODE, 500, asked=16)
    assert [index.is_proven(NODE, arrived, 0) for arrived in (10, 12, 14)] == [True, True, False]
    assert index.needs_primary()
    index.note_primary(500, asked=17, now=18)
    assert index.is_proven(NODE, 14, 0) and not index.needs_primary()


def test_a_standby_is_behind_from_the_first_answer_that_it_lacks():
    index = ReadIndex()
    for position, asked in ((100, 10), (200, 20), (200, 30), (300, 40)):
        index.note_primary(position, asked, asked + 1)
    for position, proven, behind_since in ((99, 0, 11), (100, 10, 21), (299, 30, 41), (300, 40, 0)):
        index.note_standby(NODE, position, 50)
        assert (index.progress(NODE).proven, index.behind_since(NODE)) == (proven, behind_since)


def test_a_standbys_word_does_not_hold_for_a_later_connection():
    index = ReadIndex()
    index.note_primary(100, 20, 21)
    index.note_standby(NODE, 100, 22)
    assert (index.is_proven(NODE, 10, connected=21), index.is_proven(NODE, 10, connected=23)) == (True, False)


def test_a_read_is_sent_ahead_only_while_the_primary_is_known_to_be_quiet():
    index = ReadIndex()
    index.note_primary(100, SECOND, SECOND)
    index.note_standby(NODE, 100, SECOND)
    assert index.position_to_bet_on(NODE, 0, SECOND + 1) == 0
    index.note_primary(100, 2 * SECOND, 2 * SECOND)
    assert index.position_to_bet_on(NODE, 0, 2 * SECOND + 1) == 100
    assert index.position_to_bet_on(NODE, 0, 3 * SECOND) == 0


@pytest.mark.parametrize(("position", "verdict"), [(100, PROVEN), (101, DISPROVEN)])
def test_a_bet_is_judged_by_what_the_standby_had_when_the_read_was_sent(position, verdict):
    index = ReadIndex()
    index.note_primary(100, 10, 11)
    assert index.verify(100, arrived=20) == WAIT
    index.note_primary(position, 21, 22)
    index.note_standby(NODE, 500, 23)
    assert index.verify(100, arrived=20) == verdict


def test_a_new_primary_voids_all_positions():
    index = ReadIndex()
    index.note_primary(900, 20, 21)
    index.note_standby(NODE, 900, 22)
    index.forget(30)
    index.note_primary(100, 31, 32)
    assert not index.is_proven(NODE, 10, 0)
    assert index.verify(900, arrived=25) == DISPROVEN


@pytest.mark.parametrize("seed", seeds(20))
def test_a_proven_read_never_misses_a_commit(seed):
    """The answers take random times to come, and the standby sometimes restarts at an earlier position."""
    dice, index = random.Random(seed), ReadIndex()
    wal = replayed = restarted = proven = 0
    answers, reads = {}, []
    for now in range(10**7, 4 * 10**9, 10**7):
        wal += dice.random() < 0.3
        replayed = min(wal, replayed + dice.randrange(3))
        if dice.random() < 0.02:
            replayed, restarted = max(0, replayed - 5), now
            answers.pop("standby", None)
        reads = [*reads[-10:], (now + 1, wal)]
        for server in [server for server in answers if dice.random() < 0.5]:
            position, asked = answers.pop(server)
            index.note_primary(position, asked, now) if server == "primary" else index.note_standby(
                NODE, position, asked
            )
        answers = {"primary": (wal, now + 2), "standby": (replayed, now + 2), **answers}
        for arrived, committed in reads:
            if index.is_proven(NODE, arrived, connected=restarted):
                assert replayed >= committed
                proven += 1
    assert proven > 100
