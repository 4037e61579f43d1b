"""What a start makes of the saved states and of the servers, and what a reload does to the nodes."""

import json
import struct
from types import SimpleNamespace

import pytest

from greenpool.cluster.dcs import state_files
from greenpool.cluster.dcs.state_files import parse_status
from greenpool.cluster.model.cluster_state import Absence, Basis, Cause, ClusterState, Promotion
from greenpool.config import ConfigError
from greenpool.errors import UserError
from greenpool.lab.servers.instance import backend_parameters
from greenpool.lab.servers.postgres import Server, program
from tests.cluster.helpers import CHECKS, call, lines, node, point, states, status
from tests.support import wait_until
from tests.support.observe import port_of

# As the first release wrote it. Every later one must read it.
FORMAT_1 = {
    "format": 1,
    "epoch": 7,
    "primary": None,
    "basis": "asked",
    "attached": [1, 2],
    "absent": {"0": {"cause": "failed", "reason": "it does not answer"}},
    "fenced": [0],
    "system_id": "7",
    "timeline": 3,
    "pending": {"old": 0, "candidate": 1, "planned": False, "started": True},
    "held": False,
    "synchronous": [],
    "confirmations": 0,
}


def restart(instance, *arguments):
    instance.stop()
    instance.arguments = list(arguments)
    instance.start()


def test_the_record_of_format_1_is_read_and_written():
    absent = {0: Absence(Cause.FAILED, "it does not answer")}
    record = ClusterState(
        7, None, Basis.ASKED, frozenset({1, 2}), absent, frozenset({0}), "7", 3, Promotion(0, 1, False, True)
    )
    assert ClusterState.from_json({**FORMAT_1, "a later key": 1}) == record
    written = record.to_json()
    assert written["pending"].pop("lossless") is False
    assert {key: written[key] for key in FORMAT_1} == FORMAT_1
    with pytest.raises(ValueError, match="format 2"):
        ClusterState.from_json({**FORMAT_1, "format": 2})


@pytest.mark.parametrize(
    ("data", "down"),
    [(b"up\ndown\nunused\nDown\n", {1, 3}), (b"UP\r\ndown\r\n", {1}), (b"", set()), (struct.pack("=3I", 2, 3, 1), {1})],
)
def test_pgpool_status_is_read_in_all_its_forms(data, down, tmp_path):
    assert parse_status(data, tmp_path) == down


def test_a_bad_line_in_pgpool_status_is_named(tmp_path):
    with pytest.raises(ConfigError, match=':2: "sideways"'):
        parse_status(b"up\nsideways\n", tmp_path)


def test_a_power_cut_between_the_two_files_never_looks_like_an_operators_edit(tmp_path, monkeypatch):
    backends = {number: SimpleNamespace(host="db", port=number) for number in range(3)}
    settings = SimpleNamespace(work_dir=tmp_path, port=9999, backends=backends)
    saved, write, moments = state_files.Store(settings), state_files.write_atomically, []
    saved.save(ClusterState(attached=frozenset({0, 1})), settings)

    def write_and_look(path, text):
        write(path, text)
        moments.append(saved.read_record(settings).attached & saved.read_down())

    monkeypatch.setattr(state_files, "write_atomically", write_and_look)
    for attached in ({0}, {0, 1}, {1, 2}):
        saved.save(ClusterState(attached=frozenset(attached)), settings)
    assert len(moments) >= 6 and not any(moments)
    assert saved.read_down() == {0}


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


def test_a_second_primary_on_the_same_timeline_and_its_standby_are_kept_out(make_cluster, proxy):
    """A standby that was started without standby.signal."""
    cluster = make_cluster(2)
    true, false, standby = cluster.servers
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
    with Server(name="stranger") as stranger:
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
