"""The control process's knowledge of the cluster, and the view that it publishes from it."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import gevent
import gevent.event
import gevent.lock
import gevent.pool

from greenpool.cluster.dcs.base import Dcs
from greenpool.cluster.dcs.state_files import Store
from greenpool.cluster.events import Events
from greenpool.cluster.model import safety, timelines
from greenpool.cluster.model.cluster_state import Basis, Cause, ClusterState
from greenpool.cluster.model.lag import Lag
from greenpool.cluster.model.observation import Observation, Poll, Sender
from greenpool.cluster.model.topology import TopologySource
from greenpool.cluster.tasks import guarded
from greenpool.config import Config, Settings
from greenpool.errors import UserError
from greenpool.ipc.bus import Bus
from greenpool.ipc.memory import Shared
from greenpool.ipc.reports import HealthReport
from greenpool.ipc.view import ClusterView, NodeView

log = logging.getLogger(__name__)


@dataclass(slots=True)
class NodeHealth:
    """What this proxy has found out about a node for itself. Other members may find otherwise."""

    address: str | None = None
    generation: int = 0
    reachable: bool = True
    silence: str = ""  # why it is not
    reported: bool = False  # we have told the DCS that it is down
    answers: bool | None = None  # None until it has been tried
    seen: Observation | None = None
    compared: bool = False  # it has been compared with the present primary
    objection: timelines.Objection | None = None
    lag: Lag = field(default_factory=Lag)
    excess: str = ""  # why its lag keeps reads away
    sender: Sender = field(default_factory=Sender)
    report: HealthReport | None = None  # None until a periodic check has been due
    changed: float = field(default_factory=time.time)


class ClusterContext:
    """Shared by the parts of the control process. `state` changes only through the DCS."""

    def __init__(self, config: Config, shared: Shared, bus: Bus, dcs: Dcs, topology: TopologySource) -> None:
        self.config, self.shared, self.bus = config, shared, bus
        self.dcs, self.peers, self.topology = dcs, dcs.peers, topology
        self.state = ClusterState()
        self.nodes = {node: NodeHealth() for node in config.settings.backends}
        self.store = Store(config.settings)
        self.events = Events()
        self.problem = ""  # why there is no primary
        self.last_position: int | None = None  # the primary's when it was last seen; None if we are not watching it
        self.logins_held = False
        self.extras: dict[str, Callable[[], Any]] = {}  # further keys of the status report
        self.on_adopt: list[Callable[[], None]] = []  # each is called once a new state is in place
        self._last_primary: int | None = None
        self.check_due = gevent.event.Event()
        self.tasks = gevent.pool.Group()
        self._changing = gevent.lock.Semaphore()

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def asks_roles(self) -> bool:
        return timelines.asks_roles(self.settings)

    @property
    def paused(self) -> bool:
        """Under a PAUSE of everything the servers may be stopped on purpose, so none is detached or replaced."""
        return None in self.state.paused or None in self.shared.paused()

    def require_node(self, node: int) -> None:
        if node not in self.nodes:
            raise UserError(f"there is no node {node}; the nodes are {', '.join(map(str, self.nodes)) or 'none'}")

    def spawn(self, task: Callable[..., object], *args: Any) -> "gevent.Greenlet[..., None]":
        return self.tasks.spawn(guarded, task, *args)

    def change(self, edit: Callable[[ClusterState], ClusterState], fence: bool = False, always: bool = False) -> None:
        """Commit an edit of the state. No member serves on a new primary while another may still serve on the old."""
        with self._changing:
            old = self.state
            new = self.designate(edit(old))
            if new == old and not always:
                return
            if old.primary is not None and new.primary != old.primary:
                self._commit(replace(new, primary=None), fence=True)
                if new.primary is None:
                    return
            self._commit(new, fence, same_epoch=not always and new.decides_as(old))

    @property
    def changing(self) -> bool:
        return bool(self._changing.locked())

    def await_change(self) -> None:
        """A state is adopted before its fence has held: nothing may be promoted on its word until then."""
        with self._changing:
            pass

    def credible(self, poll: Poll) -> Poll:
        """Less the nodes that claim to be the primary against their manager's word."""
        allowed = self.topology.may_be_primary
        false = [node for node in poll.primaries() if node != self.state.primary and not allowed(node)]
        return replace(poll, seen={node: seen for node, seen in poll.seen.items() if node not in false})

    def designate(self, state: ClusterState) -> ClusterState:
        if self.asks_roles or state.pending:
            return state
        return replace(state, primary=timelines.fixed_primary(self.settings, state), basis=Basis.ASKED)

    def _commit(self, state: ClusterState, fence: bool, same_epoch: bool = False) -> None:
        stored = replace(state, epoch=self.state.epoch + (not same_epoch)).to_json()
        self.dcs.commit(stored | self.topology.to_json(), fence)

    def adopt(self, state: ClusterState) -> None:
        old = self.state
        new = safety.as_witnessed(old, state.only(self.nodes), self.last_position)
        self.state = new
        for follow in self.on_adopt:
            follow()
        if new != old and new.decides_as(old):
            self.store.save(new, self.settings)
            return
        for node in new.attached - old.attached:
            self.nodes[node].reachable, self.nodes[node].compared = True, False
        for node in (new.attached ^ old.attached) & self.nodes.keys():
            if self.nodes[node].reported:
                self.nodes[node].reported = False
                self.spawn(self.dcs.report, node, False)
        if new.primary is not None and _history(new) != _history(old):
            self.last_position, self.problem = None, ""
            for health in self.nodes.values():
                health.compared, health.objection, health.sender = False, None, Sender()
        self.store.save(new, self.settings)
        self.publish()
        self._tell_changes(old, new)
        self.check_due.set()

    def _tell_changes(self, old: ClusterState, new: ClusterState) -> None:
        for node in sorted((old.attached - new.attached) & self.nodes.keys()):
            self.events.tell(f"{self.name(node)} is detached: {self.why_down(node)}", logging.WARNING)
            self.events.tally["detached", node] += 1
        for node in sorted(new.attached - old.attached):
            self.events.clear(("silent", node))
            self.events.tell(f"{self.name(node)} is attached")
        if old.primary is not None:
            self._last_primary = old.primary
        if new.primary not in (None, old.primary):
            replaced = self._last_primary not in (None, new.primary)
            self.events.tally["new primary", None] += replaced
            self.tell_primary()
            forked = new.system_id == old.system_id and 0 < new.timeline <= old.timeline
            if replaced and self.asks_roles and new.basis is Basis.ASKED and forked:
                text = f"node {new.primary}'s timeline does not continue that of node {self._last_primary}"
                self.events.tell(f"{text}: commits that were made there may be missing", logging.ERROR)

    def tell_primary(self) -> None:
        state = self.state
        if state.primary is None:
            self.events.warn("primary", f"there is no primary: {self.why_no_primary()}")
            return
        self.events.clear("primary")
        if state.basis is Basis.ASSUMED:
            self.events.tell(
                f"the nodes' roles cannot be asked: everything goes to {self.name(state.primary)}, without balancing",
                logging.WARNING,
                "Set sr_check_user, and sr_check_password or its entry in pool_passwd, to a role that may log in.",
            )
        else:
            timeline = f", on timeline {state.timeline}" if state.timeline and state.basis is Basis.ASKED else ""
            self.events.tell(f"{self.name(state.primary)} is the primary{timeline}")

    def tell_stuck(self, problem: str) -> None:
        """Why a failover is getting no further: for the log, and for the clients that give up waiting."""
        self.problem = problem
        self.publish()
        self.tell_primary()

    def name(self, node: int) -> str:
        backend = self.settings.backends.get(node)
        return f"node {node} ({backend.host}:{backend.port})" if backend else f"node {node}"

    def why_down(self, node: int) -> str:
        detachment = self.state.absent.get(node)
        return detachment.reason if detachment else "it was added by a reload, and has not been attached"

    def cause_of_absence(self, node: int) -> Cause:
        detachment = self.state.absent.get(node)
        return detachment.cause if detachment else Cause.NEW

    def why_no_primary(self) -> str:
        if not self.nodes:
            return "no backend is configured"
        if self.state.primary is not None:
            return f"node {self.state.primary} is no longer the primary"
        return self._obstacle() + self._other_ways()

    def _obstacle(self) -> str:
        if self.problem:
            return self.problem
        if self.state.pending:
            return f"a {'switchover' if self.state.pending.planned else 'failover'} is under way"
        return "the primary is detached" if self.state.attached else "every node is detached"

    def _other_ways(self) -> str:
        """Sentences to follow the reason why there is no primary, on nodes that an operator may turn to."""
        last = self.state.last_primary
        if last is not None and self.cause_of_absence(last) is Cause.REFUSED:
            text = f"Node {last} was refused, because {self.why_down(last)}"
            return f". {text}. Promoting a standby may keep more commits than attaching it"
        for node in sorted(self.state.attached & self.nodes.keys()):
            if self._is_rival(node):
                text = f"Node {node} left recovery while another node was the primary, and may lack commits"
                return f". {text}: see `greenpool promote {node} --dry-run`"
        return self._way_past_an_empty_primary()

    def _way_past_an_empty_primary(self) -> str:
        state = self.state
        poll = Poll({node: health.seen for node, health in self.nodes.items() if health.seen})
        successor = timelines.choose_successor(state, poll, timelines.Demands()).node
        end = safety.known_end(state, poll, self.last_position)
        for node, seen in sorted(poll.primaries().items()):
            if successor is not None and seen.system_id not in ("", state.system_id) and seen.held < end:
                builtin = self.settings.failover_method == "builtin"
                step = f"see `greenpool promote {successor} --dry-run`" if builtin else "promote that server"
                return (
                    f". Node {node} has too little WAL to be an upgrade. To go on with node {successor}'s data, {step}"
                )
        return ""

    def _is_rival(self, node: int) -> bool:
        seen = self.nodes[node].seen
        return node in self.state.fenced and seen is not None and not seen.in_recovery

    def renew(self, node: int) -> None:
        """The node may be another server than it was: trust neither its connections nor what we knew of its data."""
        self.nodes[node].generation += 1
        self.shared.write_times.set_fresh(node, 0)

    def publish(self) -> None:
        """Show workers the present state, if it differs from what they have."""
        old = self.shared.view.read()
        new = self._view(old)
        if new == old and self.shared.view.version:
            return
        # Not when the primary is lost, but when one serves again: the standbys go on answering reads meanwhile.
        if _reign(new) not in (None, _reign(old)) and self.shared.view.version:
            self.shared.write_times.void()
        self.shared.view.publish(new)
        if _orders(new) != _orders(old):
            self.bus.broadcast("view")

    def _view(self, old: ClusterView) -> ClusterView:
        state = self.state
        primary = state.primary if state.primary is not None and self._fit_to_lead(state.primary) else None
        problem = self.why_no_primary() if primary is None else ""
        if primary is not None and not self.nodes[primary].reachable:
            problem = f"the primary, node {primary}, {self.nodes[primary].silence}"
        return ClusterView(
            epoch=state.epoch,
            primary=primary,
            nodes=tuple(self._node_view(node, primary, old.node(node)) for node in sorted(self.nodes)),
            held=state.held,
            logins_held=self.logins_held,
            balancing=state.basis is not Basis.ASSUMED and self.settings.backend_clustering_mode != "raw",
            problem=problem,
        )

    def _fit_to_lead(self, node: int) -> bool:
        """Writes stop as soon as we see that the primary is not one, without waiting for the state to say so."""
        health = self.nodes[node]
        if not self.asks_roles or self.state.basis is not Basis.ASKED or not health.compared or not health.seen:
            return True
        return timelines.is_current_primary(health.seen, self.state)

    def _node_view(self, node: int, primary: int | None, old: NodeView | None) -> NodeView:
        settings, backend, health = self.settings, self.settings.backends[node], self.nodes[node]
        streaming = settings.backend_clustering_mode == "streaming_replication"
        role = (("replica", "main"), ("standby", "primary"))[streaming][node == primary]
        status = "quarantine" if health.reported and settings.use_watchdog else "up"
        if node not in self.state.attached:
            status = "down"
        if old and (old.status, old.role) != (status, role):
            health.changed = time.time()
        pg_role = "unknown" if not health.seen else "standby" if health.seen.in_recovery else "primary"
        by_time = bool(settings.delay_threshold_by_time) and node != primary
        lag = Lag() if node == primary else health.lag
        doubtful = self.asks_roles and (not health.compared or health.objection is not None or self._is_rival(node))
        return NodeView(
            id=node,
            host=backend.host,
            port=backend.port,
            status=status,
            role=role,
            address=health.address,
            reachable=health.reachable,
            generation=health.generation,
            lagging=node != primary and (doubtful or bool(health.excess)),
            delay=round(lag.seconds * 1e6) if by_time else lag.bytes,
            delay_is_time=by_time,
            pg_status={True: "up", False: "down", None: "unknown"}[health.answers],
            pg_role=pg_role if streaming else role,
            replication_state=health.sender.state,
            replication_sync_state=health.sender.sync_state,
            last_status_change=health.changed,
        )

    def resume_from(self, view: ClusterView) -> None:
        """Take up what an earlier control process had found, so that workers notice no change."""
        for old in view.nodes:
            backend = self.settings.backends.get(old.id)
            if backend is None:
                continue
            health = self.nodes[old.id]
            health.generation, health.changed = old.generation, old.last_status_change
            if (backend.host, backend.port) != (old.host, old.port):
                self.renew(old.id)
                continue
            health.address, health.reachable, health.compared = old.address, old.reachable, not old.lagging
            health.silence = "" if old.reachable else "does not answer"
            if old.id == self.state.primary and old.usable and old.pg_role == "primary":
                self.last_position = self.state.evidence.position  # it was being watched a moment ago


def _history(state: ClusterState) -> tuple[int | None, str, int]:
    return state.primary, state.system_id, state.timeline


def _reign(view: ClusterView) -> tuple[int, int] | None:
    """It changes whenever the server that takes writes may be another one, or may have lost some."""
    primary = view.node(view.primary)
    return (primary.id, primary.generation) if primary and primary.usable else None


def _orders(view: ClusterView) -> ClusterView:
    """The view less the figures that change at every check, for which workers need not be woken."""
    return replace(view, nodes=tuple(replace(node, delay=0) for node in view.nodes))
