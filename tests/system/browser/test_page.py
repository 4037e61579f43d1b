import pytest

from tests.integration.admin.http.web import PASSWORD, USER
from tests.integration.cluster.helpers import BUILTIN, break_replication, in_recovery
from tests.integration.databases.entries import pools_conf
from tests.support import free_port, wait_until
from tests.support.marks import long
from tests.system.browser.browser import open_browser, resize

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"


@pytest.fixture(scope="module")
def browser():
    with open_browser() as chromium:
        yield chromium


class Page:
    def __init__(self, browser, web):
        self.browser = browser
        resize(browser, 1280, 800)
        browser.get(web.url)
        browser.get_log("browser")  # the last test's page has lost its server

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def text(self, selector):
        return self.browser.execute_script("return document.querySelector(arguments[0])?.textContent ?? ''", selector)

    def await_text(self, selector, text):
        wait_until(lambda: text in self.text(selector), f"{text!r} in {selector}")

    def count(self, selector):
        return len(self.browser.find_elements("css selector", selector))

    def confirm(self, password):
        for name, text in (("user", USER), ("password", password)):
            self.find(f"[name={name}]").clear()
            self.find(f"[name={name}]").send_keys(text)
        self.find("#confirm").click()


def test_the_page_shows_the_cluster_and_keeps_names_as_text(browser, serve, connect, database):
    web = serve(pool_mode="transaction", max_db_connections=1, backend_weight1=0)
    pinned = connect(web.instance, database, application_name=MARKUP)
    waiting = connect(web.instance, database, application_name="w" * 63)
    pinned.query("LISTEN news")
    waiting.begin("SELECT 1")
    page = Page(browser, web)
    page.await_text("#pinned", MARKUP)
    page.await_text("#waiting", "w" * 63)
    page.await_text("#verdict", f"1 client waiting for {database}")
    wait_until(lambda: " " in page.find("#charts polyline").get_dom_attribute("points"), "a line in the charts")

    assert "LISTEN" in page.text("#pinned")
    assert "primary" in page.text("#node0") and "standby" in page.text("#node1")
    assert (page.count("#links .flow"), page.count("main img"), page.count("#pinned b b")) == (3, 0, 0)
    for width in (1280, 840, 360):
        resize(browser, width, 800)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    fetched = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert all(url.startswith(web.url) for url in fetched)
    assert [entry for entry in browser.get_log("browser") if web.url in entry["message"]] == []


def test_the_page_shows_each_cluster_of_the_entries(browser, serve, cluster):
    entries = {"<i>shop": {"servers": cluster.servers}, "lost": {"host": "127.0.0.1", "port": free_port()}}
    web = serve([], {"pools.conf": pools_conf(entries)}, health_check_period=1)
    page = Page(browser, web)
    page.await_text("#verdict", f"127.0.0.1:{entries['lost']['port']} is not serving")
    page.await_text("#clusters", f"{cluster.standby.port}standbyup")
    assert f"<i>shop127.0.0.1:{cluster.primary.port}primaryup" in page.text("#clusters")
    resize(browser, 360, 800)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    assert [entry for entry in browser.get_log("browser") if web.url in entry["message"]] == []


def test_the_page_shows_where_reads_went_and_why(browser, serve, connect, database):
    web = serve(backend_weight0=0, read_your_writes="off")
    page = Page(browser, web)
    page.await_text("#reads", "There have been no reads.")
    client = connect(web.instance, database)
    for sql in ("SELECT 1", "SELECT 1", "SELECT 1", "/*NO LOAD BALANCE*/ SELECT 1"):
        client.query(sql)
    page.await_text("#reasons", "PGPOOL EXPLAIN names the cause.")

    def since_start(table, number):
        return [page.text(f"{table} tbody tr:nth-child({number}) td:last-child {part}") for part in ("b", "div")]

    assert [since_start("#reads", 1), since_start("#reads", 2)] == [["25%", "1"], ["75%", "3"]]
    assert (page.text("#reasons td b"), since_start("#reasons", 1)) == ("statement", ["25%", "1"])
    resize(browser, 360, 800)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360


@long
def test_an_action_asks_first(browser, serve):
    web = serve()
    page = Page(browser, web)
    page.await_text("#verdict", "All is well")
    page.find("#node0 [data-action=detach]").click()
    assert "This is a failover" in page.text("#consequence")
    page.find("#cancel").click()

    page.find("#node1 [data-action=detach]").click()
    page.confirm(PASSWORD)
    page.await_text("#outcome", "Node 1 is detached")
    page.await_text("#verdict", "Node 1 is not serving")
    page.await_text("#events", f'requested by user "{USER}"')
    assert web.states() == ["up", "down"]

    page.find("#node1 [data-action=attach]").click()
    assert page.find("[name=password]").get_property("value") == ""
    page.confirm("wrong")
    page.await_text("#refusal", "does not match")
    assert web.states() == ["up", "down"]

    web.instance.stop()
    page.await_text("#verdict", "does not answer")


@long
def test_a_loss_needs_a_second_word_and_the_last_node_promises_no_failover(browser, serve, make_cluster):
    cluster = make_cluster()
    web = serve(cluster, **BUILTIN)
    break_replication(cluster.primary)
    web.instance.psql("CREATE TABLE t ()")
    page = Page(browser, web)
    page.await_text("#node0", "primary")
    page.find("#node0 [data-action=detach]").click()
    page.confirm(PASSWORD)
    page.await_text("#refusal", "commits may be lost: node 1 lacks")
    assert page.text("#confirm") == "Accept the loss"
    assert web.states() == ["up", "up"] and in_recovery(cluster.standby)

    page.confirm(PASSWORD)
    page.await_text("#outcome", "node 1 is promoted in place of node 0")
    wait_until(lambda: web.status()["cluster"]["primary"] == 1, "the promotion")
    page = Page(browser, web)
    page.await_text("#node1", "primary")
    page.find("#node1 [data-action=detach]").click()
    assert "No node can take over" in page.text("#consequence")
