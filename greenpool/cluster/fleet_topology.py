"""On the leader: keeps asking Patroni, and commits each change of its members to the DCS."""

import gevent

from greenpool.cluster.context import ClusterContext
from greenpool.cluster.model.cluster_state import Cause, ClusterState
from greenpool.cluster.patroni.source import PERIOD, PatroniSource
from greenpool.cluster.tasks import guarded

_HURRIED = 0.2  # the period while there is no primary


class TopologySync:
    def __init__(self, cluster: ClusterContext, patroni: PatroniSource) -> None:
        self._cluster, self._patroni = cluster, patroni
        self._paused = patroni.topology.paused

    def start(self) -> None:
        self._cluster.on_adopt.append(self._log_pause)
        self._cluster.spawn(self._keep_polling)
        self._cluster.spawn(self._keep_committing)

    def _log_pause(self) -> None:
        before, self._paused = self._paused, self._patroni.topology.paused
        if self._paused != before:
            text = "Patroni is paused: no node is removed" if self._paused else "Patroni has resumed"
            self._cluster.events.tell(text)

    def _keep_polling(self) -> None:
        cluster, patroni = self._cluster, self._patroni
        while True:
            if cluster.dcs.leads:
                patroni.poll(cluster.spawn)
                self._log_outage()
            else:
                patroni.stop_polling()
            primary = cluster.nodes.get(-1 if cluster.state.primary is None else cluster.state.primary)
            calm = cluster.dcs.leads and primary is not None and primary.reachable
            gevent.sleep(PERIOD if calm else _HURRIED)

    def _log_outage(self) -> None:
        events = self._cluster.events
        if self._patroni.answers:
            events.clear("patroni", "Patroni answers again")
        elif outage := self._patroni.outage:
            hint = "The nodes stay as they are. The primary is found by asking the nodes, unless Patroni was paused."
            events.warn("patroni", f"no member of Patroni answers: {outage}", hint)

    def _keep_committing(self) -> None:
        while True:
            if self._patroni.wait_for_change(PERIOD):
                self._cluster.check_due.set()
            guarded(self._commit)

    def _commit(self) -> None:
        cluster, patroni = self._cluster, self._patroni
        topology = patroni.latest(cluster.state.primary)
        if topology == patroni.topology or not topology.roster or not cluster.dcs.leads:
            return

        def detach(state: ClusterState) -> ClusterState:
            gone = state.attached - {entry.id for entry in topology.roster}
            return state.detach(gone, Cause.FAILED, "Patroni does not list it")

        cluster.change(detach)  # first by itself, while the nodes still have names for the log
        with patroni.proposing(topology):
            cluster.change(detach, always=True)
