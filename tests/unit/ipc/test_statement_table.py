import os
import random
import statistics as reference

import pytest

from greenpool.ipc import statement_totals
from greenpool.ipc.statement_table import BY_CACHE, BY_STANDBY, NOT_SENT, Call, StatementOwner, StatementTable
from greenpool.ipc.statistics import DURATION_BOUNDS, HISTOGRAM_WORDS, ROW_BYTES, Statistics
from greenpool.sql.statement_shape import StatementShape
from tests.support.marks import seeds

MS = 1_000_000


@pytest.fixture
def shared():
    made = Statistics(b"secret")
    yield made
    os.close(made.fd)


class Worker:
    def __init__(self, shared, index=0, limit=100):
        self.shared, self.table = shared, StatementTable(shared, index)
        self.table.limit = limit

    def owner(self, names=("shop", "ann", "web"), entry=0):
        return StatementOwner(self.shared, names, self.table.part.histograms(entry))

    def run(self, text, time=MS, names=("shop", "ann", "web"), **fields):
        call = Call(StatementShape(text.encode()))
        for name, value in {"time": time, **fields}.items():
            setattr(call, name, value)
        self.table.add(self.owner(names), call)


def by_text(shared, **options):
    return {row.statement: row for row in statement_totals.read(shared, **options)}


def test_workers_rows_are_added_up(shared):
    first, second = Worker(shared, 0), Worker(shared, 63)
    first.run("a", 2 * MS, rows=3, waited=5 * MS, source=BY_STANDBY)
    second.run("a", 4 * MS, rows=1, source=BY_CACHE)
    second.run("a", 6 * MS, rows=10, continues=True)
    second.run("a", 0, failed=True, source=NOT_SENT)
    first.run("a", 4 * MS)
    first.run("b", 100 * MS)
    first.run("only prepared", continues=True)
    b, a = statement_totals.read(shared)
    assert (a.calls, a.total_ms, a.wait_ms, a.rows, a.errors, a.max_ms) == (4, 16, 5, 14, 1, 4)
    assert (a.standby_share, a.cache_share, a.database, a.user, a.application) == (0.25, 0.25, "shop", "ann", "web")
    assert (b.statement, b.mean_ms, b.median_ms, b.p99_ms) == ("b", 100, 100, 100)
    assert statement_totals.read(shared, limit=1) == [b]
    assert (statement_totals.text_of(shared, a.id), statement_totals.text_of(shared, "0" * 16)) == ("a", None)


def test_a_viewer_gets_only_the_rows_of_its_own_database_and_user(shared):
    worker, long = Worker(shared), "x" * 300
    for names in (("shop", "ann", "a"), ("shop", "ann", "b"), ("shop", "ben", ""), ("bank", "ann", ""), (long,) * 3):
        worker.run("s" * 2000, names=names)
    assert len(statement_totals.read(shared)) == 5
    assert {row.application for row in statement_totals.read(shared, viewer=("shop", "ann"))} == {"a", "b"}
    assert not statement_totals.read(shared, viewer=(long, long + "y"))


@pytest.mark.parametrize("seed", seeds(3))
def test_percentiles_are_within_a_bucket(shared, seed):
    rng, worker = random.Random(seed), Worker(shared)
    times = [int(rng.lognormvariate(14 + seed % 5, 1.5)) for _ in range(2000)]
    for time in times:
        worker.run("a", time)
    row, exact = by_text(shared)["a"], reference.quantiles(times, n=100, method="inclusive")
    assert row.median_ms == pytest.approx(exact[49] / MS, rel=0.1)
    assert row.p99_ms == pytest.approx(exact[98] / MS, rel=0.25)


def test_a_call_of_a_whole_day_fits(shared):
    Worker(shared).run("a", 86_400_000 * MS)
    assert by_text(shared)["a"].median_ms == 86_400_000


def test_costly_statements_outlast_a_flood_and_no_call_is_lost(shared):
    rng, worker = random.Random(1), Worker(shared)
    worker.run("rare and slow", 1000 * MS)
    for number in range(10_000):
        worker.run(f"once {number}", rng.randrange(2 * MS), rows=1)
        if number >= 5000 and number % 5 == 0:
            worker.run("late and frequent")
    rows = by_text(shared)
    assert (rows["rare and slow"].calls, rows["late and frequent"].calls) == (1, 1000)
    assert len(rows) <= 101
    assert (sum(row.calls for row in rows.values()), sum(row.rows for row in rows.values())) == (11_001, 10_000)
    assert rows["(other)"].id == ""
    assert "(other)" not in by_text(shared, viewer=("shop", "ann"))
    assert os.fstat(shared.fd).st_blocks * 512 <= 101 * ROW_BYTES + 5 * os.sysconf("SC_PAGESIZE")


def test_the_next_worker_and_the_next_supervisor_go_on_counting(shared):
    worker = Worker(shared)
    for number in range(120):
        worker.run(f"s{number}", number * MS)
    successor = Worker(Statistics(b"secret", shared.fd))
    for number in range(119, 140):
        successor.run(f"s{number}", number * MS)
    rows = by_text(shared)
    assert (rows["s119"].calls, sum(row.calls for row in rows.values())) == (2, 141)


def test_a_reset_holds_for_workers_that_have_ended_too(shared):
    living, since = Worker(shared, 0), shared.since
    living.run("a")
    Worker(shared, 1).run("a")
    shared.reset()
    assert not by_text(shared)
    assert shared.since > since
    living.run("a")
    Worker(shared, 1).run("b")
    assert {text: row.calls for text, row in by_text(shared).items()} == {"a": 1, "b": 1}


def test_memory_of_another_layout_is_replaced(shared):
    Worker(shared).run("a")
    os.pwrite(shared.fd, b"other", 0)
    fresh = Statistics(b"secret", os.dup(shared.fd))
    assert not by_text(fresh)
    os.close(fresh.fd)


def test_histograms_are_kept_by_database_and_outlast_a_reset(shared):
    first, second = Worker(shared, 0), Worker(shared, 2)
    first.owner(entry=1).add_transaction(DURATION_BOUNDS[0])
    second.owner(entry=1).add_transaction(DURATION_BOUNDS[0] + 1)
    second.owner(entry=1).add_wait(10**13)
    shared.reset()
    second.run("a")
    untouched, words = shared.histograms(2)
    assert not any(untouched)
    assert (words[:3], words[HISTOGRAM_WORDS - 1]) == ([1, 1, 0], 2 * DURATION_BOUNDS[0] + 1)
    assert words[-2:] == [1, 10**13]
