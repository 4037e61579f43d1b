"""The arithmetic of the benchmarks, and the way from saved results to the docs. Nothing here is timed."""

from types import SimpleNamespace

import pytest

from bench import publish, saving, suites
from bench.__main__ import run_suite
from bench.alternation import Load, Turn, is_precise, sample_of
from bench.checker import BACKWARD, COUNTERS, ON_STANDBYS, READS, STALE, Judge
from bench.contenders import Contender
from bench.pgbench_log import MEAN, MEDIAN, P99, Transaction, read_log
from bench.probe import changed_lines
from bench.results import Results, Target, interval
from bench.rig import CPU, FAIRNESS, TPS, Rig, summarise, turns
from bench.suites.catalog import catalog_queries
from bench.suites.instructions import BY_QUERY, BY_SECOND, TOTAL, Count, costs
from bench.suites.reads import MEDIAN_READ, READS_DONE, read_times, standby_share
from greenpool.errors import UserError


@pytest.fixture
def rig(tmp_path):
    return Rig(rounds=3, seconds=1, quick=True, threads=1, output=tmp_path)


def test_each_contender_goes_first_in_turn():
    assert "".join(turns("abc", 4)) == "abc" + "bca" + "cab" + "abc"


def test_a_ratio_is_taken_within_each_round():
    results = Results("load", {"a": [{TPS: 1}, {TPS: 30}, {TPS: 20}], "b": [{TPS: 2}, {TPS: 10}, {TPS: 40}]})
    assert results.ratios(TPS, "a", "b") == [0.5, 3, 0.5]
    assert results.ratio(TPS, "a", "b") == 0.5  # the ratio of the medians would be 2


@pytest.mark.parametrize(
    ("rounds", "bounds", "verdict"),
    [
        ([1, 1.2, 1.1], {"least": 1}, "met"),
        ([0.9, 1.2, 1.1], {"least": 1}, "met in 2 of 3 rounds"),
        ([0.9, 1.2, 1.1], {"most": 1}, "MISSED in 2 of 3 rounds"),
        ([1], {"most": 0}, "MISSED"),
        ([], {"most": 1}, "NOT MEASURED"),
        ([5], {}, ""),
    ],
)
def test_verdicts(rounds, bounds, verdict):
    assert Target.of("load", "what", rounds, **bounds).verdict == verdict


@pytest.mark.parametrize(("count", "ranks"), [(1, (1, 1)), (8, (1, 8)), (10, (2, 9)), (20, (6, 15)), (100, (40, 61))])
def test_the_interval_of_a_median_has_the_ranks_of_the_sign_test(count, ranks):
    assert interval(range(count, 0, -1)) == ranks


@pytest.mark.parametrize(("noise", "precise"), [(1, True), (2, False)])
def test_rounds_are_added_until_a_ratio_is_precise(noise, precise):
    ours = [{TPS: 100 + noise * (-1) ** turn} for turn in range(20)]
    assert is_precise(Results("load", {"a": ours, "b": [{TPS: 100}] * 20}), "a", "b") == precise


def test_a_turn_counts_what_ended_in_it_and_not_the_time_for_which_pgbench_was_stopped():
    log = [Transaction(9, 0.5, 0), Transaction(10.5, 1.5, 0), Transaction(11, 0.5, 0), Transaction(13, 2, 0)]
    sample = sample_of(Turn(10, 12, {CPU: 400}), log, Load("load", 1, queries=5))
    assert sample == {TPS: 1, MEAN: 500, MEDIAN: 500, P99: 500, CPU: 40}


def test_the_logs_of_pgbenchs_threads_are_read_in_order_unless_a_transaction_failed(tmp_path):
    (tmp_path / "log.1").write_text("0 1 2000 1 100 500000\n")
    (tmp_path / "log.1.1").write_text("7 1 1000 0 100 250000\n")
    assert read_log(tmp_path, "") == [Transaction(100.25, 0.001, 7, 0), Transaction(100.5, 0.002, 0, 1)]
    (tmp_path / "log.1.2").write_text("0 1 failed 0 1 2\n")
    with pytest.raises(UserError, match="failed:\nits output"):
        read_log(tmp_path, "its output")


def test_pgbench_log_is_summarised_and_a_starved_client_shows():
    log = [Transaction(1, (client + 1) / 1000, client) for client in range(200)]
    sample = summarise("tps = 123.5 (without initial connection time)", log, clients=201, spent={CPU: 10_000})
    assert sample == pytest.approx({TPS: 123.5, MEAN: 100.5, P99: 199, CPU: 50, FAIRNESS: 0})
    with pytest.raises(UserError, match="none"):
        summarise("tps = 1", [], clients=200, spent={})


