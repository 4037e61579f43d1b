"""The routes that load balancers and orchestrators ask. Each check returns why it fails, or ""."""

from collections.abc import Callable

from greenpool.admin.http.messages import Response, text
from greenpool.cluster.context import ClusterContext
from greenpool.cluster.dcs.liveness import a_worker_answers
from greenpool.cluster.monitor.write_check import WriteCheck
from greenpool.cluster.status import takes_reads

_WORKER_SECONDS = 2.0


class Health:
    def __init__(self, cluster: ClusterContext, writes: WriteCheck) -> None:
        self._cluster, self._writes = cluster, writes
        self.stopping = False
        self.checks: dict[str, Callable[[], str]] = {
            "/live": lambda: "",
            "": self.unfit,
            "/standby": lambda: self.unfit() or self._no_standby(),
            "/leader": lambda: self.unfit() or ("" if cluster.dcs.leads else "another member leads, or none does"),
        }

    def answer(self, check: str) -> Response:
        problem = self.checks[check]()
        return text(503, problem) if problem else text(200, "ok")

    def answer_for_writes(self) -> Response:
        if self._cluster.shared.lease.holds_now() and (problem := self.unfit()):
            return text(503, problem)
        verdict = self._writes.verdict()
        return text(200 if verdict.healthy else 503, str(verdict))

    def unfit(self) -> str:
        """Why clients should go to another proxy. A full pool or a lost primary is no reason: that has them too."""
        cluster = self._cluster
        if self.stopping:
            return "greenpool is stopping"
        if cluster.dcs.drained:
            return "drained"
        if not cluster.shared.lease.holds_now():
            return "this member has no serving lease: it is out of touch with the others"
        return "" if a_worker_answers(cluster.shared, cluster.bus, _WORKER_SECONDS) else "no worker answers"

    def _no_standby(self) -> str:
        view = self._cluster.shared.view.read()
        serves = any(takes_reads(self._cluster, node) for node in view.nodes)
        return "" if serves else "no standby is fit for reads"
