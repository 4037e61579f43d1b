"""The page in front of a real instance."""

from tests.integration.admin.blocking import ACCOUNTS, LOCK_ROW, id_of, row_of
from tests.integration.admin.http.web import PASSWORD, USER
from tests.integration.cluster.helpers import BUILTIN, break_replication, in_recovery
from tests.integration.databases.entries import pools_conf
from tests.support import free_port, wait_until
from tests.support.client import sqlstates
from tests.support.marks import long
from tests.system.browser.page import MARKUP, Page


def test_an_operator_finds_the_holder_and_ends_it_and_all_text_stays_text(browser, serve, connect, make_database):
    database = make_database(ACCOUNTS)
    web = serve(pool_mode="transaction", max_db_connections=3, load_balance_mode=False)
    holder, locked, waiting = (
        connect(web.instance, database, application_name=name) for name in (MARKUP, "locked", "w" * 63)
    )
    connect(web.instance, "postgres").query('LISTEN "<img src=y>"')
    holder.query("SELECT pg_advisory_lock(1)")
    holder.query(f'BEGIN; {LOCK_ROW} RETURNING 1 AS "<img src=x>"')
    locked.begin(LOCK_ROW)
    page = Page(browser, web)
    page.await_text(
        "#verdict", f"1 client waiting for a lock: the holder is client {id_of(holder)} ({MARKUP}), idle in"
    )
    waiting.begin("SELECT 1")
    page.await_text(
        "#verdict", f"1 client waiting for {database} as postgres: the main holder is client {id_of(holder)}"
    )
    page.await_text("#pinned", MARKUP)
    assert page.texts("#activity .depth0 b") == [MARKUP] and "blocks 2" in page.text("#activity .depth0")
    assert "(max_db_connections allows 3)" in page.text("#activity") and "UPDATE" not in page.text("main")

    page.await_text("#listeners", "A channelpostgres10")
    assert "src=y" not in web.ask("/api/status").text
    page.press("sign-in", "#activity-counts")
    page.confirm()
    page.await_text("#activity", '"<img src=x>"')
    page.await_text("#listeners", "<img src=y>")
    page.await_text("#statements", '"<img src=x>"')
    assert "primary" in page.text("#node0") and "standby" in page.text("#node1")
    assert (page.count("#links .flow"), page.count("main img"), page.count("main b b")) == (3, 0, 0)
    assert "secret" not in page.text("main") and all(map(page.fits, (360, 840, 1280)))

    page = Page(browser, web)  # a sign-in outlasts a reload
    page.press("cancel", f"[data-client='{id_of(waiting)}']")
    assert not page.find("#login").is_displayed()
    page.find("#confirm").click()
    assert sqlstates(waiting.until()) == ["57014"]
    page.await_text("#outcome", "was told to stop")
    page.press("end", f"[data-client='{id_of(holder)}']")
    assert MARKUP in page.text("#consequence") and page.count("dialog img") == 0
    page.find("#confirm").click()
    locked.finish()
    page.await_text("#verdict", "All is well")
    page.press("sign-out")
    page.until(lambda: "accounts" not in page.text("main"), "the statements to be hidden")
    fetched = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert all(url.startswith(web.url) for url in fetched) and page.errors() == []


def test_the_page_shows_classes_and_blocked_statements(browser, serve, connect, database):
    classes = {"pools.conf": "[class reports]\napplications = nightly\nweight = 3\nmax_connections = 1\n"}
    web = serve(None, classes, pool_mode="transaction", load_balance_mode=False, worker_processes=1)
    holder, waiting = (connect(web.instance, database, application_name="nightly") for _ in range(2))
    admin = connect(web.instance, "pgbouncer")
    holder.query("BEGIN")
    holder.query('SELECT txid_current() AS "<img src=x>"')
    waiting.begin("SELECT 1")
    page = Page(browser, web)
    page.await_text("#activity .depth1", 'max_connections of the class "reports" allows 1')
    page.await_text("#classes", "reports weight 3, at most 1 on a node211")
    assert "class reports" in page.text("#activity .depth0") and not page.find("#limits-card").is_displayed()

    shape = row_of(admin, holder)["statement_id"]
    admin.query(f"PGPOOL BLOCK STATEMENT '{shape}'")
    page.await_text("#verdict", "An administrator has blocked 1 statement")
    page.await_text("#events", shape)
    assert "src=x" not in web.ask("/api/status").text
    page.press("sign-in", "#limits-note")
    page.confirm()
    page.await_text("#limits", f'{shape}SELECT txid_current() AS "<img src=x>"')
    assert page.find("#classes-card").is_displayed() and page.fits(360) and page.errors() == []


def test_the_page_shows_each_cluster_of_the_entries(browser, serve, cluster):
    entries = {"<i>shop": {"servers": cluster.servers}, "lost": {"host": "127.0.0.1", "port": free_port()}}
    web = serve([], {"pools.conf": pools_conf(entries)}, health_check_period=1)
    page = Page(browser, web)
    page.await_text("#verdict", f"127.0.0.1:{entries['lost']['port']} is not serving")
    page.await_text("#clusters", f"{cluster.standby.port}standbyup")
    assert f"<i>shop127.0.0.1:{cluster.primary.port}primaryup" in page.text("#clusters")
    assert page.fits(360)
    assert page.errors() == []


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
    assert page.fits(360)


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


@long
def test_a_switchover_shows_its_progress_and_the_first_line_tells_of_it(browser, serve, make_cluster, connect):
    web = serve(make_cluster(), **BUILTIN, pool_mode="transaction", switchover_timeout=120)
    writer = connect(web.instance)
    writer.query("BEGIN; CREATE TABLE t ()")
    page = Page(browser, web)
    page.await_text("#verdict", "can take reads")
    page.press("switchover", "#node1")
    page.confirm()
    page.await_text("#progress", "Step 2 of 3")
    writer.query("COMMIT")
    page.await_text("#outcome", "ode 1 is the primary")
    page.await_text("#verdict", "The primary changed from node 0 to node 1")
