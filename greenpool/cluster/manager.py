"""Puts the parts together: start-up, reload, and the requests that come from operators and from other members."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gevent

from greenpool.cluster.context import ClusterContext
from greenpool.cluster.executor import Executor
from greenpool.cluster.failover import startup
from greenpool.cluster.failover.command import CommandMethod
from greenpool.cluster.failover.detach import node_failed
from greenpool.cluster.failover.reconciler import Reconciler, take_over
from greenpool.cluster.model import safety
from greenpool.cluster.model.cluster_state import Basis, ClusterState
from greenpool.cluster.model.health import NodeHealth
from greenpool.cluster.model.observation import Poll, Silent
from greenpool.cluster.monitor.freshness import Freshness
from greenpool.cluster.monitor.health import HealthChecker
from greenpool.cluster.monitor.invalidation import Invalidation
from greenpool.cluster.monitor.replication_check import ReplicationCheck
from greenpool.cluster.monitor.settings_watch import SettingsWatch
from greenpool.cluster.nodes import listeners, queries
from greenpool.cluster.nodes.connections import IDLE_SECONDS, NodeLinks
from greenpool.cluster.nodes.node_admin import wait_for
from greenpool.cluster.operations.attach import AttachNode, DetachNode
from greenpool.cluster.operations.auto_rejoin import AutoRejoin
from greenpool.cluster.operations.promote import AcceptPrimary, PromoteNode
from greenpool.cluster.operations.upkeep import start_upkeep
from greenpool.cluster.peers.base import Json
from greenpool.config import Config
from greenpool.config.fencing import is_fenced_pair
from greenpool.errors import UserError
from greenpool.ipc.bus import SUPERVISOR, BusError
from greenpool.ipc.reports import HealthReport
from greenpool.log import rotate

log = logging.getLogger(__name__)

OPERATIONS = ("attach", "detach", "promote", "switchover", "recover", "accept_primary", "preview")
_LOOKUP_PATIENCE = 2.0


class Manager:
    """The DCS's listener."""

    def __init__(self, cluster: ClusterContext) -> None:
        self.cluster = cluster
        self.links = NodeLinks(cluster)
        self._executor = Executor(cluster, self.links)
        self._replication_check = ReplicationCheck(cluster, self.links, self.suspect)
        self._reconciler = Reconciler()
        self._checkers = {node: HealthChecker(cluster, node, self._replication_check.take) for node in cluster.nodes}
        self._auto_rejoin = AutoRejoin(self._executor)
        self.invalidation = Invalidation(cluster, self.links)
        self._login_hold: gevent.Greenlet[..., None] | None = None
        parts = self._executor, self._replication_check.take
        attach, detach, promote, accept = (
            AttachNode(*parts),
            DetachNode(*parts),
            PromoteNode(*parts),
            AcceptPrimary(*parts),
        )
        self._previews = {each.name: each.preview for each in (attach, detach, promote, accept)}
        requests: dict[str, Callable[..., Json]] = {
            "attach": attach.run,
            "detach": detach.run,
            "promote": promote.run,
            "switchover": promote.switchover,
            "recover": attach.recover,
            "accept_primary": accept.run,
            "preview": self._preview,
            "open_transactions": lambda: sum(cluster.bus.gather("open_transactions")),
            "hold_logins": self._hold_logins,
            "remaining_clients": self._remaining_clients,
            "reload": lambda: list(cluster.bus.call(SUPERVISOR, "reload", timeout=60) or ()),
            "stop": self._stop_soon,
            "rotate": rotate,
        }
        for name, handler in requests.items():
            cluster.peers.handle(name, handler)
        listeners.answer_requests(cluster)

    def start(self, first: bool, discard_status: bool) -> None:
        """Publish the first view, and begin to watch."""
        cluster, view = self.cluster, self.cluster.shared.view.read()
        unwatched = cluster.of_entries and (view.held or not view.nodes)  # see Shared.make_room
        if first or not cluster.shared.view.version or unwatched:
            self._start_afresh(discard_status)
        else:
            self._carry_on()
        cluster.store.save(cluster.state, cluster.settings)
        cluster.publish()
        self._warn_of_settings()
        if not cluster.of_entries:
            self.invalidation.start()
        cluster.dcs.start(self)
        for checker in self._checkers.values():
            checker.start()
        cluster.spawn(self._replication_check.run, self._reconcile)
        cluster.spawn(self._close_idle_links)
        if not cluster.of_entries:
            start_upkeep(self._executor)
            cluster.spawn(self._auto_rejoin.run)
        if not cluster.of_entries or cluster.asks_roles:
            cluster.spawn(Freshness(cluster, self.links).run)
            cluster.spawn(SettingsWatch(cluster, self.links).run)

    def _start_afresh(self, discard_status: bool) -> None:
        cluster, settings = self.cluster, self.cluster.settings
        down = None if discard_status else cluster.store.read_down()
        state = startup.recall(settings, cluster.store.read_cluster_state(settings), down)
        poll = Poll()
        if cluster.of_entries and cluster.shared.view.version:  # it was here before, and has gone unwatched since
            cluster.shared.write_times.void()
        if cluster.asks_roles:
            gevent.joinall([gevent.spawn(each.resolver.refresh, _LOOKUP_PATIENCE) for each in self._checkers.values()])
            poll = queries.observe_all(self.links, cluster.nodes)
            state, cluster.problem = startup.settle(settings, state, cluster.credible(poll))
        cluster.state = cluster.designate(state)
        for node, error in poll.errors.items():
            if isinstance(error, Silent):
                cluster.nodes[node].reachable, cluster.nodes[node].silence = False, str(error)
                cluster.events.warn(("silent", node), f"{cluster.name(node)} {error}")
        self._replication_check.note(poll)
        for node in sorted(cluster.nodes.keys() - cluster.state.attached):
            cluster.events.tell(
                f"{cluster.name(node)} is detached: {cluster.state.detachment(node).reason}", logging.WARNING
            )
        cluster.tell_primary()

    def _carry_on(self) -> None:
        cluster, view = self.cluster, self.cluster.shared.view.read()
        state = cluster.store.read_cluster_state(cluster.settings)
        if state is None or state.epoch < view.epoch:  # work_dir could not be written to
            attached = frozenset(node.id for node in view.nodes if node.status != "down")
            basis = Basis.ASKED if view.balancing else Basis.ASSUMED
            state = replace(state or ClusterState(), epoch=view.epoch, primary=view.primary, basis=basis, pending=None)
            state = replace(state, attached=attached).only(cluster.nodes)
        cluster.state = cluster.designate(state)
        cluster.resume_from(view)

    def _warn_of_settings(self) -> None:
        cluster, settings = self.cluster, self.cluster.settings
        for name in CommandMethod.commands:
            by_watchdog = name == "fence_command" and is_fenced_pair(settings)
            if getattr(settings, name) and name not in cluster.method.commands and not by_watchdog:
                log.warning("%s has no effect, because failover_method is %s", name, settings.failover_method)
        if settings.synchronous_mode == "strict" and not cluster.method.keeps_synchrony(settings):
            log.warning("synchronous_mode has no effect without failover_method = builtin and a standby to promote")
        if cluster.method.promotes and cluster.asks_roles:
            if not any(settings.for_node("health_check_period", node) for node in cluster.nodes):
                log.warning("health_check_period is 0, so only a session's error can start a failover")
            cluster.spawn(self._check_privileges)

    def _check_privileges(self) -> None:
        """Better to learn now than in the middle of a failover."""
        node = next((node for node, health in self.cluster.nodes.items() if health.seen), None)
        try:
            if node is not None:
                self._executor.admin.require_privileges(node)
        except Silent:
            pass
        except UserError as error:
            self.cluster.events.warn("privileges", f"failover_method = builtin will not work: {error}")

    def _reconcile(self, poll: Poll) -> None:
        self._executor.run(self._reconciler.reconcile, poll, self.cluster.credible(poll))

    def _close_idle_links(self) -> None:
        while True:
            gevent.sleep(IDLE_SECONDS / 2)
            self.links.close_idle()

    def reconfigure(self, config: Config) -> None:
        cluster = self.cluster
        old, cluster.config = cluster.settings, config
        for node in old.backends.keys() - config.settings.backends.keys():
            self._checkers.pop(node).stop()
            del cluster.nodes[node]
            cluster.events.tell(f"node {node} has been removed")
        for node in sorted(config.settings.backends.keys() - old.backends.keys()):
            cluster.nodes[node] = NodeHealth(generation=cluster.shared.view.version)  # unlike any that its number had
            self._checkers[node] = HealthChecker(cluster, node, self._replication_check.take)
            self._checkers[node].start()
            cluster.events.tell(f"{cluster.name(node)} has been added; it is down until it is attached")
        cluster.adopt(cluster.state)
        if old.backends != config.settings.backends and cluster.dcs.leads:
            cluster.spawn(cluster.change, lambda state: state, False, True)
        for checker in self._checkers.values():
            checker.wake()
        self._warn_of_settings()
        if cluster.of_entries and cluster.asks_roles and cluster.state.primary is None:
            cluster.spawn(self._forget_lost_history)

    def _forget_lost_history(self) -> None:
        """The servers may have been rebuilt or upgraded, and `greenpool accept-primary` is only for pgpool.conf's."""
        cluster, poll = self.cluster, queries.observe_all(self.links, self.cluster.nodes)
        cluster.change(lambda state: startup.forget_lost_history(cluster.settings, state, poll))

    @property
    def promoting(self) -> bool:
        """Whether a server is being promoted right now, as opposed to a failover that is merely waiting."""
        pending = self.cluster.state.pending
        return bool(pending and (pending.planned or pending.started or self._executor.command_running))

    def stop(self, patience: float) -> None:
        """A promotion gets some time to end. One that is cut short is finished at the next start."""
        wait_for(lambda: not self.promoting, time.monotonic() + patience)
        self.cluster.tasks.kill(timeout=1)
        if not self.cluster.of_entries:
            self.invalidation.stop()
        for link in self.links.values():
            link.close()
        self.cluster.dcs.stop()

    def suspect(self, node: int, kind: str, text: str = "") -> None:
        """`text` is what a session met with."""
        if checker := self._checkers.get(node):
            checker.suspect(kind, text)

    def health_stats(self) -> list[HealthReport]:
        return [self._checkers[node].report for node in sorted(self._checkers)]

    def operate(self, name: str, *args: Any) -> str:
        """An operator's request, from any member."""
        if name not in OPERATIONS:
            raise UserError(f'there is no operation "{name}"')
        if name == "attach" and args and args[0] in self._checkers:
            self._checkers[args[0]].wake()  # a quarantine is ours alone to lift
        return str(self.cluster.dcs.ask_leader(name, *args))

    def _preview(self, name: str, node: int) -> str:
        if name not in self._previews:
            raise UserError(f'"{name}" cannot be previewed')
        return self._previews[name](node)

    def adopt(self, state: Json) -> None:
        try:
            self.cluster.topology.adopt(state, self.reconfigure)
            self.cluster.adopt(ClusterState.from_json(state))
        except ValueError as error:
            raise UserError(f"the cluster's state cannot be used: {error}") from None

    def took_lead(self) -> None:
        self.cluster.spawn(self._lead, self.cluster.dcs.may_be_behind)

    def _lead(self, may_be_behind: bool) -> None:
        cluster = self.cluster
        if may_be_behind and cluster.state.managed and cluster.state.confirmations:
            text = "no standby counts as synchronous for now, since other members may have let commits go on without it"
            cluster.events.tell(text, logging.WARNING)
        if cluster.settings.use_watchdog:  # there may be no state yet
            cluster.change(lambda state: safety.outdated(state) if may_be_behind else state, always=True)
        if cluster.state.pending:
            cluster.events.tell("taking up a change of primary that was left unfinished")
            self._executor.run(take_over)
        cluster.check_due.set()

    def agreed(self, node: int) -> None:
        self._executor.start(node_failed, node)

    def _hold_logins(self, seconds: float) -> None:
        """Until told 0, or for that long, in case the member that asked is lost."""
        if self._login_hold and self._login_hold is not gevent.getcurrent():
            self._login_hold.kill(block=False)
        self._login_hold = gevent.spawn_later(seconds, self._hold_logins, 0) if seconds else None
        self.cluster.logins_held = bool(seconds)
        self.cluster.publish()
        if seconds:
            with suppress(BusError):  # until a worker has read the view, it lets clients in
                self.cluster.bus.gather("view")

    def _remaining_clients(self) -> int:
        bus, limit = self.cluster.bus, self.cluster.settings.client_idle_limit_in_recovery
        if limit:
            bus.gather("drop_clients", max(limit, 0))
        elsewhere = sum(bus.gather("other_clients")) if self.cluster.config.clusters else 0  # they need not leave
        return max(sum(load.clients for load in self.cluster.shared.workers.loads()) - elsewhere, 0)

    def _stop_soon(self, mode: str) -> None:
        """Not at once: our answer, and the same request to the other members, must get out first."""
        gevent.spawn_later(0.2, self.cluster.bus.cast, SUPERVISOR, "stop", mode)