def test_catalog_queries_are_counted_once_each():
    log = (
        "1 LOG:  statement: /* greenpool catalog */\n\tSELECT FROM pg_class, pg_proc\n"
        "2 LOG:  statement: SELECT v FROM t1;\n"
        "3 LOG:  execute s1: SELECT count(*)\n\tFROM pg_catalog.pg_class\n"
        "3 STATEMENT:  SELECT FROM pg_class\n"
    )
    assert catalog_queries(log) == 2


def test_instructions_by_the_clock_do_not_weigh_more_on_a_slow_run():
    def count(queries, seconds):
        return Count(9000 * queries + 2_000_000 * seconds, queries, seconds)

    for fast in (count(20_000, 4), count(5000, 5)):
        assert costs(fast, count(1600, 4)) == {TOTAL: 9200, BY_QUERY: 9000, BY_SECOND: 2_000_000}


def test_the_median_read_leaves_the_writes_out():
    log = [Transaction(1, 0.001, 0), Transaction(2, 0.09, 0, script=1), Transaction(3, 0.003, 0)]
    assert read_times(log) == {READS_DONE: 2, MEDIAN_READ: 2}


def test_a_read_that_ran_on_a_standby_and_again_on_the_primary_counts_for_the_primary():
    assert standby_share(200, on_primary=50, on_standbys=200) == 75


@pytest.mark.parametrize(("due", "seen", "stale", "backward"), [(5, 5, 0, 0), (6, 5, 1, 0), (4, 6, 0, 1), (6, 6, 1, 1)])
def test_a_read_is_judged_by_what_was_acknowledged_and_by_what_its_session_saw(due, seen, stale, backward):
    judge, session = Judge(SimpleNamespace(port=1)), [seen] * COUNTERS
    judge.check([(0, 9, 2), (1, 5, 2)], [due] * COUNTERS, session, "a reader")
    assert [judge.counts()[kind] for kind in (READS, ON_STANDBYS, STALE, BACKWARD)] == [1, 1, stale, backward]
    assert session[:2] == [9, seen]


def test_changed_cache_lines():
    page = bytearray(4096)
    page[63] = page[64] = page[65] = 1
    assert changed_lines({0: bytes(page)}, {0: bytes(page), 8192: bytes(page)}) == {8192, 8256}


def test_a_failure_is_saved_and_published_as_one(rig, tmp_path, monkeypatch):
    ours, slow, broken = Contender(), Contender(), Contender()

    def measure(contender):
        if contender is broken:
            raise UserError("it fell over")
        return {TPS: 300 if contender is ours else 100}

    def suite(rig):
        results = rig.interleave("a|b", {"greenpool": ours, "slow": slow, "broken": broken}, measure, "slow")
        rig.target(results, TPS, "slow", least=2)
        rig.target(results, TPS, "broken", least=2)
        raise UserError("and so did the suite")

    monkeypatch.setattr(suites, "load", lambda _: suite)
    outcome = run_suite(rig, "writes")
    assert outcome.failed
    outcome.save(tmp_path)
    page = tmp_path / "page.md"
    page.write_text("Before\n<!-- bench: figures writes orm -->\nstale\n<!-- /bench -->\nAfter\n")
    text = publish.fill(page, saving.read(tmp_path), tmp_path, tmp_path)
    assert [" ".join(line.split()) for line in text.splitlines() if line and "---" not in line] == [
        "Before",
        "<!-- bench: figures writes orm -->",
        "| Measurement | Result |",
        r"| a\|b | throughput: greenpool ÷ slow = 3; throughput: greenpool ÷ broken = **not measured** |",
        "Not measured: `python -m bench orm`.",
        "`writes` ended in an error, so figures may be lacking.",
        "<!-- /bench -->",
        "After",
    ]


def test_a_ratio_to_a_peer_is_published_once_and_a_missed_target_shows(tmp_path):
    results = Results("load", {"greenpool": [{TPS: 80}, {TPS: 100}], "PgBouncer": [{TPS: 100}, {TPS: 100}]})
    targets = [
        Target.of("load", "throughput: greenpool ÷ PgBouncer", [0.8, 1], least=1),
        Target.of("load", "errors: greenpool", [0], most=0),
    ]
    page = tmp_path / "page.md"
    page.write_text("".join(f"<!-- bench: {kind} writes -->\n<!-- /bench -->\n" for kind in ("peers", "figures")))
    text = publish.fill(page, {"writes": saving.Outcome("writes", {}, [results], targets, 1)}, tmp_path, tmp_path)
    assert [line.rstrip("| ") for line in text.splitlines() if line.startswith("| load")] == [
        "| load | 90 | **0.9 (0.8 to 1), target at least 1**",
        "| load | errors = 0",
    ]


def test_every_suite_exists_and_the_docs_name_no_other(tmp_path):
    assert all(suites.load(name).__doc__ for name in suites.SUITES)
    for page in saving.ROOT.glob("docs/*.md"):
        assert publish.fill(page, {}, tmp_path, tmp_path).count("<!-- /bench") == page.read_text().count("<!-- bench")
