"""`greenpool attach` and `detach`, and Pgpool's online recovery, which ends with an attach."""

import time

import gevent

from greenpool.cluster.failover import forecast, requests
from greenpool.cluster.failover.detach import attach
from greenpool.cluster.failover.forecast import Forecast
from greenpool.cluster.model import timelines
from greenpool.cluster.model.observation import Observation, Poll, Refused
from greenpool.cluster.model.timelines import Mismatch
from greenpool.cluster.nodes import online_recovery, queries
from greenpool.cluster.operations.base import Operation
from greenpool.errors import UserError

_PATIENCE = 3.0  # scripts attach a standby the moment it has started, before it has reached the new timeline


class AttachNode(Operation):
    name, forecast, has_force = "attach", staticmethod(forecast.attach), True
    _recovering: int | None = None

    def run(self, node: int, force: bool = False, accept_loss: bool = False, patience: float = _PATIENCE) -> str:
        self._require_possible(node)
        if node in self._cluster.state.attached:
            return f"node {node} is attached already"
        poll = queries.observe_all(self._links, [node]) if force else self._check(node, patience)
        foreseen = self._consent(node, accept_loss)
        self._check_takeover(node, poll, foreseen)
        if self._fills_vacancy(node, poll):
            before = self._cluster.state
            self._revert_if_outdated(node, poll)
            self._executor.run(requests.attach_primary, node, poll, before)
        elif foreseen.successor == node:
            return f"node {node} is attached, and {self._promote_standby(node, lossless=not accept_loss)}"
        else:
            self._executor.run(attach, node, "is attached by an operator")
        self._check_replication()
        return f"node {node} is attached"

    def recover(self, node: int) -> str:
        self._require_possible(node)
        if self._recovering is not None:
            raise UserError(f"node {self._recovering} is being recovered, and only one can be at a time")
        self._recovering = node
        try:
            online_recovery.rebuild(self._cluster, node)
            self.run(node, patience=self._cluster.settings.recovery_timeout)
        finally:
            self._recovering = None
        return f"node {node} is recovered and attached"

    def _rehearse(self, node: int, force: bool) -> Forecast:
        if node in self._cluster.state.attached:
            return Forecast(f"nothing changes: node {node} is attached already")
        poll = queries.observe_all(self._links, [node]) if force else self._check(node, 0, dry_run=True)
        foreseen = self._foresee(node)
        self._check_takeover(node, poll, foreseen)
        return foreseen

    def _poll(self, node: int, awaited: list[int] | None = None) -> Poll:
        primary = self._cluster.state.primary
        return super()._poll(
            node, [primary] if primary is not None and self._cluster.nodes[primary].reachable else None
        )

    def _fills_vacancy(self, node: int, poll: Poll) -> bool:
        return self._cluster.asks_roles and self._cluster.state.primary is None and node in poll.primaries()

    def _check_takeover(self, node: int, poll: Poll, foreseen: Forecast) -> None:
        """For a node that becomes the primary by being attached."""
        if self._fills_vacancy(node, poll):
            self._require_no_promotion()
        elif foreseen.successor == node:
            self._require_no_promotion()
            self._require_replaceable()
            self._admin.require_privileges(node)

    def _check(self, node: int, patience: float, dry_run: bool = False) -> Poll:
        """Raises UserError unless the node belongs with the primary, or soon will."""
        cluster, deadline, repointed = self._cluster, time.monotonic() + patience, False
        first: Observation | None = None
        while True:
            # A claim to be the primary is held against every other node's timeline.
            poll = queries.observe_all(self._links, [node], cluster.nodes if cluster.state.primary is None else ())
            state, error = cluster.state, poll.errors.get(node)
            if isinstance(error, Refused) and not (cluster.asks_roles and node in state.fenced):
                return poll  # it is there, and gets no statements until the replication check has been let in
            if error:
                problem = f"it {error}"
            else:
                known = {other: health.seen for other, health in cluster.nodes.items() if health.seen}
                objection = timelines.objection_to(node, state, Poll({**known, **poll.seen}))
                if objection is None or not cluster.asks_roles:
                    return poll
                seen, first = poll.seen[node], first or poll.seen[node]
                problem = cluster.method.explain(objection)
                if objection.mismatch is not Mismatch.OTHER_UPSTREAM:
                    deadline = 0
                elif seen.follows == state.primary and seen.held > first.held:
                    return poll  # it is on its way, and gets no reads until it has reached the primary's timeline
                elif cluster.method.repoints and not repointed and state.primary is not None:
                    if dry_run:
                        return poll  # it would be pointed at the primary
                    repointed = self._admin.repoint(node, state.primary)
            if time.monotonic() >= deadline:
                if not dry_run:
                    cluster.events.warn(("attach", node), f"{cluster.name(node)} was not attached: {problem}")
                raise UserError(f"node {node} cannot be attached: {problem}")
            gevent.sleep(0.1)


class DetachNode(Operation):
    name, forecast = "detach", staticmethod(forecast.detach)

    def run(self, node: int, gracefully: bool = False, accept_loss: bool = False) -> str:
        self._require_possible(node)
        if node not in self._cluster.state.attached:
            self._executor.run(requests.keep_detached, node)
            return f"node {node} stays detached, and will not return by itself"
        with self._without_clients(gracefully):
            foreseen, was_primary = self._consent(node, accept_loss), node == self._cluster.state.primary
            self._executor.run(requests.detach_node, node, foreseen.successor, accept_loss)
        return f"node {node} is detached; {foreseen.effect}" if was_primary else f"node {node} is detached"

    def _require_possible(self, node: int) -> None:
        super()._require_possible(node)
        state = self._cluster.state
        if node not in state.attached and not requests.may_come_back(node, state, self._cluster.settings):
            raise UserError(f"node {node} is detached already")
        if not self._cluster.settings.backends[node].allow_failover:
            raise UserError(f"node {node} cannot be detached: it has the flag DISALLOW_TO_FAILOVER")

    def _poll(self, node: int, awaited: list[int] | None = None) -> Poll:
        return super()._poll(node) if node == self._cluster.state.primary else Poll()
