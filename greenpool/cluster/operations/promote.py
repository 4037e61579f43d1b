"""The operations that name a new primary: `greenpool promote`, `switchover` and `accept-primary`."""

from dataclasses import replace

from greenpool.cluster.failover import forecast, requests
from greenpool.cluster.failover.forecast import Forecast
from greenpool.cluster.failover.switchover import switch_over
from greenpool.cluster.model import timelines
from greenpool.cluster.model.cluster_state import Basis, Cause, ClusterState
from greenpool.cluster.model.observation import Poll, Refused
from greenpool.cluster.model.timelines import Mismatch, Selection
from greenpool.cluster.nodes import queries
from greenpool.cluster.operations.base import NEEDS_ROLES, Operation
from greenpool.errors import UserError


class PromoteNode(Operation):
    name, forecast, has_force = "promote", staticmethod(forecast.promote), True

    def run(self, node: int, gracefully: bool = False, force: bool = False, accept_loss: bool = False) -> str:
        """Make the node the primary. With `accept_loss` that happens at once, whatever it lacks."""
        self._require_possible(node)
        with self._without_clients(gracefully):
            poll = self._check(node, force)
            by_sql = node in poll.standbys() and self._cluster.method.promotes
            self._consent(node, accept_loss)
            return self._promote_standby(node, not accept_loss) if by_sql else self._name_primary(node, poll)

    def switchover(self, node: int | None = None, gracefully: bool = False, lose_slots: bool = False) -> str:
        cluster, old = self._cluster, self._cluster.state.primary
        self._require_roles(node)
        with self._without_clients(gracefully):
            new = self._executor.run(switch_over, node, cluster.why_no_primary(), lose_slots)
        self._check_replication()
        if cluster.method.has_command(cluster.settings, "follow_primary_command"):
            return f"node {new} is the primary"
        if cluster.settings.auto_rejoin:
            return f"node {new} is the primary; auto_rejoin will make node {old} its standby, if its host has a member"
        return f"node {new} is the primary; to make node {old} its standby, run `greenpool rejoin {old}` on its host"

    def _require_roles(self, node: int | None) -> None:
        cluster = self._cluster
        if node is not None:
            cluster.require_node(node)
        if not cluster.asks_roles:
            raise UserError(f"promotion {NEEDS_ROLES}")
        if cluster.method.external:
            name = cluster.settings.failover_method
            raise UserError(f"failover_method is {name}: ask the manager of the cluster to change the primary")

    def _require_possible(self, node: int) -> None:
        self._require_roles(node)
        if node == self._cluster.state.primary:
            raise UserError(f"node {node} is the primary already")

    def _rehearse(self, node: int, force: bool) -> Forecast:
        self._check(node, force)
        return self._foresee(node)

    def _check(self, node: int, force: bool) -> Poll:
        """While no primary answers, an old primary or a detached standby may be all that is left, and so it passes.

        The forecast then names the loss, which the operator must accept.
        """
        cluster = self._cluster
        self._require_no_promotion()
        self._require_replaceable()
        primary = cluster.state.primary
        asked = [node] if primary is None or not cluster.nodes[primary].reachable else [node, primary]
        poll = queries.observe_all(self._links, asked, [n for n, each in cluster.nodes.items() if each.seen])
        state, error = cluster.state, poll.errors.get(node)
        incumbent = None if primary is None else poll.seen.get(primary)
        served = primary in poll.refusing() or (
            incumbent is not None and timelines.is_current_primary(incumbent, state)
        )
        if error and not (force and isinstance(error, Refused)):
            raise UserError(f"node {node} cannot be promoted: it {error}")
        objection = None if error else timelines.objection_to(node, replace(state, primary=None), poll)
        if objection and (served or objection.mismatch is Mismatch.OTHER_DATABASE):
            raise UserError(f"node {node} cannot be promoted: {cluster.method.explain(objection)}")
        if node in poll.primaries():
            return poll
        if served and node not in state.attached:
            raise UserError(f"node {node} cannot be promoted: it is not attached")
        if node in poll.standbys() and cluster.method.promotes:
            self._admin.require_privileges(node)
        elif not force:
            raise UserError(f"node {node} is still a standby: promote the server first, or use a switchover")
        return poll

    def _name_primary(self, node: int, poll: Poll) -> str:
        """Pgpool's promotion: only the label moves, and the server is left as it is."""
        cluster, state = self._cluster, self._cluster.state
        old = state.pending.old if state.pending else state.primary
        if state.primary is not None:
            reason = f"an operator named node {node} the primary"
            cluster.change(lambda now: now.detach([state.primary or 0], Cause.REPLACED, reason))
        self._revert_if_outdated(node, poll)
        basis = Basis.ASKED if node in poll.primaries() else Basis.NAMED if node in poll.seen else Basis.ASSUMED
        self._executor.run(requests.name_primary, Selection(node, "an operator named it", basis), poll, old)
        if basis is Basis.NAMED:
            text = f"node {node} is labelled the primary, but is still in recovery: writes fail until it is promoted"
            cluster.events.warn("named", text)
            return text
        return f"node {node} is the primary"


class AcceptPrimary(Operation):
    """Take a primary with a new system identifier, as pg_upgrade gives it, for the cluster's own."""

    name, forecast = "accept-primary", staticmethod(forecast.accept_primary)

    def run(self, node: int, accept_loss: bool = False) -> str:
        self._require_possible(node)
        poll = self._check(node)
        system_id = poll.seen[node].system_id
        self._consent(node, accept_loss)
        upgraded = {other for other, seen in poll.standbys().items() if seen.system_id == system_id}

        def edit(state: ClusterState) -> ClusterState:
            reason = f"it was not a standby of node {node} when that was accepted as the primary"
            state = state.without_history().detach(state.attached - upgraded - {node}, Cause.REFUSED, reason)
            return state.with_primary(node, Basis.ASKED, poll.seen)

        self._cluster.renew(node)
        self._cluster.change(edit)
        self._check_replication()
        return f"node {node} is the primary, with the system identifier {system_id}"

    def _require_possible(self, node: int) -> None:
        super()._require_possible(node)
        if not self._cluster.asks_roles:
            raise UserError(f"this {NEEDS_ROLES}")

    def _rehearse(self, node: int, force: bool) -> Forecast:
        self._check(node)
        return self._foresee(node)

    def _check(self, node: int) -> Poll:
        self._require_no_promotion()
        poll = queries.observe_all(self._links, [node], self._cluster.nodes)
        if node not in poll.primaries():
            raise UserError(f"node {node} cannot be accepted: it {poll.errors.get(node, 'is a standby')}")
        if poll.seen[node].system_id in ("", self._cluster.state.system_id):
            raise UserError(f"node {node} holds the database that greenpool knows, so there is nothing to accept")
        return poll
