"""Keeps in the state what the safety of a later promotion rests on. Runs on the leader, while there is a primary."""

import math
import time
from dataclasses import replace

import gevent

from greenpool.cluster.context import ClusterContext
from greenpool.cluster.model import safety, synchronous, timelines
from greenpool.cluster.model.cluster_state import ClusterState
from greenpool.cluster.model.observation import Observation, Poll

_POSITION_INTERVAL = 0.5  # each one stored costs every member a write to its disk
_SHORTAGE_GRACE = 2.0  # for the standbys to reach a primary that has just started or been promoted


class Recorder:
    def __init__(self, cluster: ClusterContext) -> None:
        self._cluster = cluster
        self._found: tuple[int | None, int, synchronous.Confirmers] | None = None  # with the primary and its timeline
        self._floor = 0  # the primary's position when they were first found
        self._stored_at = -math.inf
        self._short_since = math.inf

    def note(self, poll: Poll) -> None:
        cluster, state = self._cluster, self._cluster.state
        primary = None if state.primary is None else poll.primaries().get(state.primary)
        if primary is None or not timelines.is_current_primary(primary, state):
            self._short_since = math.inf
            return
        self._warn_of_shortage(primary)
        if cluster.settings.failover_method != "builtin":
            return
        noted = self._with_confirmers(state, primary, poll)
        noted = replace(noted, evidence=replace(noted.evidence, away_outsiders=0))  # any that came back are found now
        if primary.position is not None and time.monotonic() >= self._stored_at + _POSITION_INTERVAL:
            noted = safety.with_position(noted, primary.position, cluster.settings.failover_max_lag)
        if noted != state:
            self._stored_at = time.monotonic()
            cluster.change(lambda now: noted if now is state else now)

    def _with_confirmers(self, state: ClusterState, primary: Observation, poll: Poll) -> ClusterState:
        names = {node: backend.application_name for node, backend in self._cluster.settings.backends.items()}
        found = synchronous.find_confirmers(state, poll, names)
        if (state.primary, state.timeline, found) != self._found:
            self._found, self._floor = (state.primary, state.timeline, found), primary.position or 0
            self._warn_of_outsiders(found)
        if synchronous.with_confirmers(state, found, found.needed) == state:
            return state
        standbys = [seen for node, seen in poll.standbys().items() if node in found.nodes]
        caught_up = sum(seen.held >= self._floor and timelines.shares_history(seen, state) for seen in standbys)
        if standbys and not caught_up:
            gevent.spawn_later(0.5, self._cluster.check_due.set)
        return synchronous.with_confirmers(state, found, caught_up)

    def _warn_of_outsiders(self, found: synchronous.Confirmers) -> None:
        events = self._cluster.events
        if found.outsiders >= found.needed > 0 and self._cluster.settings.failover_require_synchronous:
            text = "commits may be confirmed by a standby that is not a node, so no failover can be shown to be safe"
            events.warn("outsiders", text, "Add it as a node, or turn failover_require_synchronous off.")
        else:
            events.clear("outsiders")

    def _warn_of_shortage(self, primary: Observation) -> None:
        cluster, now = self._cluster, time.monotonic()
        shortage = synchronous.shortage(primary)
        self._short_since = min(self._short_since, now) if shortage else math.inf
        if not shortage:
            cluster.events.clear("synchronous", "the primary has the standbys that its commits wait for")
        elif now >= self._short_since + _SHORTAGE_GRACE:
            hint = "Bring a standby back, or lower synchronous_standby_names on the primary."
            cluster.events.warn("synchronous", f"node {cluster.state.primary} {shortage}", hint)
        else:
            gevent.spawn_later(_SHORTAGE_GRACE, cluster.check_due.set)
