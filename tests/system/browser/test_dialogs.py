"""Every dialog: what it says, what it sends, and what becomes of its answer and of the focus."""

from tests.integration.admin.http.web import PASSWORD, USER
from tests.system.browser.page import Page
from tests.system.browser.stand_in import entry

ESCAPE = "\ue00c"


def test_each_dialog_explains_and_sends_its_order(browser, stand_in):
    cluster = stand_in.status["cluster"]
    cluster["nodes"].append(cluster["nodes"][1] | {"id": 2, "status": "down", "serving": False})
    stand_in.status["proxy"]["paused"] = ["shop"]
    stand_in.show_activity(entry(7, application="report"))
    page, epoch = Page(browser, stand_in), {"confirm_epoch": cluster["epoch"]}
    for within, action, explanation, order in [
        ("#node2", "attach", "gets statements again", {"node": 2, **epoch}),
        ("#node1", "detach", "Its reads go to the other nodes", {"node": 1, **epoch}),
        ("#node0", "detach", "This is a failover", {"node": 0, **epoch}),
        ("#node1", "switchover", "none is lost", {"node": 1, **epoch}),
        ("#activity", "cancel", "It stays connected", {"client": 7}),
        ("#activity", "end", "app on postgres, from 10.0.0.7:51234", {"client": 7}),
        ("#toolbar", "pause", "No failover happens", {"database": None}),
        ("#pools", "pause", "New statements wait", {"database": "postgres"}),
        ("#toolbar", "resume", "go to the servers", {"database": None}),
        ("#toolbar", "reload", "no client is disconnected", {}),
    ]:
        page.press(action, within)
        assert explanation in page.text("#consequence") and page.find("[name=password]").get_property("value") == ""
        page.confirm()
        assert (
            stand_in.answer(200, f"done: {explanation}")
            == {"action": action, "user": USER, "password": PASSWORD} | order
        )
        page.await_text("#outcome", f"Done: {explanation}")
        assert page.count("dialog[open]") == 0 and page.is_focused("#outcome")
    assert page.errors() == []


def test_a_dialog_that_is_left_sends_nothing_and_gives_the_focus_back(browser, stand_in):
    stand_in.show_activity(entry(7))
    page = Page(browser, stand_in)
    page.press("end", "#activity")
    stand_in.show_activity(entry(6, state_seconds=99.0), entry(7))
    page.until(lambda: page.count("#activity li") == 2, "another client to take its row")
    page.find("[name=user]").send_keys(ESCAPE)
    assert page.is_focused("[data-action=end][data-subject='7']")
    page.press("detach", "#node1")
    page.find("#cancel").click()
    assert page.is_focused("#node1 [data-action=detach]") and stand_in.orders.empty()


def test_a_wrong_password_and_a_loss_keep_the_dialog_open(browser, stand_in):
    page = Page(browser, stand_in)
    page.press("sign-in", "#toolbar")
    page.confirm("wrong")
    assert stand_in.answer(403, "the password does not match") == {"user": USER, "password": "wrong"}
    page.await_text("#refusal", "does not match")
    assert page.is_focused("[name=password]")
    page.find("#cancel").click()

    page.press("detach", "#node0")
    page.confirm()
    assert "accept_loss" not in stand_in.answer(409, "it lacks 94371840 bytes; run `greenpool detach 0 --accept-loss`")
    page.await_text("#refusal", "It lacks 90 MB; run greenpool detach 0 --accept-loss.")
    assert page.text("#confirm") == "Accept the loss"
    page.confirm()
    assert stand_in.answer(200, "done")["accept_loss"] is True


def test_a_switchover_under_way_shows_its_steps_and_offers_no_cancel(browser, stand_in):
    stand_in.status["pools"][0]["pinned"] = 3
    page = Page(browser, stand_in)
    page.press("switchover", "#node1")
    assert all(
        text in page.text("#consequence") for text in ("Pinned sessions will end", "has 3 now", "cannot be cancelled")
    )
    page.confirm()
    page.await_text("#progress", "Step 1 of 3")
    assert page.text("#cancel") == "Hide" and not page.find("#confirm").is_displayed()
    for started, step in ((False, "Step 2 of 3"), (True, "Step 3 of 3")):
        stand_in.status["cluster"] |= {"in_progress": "switchover", "promotion": {"node": 1, "started": started}}
        page.await_text("#progress", step)
    page.find("#cancel").click()
    assert "A switchover is under way" in page.text("#verdict")
    page.press("reload")
    stand_in.answer(409, "transactions were still open")
    page.await_text("#outcome", "Transactions were still open")
    assert page.count("dialog[open]") == 1  # which is about something else


def test_a_result_goes_when_the_state_changes(browser, stand_in):
    page, standby = Page(browser, stand_in), stand_in.status["cluster"]["nodes"][1]
    page.press("detach", "#node1")
    page.confirm()
    standby |= {"status": "down", "serving": False}
    stand_in.answer(409, "node 1 is detached already")
    page.await_text("#outcome", "Node 1 is detached already")
    standby |= {"status": "up", "serving": True}
    page.await_text("#verdict", "All is well")
    assert page.text("#outcome") == "" and page.is_focused("#verdict")
