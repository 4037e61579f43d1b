"""What one proxy has found out about each node for itself. Other members may find otherwise."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from greenpool.cluster.model import timelines
from greenpool.cluster.model.cluster_state import Basis, ClusterState
from greenpool.cluster.model.lag import Lag
from greenpool.cluster.model.observation import Observation, Poll, Sender
from greenpool.config import Settings
from greenpool.ipc.reports import HealthReport


@dataclass(slots=True)
class NodeHealth:
    address: str | None = None
    generation: int = 0
    reachable: bool = True
    silence: str = ""  # why it is not
    reported: bool = False  # we have told the other members that it is down
    answers: bool | None = None  # None until it has been tried
    seen: Observation | None = None
    compared: bool = False  # with the present primary
    objection: timelines.Objection | None = None
    lag: Lag = field(default_factory=Lag)
    excess: str = ""  # why its lag keeps reads away
    sender: Sender = field(default_factory=Sender)
    report: HealthReport | None = None  # None until a periodic check has been due
    changed: float = 0.0  # when its status or role last changed, by the wall clock

    def note_answer(self, node: int, poll: Poll, state: ClusterState, settings: Settings) -> None:
        self.seen, self.answers, self.compared = poll.seen[node], True, True
        if state.primary is None and self.objection and self.seen.in_recovery:
            return  # with no primary to compare it with, a standby that followed another server is not cleared
        self.objection = timelines.objection_to(node, state, poll) if timelines.asks_roles(settings) else None


def note_new_state(health: Mapping[int, NodeHealth], old: ClusterState, new: ClusterState) -> bool:
    """Forget the findings that the new state makes stale. Returns whether it has another primary or history."""
    for node in new.attached - old.attached:
        health[node].reachable, health[node].compared = True, False
    same = (new.primary, new.system_id, new.timeline) == (old.primary, old.system_id, old.timeline)
    if new.primary is None or same:
        return False
    for each in health.values():
        each.compared, each.objection, each.sender = False, None, Sender()
    return True


def serving_primary(settings: Settings, state: ClusterState, health: Mapping[int, NodeHealth]) -> int | None:
    """Where writes go. They stop as soon as we see that the primary is not one, before the state says so."""
    if state.primary is None or not timelines.asks_roles(settings) or state.basis is not Basis.ASKED:
        return state.primary
    found = health[state.primary]
    return (
        None if found.compared and found.seen and not timelines.is_current_primary(found.seen, state) else state.primary
    )


def node_name(settings: Settings, node: int) -> str:
    backend = settings.backends.get(node)
    return f"node {node} ({backend.host}:{backend.port})" if backend else f"node {node}"
