"""What an operator sees of clients over HTTP, and does about them."""

import base64
import json

from greenpool.admin.pcp.frames import stored_form
from tests.integration.admin.blocking import ACCOUNTS, LOCK_ROW, id_of
from tests.integration.admin.http.test_actions import patiently
from tests.integration.admin.http.web import PASSWORD, USER
from tests.support import wait_until
from tests.support.client import END, sqlstates
from tests.support.marks import long
from tests.support.observe import replay_paused

LOGIN = {"user": USER, "password": PASSWORD}


def test_statement_text_needs_a_login_and_clients_can_be_stopped(serve, make_database, connect):
    database = make_database(ACCOUNTS)
    web = serve(pool_mode="transaction", load_balance_mode=False)
    holder, locked = connect(web.instance, database), connect(web.instance, database)
    holder.query(f"BEGIN; {LOCK_ROW}")
    locked.begin(LOCK_ROW)
    wait_until(lambda: web.status()["activity"]["counts"] == {"locked": 1, "idle in transaction": 1}, "the lock")
    wait_until(lambda: web.status()["statements"]["top"], "a statement to be counted")
    assert [each["blocked_by"] for each in web.status()["activity"]["clients"]] == [[], [id_of(holder)]]

    token = {"Greenpool_Token": json.loads(web.post("/api/sign-in", LOGIN).text)["token"]}
    basic = {"Authorization": b"Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode())}
    for path, headers, shown in [
        ("/api/status", {}, False),
        ("/api/activity", {}, False),
        ("/api/status", {"Greenpool_Token": "guess"}, False),
        ("/api/status", {"Authorization": "Basic Zm9yOmEtcHJveHk="}, False),
        ("/api/status", token, True),
        ("/api/activity", basic, True),
    ]:
        answer = web.ask(path, **headers)
        assert (answer.status, "accounts" in answer.text, "secret" in answer.text) == (200, shown, False), headers

    def act(action, client, **headers):
        return web.post("/api/actions", {"action": action, "client": int(id_of(client))}, **headers)

    assert act("end", holder).status == 403
    assert act("end", holder, Origin="http://example.org", **token).status == 403
    assert web.post("/api/actions", {"action": "detach", "node": 1, "confirm_epoch": 1}, **token).status == 400
    assert "running no statement" in act("cancel", holder, **token).text
    assert act("cancel", locked, **token).status == 200
    assert sqlstates(locked.until()) == ["57014"]
    locked.begin(LOCK_ROW)
    assert act("end", holder, **token).status == 200
    assert sqlstates(holder.until(END)) == ["57P01"]
    locked.finish()
    assert act("end", "5", **token)[:2] == (409, "client 5 is not connected\n")
    assert f'the end of client {id_of(holder)} requested by user "{USER}"' in web.instance.log()

    other = {"Greenpool_Token": json.loads(web.post("/api/sign-in", LOGIN).text)["token"]}
    web.post("/api/sign-out", {}, **other)
    assert [json.loads(web.ask("/api/status", **each).text)["user"] for each in (token, other)] == [USER, None]
    web.instance.write("pcp.conf", f"{USER}:{stored_form('another')}\n")
    assert "accounts" not in web.ask("/api/status", **token).text
    assert patiently(lambda: web.post("/api/sign-in", LOGIN)).status == 403


def test_pause_resume_and_reload(serve, database, connect):
    web = serve(pool_mode="transaction", worker_processes=1)
    client = connect(web.instance, database)

    def act(action, **more):
        return web.post("/api/actions", {"action": action, **LOGIN, **more})

    assert act("resume")[:2] == (409, "nothing is paused\n")
    assert [act("pause", database=name).status for name in ("", 1, "\ud800", "pgbouncer", "x" * 64)] == [400] * 3 + [
        409
    ] * 2
    assert act("pause", dry_run=True).status == 400
    assert act("pause", db=database)[:2] == (400, '"db" is not a key of the action pause, so nothing was done\n')
    assert (web.act("detach", 1, dryrun=True).status, act("end", client=2**80).status) == (400, 400)
    assert act("pause", database=database).status == 200
    wait_until(lambda: not any(pool["nodes"] for pool in web.status()["pools"]), "the connections to close")
    client.begin("SELECT 1")
    wait_until(
        lambda: [each["wait"] for each in web.status()["activity"]["clients"]] == ["pause"], "the client to wait"
    )
    wait_until(lambda: web.status()["history"][-1:] and web.status()["history"][-1]["longest_wait_ms"], "the chart")
    assert act("resume", database=database).status == 200
    assert client.finish() == [("1",)]

    web.instance.configure(pool_mode="session")
    assert act("reload").text.startswith("the configuration was reloaded")
    assert web.status()["proxy"]["pool_mode"] == "session"
    web.instance.configure(pool_mode="sometimes")
    refusal = act("reload")
    assert refusal.status == 409 and "pool_mode" in refusal.text


def test_a_standby_without_weight_takes_no_reads(serve):
    web = serve(backend_weight1=0, worker_processes=1)
    wait_until(lambda: web.status()["cluster"]["nodes"][1]["serving"], "the standby to serve")
    assert (web.status()["cluster"]["nodes"][1]["takes_reads"], web.ask("/health/standby").status) == (False, 503)
    web.instance.reload(app_name_redirect_preference_list="report:1")
    assert (web.status()["cluster"]["nodes"][1]["takes_reads"], web.ask("/health/standby").status) == (True, 200)


@long
def test_a_standby_that_has_stopped_replaying_is_not_fit(serve, make_cluster):
    cluster = make_cluster()
    web = serve(cluster, sr_check_period=1, worker_processes=1)
    wait_until(lambda: web.ask("/health/standby").status == 200, "the standby to be fit")
    with replay_paused(cluster.standby):
        cluster.primary.psql("CREATE TABLE t AS SELECT generate_series(1, 10000)")
        wait_until(lambda: web.ask("/health/standby").status == 503, "the stop to be noticed")
        node = web.status()["cluster"]["nodes"][1]
        assert node["replay_stopped"] and not node["takes_reads"] and "stopped replaying" in node["note"]
    wait_until(lambda: web.ask("/health/standby").status == 200, "the standby to be fit again")
