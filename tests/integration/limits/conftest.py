from pathlib import Path

import pytest

from tests.support.observe import memory_kb, worker_of


class Scene:
    """One worker, a client that is about to go too far, and a neighbour."""

    def __init__(self, instance, connect):
        self.instance = instance
        self.client, self.neighbour = connect(instance), connect(instance)
        self.neighbour.query("SELECT length('warm')")
        self._worker = worker_of(instance, self.client)
        Path(f"/proc/{self._worker}/clear_refs").write_text("5")  # forget the peak of earlier tests
        self._peak = memory_kb(self._worker, "VmHWM")

    def check(self, megabytes):
        """The worker still serves, and has never held more than this beyond what it did."""
        assert self.neighbour.value("SELECT 1") == "1"
        assert memory_kb(self._worker, "VmHWM") - self._peak < megabytes * 1024


@pytest.fixture
def scene(shared_proxy, connect):
    instance = shared_proxy(pool_mode="transaction", worker_processes=1, backend_weight0=0, read_your_writes="all")
    return Scene(instance, connect)
