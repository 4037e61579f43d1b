import json

import gevent
import pytest

from greenpool.cluster.event_file import EventFile
from greenpool.cluster.events import KEPT, LONGEST_TEXT, Events


def run(path, act=lambda clusters: None):
    """One life of the control process."""
    clusters = {"default": Events(), "db1:5432": Events()}
    file = EventFile(path, lambda: clusters)
    file.start()
    act(clusters)
    file.stop()
    return {name: events.recent() for name, events in clusters.items()}


def test_each_clusters_events_come_back_and_the_file_is_bounded(tmp_path):
    def flood(clusters):
        for number in range(3 * KEPT):
            for events in clusters.values():
                events.record(f"é{number}" + "\0" * 2 * LONGEST_TEXT, kind="new primary")

    path = tmp_path / "events.json"
    first = run(path, flood)
    assert run(path) == first
    assert [len(events) for events in first.values()] == [KEPT, KEPT]
    assert path.stat().st_size < 2**22  # what read_state reads


def test_a_file_of_format_1_is_read_whatever_keys_it_has_gained(tmp_path):
    event = {"time": 1700000000.5, "level": "warning", "text": "node 1 is detached"}
    (path := tmp_path / "events.json").write_text(json.dumps({"format": 1, "new": 0, "events": [event | {"new": 0}]}))
    assert run(path)["default"] == [event]


@pytest.mark.parametrize(
    "content",
    [
        *(b"", b"\xff", b"[]", b"[" * 100_000, b'{"format": 2, "events": []}', b'{"format": 1, "events": [1]}'),
        *(b'{"format": 1, "events": [{"time": %s, "level": "", "text": ""}]}' % time for time in (b"NaN", b'"1"')),
    ],
    ids=range(8),
)
def test_a_damaged_file_is_named_and_replaced(tmp_path, caplog, content):
    (path := tmp_path / "events.json").write_bytes(content)
    assert len(run(path, lambda clusters: clusters["default"].record("new"))["default"]) == 1
    assert f"{path} cannot be used" in caplog.text
    assert [event["text"] for event in run(path)["default"]] == ["new"]


def test_a_folder_that_cannot_be_written_costs_only_a_warning(tmp_path, caplog):
    assert run(tmp_path / "gone" / "events.json", lambda clusters: clusters["default"].record("new"))["default"]
    assert "could not write" in caplog.text


def test_failed_logins_cannot_push_other_events_off_the_list():
    events = Events()
    events.record("the primary changed")
    for number in range(3 * KEPT):
        events.failed_login("a database", f"10.0.0.{number // 3}")
    first, *rest = events.recent()
    assert (first["text"], [event["count"] for event in rest]) == ("the primary changed", [3] * 10)


def test_events_are_saved_once_the_folder_can_be_written_again(tmp_path, caplog, monkeypatch):
    def mend(clusters):
        clusters["default"].record("new")
        while "could not write" not in caplog.text:
            gevent.sleep(0.001)
        path.parent.mkdir(0o700)

    monkeypatch.setattr("greenpool.cluster.event_file._PERIOD", 0.001)
    run(path := tmp_path / "later" / "events.json", mend)
    assert [event["text"] for event in run(path)["default"]] == ["new"]
