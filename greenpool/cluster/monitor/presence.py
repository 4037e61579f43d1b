"""Whether the servers still hold an instance's connections.

Each instance keeps one connection to each node under an application_name of its own, which any role can see. A server
notices that a host has gone on that connection no sooner than on the idle ones of its pools.
"""

import math

import gevent

from greenpool.auth.node_login import NodeLogin
from greenpool.cluster.context import ClusterContext
from greenpool.cluster.dcs.etcd.shares import VALID, LiveShare
from greenpool.cluster.model.observation import NodeError
from greenpool.cluster.nodes.connections import NodeConnection

_PERIOD = 0.5
_LABEL = "greenpool instance "
_WHO = "SELECT application_name FROM pg_stat_activity WHERE starts_with(application_name, $1)"


class Presence:
    def __init__(self, cluster: ClusterContext, share: LiveShare) -> None:
        self._cluster, self._share = cluster, share
        self._missing: dict[int, dict[str, tuple[float, float]]] = {}  # node -> name -> first and last time missed
        share.absent_for = self.absent_for

    def _now(self) -> float:
        return self._cluster.shared.clock.now() / 1e9

    def run(self) -> None:
        tasks: dict[int, gevent.Greenlet[..., None]] = {}
        began = self._now()
        while True:
            for node in self._cluster.state.attached:
                if not tasks.get(node):  # a greenlet is false once it has ended
                    tasks[node] = self._cluster.spawn(self._keep, node)
            if self._now() > began + VALID:  # a new control process must not empty the pools before etcd has answered
                self._share.check(self._now())
            gevent.sleep(_PERIOD)

    def absent_for(self, name: str, now: float) -> float:
        """For how long every node that serves has been seen without that instance."""
        cluster = self._cluster
        nodes = [node for node in cluster.state.attached if cluster.nodes[node].reachable]
        spans = [self._missing.get(node, {}).get(name, (now, -math.inf)) for node in nodes]
        return min((last - first if now - last < 4 * _PERIOD else 0.0 for first, last in spans), default=0.0)

    def _keep(self, node: int) -> None:
        cluster = self._cluster
        try:
            with NodeConnection(cluster, node, NodeLogin.for_roles(cluster.settings, node)) as session:
                session.query("SELECT set_config('application_name', $1, false)", _LABEL + self._share.name)
                cluster.events.clear(("presence", node))
                while node in cluster.state.attached:
                    self._look(node, session)
                    gevent.sleep(_PERIOD)
        except NodeError as error:
            if getattr(error, "lasting", False):
                text = f"the share of a lost instance cannot be taken back: {cluster.name(node)} {error}"
                cluster.events.warn(("presence", node), text)
                gevent.sleep(10)
        finally:
            self._missing.pop(node, None)

    def _look(self, node: int, session: NodeConnection) -> None:
        asked, lost = self._now(), set(self._share.lost)
        rows = session.query(_WHO, _LABEL) if lost else session.query("SELECT")
        now, before = self._now(), self._missing.get(node, {})
        self._share.confirm(asked, now)
        missing = lost - {str(row[0]).removeprefix(_LABEL) for row in rows if row}
        self._missing[node] = {name: (before.get(name, (now, now))[0], asked) for name in missing}
