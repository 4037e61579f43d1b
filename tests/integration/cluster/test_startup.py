"""What a start makes of the saved states and of the servers, and what a reload does to the nodes."""

import json

import pytest

from greenpool.errors import UserError
from greenpool.lab.servers.instance import backend_parameters
from greenpool.lab.servers.postgres import PostgresServer, program
from tests.integration.cluster.helpers import CHECKS, call, lines, node, point, states, status
from tests.support import wait_until
from tests.support.observe import port_of, stopped


def restart(instance, *arguments):
    instance.stop()
    instance.arguments = list(arguments)
    instance.start()


def test_a_detached_node_stays_so_until_the_status_is_discarded(cluster, proxy):
    instance = proxy(worker_processes=1)
    saved, record = instance.directory / "pgpool_status", instance.directory / f"greenpool_cluster.{instance.port}.json"
    assert lines(saved) == ["up", "up"]
    call(instance, "detach", 1)
    assert lines(saved) == ["up", "down"]
    assert json.loads(record.read_text())["format"] == 1
    restart(instance)
    assert (states(instance), node(instance, 1)["note"]) == (["up", "down"], "an operator asked for it")
    restart(instance, "-D")
    assert states(instance) == lines(saved) == ["up", "up"]

    instance.stop()
    saved.write_text("up\ndown\n")
    record.write_text("{")
    instance.arguments = []
    instance.start()
    assert states(instance) == ["up", "down"]
    assert "cannot be used" in instance.log()
    assert "no other node is attached, so none can take over" in call(instance, "detach", 0)
    assert lines(saved) == ["up", "down"], "the last node to have served is the one to try"


def test_the_older_timeline_never_wins(make_cluster, proxy):
    cluster = make_cluster(2)
    old, _, new = cluster.servers
    new.promote()
    instance = proxy(cluster, **CHECKS)
    for _ in range(2):
        assert (status(instance)["primary"], states(instance)) == (2, ["down", "down", "up"])
        assert "is an old primary" in instance.log()
        restart(instance, "-D")
    with pytest.raises(UserError, match=r"old primary.*greenpool rejoin 0"):
        call(instance, "attach", 0)
    with pytest.raises(UserError, match=r"node 1 cannot be attached: it (streams from node 0|does not follow).*Point"):
        call(instance, "attach", 1)

    new.stop()
    restart(instance, "-D")
    assert status(instance)["primary"] is None
    assert "old primary" in status(instance)["problem"]
    assert old.psql("SELECT pg_is_in_recovery()") == "f"


def test_a_second_primary_on_the_same_timeline_and_its_standby_are_kept_out(make_cluster, proxy, stack):
    """A standby that was started without standby.signal."""
    cluster = make_cluster(2)
    true, false, standby = cluster.servers
    # PostgreSQL writes some WAL every 15 s. A standby that had received it could no longer follow the other primary.
    writers = true.psql("SELECT pid FROM pg_stat_activity WHERE backend_type IN ('background writer', 'walwriter')")
    stack.enter_context(stopped([int(pid) for pid in writers.split()]))
    cluster.catch_up()
    false.stop()
    (false.data / "standby.signal").unlink()
    false.start()
    instance = proxy([false, true, standby], **CHECKS)
    assert (status(instance)["primary"], states(instance)) == (1, ["down", "up", "up"])
    point(standby, false)
    wait_until(lambda: not node(instance, 2)["serving"])


def test_a_reload_adds_and_removes_nodes(cluster, proxy, connect):
    instance = proxy([cluster.primary], **CHECKS)
    client = connect(instance)
    with PostgresServer(name="stranger") as stranger:
        stranger.run(program("initdb"), "--no-sync", "-U", "postgres", stranger.data)
        stranger.start()
        everything = backend_parameters([*cluster.servers, stranger])
        instance.reload(**{**everything, "backend_weight0": 0})
        assert states(instance) == ["up", "down", "down"]
        call(instance, "attach", 1)
        wait_until(lambda: port_of(client) == cluster.standby.port)
        with pytest.raises(UserError, match="holds another database"):
            call(instance, "attach", 2)

        instance.reload(**{name: None for name in everything if name.endswith("1")})
        assert port_of(client) == cluster.primary.port
        assert [each["id"] for each in status(instance)["nodes"]] == [0, 2]
        assert lines(instance.directory / "pgpool_status") == ["up", "unused", "down"]
        instance.reload(**{name: None for name in everything if name.endswith("2")})
    assert (status(instance)["primary"], states(instance)) == (0, ["up"])
