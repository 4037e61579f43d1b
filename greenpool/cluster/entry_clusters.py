"""The clusters that database entries' hosts form. Each has a Manager, as the cluster of pgpool.conf has."""

import time
from dataclasses import dataclass, field
from typing import Any

import gevent

from greenpool.cluster import status
from greenpool.cluster.context import ClusterContext
from greenpool.cluster.dcs.base import LocalDcs
from greenpool.cluster.manager import Manager
from greenpool.cluster.model.topology import TopologySource
from greenpool.cluster.peers.base import Peers
from greenpool.config import Config
from greenpool.config.databases import DEFAULT_CLUSTER

_LOOK_EVERY = 0.5
_IDLE_AFTER = 10.0  # seconds without a statement


@dataclass
class _Watched:
    manager: Manager
    starting: "gevent.Greenlet[..., None]"
    statements: int = 0
    used: float = field(default_factory=time.monotonic)


class EntryClusters:
    def __init__(self, main: Manager) -> None:
        self._main = main
        self._watched: dict[str, _Watched] = {}
        main.cluster.extras["clusters"] = self.describe

    @property
    def contexts(self) -> list[ClusterContext]:
        """In the order of the file."""
        names = self._main.cluster.config.clusters
        return [self._watched[name].manager.cluster for name in names if name in self._watched]

    def start(self, first: bool) -> None:
        """Returns at once, so that a cluster which does not answer delays no other."""
        config = self._main.cluster.config
        for name in config.clusters:
            self._add(name, config, first)
        self._main.cluster.spawn(self._note_use)

    def reconfigure(self, config: Config) -> None:
        events = self._main.cluster.events
        for name in self._watched.keys() - config.clusters.keys():
            self._remove(name)
            events.tell(f"no entry leads to the cluster {name} any more")
        for name in config.clusters:
            if name not in self._watched:
                self._add(name, config, first=True)
                events.tell(f"the cluster {name} has been added")
            elif self._watched[name].starting:
                self._watched[name].manager.cluster.config = config.for_cluster(name)
            else:
                self._watched[name].manager.reconfigure(config.for_cluster(name))

    def stop(self) -> None:
        for name in list(self._watched):
            self._remove(name)

    def _add(self, name: str, config: Config, first: bool) -> None:
        main = self._main.cluster
        shared = main.shared.for_cluster(name)
        cluster = ClusterContext(config.for_cluster(name), shared, main.bus, LocalDcs(Peers()), TopologySource())
        manager = Manager(cluster)
        self._watched[name] = _Watched(manager, cluster.spawn(manager.start, first, False))
        self._main.invalidation.links[name] = manager.links

    def _remove(self, name: str) -> None:
        del self._main.invalidation.links[name]
        self._watched.pop(name).manager.stop(0.0)

    def manager(self, name: str) -> Manager | None:
        """None if the cluster has left the configuration."""
        if name == DEFAULT_CLUSTER:
            return self._main
        return self._watched[name].manager if name in self._watched else None

    def _note_use(self) -> None:
        """A cluster that nobody uses is asked less often, so that many of them cost little."""
        while True:
            gevent.sleep(_LOOK_EVERY)
            now = time.monotonic()
            for watched in self._watched.values():
                cluster = watched.manager.cluster
                if len(cluster.nodes) < 2:
                    continue
                statements = sum(map(cluster.shared.counters.node_statements, cluster.nodes))
                if statements != watched.statements:
                    watched.statements, watched.used = statements, now
                was_idle, cluster.idle = cluster.idle, now > watched.used + _IDLE_AFTER
                if was_idle and not cluster.idle:
                    cluster.check_due.set()

    def describe(self) -> list[dict[str, Any]]:
        databases: dict[str, list[str]] = {}
        for entry in self._main.cluster.config.databases.values():
            for spec in entry.clusters:
                databases.setdefault(spec.name, []).append(entry.name)
        return [status.summarise(each) | {"databases": databases[each.config.cluster]} for each in self.contexts]
