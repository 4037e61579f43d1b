"""Everything that a procedure can ask for. cluster/executor.py carries these out, and so does the simulation.

An action's docstring names its result, if it has one. An action that fails raises UserError in the procedure.
Deadlines are on the clock that `next_action` is given.
"""

import logging
from collections.abc import Callable, Collection, Generator, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from greenpool.cluster.model.cluster_state import ClusterState


@dataclass(frozen=True)
class Action:
    reason: str


T = TypeVar("T")
Steps = Generator[Action, Any, T]  # yields actions, is sent their results, and returns a T


@dataclass(frozen=True)
class Finish(Action):
    """The procedure is over."""

    result: Any = None


@dataclass(frozen=True)
class StartProcedure(Action):
    """Run `steps(context, *args)` in the background, as a procedure of its own."""

    steps: Callable[..., Steps[Any]]
    args: tuple[Any, ...] = ()


class LockPrimary(Action):
    """Wait until no other procedure may change the primary, and no commit is under way. It holds until `Finish`."""


@dataclass(frozen=True)
class Wait(Action):
    seconds: float


# The cluster's state, and what the operator is told


@dataclass(frozen=True)
class Commit(Action):
    """Apply `edit` to the newest state, and store that on every member. The result is the state that it was given."""

    edit: Callable[[ClusterState], ClusterState]
    fence: bool = False  # wait until every other member has it, or has lost its serving lease
    always: bool = False  # store it under a new epoch even if the edit changes nothing

    @classmethod
    def unless_changed(cls, reason: str, old: ClusterState, new: ClusterState) -> "Commit":
        """Replace the state that a decision was made on, and no later one."""
        return cls(reason, lambda state: new if state is old else state)


@dataclass(frozen=True)
class WatchPrimary(Action):
    """Count this as our first sight of a new primary's WAL position, unless we have one."""

    position: int | None


@dataclass(frozen=True)
class Log(Action):
    """The reason is the line. A warning with a `topic` is logged once, until its words change or it is cleared."""

    level: int = logging.INFO
    hint: str = ""
    topic: Hashable = None


@dataclass(frozen=True)
class ClearWarning(Action):
    topic: Hashable
    announce: bool = False  # log the reason, if there was such a warning


class ReportNoPrimary(Action):
    """The reason goes to the log, to `greenpool status`, and to clients that give up waiting."""


# Questions


@dataclass(frozen=True)
class PollNodes(Action):
    """The result is a Poll of `nodes`, and of those `others` that answer quickly."""

    nodes: Collection[int]
    others: Collection[int] = ()


@dataclass(frozen=True)
class ScheduleCheck(Action):
    """Run the replication check again after that long."""

    seconds: float


@dataclass(frozen=True)
class NodeAction(Action):
    node: int


class ReadWalEnd(NodeAction):
    """The result is a primary's WalEnd."""


class ReadSynchrony(NodeAction):
    """The result is a Synchrony."""


class ReadSlots(NodeAction):
    """The result is the node's Slots."""


class SendWal(NodeAction):
    """Have a primary send the WAL that it has not yet flushed."""


class RequirePrivileges(NodeAction):
    """Fails unless our role may promote the node."""


class RequireAlterSystem(NodeAction):
    """Fails if the node forbids ALTER SYSTEM."""


class WarnOfAlterSystem(NodeAction):
    """Now and then, in the background, log whether the node forbids ALTER SYSTEM."""


@dataclass(frozen=True)
class AwaitReplay(NodeAction):
    """The result is how many bytes the standby has yet to replay up to `position`: 0, unless the deadline passed."""

    position: int
    deadline: float


@dataclass(frozen=True)
class AwaitTransactions(Action):
    """The result is how many clients of all members are in a transaction: 0, unless the deadline passed."""

    deadline: float


class SealListeners(NodeAction):
    """Have all members note what their listeners have heard, as far as this standby has replayed it."""


class ResumeListeners(NodeAction):
    """Have all members listen on this node."""


# Changes to the servers


class Promote(NodeAction):
    """Ask for the promotion, and wait a few seconds. The result is whether the node is out of recovery."""


class SettlePrimary(NodeAction):
    """In the background, have a new primary write a checkpoint, and hurry its standbys to the new timeline."""


@dataclass(frozen=True)
class Repoint(NodeAction):
    """Make the standbys stream from the node. A failure is only logged."""

    standbys: Collection[int]
    wait: bool = True


@dataclass(frozen=True)
class GatherStandbys(NodeAction):
    """Repoint them at a node that is about to be promoted, and give it a moment to get level with them.

    The result is the set of those that have left the old primary, and hold no more than that node.
    """

    standbys: Collection[int]


@dataclass(frozen=True)
class SetReadOnly(NodeAction):
    """Stop the writes of clients that reach a primary directly, and let those in progress end."""

    deadline: float


@dataclass(frozen=True)
class SetSynchronous(NodeAction):
    """Change synchronous_standby_names; "" removes ours. Fails unless the node's files still say `expected`.

    No change that was asked for earlier, by any member, takes effect after this one.
    """

    expected: str
    setting: str


@dataclass(frozen=True)
class NameStandby(NodeAction):
    """Put that application_name in its primary_conninfo."""

    name: str


class ResetReadOnly(NodeAction):
    """Undo SetReadOnly. An operator's own setting is left alone."""


# Replication slots


@dataclass(frozen=True)
class CreateSlot(NodeAction):
    """A physical one, unless it exists. This and DropSlot do nothing if the node's role is not the one expected."""

    name: str
    on_standby: bool
    reserve: bool  # it keeps WAL from now on, and not only from its first use


@dataclass(frozen=True)
class DropSlot(NodeAction):
    """Unless it is in use."""

    name: str
    on_standby: bool


@dataclass(frozen=True)
class AdvanceSlot(NodeAction):
    """Move a standby's physical slot forward, no further than that standby has replayed."""

    name: str
    position: int


@dataclass(frozen=True)
class StartSlotSync(NodeAction):
    """Have a standby stream through that slot, and synchronize the primary's failover slots."""

    slot: str


@dataclass(frozen=True)
class StopSlotSync(NodeAction):
    """Undo StartSlotSync."""

    slot: str


class HurrySlotSync(NodeAction):
    """Wake the standby's worker, which sleeps for up to 30 s."""


@dataclass(frozen=True)
class AwaitStandbySlots(NodeAction):
    """Set synchronized_standby_slots; "" removes ours."""

    setting: str


class EndConsumers(NodeAction):
    """Disconnect those that read a replaced primary through a slot which has moved, so that they look for it."""


# The operator's shell commands


@dataclass(frozen=True)
class RunCommand(NodeAction):
    """Run the command in that parameter. With `wait`, the result is its exit status."""

    parameter: str
    new: int | None  # this and the next two are for its % escapes
    old_main: int | None
    old_primary: int | None
    wait: bool = False
    promotes: bool = False  # it becomes `Observations.command`


@dataclass(frozen=True)
class AwaitCommand(Action):
    """This and the next two are for the command that is to promote a node."""

    seconds: float | None


class KillCommand(Action):
    pass


class ForgetCommand(Action):
    pass
