from collections import Counter
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest

from greenpool.admin.activity import Activity, describe, take_activity, views
from greenpool.admin.activity.blockers import join, read_backends
from greenpool.admin.http.history import durations
from greenpool.admin.http.tokens import LIFETIME, MOST, SignInTokens
from greenpool.ipc.bus import BusError
from greenpool.ipc.reports import ActivityReport, ClientReport
from greenpool.session import holder_search
from greenpool.session.console import Viewer
from greenpool.session.holder_search import Holders, HolderSearch

POOL = (1, 7, 0)
PLACE = "default", 0


def report(number, state="active", user="ann", cluster="default", **more):
    return ActivityReport(number, 0, user, "shop", "app", "shop_db", cluster, "web", "10.0.0.1:5", state, **more)


def backends(blockers):
    rows = [(str(pid), "tuple", "ExclusiveLock", by, "1.5", *[None] * 11) for pid, by in blockers.items()]
    return {PLACE: read_backends(PLACE, rows)}


def blocked(entries):
    return {entry.id: entry.blocked_by for entry in entries}


def test_a_backend_that_changed_hands_while_the_node_was_asked_is_nobodys():
    before = [report(1, node=0, backend_pid=10), report(2, node=0, backend_pid=20)]
    after = [report(1, "idle"), report(2, node=0, backend_pid=20), report(3, node=0, backend_pid=10)]
    assert blocked(join(before, backends({10: "20"}), after)) == {"1": [], "2": [], "3": []}


def test_a_pid_counts_only_on_its_own_node():
    reports = [report(1, node=0, backend_pid=10), report(2, node=1, backend_pid=20), report(3, node=1, backend_pid=10)]
    found = blocked(join(reports, backends({10: "20"}), reports))
    assert found == {"1": ["pid 20 on node 0"], "2": [], "3": [], "pid 20 on node 0": []}


def test_circles_repeats_and_prepared_transactions():
    reports = [report(1, node=0, backend_pid=10)]
    found = blocked(join(reports, backends({10: "20,20", 20: "10,0", 30: "40"}), reports))
    prepared = "a prepared transaction on node 0"
    assert found == {"1": ["pid 20 on node 0"], "pid 20 on node 0": ["1", prepared], prepared: []}


def test_a_long_list_keeps_the_holders():
    holders = [report(number, "idle in transaction", holds=(POOL,), transaction_seconds=number) for number in range(8)]
    waiters = [report(100 + n, "waiting", wait="pool", wait_seconds=n + 60, awaits=POOL) for n in range(1000)]
    found = describe(Activity(join([], {}, holders + waiters)), with_text=False)
    assert [each["id"] for each in found["clients"][:6]] == ["7", "6", "5", "4", "3", "1099"]
    assert found["clients"][5]["blocked_by"] == ["7", "6", "5", "4", "3"]
    assert (found["omitted"], found["counts"]) == (808, {"idle in transaction": 8, "waiting": 1000})


def test_users_who_are_lent_one_role_stay_hidden_from_each_other_and_from_other_clusters():
    reports = [report(1, statement="own"), report(2, user="ben", statement="his"), report(3, cluster="other")]
    viewer = Viewer(False, "default", "ann", "app")
    rows = [dict(zip(views.COLUMNS, row, strict=True)) for row in views.rows(Activity(join([], {}, reports)), viewer)]
    assert [(row["user"], row["statement"]) for row in rows] == [("ann", "own"), ("app", views.HIDDEN)]
    told = Holders(reports).describe(viewer)
    assert (
        "1 by others" in told and "Client 1 " in told and not any(text in told for text in ("ben", "Client 2", "own"))
    )
    assert Holders(reports).describe(replace(viewer, cluster="third")) == ""


def test_a_worker_from_before_an_online_restart_still_tells_its_clients():
    client = ClientReport(
        *(5, 1, "ann", "shop", "web", "unix", 0, "unix", 0, "", "none", "transaction", "idle in transaction"),
        *(0.0, 0.0, 0.0, "", "LISTEN", None, None, 0, "ann", (0, 0)),
    )

    class Bus:
        def gather_some(self, name, *_, timeout):
            return {}, {1: BusError(f'worker 1 does not take the message "{name}"'), 2: BusError("no answer")}

        def call(self, worker, name, timeout):
            return [client] if name == "clients" else []

    activity = take_activity(Bus())
    assert [(entry.id, entry.state, entry.pin) for entry in activity.entries] == [
        ("5", "idle in transaction", "LISTEN")
    ]
    assert activity.problems == ["worker 2 does not answer, so its clients are missing"]


def test_the_charts_have_transactions_and_percentiles_and_no_figure_when_nothing_ends():
    assert set(durations(Counter()).values()) == {None}
    growth = Counter(query_count=700, query_time=1400e6, xact_count=100, xact_time=1600e6, latency_0=600, latency_7=100)
    found = durations(growth)
    assert (found["query_ms"], found["transaction_ms"], found["query_p99_ms"]) == (2, 16, pytest.approx(15.44))
    assert durations(Counter(query_count=1, query_time=60e9, latency_17=1))["query_p99_ms"] == 60_000


def test_tokens_expire_and_are_bounded():
    tokens = SignInTokens()
    first, *_, last = (tokens.issue("ann", "hash", 0.0) for _ in range(MOST + 1))
    assert (tokens.find(first, 1.0), tokens.find(last, 1.0).user, tokens.find(last, LIFETIME)) == (None, "ann", None)


def test_a_storm_of_timeouts_in_many_pools_asks_the_workers_once(monkeypatch):
    limits, asked, clock = {(1, pool, 0) for pool in range(100)}, [], count(0.0, 0.001)
    monkeypatch.setattr(holder_search, "time", SimpleNamespace(monotonic=lambda: next(clock)))

    def gather_some(name, wanted, timeout):
        asked.append(wanted)
        return {0: [report(limit[1], holds=(limit,)) for limit in wanted]}, {}

    search = HolderSearch(SimpleNamespace(workers=lambda: [0, 1], gather_some=gather_some))
    for limit in sorted(limits)[:30]:
        assert [each.id for each in search.find(limit, lambda: limits, None).reports] == [limit[1]]
    assert len(asked) == 1
    clock = count(2.0, 0.001)
    search.find(POOL, lambda: limits, None)
    assert len(asked) == 2


def test_a_string_of_a_session_that_escapes_quotes_is_not_taken_for_names():
    query = r"SELECT 'it\'s, secret --'"
    row = ("20", *[None] * 4, "caf\udce9", *[None] * 4, "active", *[None] * 4, query)
    outsider = read_backends(PLACE, [row])[20].as_outsider()
    (shown,) = describe(Activity([outsider]), with_text=True)["clients"]
    assert (shown["statement"], shown["user"]) == ("SELECT (not parsed)", "caf?")


def test_locks_are_looked_up_for_a_worker_from_before_an_online_restart():
    client = ClientReport(
        *(5, 1, "ann", "shop", "web", "unix", 0, "unix", 0, "", "none", "transaction", "active"),
        *(0.0, 0.0, 0.0, "", "", 9, None, 0, "ann", (0, 0)),
    )
    server = SimpleNamespace(id=9, cluster="default", node=0, backend_pid=10)
    answers = {"clients": [client], "servers": [server], "locks": [("10", "tuple", "", "20", "1.5", *[None] * 11)]}
    bus = SimpleNamespace(
        gather_some=lambda *_, timeout: ({}, {1: BusError("worker 1 does not take the message")}),
        call=lambda _, name, *rest, timeout: answers[name],
    )
    assert blocked(take_activity(bus).entries)["5"] == ["pid 20 on node 0"]
