"""The leader's standing work on the servers, which no operator asks for. Each kind has a loop of its own."""

from collections.abc import Callable

import gevent.event

from greenpool.cluster.executor import Executor
from greenpool.cluster.failover.actions import Steps
from greenpool.cluster.failover.keeper import PERIOD, SynchronousKeeper
from greenpool.cluster.failover.procedure import DecisionContext
from greenpool.cluster.failover.slot_keeper import SlotKeeper
from greenpool.cluster.tasks import guarded


def start_upkeep(executor: Executor) -> None:
    cluster, keeper, slots = executor.cluster, SynchronousKeeper(), SlotKeeper()
    cluster.extras["slots_at_risk"] = lambda: [
        {"node": node, "slot": name, "reason": reason}
        for node, risks in slots.risks.items()
        for name, reason in risks.items()
    ]
    cluster.extras["synchronous_problem"] = lambda: keeper.problem
    cluster.spawn(_Loop(executor, keeper.turn).run)
    cluster.spawn(_Loop(executor, slots.turn).run)


class _Loop:
    def __init__(self, executor: Executor, turn: Callable[[DecisionContext], Steps[float]]) -> None:
        """`turn` returns the pause before the next one."""
        self._executor, self._steps = executor, turn
        self._due = gevent.event.Event()
        self._pause = PERIOD
        self._attached = executor.cluster.state.attached
        executor.cluster.on_adopt.append(self._note_state)

    def run(self) -> None:
        while True:
            self._due.clear()
            self._pause = PERIOD
            guarded(self._turn)
            self._executor.admin.links.close_idle()
            self._due.wait(self._pause)

    def _turn(self) -> None:
        self._pause = self._executor.run(self._steps)

    def _note_state(self) -> None:
        """Commits may be waiting for a node that has just been detached."""
        before, self._attached = self._attached, self._executor.cluster.state.attached
        if before != self._attached:
            self._due.set()
