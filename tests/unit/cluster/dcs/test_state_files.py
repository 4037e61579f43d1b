import struct
from types import SimpleNamespace

import pytest

from greenpool.cluster.dcs import state_files
from greenpool.cluster.dcs.state_files import parse_status
from greenpool.cluster.model.cluster_state import Basis, Cause, ClusterState, Detachment, Promotion
from greenpool.config import ConfigError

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


def test_the_record_of_format_1_is_read_and_written():
    absent = {0: Detachment(Cause.FAILED, "it does not answer")}
    state = ClusterState(
        7, None, Basis.ASKED, frozenset({1, 2}), absent, frozenset({0}), "7", 3, Promotion(0, 1, False, True)
    )
    assert ClusterState.from_json({**FORMAT_1, "a later key": 1}) == state
    written = state.to_json()
    assert [written["pending"].pop(later) for later in ("lossless", "proven")] == [False, False]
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
    settings = SimpleNamespace(work_dir=tmp_path, port=9999, backends=backends, use_watchdog=False)
    saved, write, moments = state_files.StateFiles(settings), state_files.write_atomically, []
    saved.save(ClusterState(attached=frozenset({0, 1})), settings)

    def write_and_look(path, text):
        write(path, text)
        moments.append(saved.read_cluster_state(settings).attached & saved.read_down())

    monkeypatch.setattr(state_files, "write_atomically", write_and_look)
    for attached in ({0}, {0, 1}, {1, 2}):
        saved.save(ClusterState(attached=frozenset(attached)), settings)
    assert len(moments) >= 6 and not any(moments)
    assert saved.read_down() == {0}


@pytest.mark.parametrize(("then", "now", "kept"), [(False, False, True), (True, True, True), (True, False, False)])
def test_a_former_member_does_not_count_on_the_synchronous_standby_that_it_last_heard_of(tmp_path, then, now, kept):
    backends = {number: SimpleNamespace(host="db", port=number) for number in range(2)}
    settings = SimpleNamespace(work_dir=tmp_path, port=9999, backends=backends, use_watchdog=then)
    state = ClusterState(primary=0, attached=frozenset({0, 1}), managed=True).proven({1: "db1"}, True)
    state_files.StateFiles(settings).save(state, settings)
    settings.use_watchdog = now
    assert state_files.StateFiles(settings).read_cluster_state(settings) == (state if kept else state.unproven())
