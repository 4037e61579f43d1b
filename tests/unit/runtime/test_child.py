from types import SimpleNamespace

from greenpool.ipc import plain
from greenpool.runtime.child import Child


def test_a_child_names_the_records_that_the_supervisor_does_not_have(monkeypatch):
    sent = []
    bus = SimpleNamespace(cast=lambda *message: sent.append(message[-1]))
    child = Child(None, None, bus, 0, [], [], [], discard_status=False, debug=False)
    child.ready()
    monkeypatch.setitem(plain.FIELDS, "late", ["a", "b"])
    child.ready()
    assert sent == [{}, {"late": ["a", "b"]}]
