import pytest

from tests.system.browser.page import Page
from tests.system.browser.stand_in import entry, locked

STOPPED = {"replay_stopped": True, "takes_reads": False, "lag_bytes": 94371840}


@pytest.fixture
def page(browser, stand_in):
    page = Page(browser, stand_in)
    assert page.text("#verdict") == "All is well.Node 0 takes the writes, and 1 other node can take reads."
    yield page
    assert page.errors() == []


def test_stuck_clients(page, stand_in):
    holder = entry(1, "idle in transaction", application="billing")
    outsider = entry("pid 9 on node 0", None, ours=False, state_seconds=None)
    unconfirmed = entry(2, wait="other", waits_for="a synchronous standby", wait_seconds=3.0)
    for entries, problems, line in [
        (
            [holder, locked(2, 1), locked(3, 2)],
            [],
            "2 clients waiting for a lock: the holder is client 1 (billing), idle",
        ),
        ([holder, locked(2, 1, wait_seconds=0.2), entry(3)], [], "All is well"),
        ([outsider, locked(2, outsider.id)], [], "1 client waiting for a lock: the holder is pid 9 on node 0."),
        ([locked(1, 2), locked(2, 1)], [], "2 clients waiting for a lock."),
        ([entry(1, "idle in transaction", state_seconds=600.0)], [], "1 transaction left open"),
        ([entry(1)], ["the locks on node 0 are not known"], "1 client may be stuck: the locks on node 0"),
        (
            [holder, entry(2, "queued", wait="pool", wait_seconds=3.0, blocked_by=["1"])],
            [],
            "1 client waiting to log in",
        ),
        ([unconfirmed], [], "1 client waiting for a synchronous standby"),
    ]:
        stand_in.show_activity(*entries, problems=problems)
        page.await_text("#verdict strong", line)
        assert page.count("#activity li") == len(entries)


def test_a_full_pool_is_not_blamed_on_the_holder_of_another(page, stand_in):
    def waiter(number, user, holder):
        return entry(number, "waiting", user=user, wait="pool", wait_seconds=3.0, blocked_by=[str(holder)])

    stand_in.show_activity(entry(1), waiter(2, "app", 1), waiter(3, "app", 1), entry(4), waiter(5, "ben", 4))
    stand_in.status["pools"][0] |= {"database": "postgres", "user": "ben", "waiting": 1, "longest_wait": 3.0}
    page.await_text("#verdict", "as ben: the main holder is client 4")


def test_a_chain_is_drawn_from_its_holder_down(page, stand_in):
    names = {number: {"application": name} for number, name in enumerate("abcde")}
    stand_in.show_activity(
        entry(4, **names[4]),
        locked(2, 1, **names[2]),
        locked(1, 0, **names[1]),
        locked(3, 1, 0, **names[3]),
        entry(0, **names[0]),
    )
    page.await_text("#activity", "blocks 3")
    assert [page.texts(f"#activity .depth{depth} b") for depth in range(3)] == [["a", "e"], ["b", "d"], ["c"]]
    assert page.texts("#activity b") == list("abcde")


def test_standbys(page, stand_in):
    standby = stand_in.status["cluster"]["nodes"][1]
    standby["takes_reads"] = False
    page.await_text("#verdict", "Node 0 takes the writes and the reads.")
    assert "takes no reads" in page.text("#node1")
    standby["lag_seconds"] = 120
    page.await_text("#verdict strong", "Node 1 is 2 min behind the primary.")
    standby |= STOPPED
    page.await_text("#verdict strong", "Node 1 has stopped replaying WAL, and is 90 MB behind.")
    assert page.count("#node1.warn") == 1


def test_a_change_of_primary_is_told_for_an_hour(page, stand_in):
    status, text = stand_in.status, "the primary changed from node 1 to node 0"
    status["cluster"]["events"].append(
        {"time": status["time"] - 60, "level": "warning", "text": text, "kind": "new primary"}
    )
    page.await_text("#verdict", "The primary changed from node 1 to node 0 at")
    status["time"] += 3600
    page.until(lambda: "changed" not in page.text("#verdict"), "the news to go")


def test_overload(page, stand_in):
    stand_in.status["classes"][0]["overloaded"] = True
    page.await_text("#verdict strong", "Overloaded: statements of the class default are being refused")


def test_a_server_that_is_gone(page, stand_in):
    stand_in.status = None
    page.await_text("#verdict", "greenpool does not answer.It has stopped, or cannot be reached from here.What you see")
