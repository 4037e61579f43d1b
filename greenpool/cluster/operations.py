"""What an operator can ask for. Each runs on the leader, returns a sentence on what it did, or raises UserError."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import gevent

from greenpool.cluster.context import ClusterContext
from greenpool.cluster.failover import forecast
from greenpool.cluster.failover.detach import Failover
from greenpool.cluster.failover.forecast import Forecast, Situation
from greenpool.cluster.failover.switchover import Switchover
from greenpool.cluster.model import reattach, timelines
from greenpool.cluster.model.cluster_state import Basis, Cause, ClusterState, Promotion
from greenpool.cluster.model.observation import Observation, Poll, Refused
from greenpool.cluster.model.timelines import Mismatch, Selection
from greenpool.cluster.monitor.replication_check import ReplicationCheck
from greenpool.cluster.nodes import online_recovery, queries
from greenpool.cluster.nodes.connections import NodeLinks
from greenpool.cluster.nodes.node_admin import NodeAdmin, wait_for
from greenpool.errors import UserError

ATTACH_PATIENCE = 3.0  # scripts attach a standby the moment it has started, before it has reached the new timeline
_CATCH_UP_PATIENCE = 2.0
_FORECASTS = {
    "attach": forecast.attach,
    "detach": forecast.detach,
    "promote": forecast.promote,
    "accept-primary": forecast.accept_primary,
}


class Operations:
    def __init__(
        self, cluster: ClusterContext, links: NodeLinks, survey: ReplicationCheck, admin: NodeAdmin, failover: Failover
    ) -> None:
        self._cluster, self._links, self._replication_check = cluster, links, survey
        self._admin, self._failover = admin, failover
        self._switchover = Switchover(cluster, links, admin, failover)
        self._recovering: int | None = None

    def take_up(self) -> None:
        """See to a change of primary that another leader, or an earlier run, left unfinished."""
        self._switchover.resume()
        self._failover.finish(inherited=True)

    def preview(self, name: str, node: int) -> str:
        """What an operation would do, with nothing done."""
        if name not in _FORECASTS:
            raise UserError(f'"{name}" cannot be previewed')
        self._cluster.require_node(node)
        self._require_possible(name, node)
        if name == "attach" and node in self._cluster.state.attached:
            return f"nothing changes: node {node} is attached already"
        try:
            foreseen, health = self._rehearse(name, node, force=False), ""
        except UserError as refusal:
            if name not in ("attach", "promote"):
                raise
            foreseen = self._rehearse(name, node, force=True)
            health = f"{str(refusal).rstrip('.')}. Only with --force, "
        return health + foreseen.effect + (f". Commits may be lost: {foreseen.loss}" if foreseen.loss else "")

    def _rehearse(self, name: str, node: int, force: bool) -> Forecast:
        """Raises the UserError that the operation would raise although a loss is accepted."""
        if name == "attach":
            poll = queries.observe_all(self._links, [node]) if force else self._vet(node, 0, dry_run=True)
            foreseen = self._foresee(name, node)
            self._vet_takeover(node, poll, foreseen)
            return foreseen
        if name == "promote":
            self._vet_as_primary(node, force)
        elif name == "accept-primary":
            self._vet_as_upgraded(node)
        return self._foresee(name, node)

    def _require_possible(self, name: str, node: int) -> None:
        cluster, state = self._cluster, self._cluster.state
        if name in ("promote", "accept-primary") and not cluster.asks_roles:
            raise UserError("this needs streaming replication, two nodes or more, and no ALWAYS_PRIMARY flag")
        if name == "promote":
            self._require_roles(node)
            if node == state.primary:
                raise UserError(f"node {node} is the primary already")
        elif name == "detach":
            if node not in state.attached and not reattach.may_return(node, state):
                raise UserError(f"node {node} is detached already")
            if not cluster.settings.backends[node].allow_failover:
                raise UserError(f"node {node} cannot be detached: it has the flag DISALLOW_TO_FAILOVER")

    def _foresee(self, name: str, node: int) -> Forecast:
        """A standby of a busy primary always lacks a little, so it gets a moment to reach where the primary is now."""
        cluster, deadline = self._cluster, time.monotonic() + _CATCH_UP_PATIENCE
        poll = Poll()
        if cluster.asks_roles and (name != "detach" or node == cluster.state.primary):
            attached = [other for other in cluster.state.attached if cluster.nodes[other].reachable]
            answering = [other for other, each in cluster.nodes.items() if each.seen or other == node]
            serving = name == "attach" and cluster.state.primary in attached
            poll = queries.observe_all(self._links, [cluster.state.primary or 0] if serving else attached, answering)
        while True:
            now = Situation(cluster.settings, cluster.state, poll, cluster.last_position)
            foreseen = _FORECASTS[name](node, now)
            if not foreseen.loss or foreseen.successor is None or now.end is None or time.monotonic() >= deadline:
                return foreseen
            gevent.sleep(0.05)
            poll = replace(poll, seen={**poll.seen, **queries.observe_all(self._links, poll.standbys()).seen})

    def _consent(self, name: str, node: int, accept_loss: bool) -> Forecast:
        """Raises UserError if the operation may lose commits, and the operator has not accepted that."""
        foreseen = self._foresee(name, node)
        if foreseen.loss and not accept_loss:
            raise UserError(
                f"nothing was done, because commits may be lost: {foreseen.loss}. "
                f"To accept that, run `greenpool {name} {node} --accept-loss`: {foreseen.effect}."
            )
        if foreseen.loss:
            self._cluster.events.tell(f"an operator has accepted a loss of commits: {foreseen.loss}", logging.WARNING)
        return foreseen

    def attach(
        self, node: int, force: bool = False, accept_loss: bool = False, patience: float = ATTACH_PATIENCE
    ) -> str:
        cluster = self._cluster
        cluster.require_node(node)
        if node in cluster.state.attached:
            return f"node {node} is attached already"
        poll = queries.observe_all(self._links, [node]) if force else self._vet(node, patience)
        foreseen = self._consent("attach", node, accept_loss)
        self._vet_takeover(node, poll, foreseen)
        if self._fills_vacancy(node, poll):
            self._admit_primary(node, poll)
        elif foreseen.successor == node:
            return f"node {node} is attached, and {self._promote_standby(node, lossless=not accept_loss)}"
        else:
            self.admit(node)
        self._replication_check.take()
        return f"node {node} is attached"

    def _fills_vacancy(self, node: int, poll: Poll) -> bool:
        return self._cluster.asks_roles and self._cluster.state.primary is None and node in poll.primaries()

    def _vet_takeover(self, node: int, poll: Poll, foreseen: Forecast) -> None:
        """For a node that becomes the primary by being attached."""
        if self._fills_vacancy(node, poll):
            self._require_calm()
        elif foreseen.successor == node:
            self._require_calm()
            self._require_replaceable()
            self._admin.require_privileges(node)

    def _vet(self, node: int, patience: float, dry_run: bool = False) -> Poll:
        cluster, deadline, repointed = self._cluster, time.monotonic() + patience, False
        first: Observation | None = None
        while True:
            # A claim to be the primary is held against every other node's timeline.
            poll = queries.observe_all(self._links, [node], cluster.nodes if cluster.state.primary is None else ())
            state, error = cluster.state, poll.errors.get(node)
            if isinstance(error, Refused) and not (cluster.asks_roles and node in state.fenced):
                return poll  # it is there, and gets no statements until the survey has been let in
            if error:
                problem = f"it {error}"
            else:
                known = {other: seen.seen for other, seen in cluster.nodes.items() if seen.seen}
                objection = timelines.objection_to(node, state, Poll({**known, **poll.seen}))
                if objection is None or not cluster.asks_roles:
                    return poll
                seen, first = poll.seen[node], first or poll.seen[node]
                if (
                    objection.mismatch is Mismatch.OTHER_UPSTREAM
                    and seen.follows == state.primary
                    and seen.held > first.held
                ):
                    return poll  # it is on its way, and gets no reads until it has reached the primary's timeline
                problem = objection.explain(cluster.settings)
                if objection.mismatch is not Mismatch.OTHER_UPSTREAM:
                    deadline = 0
                elif cluster.settings.failover_method == "builtin" and not repointed and state.primary is not None:
                    if dry_run:
                        return poll  # it would be pointed at the primary
                    repointed = self._admin.repoint(node, state.primary)
            if time.monotonic() >= deadline:
                if not dry_run:
                    cluster.events.warn(("attach", node), f"{cluster.name(node)} was not attached: {problem}")
                raise UserError(f"node {node} cannot be attached: {problem}")
            gevent.sleep(0.1)

    def admit(self, node: int) -> None:
        before = self._cluster.state
        self._cluster.change(lambda state: state.attach(node))
        self._failover.failback(node, before)

    def _admit_primary(self, node: int, poll: Poll) -> None:
        before = self._cluster.state
        self._revert_if_outdated(node, poll)
        self._cluster.change(lambda state: replace(state.with_primary(node, Basis.ASKED, poll.seen), pending=None))
        self._failover.failback(node, before)

    def _revert_if_outdated(self, node: int, poll: Poll) -> None:
        """Go back to an old primary's history. Other nodes may hold the abandoned one, which must not win later."""
        cluster, seen = self._cluster, poll.primaries().get(node)
        objection = seen and timelines.objection_to(node, replace(cluster.state, primary=None), poll)
        if not seen or not objection or objection.mismatch is not Mismatch.OTHER_PRIMARY:
            return
        following = {n for n, other in poll.standbys().items() if other.follows == node and other.is_on(seen.timeline)}
        others = cluster.nodes.keys() - following - {node}

        def edit(state: ClusterState) -> ClusterState:
            reason = f"an operator went back to node {node}, an old primary"
            state = state.without_history().detach(others, Cause.REPLACED, reason).fence(*others)
            return state.with_primary(node, Basis.ASKED, poll.seen)

        cluster.renew(node)
        cluster.change(edit)

    def accept_primary(self, node: int, accept_loss: bool = False) -> str:
        """Take a primary with a new system identifier, as pg_upgrade gives it, for the cluster's own."""
        cluster = self._cluster
        cluster.require_node(node)
        self._require_possible("accept-primary", node)
        poll = self._vet_as_upgraded(node)
        system_id = poll.seen[node].system_id
        self._consent("accept-primary", node, accept_loss)
        upgraded = {other for other, seen in poll.standbys().items() if seen.system_id == system_id}

        def edit(state: ClusterState) -> ClusterState:
            reason = f"it was not a standby of node {node} when that was accepted as the primary"
            state = state.without_history().detach(state.attached - upgraded - {node}, Cause.REFUSED, reason)
            return state.with_primary(node, Basis.ASKED, poll.seen)

        cluster.renew(node)
        cluster.change(edit)
        self._replication_check.take()
        return f"node {node} is the primary, with the system identifier {system_id}"

    def _vet_as_upgraded(self, node: int) -> Poll:
        self._require_calm()
        poll = queries.observe_all(self._links, [node], self._cluster.nodes)
        if node not in poll.primaries():
            raise UserError(f"node {node} cannot be accepted: it {poll.errors.get(node, 'is a standby')}")
        if poll.seen[node].system_id in ("", self._cluster.state.system_id):
            raise UserError(f"node {node} holds the database that greenpool knows, so there is nothing to accept")
        return poll

    def _require_calm(self) -> None:
        """Refuse to name a primary while another node may be becoming one."""
        pending, script = self._cluster.state.pending, self._failover.script
        if pending and (pending.planned or (pending.started and pending.candidate is not None)):
            raise UserError(f"node {pending.candidate} is being promoted; try again when that is over")
        if pending and script and script.status is None:
            raise UserError("failover_command is still running; try again when it has ended")

    def detach(self, node: int, gracefully: bool = False, accept_loss: bool = False) -> str:
        cluster, reason = self._cluster, "an operator asked for it"
        cluster.require_node(node)
        self._require_possible("detach", node)
        if node not in cluster.state.attached:
            cluster.change(
                lambda now: (
                    now.attach(node).detach([node], Cause.OPERATOR, reason) if reattach.may_return(node, now) else now
                )
            )
            return f"node {node} stays detached, and will not return by itself"
        with self._without_clients(gracefully):
            foreseen, was_primary = self._consent("detach", node, accept_loss), node == cluster.state.primary
            builtin = cluster.settings.failover_method == "builtin"
            successor = foreseen.successor if builtin else None
            lossless = not accept_loss or successor is None
            # The operator was told that none takes over, so a standby that starts later must not.
            replaced = not builtin or successor is not None
            self._failover.detach(node, Cause.OPERATOR, reason, successor, lossless, replaced)
        return f"node {node} is detached; {foreseen.effect}" if was_primary else f"node {node} is detached"

    @contextmanager
    def _without_clients(self, wanted: bool) -> Iterator[None]:
        if not wanted:
            yield
            return
        peers, limit = self._cluster.peers, self._cluster.settings.recovery_timeout
        try:
            peers.ask_all("hold_logins", limit + 10)
            self._cluster.events.tell(f"new clients wait until the present ones have left, for up to {limit} s")
            deadline = time.monotonic() + limit
            while clients := sum(peers.ask_all("remaining_clients")):
                if time.monotonic() >= deadline:
                    raise UserError(
                        f"nothing was done: after recovery_timeout, clients were still connected ({clients})"
                    )
                gevent.sleep(0.1)
            yield
        finally:
            with suppress(UserError):  # a hold ends by itself too
                peers.ask_all("hold_logins", 0)

    def _require_roles(self, node: int | None) -> None:
        if node is not None:
            self._cluster.require_node(node)
        if not self._cluster.asks_roles:
            raise UserError("promotion needs streaming replication, two nodes or more, and no ALWAYS_PRIMARY flag")
        if self._cluster.settings.failover_method == "follow":
            raise UserError("failover_method is follow: ask the manager of the cluster to change the primary")

    def switchover(self, node: int | None = None, gracefully: bool = False) -> str:
        self._require_roles(node)
        old = self._cluster.state.primary
        with self._without_clients(gracefully):
            new = self._switchover.run(node)
        self._replication_check.take()
        if self._failover.has_command("follow_primary_command"):
            return f"node {new} is the primary"
        return f"node {new} is the primary; to make node {old} its standby, run `greenpool rejoin {old}` on its host"

    def promote(self, node: int, gracefully: bool = False, force: bool = False, accept_loss: bool = False) -> str:
        """Make the node the primary. With `accept_loss` that happens at once, whatever it lacks."""
        self._require_roles(node)
        self._require_possible("promote", node)
        with self._without_clients(gracefully):
            poll = self._vet_as_primary(node, force)
            builtin = node in poll.standbys() and self._cluster.settings.failover_method == "builtin"
            self._consent("promote", node, accept_loss)
            return self._promote_standby(node, not accept_loss) if builtin else self._name_primary(node, poll)

    def _require_replaceable(self) -> None:
        primary = self._cluster.state.primary
        if primary is not None and not self._cluster.settings.backends[primary].allow_failover:
            raise UserError(f"node {primary} cannot be replaced: it has the flag DISALLOW_TO_FAILOVER")

    def _vet_as_primary(self, node: int, force: bool) -> Poll:
        """While no primary answers, an old primary or a detached standby may be all that is left, and so it passes.

        The forecast then names the loss, which the operator must accept.
        """
        cluster = self._cluster
        self._require_calm()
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
            raise UserError(f"node {node} cannot be promoted: {objection.explain(cluster.settings)}")
        if node in poll.primaries():
            return poll
        if served and node not in state.attached:
            raise UserError(f"node {node} cannot be promoted: it is not attached")
        if node in poll.standbys() and cluster.settings.failover_method == "builtin":
            self._admin.require_privileges(node)
        elif not force:
            raise UserError(f"node {node} is still a standby: promote the server first, or use a switchover")
        return poll

    def _promote_standby(self, node: int, lossless: bool) -> str:
        cluster, old = self._cluster, self._cluster.state.primary

        def edit(state: ClusterState) -> ClusterState:
            last = None if state.evidence.lost == node else state.evidence.lost
            pending = replace(state.pending or Promotion(last), candidate=node, lossless=lossless)
            return replace(state.attach(node), pending=pending)

        if old is not None:
            self._failover.detach(old, Cause.REPLACED, f"an operator promoted node {node}", node, lossless)
        else:
            cluster.change(edit)
            cluster.spawn(self._failover.finish)
        wait_for(lambda: not cluster.state.pending, time.monotonic() + cluster.settings.recovery_timeout)
        if cluster.state.primary != node:
            raise UserError(f"node {node} has not become the primary: {cluster.problem or 'see the log'}")
        return f"node {node} is the primary"

    def _name_primary(self, node: int, poll: Poll) -> str:
        """Pgpool's promotion: only the label moves, and the server is left as it is."""
        cluster, state = self._cluster, self._cluster.state
        promoted = node in poll.primaries()
        old = state.pending.old if state.pending else state.primary
        if state.primary is not None:
            reason = f"an operator named node {node} the primary"
            cluster.change(lambda now: now.detach([state.primary or 0], Cause.REPLACED, reason))
        self._revert_if_outdated(node, poll)
        basis = Basis.ASKED if promoted else Basis.NAMED if node in poll.seen else Basis.ASSUMED
        self._failover.set_primary(Selection(node, "an operator named it", basis), poll, old)
        if basis is Basis.NAMED:
            text = f"node {node} is labelled the primary, but is still in recovery: writes fail until it is promoted"
            cluster.events.warn("named", text)
            return text
        return f"node {node} is the primary"

    def recover(self, node: int) -> str:
        cluster = self._cluster
        cluster.require_node(node)
        if self._recovering is not None:
            raise UserError(f"node {self._recovering} is being recovered, and only one can be at a time")
        self._recovering = node
        try:
            online_recovery.rebuild(cluster, node)
            self.attach(node, patience=cluster.settings.recovery_timeout)
        finally:
            self._recovering = None
        return f"node {node} is recovered and attached"
