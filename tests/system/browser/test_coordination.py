"""The cards of the watchdog, etcd and Patroni. recorded.json has what instances in front of the real ones reported."""

import json
from pathlib import Path

import pytest

from tests.system.browser.page import MARKUP, Page


@pytest.fixture
def show(browser, stand_in):
    pages = []

    def make(name):
        stand_in.status["cluster"] |= json.loads(Path(__file__).with_name("recorded.json").read_text())[name]
        pages.append(Page(browser, stand_in))
        return pages[0], stand_in.status["cluster"]

    yield make
    assert pages[0].errors() == [] and pages[0].count("main img") == 0 and pages[0].fits(360)


def test_the_watchdog(show):
    page, cluster = show("watchdog")
    watchdog = cluster["watchdog"]
    assert f"member {watchdog['LeaderID']} leads3 of 3 members in touch" in page.text("#watchdog")
    assert "(this one)" in page.text("#proxy") and page.count("#member1, #member2") == 2

    watchdog["WatchdogNodes"][0] |= {"Holding": True, "DelegateIP": "10.0.0.100"}
    watchdog["WatchdogNodes"][2] |= {"StateName": "LOST", "CannotLead": "its proxy does not answer"}
    watchdog["AliveNodeCount"] = 1
    page.await_text("#verdict", "Out of touch with 1 watchdog member")
    assert "virtual IP" in page.text("#proxy") and "10.0.0.100" in page.text("#clients")
    assert "Cannot lead: its proxy" in page.text("#member2.bad") and page.count("#watchdog.warn") == 1

    watchdog |= {"QuorumStatus": -1, "LeaderID": None, "Serving": False, "Warnings": [MARKUP]}
    page.await_text("#verdict strong", "The watchdog has no quorum")
    assert all(text in page.text("#watchdog.bad") for text in ("no quorum", "no member leads", "no lease", MARKUP))

    cluster |= {"watchdog": None, "watchdog_problem": "the watchdog is not running"}
    page.await_text("#watchdog.bad", "The watchdog is not running")


def test_etcd(show):
    page, cluster = show("etcd")
    assert cluster["watchdog"]["Etcd"] in page.text("#etcd.good") and "2 of 2 members in touch" in page.text("#etcd")
    assert "All is well" in page.text("#verdict") and page.count("#watchdog") == 0
    cluster["fleet"]["share"] = {"budget": 40, "ours": 20, "held_for_lost": 0}
    page.await_text("#etcd", "its share is 20 of 40 connections")
    cluster["watchdog"] |= {"QuorumStatus": -1, "Warnings": ["etcd at 10.0.0.1:2379 refuses the connection"]}
    page.await_text("#verdict strong", "etcd does not answer")
    assert "refuses the connection" in page.text("#etcd.bad")


def test_patroni(show):
    page, cluster = show("patroni")
    patroni = cluster["patroni"]
    assert f"{patroni['leader']} leads2 members" in page.text("#patroni.good")
    assert "Patroni's one" in page.text(f"#node{patroni['members']['one']}")
    assert page.count("[data-action=switchover]") == 0
    page.press("detach", "#node0")
    assert "another manager promotes" in page.text("#consequence")
    patroni |= {"paused": True, "noloadbalance": ["two"], "problems": [MARKUP]}
    page.await_text("#verdict", "Patroni is paused")
    assert all(text in page.text("#patroni.warn") for text in ("paused", "no reads on two", MARKUP))
