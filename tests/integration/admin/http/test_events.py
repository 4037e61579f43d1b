import os
import signal

import pytest

from tests.integration.cluster.helpers import BUILTIN
from tests.integration.runtime.helpers import workers
from tests.support import wait_until
from tests.support.client import ServerError
from tests.support.fleet import control_of
from tests.support.marks import long


def texts(web):
    try:
        return [event["text"] for event in web.status()["cluster"]["events"]]
    except OSError:
        return []


def await_events(web, *parts):
    wait_until(lambda: all(part in "\n".join(texts(web)) for part in parts), f"events with {parts}")


def test_what_happens_is_an_event_and_outlives_a_restart(serve, connect):
    files = {"pool_hba.conf": "host all eve 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\n"}
    web = serve(None, files | {"pool_passwd": "eve:TEXTright\n"}, enable_pool_hba=True, worker_processes=1)
    console = connect(web.instance, "pgbouncer")
    for command in ("PAUSE", "RESUME", "RELOAD"):
        console.query(command)
    web.post("/api/sign-in", {"user": "typed in the wrong field", "password": "wrong"})
    with pytest.raises(ServerError):
        connect(web.instance, "postgres", "eve", password="wrong")
    await_events(web, "a login to a database from 127.0.0.1 failed")
    os.kill(workers(web.instance)[0], signal.SIGKILL)
    await_events(
        web,
        'PAUSE requested by user "postgres"',
        "all databases are paused",
        "the configuration was reloaded",
        "a login to the status page from 127.0.0.1 failed",
        "was killed by signal 9",
    )
    before = texts(web)
    assert "wrong field" not in repr(before)
    web.instance.stop()
    web.instance.start()
    after = texts(web)
    assert after[: len(before) + 1] == [*before, "a fast stop has begun"] and "has started" in after[len(before) + 1]


@long
def test_a_failover_is_remembered_through_an_online_restart_and_a_crash(serve, make_cluster):
    cluster = make_cluster()
    web = serve(cluster, **BUILTIN)
    wait_until(lambda: web.status()["cluster"]["nodes"][1]["serving"], "the standby to serve")
    assert web.act("detach", 0, accept_loss=True).status == 200
    await_events(web, "the primary changed from node 0 to node 1")
    assert web.instance.command("restart", "--online").returncode == 0
    await_events(web, "the primary changed from node 0 to node 1", "online restart")
    os.kill(control_of(web.instance), signal.SIGKILL)
    await_events(web, "the primary changed from node 0 to node 1", "was killed by signal 9")
