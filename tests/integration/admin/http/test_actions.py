import base64

from tests.integration.admin.http.web import PASSWORD, USER
from tests.integration.cluster.helpers import break_replication
from tests.support import wait_until
from tests.support.marks import long


def patiently(request):
    """The first answer after the pause that follows a wrong password."""
    return wait_until(lambda: (answer := request()).status != 429 and answer, "the pause to end")


def test_detach_attach_and_switchover(serve, make_cluster, connect):
    cluster = make_cluster()
    web = serve(cluster, failover_method="builtin", recovery_user="postgres")
    assert web.act("detach", 1)[:2] == (200, "node 1 is detached\n")
    assert web.states() == ["up", "down"]
    assert web.act("detach", 1)[:2] == (409, "node 1 is detached already\n")
    assert web.act("attach", 1).status == 200
    assert web.act("switchover", 1).status == 200
    assert connect(web.instance).value("SELECT current_setting('port') FROM txid_current()") == str(
        cluster.standby.port
    )
    assert (web.metric("primary_changes_total"), web.metric("node_primary", node="1")) == (1, 1)
    assert f'switchover of node 1 requested by user "{USER}" from 127.0.0.1' in web.instance.log()
    assert PASSWORD not in web.instance.log()


@long
def test_a_loss_is_told_beforehand_and_refused_until_it_is_accepted(serve, make_cluster):
    cluster = make_cluster()
    web = serve(
        cluster, failover_method="builtin", recovery_user="postgres", worker_processes=1, synchronous_mode="off"
    )
    assert web.act("detach", 1).status == 200
    break_replication(cluster.primary)
    web.instance.psql("CREATE TABLE t ()")
    assert "none can take over" in web.act("detach", 0, dry_run=True).text
    cluster.primary.kill()
    assert "node 1 is promoted once it is attached. Commits may be lost" in web.act("attach", 1, dry_run=True).text
    refusal = web.act("attach", 1)
    assert refusal.status == 409 and "--accept-loss" in refusal.text
    assert [web.act("attach", 1, accept_loss="yes").status, web.act("switchover", 1, dry_run=True).status] == [400, 400]
    assert web.states()[1] == "down"
    assert web.act("attach", 1, accept_loss=True).text == "node 1 is attached, and node 1 is the primary\n"


def test_an_order_needs_a_login_a_confirmation_and_our_own_page(serve):
    web = serve()
    own = web.url.rstrip("/")
    for status, changes in [
        (403, {"headers": {"Origin": "http://example.org"}}),
        (403, {"headers": {"Origin": "null"}}),
        (403, {"headers": {"Origin": "http://127.0.0.1:1"}}),
        (403, {"headers": {"Origin": own, "Sec-Fetch-Site": "same-site"}}),
        (403, {"headers": {"Origin": "http://example.org", "Host": "example.org"}}),
        (415, {"headers": {"Content_Type": "text/plain"}}),
        (400, {"confirm_epoch": None}),
        (409, {"confirm_epoch": -1}),
        (400, {"password": None}),
    ]:
        assert web.act("detach", 1, **changes).status == status, changes
    assert [web.act(*order).status for order in (("promote", 1), ("detach", True), ("detach", 9))] == [400, 400, 409]
    for body in ("", "[]", "{", "[" * 4000):
        assert web.ask("/api/actions", "POST", body, Content_Type="application/json").status == 400
    for login in ({"password": "wrong"}, {"user": "nobody"}, {"password": "\ud800"}):
        assert patiently(lambda login=login: web.act("detach", 1, **login)).status == 403
    assert 429 in {web.act("detach", 1, password=str(guess)).status for guess in range(20)}
    assert web.states() == ["up", "up"]
    assert patiently(lambda: web.act("detach", 1, {"Origin": own})).status == 200


def test_reading_can_be_limited_to_known_names_and_to_logins(serve):
    web = serve()
    assert [web.ask("/api/status", Host=host).status for host in ("localhost:1", "[::1]", "a.example")] == [
        200,
        200,
        403,
    ]
    web.instance.reload(http_host_names="A.example")
    assert web.ask("/api/status", Host="a.example:443").status == 200

    web.instance.reload(http_login="all")

    def ask(path, password):
        return web.ask(path, Authorization=b"Basic " + base64.b64encode(f"{USER}:{password}".encode()))

    for path in ("/", "/metrics", "/api/status"):
        assert (web.ask(path).status, ask(path, PASSWORD).status) == (401, 200)
    assert web.ask("/metrics", Authorization="Basic é!").status == 401
    assert ask("/metrics", "wrong").status == 401
    assert web.ask("/health", Host="b.example").status == 200
