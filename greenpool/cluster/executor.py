"""Carries out the actions that failover/ decides on. All SQL, shell commands and waiting of a failover start here."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, cast

import gevent
import gevent.lock

from greenpool.auth.node_login import NodeLogin
from greenpool.cluster.context import ClusterContext
from greenpool.cluster.failover import actions
from greenpool.cluster.failover.actions import Action, Steps, T
from greenpool.cluster.failover.procedure import Observations, Procedure
from greenpool.cluster.model.cluster_state import ClusterState
from greenpool.cluster.nodes import listeners, queries, slot_admin, synchrony
from greenpool.cluster.nodes.connections import NodeLinks
from greenpool.cluster.nodes.node_admin import NodeAdmin, wait_for
from greenpool.cluster.nodes.scripts import ShellCommand
from greenpool.config.escapes import escapes
from greenpool.errors import UserError

log = logging.getLogger(__name__)


class Executor:
    def __init__(self, cluster: ClusterContext, links: NodeLinks) -> None:
        self.cluster, self.links, self.admin = cluster, links, NodeAdmin(cluster, links)
        self._primary_lock = gevent.lock.Semaphore()
        self._command: ShellCommand | None = None  # the last failover_command that was to promote a node

    @property
    def command_running(self) -> bool:
        return self._command is not None and self._command.status is None

    def start(self, steps: Callable[..., Steps[Any]], *args: Any) -> None:
        self.cluster.spawn(self.run, steps, *args)

    def run(self, steps: Callable[..., Steps[T]], *args: Any) -> T:
        """Take a procedure to its end. Raises UserError if it gives up."""
        procedure, result = Procedure(steps, *args), None
        with ExitStack() as held:
            while True:
                action = procedure.next_action(self.cluster.state, self._observations(result), time.monotonic())
                if isinstance(action, actions.Finish):
                    return cast(T, action.result)
                log.debug("%s: %s", type(action).__name__, action.reason)
                try:
                    result = self._execute(action, procedure, held)
                except UserError as error:
                    result = error

    def _observations(self, result: Any) -> Observations:
        cluster = self.cluster
        return Observations(
            cluster.settings,
            cluster.nodes,
            cluster.last_position,
            leads=cluster.dcs.leads,
            paused=cluster.paused,
            committing=cluster.changing,
            locked=bool(self._primary_lock.locked()),
            command=self._command,
            result=result,
            spared=cluster.dcs.spared_nodes(),
        )

    def _edit(
        self, procedure: Procedure, edit: Callable[[ClusterState], ClusterState], state: ClusterState
    ) -> ClusterState:
        procedure.observe(self._observations(None))
        return edit(state)

    def _execute(self, action: Action, procedure: Procedure, held: ExitStack) -> Any:
        cluster, links, admin = self.cluster, self.links, self.admin
        match action:
            case actions.StartProcedure(_, steps, args):
                self.start(steps, *args)
            case actions.LockPrimary():
                held.enter_context(self._primary_lock)
                cluster.await_change()
            case actions.Wait(_, seconds):
                gevent.sleep(seconds)
            case actions.Commit(_, edit, fence, always):
                return cluster.change(partial(self._edit, procedure, edit), fence, always)
            case actions.WatchPrimary(_, position):
                cluster.last_position = cluster.last_position or position
            case actions.Log(text, level, hint, None):
                cluster.events.tell(text, level, hint)
            case actions.Log(text, _, hint, topic):
                cluster.events.warn(topic, text, hint)
            case actions.ClearWarning(text, topic, announce):
                cluster.events.clear(topic, text if announce else "")
            case actions.ReportNoPrimary(problem):
                cluster.report_no_primary(problem)
            case actions.PollNodes(_, nodes, others):
                return queries.observe_all(links, nodes, others)
            case actions.ScheduleCheck(_, seconds):
                gevent.spawn_later(seconds, cluster.check_due.set)
            case actions.ReadWalEnd(_, node):
                return queries.wal_end(links[node])
            case actions.ReadSynchrony(_, node):
                return synchrony.read(admin.links[node])
            case actions.SetSynchronous(_, node, expected, setting):
                synchrony.change(cluster, node, expected, setting)
            case actions.NameStandby(_, node, name):
                admin.name_standby(node, name)
            case actions.SendWal(_, node):
                queries.send_wal(links[node])
            case actions.RequirePrivileges(_, node):
                admin.require_privileges(node)
            case actions.RequireAlterSystem(_, node):
                admin.require_alter_system(node)
            case actions.WarnOfAlterSystem(_, node):
                admin.warn_of_alter_system(node)
            case actions.AwaitReplay(_, node, position, deadline):
                return _count_down(lambda: max(position - queries.replayed(links[node])[0], 0), deadline)
            case actions.AwaitTransactions(_, deadline):
                return _count_down(lambda: sum(cluster.peers.ask_all("open_transactions")), deadline)
            case actions.SealListeners(_, node):
                listeners.seal(cluster, node, links[node])
            case actions.ResumeListeners(_, node):
                listeners.resume(cluster, node)
            case actions.Promote(_, node):
                return admin.promote(node)
            case actions.SettlePrimary(_, node):
                cluster.spawn(admin.settle_in, node)
            case actions.Repoint(_, node, standbys, wait):
                tasks = [cluster.spawn(admin.repoint, standby, node) for standby in standbys]
                if wait:
                    gevent.joinall(tasks)
            case actions.GatherStandbys(_, node, standbys):
                return admin.gather_standbys(node, standbys)
            case actions.SetReadOnly(_, node, deadline):
                admin.set_read_only(node, deadline)
            case actions.ResetReadOnly(_, node):
                admin.reset_read_only(node)
            case actions.RunCommand(_, node, parameter, new, old_main, old_primary, wait, promotes):
                command = ShellCommand(cluster, parameter, escapes(cluster.settings, node, new, old_main, old_primary))
                if promotes:
                    self._command = command
                return command.wait() if wait else None
            case actions.AwaitCommand(_, limit):
                return self._command and self._command.wait(limit)
            case actions.KillCommand():
                if self._command:
                    self._command.kill()
            case actions.ForgetCommand():
                self._command = None
            case _:
                return self._execute_on_slots(action)
        return None

    def _execute_on_slots(self, action: Action) -> Any:
        links = self.admin.links
        match action:
            case actions.ReadSlots(_, node):
                return slot_admin.read(self.links[node])
            case actions.CreateSlot(_, node, name, on_standby, reserve):
                slot_admin.create(links[node], name, on_standby, reserve)
            case actions.DropSlot(_, node, name, on_standby):
                slot_admin.drop(links[node], name, on_standby)
            case actions.AdvanceSlot(_, node, name, position):
                slot_admin.advance(links[node], name, position)
            case actions.StartSlotSync(_, node, slot):
                database = NodeLogin.for_changes(self.cluster.settings, node).database
                if slot_admin.start_sync(self.admin, node, slot, database):
                    self.cluster.events.tell(f"node {node} is set up to synchronize the primary's logical slots")
            case actions.StopSlotSync(_, node, slot):
                slot_admin.stop_sync(links[node], slot)
            case actions.HurrySlotSync(_, node):
                slot_admin.reload(links[node])
            case actions.AwaitStandbySlots(_, node, setting):
                slot_admin.set_awaited(links[node], setting)
            case actions.EndConsumers(_, node):
                slot_admin.end_consumers(links[node])
            case _:
                raise NotImplementedError(type(action).__name__)
        return None


def _count_down(remaining: Callable[[], int], deadline: float) -> int:
    return 0 if wait_for(lambda: not remaining(), deadline) else remaining()
