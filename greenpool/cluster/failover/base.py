"""What a failover method must say and do. methods.py lists those that exist."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from greenpool.cluster.failover.actions import Steps
from greenpool.cluster.failover.procedure import DecisionContext
from greenpool.cluster.model.cluster_state import ClusterState, Promotion
from greenpool.cluster.model.observation import Poll
from greenpool.cluster.model.timelines import KEEP_DATA, Mismatch, Objection, asks_roles
from greenpool.config import Settings
from greenpool.errors import UserError

NO_SWITCHOVER = "a switchover needs failover_method = builtin, or a failover_command that promotes"


class FailoverMethod(ABC):
    """The class answers questions about the method. An instance takes its steps within one procedure."""

    promotes = False  # greenpool chooses a standby and promotes it, so it records what that choice rests on
    repoints = False  # greenpool points the standbys at the primary
    external = False  # another manager decides the roles, and greenpool only finds them out
    detaches_false_primary = True  # even when the parameter of that name is off
    commands: tuple[str, ...] = ()  # the parameters whose shell commands it runs

    def __init__(self, context: DecisionContext, find: Callable[[DecisionContext], "FailoverMethod"]) -> None:
        self.context, self._find = context, find

    def current(self) -> "FailoverMethod":
        """A reload may have changed the method since the procedure began."""
        method = self._find(self.context)
        return self if type(method) is type(self) else method

    @classmethod
    def has_command(cls, settings: Settings, parameter: str) -> bool:
        return parameter in cls.commands and bool(getattr(settings, parameter))

    @classmethod
    def keeps_synchrony(cls, settings: Settings) -> bool:
        return cls.promotes and settings.synchronous_mode != "off" and asks_roles(settings)

    @classmethod
    def moves_slots(cls, settings: Settings) -> bool:
        return cls.promotes and settings.failover_slots and asks_roles(settings)

    @classmethod
    def remedy(cls, objection: Objection) -> str:
        if cls.external and objection.mismatch is not Mismatch.OTHER_DATABASE and objection.remedy != KEEP_DATA:
            return "Have the cluster's manager make it a standby of the present primary."
        return objection.remedy

    @classmethod
    def explain(cls, objection: Objection) -> str:
        return f"it {objection.reason}. {cls.remedy(objection)}"

    def runs(self, parameter: str) -> bool:
        return self.has_command(self.context.settings, parameter)

    @abstractmethod
    def replace_primary(self, pending: Promotion, inherited: bool) -> Steps[None]:
        """The primary has been detached. The failover is `inherited` if another leader or an earlier run began it."""

    def after_detach(self, node: int, before: ClusterState) -> Steps[None]:
        """For a node whose loss starts no failover."""
        yield from ()

    def after_attach(self, node: int, before: ClusterState) -> Steps[None]:
        yield from ()

    def after_new_primary(self, node: int, old: int | None) -> Steps[None]:
        yield from ()

    # The parts of a switchover, in order. Each may raise UserError, and the old primary then serves again.

    def check_switchover(self, new: int, poll: Poll) -> Steps[None]:
        yield from ()

    def prepare_switchover(self, old: int, new: int, deadline: float) -> Steps[None]:
        """Our own clients have left the old primary, and the new one has yet to replay the last of its WAL."""
        yield from ()

    def promote_in_switchover(self, plan: Promotion, new: int) -> Steps[None]:
        raise UserError(NO_SWITCHOVER)

    def undo_switchover(self, old: int) -> Steps[None]:
        yield from ()
