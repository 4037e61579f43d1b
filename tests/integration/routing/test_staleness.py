"""Runs of the benchmarks' checker: no read misses an acknowledged commit, or shows less than its session has seen."""

import pytest

from bench.checker import BACKWARD, ON_STANDBYS, READS, STALE
from bench.suites.staleness import EVENTS, LAGS, MILLION, staged
from tests.support.marks import long


def test_no_read_is_stale_or_backward_while_standbys_lag():
    with staged(step=500, members=False, worker_processes=1) as run:
        counts = run.play(LAGS)
    assert (counts[STALE], counts[BACKWARD]) == (0, 0), run.judge.notes
    assert counts[ON_STANDBYS] >= 500


@long
def test_the_checker_finds_stale_reads_where_they_are_allowed():
    with staged(step=2000, members=False, read_your_writes="off") as run:
        counts = run.play(LAGS)
    assert counts[STALE] > 0 and counts[BACKWARD] > 0


@long
@pytest.mark.timeout(3600)
def test_no_read_in_a_million_is_stale_or_backward_through_restarts_and_switchovers():
    with staged(step=20_000) as run:
        counts = run.play(EVENTS, MILLION)
    assert (counts[STALE], counts[BACKWARD]) == (0, 0), run.judge.notes
    assert counts[READS] >= MILLION and counts[ON_STANDBYS] >= MILLION // 10
