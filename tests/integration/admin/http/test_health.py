import socket
from contextlib import ExitStack

from greenpool.admin.http.server import MAX_CONNECTIONS
from tests.integration.runtime.helpers import settled, workers
from tests.support import free_port, messages, wait_until
from tests.support.modes import SPREAD
from tests.support.observe import stopped

ROUTES = ("/health", "/health/live", "/health/primary", "/health/standby", "/health/leader")


def failing(web):
    return {route: answer.text.strip() for route in ROUTES if (answer := web.ask(route)).status != 200}


def test_the_routes_follow_the_nodes(serve, make_cluster):
    cluster = make_cluster()
    web = serve(cluster, health_check_period=1, health_check_max_retries=0)
    wait_until(lambda: not failing(web), "every route to pass")
    assert [web.ask("/health", method)[:2] for method in ("HEAD", "OPTIONS")] == [(200, ""), (200, "ok\n")]
    cluster.standby.kill()
    wait_until(lambda: failing(web) == {"/health/standby": "no standby is fit for reads"}, "the standby's loss")
    cluster.primary.kill()
    wait_until(lambda: failing(web).keys() == {"/health/standby", "/health/primary"}, "the primary's loss")
    wait_until(lambda: web.metric("node_up") == 0, "the metrics to show it")
    assert web.metric("node_detachments_total", node="1") == 1


def test_health_passes_while_a_client_waits_for_num_init_children(serve, connect, database):
    web = serve(num_init_children=2)
    first, _, third = (connect(web.instance, database, login=n < 2) for n in range(3))
    third.send(messages.startup(third.startup))
    wait_until(lambda: web.metric("clients_queued") == 1, "the third client to be counted")
    assert web.ask("/health").status == 200
    assert (web.metric("clients"), web.metric("clients_limit")) == (2, 2)
    assert "num_init_children" in wait_until(lambda: web.status()["waiting"], "the page to list it")[0]["reason"]
    first.close()
    third.finish_login()
    assert third.value("SELECT 1") == "1"


def test_health_fails_during_a_smart_stop_while_a_transaction_finishes(serve, connect):
    web = serve()
    client = connect(web.instance)
    client.query("BEGIN; SELECT txid_current()")
    web.instance.process.terminate()
    wait_until(lambda: web.ask("/health")[:2] == (503, "greenpool is stopping\n"), "health to fail")
    assert (web.ask("/health/live").status, web.metric("healthy")) == (200, 0)
    client.query("COMMIT")
    assert web.instance.process.wait(30) == 0


def test_health_needs_one_worker_that_answers(serve):
    web = serve(**SPREAD)
    first, second = workers(settled(web.instance))
    with stopped([first]):
        assert web.ask("/health").status == 200
        wait_until(lambda: web.metric("workers_answering") == 0, "the metrics to name the silence")
        with stopped([second]):
            assert web.ask("/health")[:2] == (503, "no worker answers\n")
    assert web.ask("/health").status == 200


def test_bad_requests_and_silent_connections_keep_no_one_out(serve):
    web = serve(cluster=[], backend_hostname0="127.0.0.1", backend_port0=free_port())

    def status_of(request):
        with socket.create_connection(("127.0.0.1", web.port), 30) as sock:
            sock.sendall(request)
            return int(sock.recv(100).split()[1])

    post = b"POST /api/actions HTTP/1.1\r\n%s\r\n\r\n"
    assert status_of(b"\x16\x03\x01 nonsense\r\n\r\n") == 400
    assert status_of(b"GET / HTTP/9.9\r\n\r\n") == 505
    assert status_of(b"GET /" + b"a" * (65536 - 5)) == 431
    assert status_of(b"GET / HTTP/1.1\r\nHost: [\r\n\r\n") == 400
    assert status_of(post % b"Content-Length: 99999999999") == 413
    assert status_of(post % b"Content-Length: -1") == 411
    assert status_of(post % b"Transfer-Encoding: chunked") == 411
    assert [web.ask(path).status for path in ("/../setup.py", "/page/", "/api/actions")] == [404, 404, 405]
    with ExitStack() as stack:
        for _ in range(MAX_CONNECTIONS + 20):
            stack.enter_context(socket.create_connection(("127.0.0.1", web.port), 30))
        assert web.ask("/health").status == 200
