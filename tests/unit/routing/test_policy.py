"""Decisions and draws, without a server."""

import random
from collections import Counter

import pytest

from greenpool.catalog.dependencies import Dependencies, Scope
from greenpool.config import Settings
from greenpool.ipc.counters import MAX_REASONS
from greenpool.ipc.view import ClusterView, NodeView
from greenpool.routing import decision, decision_tables, policy, reasons
from greenpool.routing.balancer import draw, standby_for, why_no_standby
from greenpool.routing.decision import CLOSES, COMMITS, ENDS_FIRST, OPENS, Decision
from greenpool.sql.analyze import analyze


def decide(sql, dependencies=Dependencies()):  # noqa: B008
    return policy.decide(analyze(sql.encode()), dependencies, Settings(), 0)


@pytest.mark.parametrize(
    ("sql", "control"),
    [
        ("SELECT 1", 0),
        ("BEGIN; SELECT 1", OPENS),
        ("BEGIN; COMMIT", CLOSES | COMMITS),
        ("COMMIT; BEGIN", OPENS | COMMITS | ENDS_FIRST),
        ("COMMIT AND CHAIN", OPENS | COMMITS | ENDS_FIRST),
        ("ROLLBACK", CLOSES | ENDS_FIRST),
        ("PREPARE TRANSACTION 'x'", CLOSES | COMMITS),
        ("not SQL at all", COMMITS),
    ],
)
def test_how_a_text_leaves_the_transaction(sql, control):
    assert decide(sql).control == control


@pytest.mark.parametrize(
    "sql",
    ["DELETE FROM t", "NOTIFY c", "DO 'BEGIN END'", "CALL p()", "SELECT 1; DELETE FROM t", "CREATE TABLE t ()", "?"],
)
def test_what_changes_something_is_never_sent_twice(sql):
    found = decide(sql)
    assert (found.place, found.plain, found.changes) == (decision.PRIMARY, False, True)


@pytest.mark.parametrize(
    ("sql", "dependencies", "place"),
    [
        ("SELECT * FROM t", Dependencies(), decision.READ),
        ("SELECT * FROM t FOR SHARE", Dependencies(), decision.PRIMARY),
        ("SELECT nextval('s')", Dependencies(), decision.PRIMARY),
        ("SELECT * FROM t", Dependencies(primary_only="it is unlogged"), decision.PRIMARY),
        ("SET LOCAL work_mem = 100", Dependencies(), decision.SET_LOCAL),
        ("BEGIN", Dependencies(), decision.BEGIN),
    ],
)
def test_where_a_statement_may_run(sql, dependencies, place):
    assert decide(sql, dependencies).place == place


def test_names_that_were_not_looked_up_may_do_anything():
    found = decide("SELECT * FROM t", None)
    assert (found.place, found.plain, found.writes, found.written, found.noted) == (
        decision.PRIMARY,
        False,
        True,
        None,
        True,
    )


def test_the_tables_stay_bounded_and_keep_what_is_used(monkeypatch):
    monkeypatch.setattr(decision_tables, "GENERATION_BYTES", 40_000)
    registry = decision_tables.DecisionTables()
    table = registry.get(decision_tables.DecisionScope(Scope("db", "ann", "", ""), False, True), 0)
    registry.put(table, b"used", used := Decision(""), 10)
    for n in range(5000):
        registry.put(table, b"%d" % n, Decision(""), 10)
        assert table.get(b"used") is used
    assert len(table) < 250


def cluster(*nodes):
    view = ClusterView(primary=0, nodes=tuple(NodeView(n, "", 1, **node) for n, node in enumerate(nodes)))
    values = {
        (name, n): value for n in range(len(nodes)) for name, value in (("backend_port", 1), ("backend_weight", n))
    }
    return view, Settings(values)


def test_another_standby_stands_in_for_one_that_is_late():
    view, settings = cluster({}, {}, {})
    assert [standby_for(view, settings, 1, late) for late in ((), {1}, {2}, {1, 2})] == [1, 2, 1, 1]


def test_draws_follow_the_weights_of_usable_nodes():
    random.seed(1)
    view, settings = cluster({}, {}, {"status": "down"}, {})
    counts = Counter(draw(view, settings, "ann", "db", "") for _ in range(2000))
    assert counts.keys() == {1, 3}
    assert 2.5 < counts[3] / counts[1] < 3.5


def test_why_a_session_has_no_standby():
    view, settings = cluster({}, {"lagging": True}, {})
    assert why_no_standby(view, settings, 0) == reasons.READ_NODE
    assert why_no_standby(view, settings, 1) == reasons.LAGGING
    assert why_no_standby(view, settings.replace(load_balance_mode=False), 0) == reasons.BALANCING_OFF
    assert why_no_standby(*cluster({}, {"status": "down"}), 0) == reasons.NO_STANDBY
    assert why_no_standby(*cluster({}), 0) == reasons.NO_STANDBY


def test_each_reason_has_a_counter_and_a_name_of_its_own():
    assert len({reason.name for reason in reasons.ALL}) == len(reasons.ALL) <= MAX_REASONS


def test_a_lagging_standby_gives_way():
    view, settings = cluster({}, {"lagging": True, "delay": 900}, {"delay": 20}, {"delay": 10})
    assert standby_for(view, settings, 1) in (2, 3)
    assert standby_for(view, settings.replace(read_your_writes="all"), 1) is None
    assert standby_for(view, settings.replace(prefer_lower_delay_standby=True), 1) == 3
    assert standby_for(view, settings, 2) == 2


@pytest.mark.parametrize(
    ("sql", "custom"),
    [
        ("SET LOCAL app.tenant = 7", {"app.tenant"}),
        ("BEGIN; SET LOCAL work_mem = 100; SELECT set_config('app.user', 'ann', true)", {"app.user"}),
        ("SET LOCAL work_mem = 100", set()),
        ("SET app.tenant = 7", None),
        ("SET LOCAL app.tenant = 7; SET work_mem = 100", None),
        ("SET LOCAL app.tenant = 7; DEALLOCATE ALL", None),
        ("SET LOCAL ROLE ann", None),
        ("SET LOCAL search_path = s", None),
        ("SET LOCAL client_min_messages = error", None),
        ("SELECT set_config(lower('A.B'), 'c', true)", None),
    ],
)
def test_which_statements_do_nothing_to_the_session_but_set_locally(sql, custom):
    found = decide(sql)
    assert (found.noted, found.local_settings) == (True, custom)
