"""What the parts of the control process share: the agreed state, this proxy's own findings, and how they change."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gevent
import gevent.event
import gevent.lock
import gevent.pool

from greenpool.cluster.dcs.base import Dcs
from greenpool.cluster.dcs.state_files import NoStateFiles, StateFiles
from greenpool.cluster.events import Events
from greenpool.cluster.failover import advice
from greenpool.cluster.failover.base import FailoverMethod
from greenpool.cluster.failover.methods import method_of
from greenpool.cluster.model import safety, timelines
from greenpool.cluster.model.cluster_state import Basis, ClusterState
from greenpool.cluster.model.health import NodeHealth, node_name, note_new_state
from greenpool.cluster.model.observation import Poll
from greenpool.cluster.model.topology import TopologySource
from greenpool.cluster.tasks import guarded
from greenpool.cluster.view import build_view, primary_epoch, without_lag
from greenpool.config import Config, Settings
from greenpool.config.databases import DEFAULT_CLUSTER
from greenpool.errors import UserError
from greenpool.ipc.bus import Bus
from greenpool.ipc.memory import Shared
from greenpool.ipc.view import ClusterView, PrimarySettings


class ClusterContext:
    """Shared by the parts of the control process. `state` changes only through the DCS."""

    def __init__(self, config: Config, shared: Shared, bus: Bus, dcs: Dcs, topology: TopologySource) -> None:
        self.config, self.shared, self.bus = config, shared, bus
        self.dcs, self.peers, self.topology = dcs, dcs.peers, topology
        self.state = ClusterState()
        self.nodes = {node: NodeHealth() for node in config.settings.backends}
        self.of_entries = config.cluster != DEFAULT_CLUSTER  # greenpool only watches it, and stores nothing about it
        self.store = NoStateFiles(config.settings) if self.of_entries else StateFiles(config.settings)
        self.events = Events(f"cluster {config.cluster}: " if self.of_entries else "")
        self.idle = False  # no statement has run on it for a while, so it need not be asked so often
        self.problem = ""  # why there is no primary
        self.last_position: int | None = None  # the primary's when it was last seen; None if we are not watching it
        self.logins_held = False
        self.primary_settings = PrimarySettings()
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
    def method(self) -> type[FailoverMethod]:
        return method_of(self.settings)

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

    def change(
        self, edit: Callable[[ClusterState], ClusterState], fence: bool = False, always: bool = False
    ) -> ClusterState:
        """Commit an edit of the state, and return the state that the edit was given."""
        with self._changing:
            old = self.state
            new = self.designate(edit(old))
            for state, wait in old.commits_to(new, fence, always) if new != old or always else ():
                self.dcs.commit(state.to_json() | self.topology.to_json(), wait)
            return old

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

    def adopt(self, state: ClusterState) -> None:
        old = self.state
        new = safety.as_witnessed(old, state.only(self.nodes), self.last_position)
        self.state = new
        for follow in self.on_adopt:
            follow()
        if new != old and new.decides_as(old):
            self.store.save(new, self.settings)
            return
        for node in (new.attached ^ old.attached) & self.nodes.keys():
            if self.nodes[node].reported:
                self.nodes[node].reported = False
                self.spawn(self.dcs.report, node, False)
        if note_new_state(self.nodes, old, new):
            self.last_position, self.problem = None, ""
        self.store.save(new, self.settings)
        self.publish()
        self._tell_changes(old, new)
        self.check_due.set()

    def _tell_changes(self, old: ClusterState, new: ClusterState) -> None:
        for node in sorted((old.attached - new.attached) & self.nodes.keys()):
            self.events.tell(f"{self.name(node)} is detached: {new.detachment(node).reason}", logging.WARNING)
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
            if replaced:
                text = f"the primary changed from node {self._last_primary} to node {new.primary}"
                self.events.record(text, logging.WARNING, kind="new primary")
            forked = new.system_id == old.system_id and 0 < new.timeline <= old.timeline
            if replaced and self.asks_roles and new.basis is Basis.ASKED and forked:
                text = f"node {new.primary}'s timeline does not continue that of node {self._last_primary}"
                self.events.tell(f"{text}: commits that were made there may be missing", logging.ERROR)

    def tell_primary(self) -> None:
        state = self.state
        if len(self.nodes) < 2 if self.of_entries else not self.nodes and self.config.databases:
            return  # there is no choice to tell of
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

    def report_no_primary(self, problem: str) -> None:
        """Give the reason to the log, and to the clients that give up waiting."""
        self.problem = problem
        self.publish()
        if self.state.primary is None:
            self.tell_primary()

    def name(self, node: int) -> str:
        return node_name(self.settings, node)

    def why_no_primary(self) -> str:
        state = self.state
        if not self.nodes:
            return "no backend is configured"
        if state.primary is not None:
            return f"node {state.primary} is no longer the primary"
        if state.pending:
            plain = f"a {'switchover' if state.pending.planned else 'failover'} is under way"
        else:
            plain = "the primary is detached" if state.attached else "every node is detached"
        return (self.problem or plain) + advice.other_primaries(self.method, state, self.nodes, self.last_position)

    def renew(self, node: int) -> None:
        """The node may be another server than it was: trust neither its connections nor what we knew of its data."""
        self.nodes[node].generation += 1
        self.shared.write_times.set_fresh(node, 0)

    def publish(self) -> None:
        """Show workers the present state, if it differs from what they have."""
        old = self.shared.view.read()
        new = build_view(self.settings, self.state, self.nodes, old, self.why_no_primary, self.logins_held)
        new = replace(new, settings=self.primary_settings)
        if new == old and self.shared.view.version:
            return
        # Not when the primary is lost, but when one serves again: the standbys go on answering reads meanwhile.
        if primary_epoch(new) not in (None, primary_epoch(old)) and self.shared.view.version:
            self.shared.write_times.void()
        self.shared.view.publish(new)
        if without_lag(new) != without_lag(old):
            self.bus.broadcast("view")

    def resume_from(self, view: ClusterView) -> None:
        """Take up what an earlier control process had found, so that workers notice no change."""
        self.primary_settings = view.settings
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
