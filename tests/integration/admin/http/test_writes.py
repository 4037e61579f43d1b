"""`greenpool status`, /health/primary and the page say that writes are served only if a commit would return."""

import re

from tests.integration.cluster.helpers import BUILTIN
from tests.support import wait_until
from tests.support.observe import backends, stopped

ONE = {"worker_processes": 1}


def await_state(web, state, reason=""):
    """Returns the verdict, once all three places give it. On the way to a state, the reason may still change."""

    def agreed():
        writes = web.status()["cluster"]["writes"]
        if writes["state"] != state or reason not in writes["reason"]:
            return None
        text, health = web.instance.command("status").stdout, web.ask("/health/primary")
        if re.findall(r"Writes: +(\w+)", text) != [state] or health.status != (200 if writes["healthy"] else 503):
            return None
        if state == "served":
            return health.text == "ok\n" and writes
        assert writes["next_step"]
        return all(reason in each and writes["next_step"] in each for each in (text, health.text)) and writes

    return wait_until(agreed, f"writes to be {state} in the status, on the command line and at /health: {reason}")


def test_a_pause(serve):
    web = serve(**ONE)
    await_state(web, "served")
    web.instance.psql("PAUSE shop")
    assert await_state(web, "partial", '"shop"')["healthy"]
    web.instance.psql("PAUSE")
    assert "RESUME" in await_state(web, "stopped", "all databases are paused")["next_step"]
    assert (web.ask("/health/primary").status, web.ask("/health").status) == (503, 200)


def test_a_primary_that_cannot_commit(serve, make_cluster):
    cluster = make_cluster(hba=["host all watcher all trust"])
    primary = cluster.primary
    primary.psql("CREATE ROLE watcher LOGIN; ALTER ROLE watcher SET default_transaction_read_only = on")
    primary.configure(synchronous_standby_names="node1")
    web = serve(cluster, **ONE, sr_check_user="watcher")
    await_state(web, "served")

    with stopped([int(cluster.standby.psql("SELECT pid FROM pg_stat_wal_receiver"))]):
        assert not await_state(web, "stopped", "wait for a synchronous standby")["healthy"]
        assert len(backends(primary, "postgres", "wait_event = 'SyncRep'")) <= 1
    wait_until(lambda: web.ask("/health/primary").status == 200, "the standby to confirm again")

    primary.configure(synchronous_standby_names="ANY 2 (node1, node2)")
    await_state(web, "stopped", "1 of the 2 standbys")
    primary.configure(synchronous_commit="local")
    wait_until(lambda: web.ask("/health/primary").status == 200, "commits not to wait")

    primary.psql("ALTER ROLE watcher RESET ALL")
    primary.configure(default_transaction_read_only=True)
    await_state(web, "stopped", "default_transaction_read_only")
    primary.stop()
    await_state(web, "stopped", "node 0")


def test_no_primary(serve, cluster):
    web = serve([cluster.standby, cluster.standby], **BUILTIN | {"failover_method": "follow"})
    await_state(web, "stopped", "there is no primary")


def test_a_lone_node_that_is_a_standby(serve, cluster):
    await_state(serve([cluster.standby], **ONE), "stopped", "it is a standby")


def test_a_check_role_without_its_password(serve, cluster):
    cluster.primary.psql("CREATE ROLE forgetful LOGIN PASSWORD 'key' IN ROLE scram_users")
    cluster.catch_up()
    web = serve(**ONE, sr_check_user="forgetful", health_check_user="forgetful")
    writes = await_state(web, "unknown", '"forgetful"')
    assert "sr_check_password" in writes["next_step"] and not writes["healthy"]
