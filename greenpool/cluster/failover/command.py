"""failover_method = command: the operator's shell commands promote and repoint, as in Pgpool-II."""

from dataclasses import replace

from greenpool.cluster.failover import advice, primary
from greenpool.cluster.failover.actions import (
    AwaitCommand,
    ForgetCommand,
    KillCommand,
    ReportNoPrimary,
    RunCommand,
    StartProcedure,
    Steps,
    Wait,
)
from greenpool.cluster.failover.base import FailoverMethod
from greenpool.cluster.failover.procedure import DecisionContext
from greenpool.cluster.model.cluster_state import ClusterState, Promotion
from greenpool.errors import UserError

_PREDECESSOR_GRACE = 5.0  # the command of a leader that has gone may yet promote a node
_COMMAND_GRACE = 10.0  # for failover_command to end, before follow_primary_command runs


class CommandMethod(FailoverMethod):
    detaches_false_primary = False
    commands = ("failover_command", "failback_command", "follow_primary_command", "fence_command")

    def replace_primary(self, pending: Promotion, inherited: bool) -> Steps[None]:
        context = self.context
        if inherited and (yield from primary.search(self, pending, _PREDECESSOR_GRACE)):
            return
        yield ForgetCommand("it was for an earlier failover")
        if self.runs("failover_command"):
            while context.failover and not (yield from self._may_run(pending)):
                yield Wait("failover_command may not run yet", 0.2)
            if not context.failover:
                return
            yield replace(primary.command_for(context, "failover_command", pending), promotes=True)
        else:
            ways = advice.stuck_failover(type(self), context.state, pending)
            yield ReportNoPrimary(f"no failover_command is set, so nothing is promoted. {ways}")
        yield from primary.await_new_primary(self, pending)

    def _may_run(self, pending: Promotion) -> Steps[bool]:
        if not primary.is_held_by_pause(self.context, self.context.state, pending):
            return (yield from primary.fence(self.context, pending))
        yield ReportNoPrimary(primary.PAUSED)
        yield from primary.take_old_primary_back(self, pending)
        return False

    def after_detach(self, node: int, before: ClusterState) -> Steps[None]:
        if self.runs("failover_command"):
            old = before.pending.old if before.pending else before.primary
            yield RunCommand(
                "the node is detached", node, "failover_command", self.context.state.main, before.main, old
            )

    def after_attach(self, node: int, before: ClusterState) -> Steps[None]:
        if self.runs("failback_command"):
            main = self.context.state.main
            yield RunCommand("the node is attached", node, "failback_command", main, before.main, before.primary)

    def after_new_primary(self, node: int, old: int | None) -> Steps[None]:
        if self.runs("follow_primary_command"):
            yield StartProcedure("the other nodes must follow the new primary", _follow_primary, (node, old))

    def promote_in_switchover(self, plan: Promotion, new: int) -> Steps[None]:
        context = self.context
        yield replace(primary.command_for(context, "failover_command", plan), promotes=True)
        if (yield from primary.search(self, plan, context.settings.switchover_timeout, while_command_works=True)):
            return
        command = context.observed.command
        failed = command is not None and (command.status or 0) > 0
        yield KillCommand("it has promoted nothing in time")
        if not (yield from primary.search(self, plan, primary.SWITCHOVER_GRACE)):
            if not failed:  # the promotion may yet happen, and must not win over the writes that are to come
                yield primary.drop_candidate(new)
            raise UserError(f"failover_command did not promote node {new}")


def _follow_primary(context: DecisionContext, new: int, old: int | None) -> Steps[None]:
    yield AwaitCommand("failover_command may still be at work on the new primary", _COMMAND_GRACE)
    for node in sorted(context.health):
        if context.state.primary == new and node not in context.state.attached and context.observed.leads:
            yield RunCommand("the primary has changed", node, "follow_primary_command", new, old, old, wait=True)
