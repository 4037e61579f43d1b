"""auto_rejoin: each member looks after the nodes on its own host. model/auto_rejoin.py decides, and a job does it."""

from typing import TYPE_CHECKING, Any

import gevent
import gevent.event

from greenpool.cluster.executor import Executor
from greenpool.cluster.failover.detach import attach
from greenpool.cluster.model import auto_rejoin
from greenpool.cluster.nodes import queries
from greenpool.cluster.tasks import guarded
from greenpool.config.auto_rejoin import why_no_effect
from greenpool.errors import UserError
from greenpool.net.interfaces import is_local

if TYPE_CHECKING:
    from greenpool.cluster.operations.rejoin_keeper import RejoinKeeper

_PERIOD, _HURRIED_PERIOD = 1.0, 0.2


class AutoRejoin:
    def __init__(self, executor: Executor) -> None:
        """Before the DCS starts, since another member may ask as soon as it has."""
        self._executor, cluster = executor, executor.cluster
        self._cluster = cluster
        self._keepers: dict[int, RejoinKeeper] = {}
        self._due = gevent.event.Event()
        cluster.peers.handle("attach_rejoined", self._attach_as_leader)
        cluster.on_adopt.append(self._due.set)
        cluster.extras["auto_rejoin"] = self._describe

    def _describe(self) -> list[dict[str, Any]]:
        return [{"node": node, "state": keeper.describe()} for node, keeper in sorted(self._keepers.items())]

    def run(self) -> None:
        while True:
            self._due.clear()
            guarded(self._turn)
            hurried = any(keeper.hurried for keeper in self._keepers.values())
            wanted = self._cluster.settings.auto_rejoin or self._keepers
            self._due.wait(_HURRIED_PERIOD if hurried else _PERIOD if wanted else None)

    def _turn(self) -> None:
        ours = self._own_nodes()
        for node in sorted(ours - self._keepers.keys()):
            from greenpool.cluster.operations.rejoin_keeper import RejoinKeeper  # with all the code that it needs

            self._keepers[node] = RejoinKeeper(self._executor, node, self._due)
            self._cluster.events.tell(f"auto_rejoin looks after {self._cluster.name(node)}, which is on this host")
        for node, keeper in list(self._keepers.items()):
            keeper.wanted = node in ours
            if not keeper.wanted and not keeper.busy:
                del self._keepers[node]
            elif node in self._cluster.nodes:
                keeper.turn()

    def _own_nodes(self) -> set[int]:
        cluster, settings = self._cluster, self._cluster.settings
        if not settings.auto_rejoin or why_no_effect(settings) or not cluster.asks_roles:
            return set()
        here = {node: each.data_directory for node, each in settings.backends.items() if self._is_here(node)}
        folders = list(here.values())
        ours = {node for node, folder in here.items() if folder.startswith("/") and folders.count(folder) == 1}
        if ours:
            cluster.events.clear("auto_rejoin")
        elif here:
            text = f"node {min(here)} is on this host, but has no backend_data_directory of its own"
            cluster.events.warn("auto_rejoin", f"auto_rejoin has no effect: {text}")
        else:
            cluster.events.warn("auto_rejoin", "auto_rejoin has no effect here: no node has an address of this host")
        return ours

    def _is_here(self, node: int) -> bool:
        settings = self._cluster.settings
        address = self._cluster.nodes[node].address or settings.backends[node].host
        return address.startswith(("/", "@")) or (address != settings.delegate_ip and is_local(address))

    def _attach_as_leader(self, node: int) -> None:
        """Unlike an operator's attach, this promotes nothing and undoes no operator's detach."""
        cluster = self._cluster
        cluster.require_node(node)
        before = cluster.state
        if node in before.attached:
            return
        if before.primary is None or before.pending:
            raise UserError("there is no primary")
        poll = queries.observe_all(self._executor.links, [node, before.primary])
        cluster.await_change()
        state = cluster.state
        if node in state.attached:
            return
        if state.primary != before.primary or state.pending or auto_rejoin.is_kept_out(node, state) or cluster.paused:
            raise UserError("the cluster has changed meanwhile")
        if not auto_rejoin.follows_primary(node, state, poll):
            raise UserError(f"the leader finds that it {poll.errors.get(node, 'does not stream from the primary')}")
        self._executor.run(attach, node, "has rejoined")
