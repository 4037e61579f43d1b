"""A procedure is a series of decisions, such as one failover: `next_action` is asked until it says `Finish`.

Its steps are written as a generator, so that they read in the order in which they happen. Each `yield` hands out
one action, and continues with that action's result and with a context that has been brought up to date.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from greenpool.cluster.failover.actions import Action, Finish, Steps
from greenpool.cluster.model import timelines
from greenpool.cluster.model.cluster_state import ClusterState, Promotion
from greenpool.cluster.model.health import NodeHealth, node_name
from greenpool.config import Settings
from greenpool.errors import UserError


class CommandRun(Protocol):
    status: int | None  # None while it runs


@dataclass(slots=True)
class Observations:
    """What this member knows, beside the state that all members share."""

    settings: Settings
    health: Mapping[int, NodeHealth]
    last_position: int | None = None  # the primary's when it was last seen; None if we are not watching it
    leads: bool = True
    paused: bool = False  # a PAUSE holds all databases
    committing: bool = False  # a change of the state is being stored
    locked: bool = False  # some procedure holds LockPrimary
    command: CommandRun | None = None  # the last failover_command that was to promote a node
    result: Any = None  # of the procedure's last action, or the UserError with which that failed
    spared: frozenset[int] = frozenset()  # nodes whose hosts fence_command must not power off


class DecisionContext:
    """The arguments of the latest call of `next_action`. Any `yield` may change them."""

    state: ClusterState
    observed: Observations
    now: float

    @property
    def settings(self) -> Settings:
        return self.observed.settings

    @property
    def health(self) -> Mapping[int, NodeHealth]:
        return self.observed.health

    @property
    def asks_roles(self) -> bool:
        return timelines.asks_roles(self.settings)

    @property
    def failover(self) -> Promotion | None:
        """The one that is ours to finish. None also when an operator has settled it, or another member now leads."""
        pending = self.state.pending
        return pending if pending and not pending.planned and self.observed.leads else None

    def reachable(self) -> list[int]:
        """The attached nodes that are thought to answer."""
        return [node for node in sorted(self.state.attached) if self.health[node].reachable]

    def name(self, node: int) -> str:
        return node_name(self.settings, node)


class Procedure:
    def __init__(self, steps: Callable[..., Steps[Any]], *args: Any) -> None:
        self._context = DecisionContext()

        def from_first_call() -> Steps[Any]:  # the context is empty until then
            return (yield from steps(self._context, *args))

        self._steps = from_first_call()

    def observe(self, observations: Observations) -> None:
        """For the edit of a Commit, which may have waited for another."""
        self._context.observed = observations

    def next_action(self, state: ClusterState, observations: Observations, now: float) -> Action:
        """Raises UserError if the procedure gives up."""
        context, result = self._context, observations.result
        context.state, context.observed, context.now = state, observations, now
        try:
            return self._steps.throw(result) if isinstance(result, UserError) else self._steps.send(result)
        except StopIteration as end:
            return Finish("nothing is left to do", end.value)
