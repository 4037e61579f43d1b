import pytest

from greenpool.querycache.direct_writes import SECOND, DirectWrites, WriteCoverage
from greenpool.querycache.table_statistics import TableStatistics

START = 1000


def counters(**digests):
    return b"".join(int(name[1:]).to_bytes(4) + digest.to_bytes(8) for name, digest in digests.items())


class Readings:
    """Of a database whose results were all invalidated at second 0."""

    def __init__(self):
        self.coverage = WriteCoverage()
        assert self.read(0) is None
        self.invalidate(0)

    def invalidate(self, second):
        self.coverage = self.coverage.covering((START + second) * SECOND + 2)

    def read(self, second, transactions=(), counts=b"", epoch=b"one", reloaded=0):
        now = (START + second) * SECOND
        statistics = TableStatistics(dict(transactions), counts, epoch, reloaded, START + second)
        self.coverage, tables = self.coverage.with_statistics(statistics, now, now + 1)
        return tables

    @property
    def covered(self):
        return self.coverage.covered // SECOND - START


@pytest.fixture
def readings():
    return Readings()


def test_idle_backends_have_flushed_what_is_eleven_seconds_old(readings):
    assert (readings.read(5), readings.covered) == (set(), 0)
    assert (readings.read(100), readings.covered) == (set(), 89)


def test_only_tables_whose_counters_differ_are_invalidated(readings):
    readings.read(1, counts=counters(t1=5, t2=5, t3=5))
    assert readings.read(2, counts=counters(t1=5, t2=4, t4=5)) == {2, 3, 4}


def test_a_new_epoch_or_a_reload_invalidates_all(readings):
    assert readings.read(1, epoch=b"two") is None
    assert readings.read(3, epoch=b"two", reloaded=START + 2) is None
    assert readings.read(4, epoch=b"two", reloaded=START + 2) == set()


def test_a_long_transaction_holds_the_coverage_back_only_until_one_invalidation(readings):
    readings.read(50)
    for second in range(51, 55):
        readings.read(second, {7: (b"3/1", ())})
    assert readings.covered == 39
    readings.invalidate(54)
    readings.read(200, {7: (b"3/1", ())})
    assert readings.covered == 189
    readings.read(201, {7: (b"3/2", ())})  # it has committed, and may not have been idle
    assert readings.covered == 189


def test_a_backend_that_is_never_seen_idle_is_covered_up_to_when_it_last_was(readings):
    readings.read(50)
    for second in range(51, 80):
        readings.read(second, {7: (b"3/%d" % second, ())})
        assert readings.covered == min(second - 12, 50)
    readings.read(80)
    assert readings.covered == 69


def test_short_transactions_of_many_backends_do_not_stop_the_coverage(readings):
    for second in range(1, 50):
        readings.read(second, {second % 3: (b"3/%d" % second, ())})
    assert readings.covered == 37


def test_tables_that_were_seen_being_written_are_invalidated_when_the_transaction_has_ended(readings):
    assert readings.read(1, {7: (b"3/1", (20,)), 8: (b"4/1", (30,))}) == set()
    assert readings.read(2, {7: (b"3/2", ()), 8: (b"4/1", (30,))}) == {20}
    assert readings.read(3) == {30}


def test_an_unchanged_snapshot_extends_only_a_coverage_that_has_reached_it():
    coverage = WriteCoverage(covered=5).with_snapshot(b"9:9:", 10, 11)
    assert coverage.with_snapshot(b"9:9:", 20, 21).covered == 5
    assert coverage.covering(11).with_snapshot(b"9:9:", 20, 21).covered == 20
    assert coverage.covering(11).with_snapshot(b"10:10:", 20, 21).covered == 11


def test_counters_from_before_a_failure_are_not_compared(readings):
    readings.coverage = readings.coverage.with_trouble("track_counts is off", START * SECOND)
    assert (readings.read(100), readings.coverage.trouble) == (None, "")


def test_workers_share_coverages_and_believe_only_recent_pids(readings):
    memory = memoryview(bytearray(2 << 20))
    one, other = DirectWrites(memory), DirectWrites(memory)
    readings.read(1, {7: (b"3/1", (20,))})
    one.keep("shop", readings.coverage)
    assert (other.coverage("shop"), other.coverage("blog")) == (readings.coverage, WriteCoverage())
    one.note_backends(0, 0, [1, 2], 10 * SECOND)
    one.note_backends(1, 0, [3], 5 * SECOND)
    one.note_backends(2, 1, [4], 10 * SECOND)
    assert other.own_backends(0, 11 * SECOND) == {1, 2}
