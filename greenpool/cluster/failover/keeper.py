"""Keeps synchronous_standby_names on the primary, so that an automatic failover loses no acknowledged commit.

While `ClusterState.confirmations` is 1, each acknowledged commit is on one of `ClusterState.synchronous`, and no other
standby can confirm one. Every change keeps that true by the order of its steps:

1. Store a claim that holds under both the old setting and the new: more standbys, or none that is proven.
2. Change the setting, unless someone else has changed it since it was read.
3. Wait until the server acts on it, and note how far its WAL reaches.
4. Wait until one of the listed standbys has that much.
5. Store those standbys as the synchronous ones.
"""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from greenpool.cluster.failover.actions import (
    ClearWarning,
    Commit,
    Log,
    ReadSynchrony,
    ScheduleCheck,
    SetSynchronous,
    Steps,
)
from greenpool.cluster.failover.methods import manages_synchrony, method_of
from greenpool.cluster.failover.procedure import DecisionContext
from greenpool.cluster.failover.standbys import StandbyNames
from greenpool.cluster.model import standby_names, timelines
from greenpool.cluster.model.cluster_state import Basis, ClusterState
from greenpool.cluster.model.observation import Refused, Silent, Synchrony
from greenpool.errors import UserError

PERIOD = 0.5
_HURRIED_PAUSE, _HURRY_SECONDS = 0.1, 3.0  # while a change is under way
_REFUSED_PAUSE = 5.0  # each try leaves a line in the server's log
# For this long a session may go on believing that the primary has no synchronous standby (session/work/sync_commit.py).
_SESSION_MEMORY = 1.0
_HINT = (
    "Set recovery_user to a superuser, and allow ALTER SYSTEM on every node. "
    "Or set synchronous_mode = off, and accept that a failover can lose commits."
)
_NO_WAIT_HINT = "Set synchronous_commit = on. A failover is otherwise limited only by failover_max_lag."

Names = Mapping[int, str]


@dataclass(slots=True)
class _Trial:
    """A setting that we have written, and whose standbys are not yet proven."""

    setting: str
    names: Names
    epoch: int  # any later one may be another leader's, whose change may still be on its way
    began: float
    not_before: float
    floor: int | None = None  # whatever was acknowledged under an earlier setting lies before it


class SynchronousKeeper:
    """The leader takes a `turn` every PERIOD, apart from the replication check, which a frozen standby holds up."""

    def __init__(self) -> None:
        self.problem = ""  # why the setting cannot be kept
        self._names = StandbyNames()
        self._watching: tuple[int | None, int] = (None, 0)  # a primary and its timeline
        self._asked = False  # it has been asked for its setting
        self._trial: _Trial | None = None
        self._last: Synchrony | None = None
        self._stuck: dict[str, float] = {}  # since when each standby has owed a confirmation, and given none
        self._next_try = -math.inf

    def turn(self, context: DecisionContext) -> Steps[float]:
        """Returns the pause before the next one."""
        state, node = context.state, context.state.primary
        watching = (node if context.observed.leads else None, state.timeline)
        if watching != self._watching:
            self._watching, self._asked, self._next_try, self.problem = watching, False, -math.inf, ""
            self._names.forget()
            self._lose_sight()
        if node is None or watching[0] is None or state.basis is not Basis.ASKED or not context.health[node].reachable:
            self._lose_sight()
            return PERIOD
        if context.now < self._next_try:
            return PERIOD
        try:
            yield from self._keep(context, node)
        except Silent:
            self._lose_sight()
        except Refused as error:
            self._next_try = context.now + (_REFUSED_PAUSE if error.lasting else 2 * PERIOD)
            if manages_synchrony(context.settings) or state.managed:
                self.problem = f"node {node} {error}"
                text = f"synchronous replication cannot be managed, so a failover may have to wait: {self.problem}"
                yield Log(text, logging.WARNING, _HINT, "keeper")
        except _Overtaken:
            return _HURRIED_PAUSE
        else:
            self.problem = ""
            yield ClearWarning("the setting can be kept", "keeper")
        return _HURRIED_PAUSE if self._trial and context.now < self._trial.began + _HURRY_SECONDS else PERIOD

    def _lose_sight(self) -> None:
        self._trial, self._last, self._stuck = None, None, {}

    def _keep(self, context: DecisionContext, node: int) -> Steps[None]:
        state, seen, wanted = context.state, context.health[node].seen, manages_synchrony(context.settings)
        if seen and standby_names.is_operators(seen.standby_names):  # which takes no privilege to see
            if state.managed:
                yield from self._let_go(state, "an operator has set synchronous_standby_names")
            return
        left_over = standby_names.is_ours(seen.standby_names) if seen else not self._asked
        if not (wanted or state.managed or (left_over and method_of(context.settings).promotes)):
            return
        self._asked = True
        found: Synchrony = yield ReadSynchrony("commits may be waiting for a standby", node)
        if found.in_recovery or (context.asks_roles and not found.is_of(state.system_id, state.timeline)):
            self._lose_sight()
        elif wanted and not found.operators:
            yield from self._manage(context, state, found)
        else:
            yield from self._withdraw(context, state, found)

    def _let_go(self, state: ClusterState, reason: str) -> Steps[None]:
        yield _store(reason, state, lambda now: replace(now.unproven(), managed=False))
        yield Log(f"greenpool no longer keeps synchronous_standby_names: {reason}")

    def _withdraw(self, context: DecisionContext, state: ClusterState, found: Synchrony) -> Steps[None]:
        """`managed` is cleared last, so that whoever leads next finishes the work under any failover_method."""
        assert state.primary is not None
        reason = "an operator has set it" if found.operators else "the configuration does not ask for that"
        self._lose_sight()
        if standby_names.is_ours(found.in_file) or standby_names.is_ours(found.setting):
            if found.forbidden:
                if state.confirmations:
                    yield _store(reason, state, ClusterState.unproven)
                raise Refused(found.forbidden, "42501")
            yield _store(reason, state, _managed_and_unproven)
            kept = "" if standby_names.is_ours(found.in_file) else found.in_file  # an operator's, yet to be loaded
            yield SetSynchronous(reason, state.primary, found.in_file, kept)
            yield from self._names.refresh(context, state.attached - {state.primary}, found)
        elif state.managed:
            yield from self._let_go(state, reason)

    def _manage(self, context: DecisionContext, state: ClusterState, found: Synchrony) -> Steps[None]:
        assert state.primary is not None
        strict, listed = context.settings.synchronous_mode == "strict", standby_names.listed(found.setting)
        yield from self._names.refresh(context, state.attached - {state.primary}, found)
        yield _check_waiting(state.primary, found)
        names = self._choose(context, state, found, strict)
        holds = _claim_holds(state, found)
        as_wanted = listed == set(names.values()) and standby_names.is_ours(found.setting) == bool(names or strict)
        stored = state.synchronous_names == names and (not names or state.evidence.by_default == found.waits)
        stored, trial = stored and not state.evidence.outsiders, self._trial
        if state.managed and holds and stored and as_wanted and found.in_file == found.setting:
            self._trial = None
        elif holds and trial and (trial.setting, trial.names, trial.epoch) == (found.in_file, names, state.epoch):
            yield from self._prove(context, state, found, trial)
        elif found.forbidden:
            if not holds or not state.managed:
                yield from _disclaim(state)
            raise Refused(found.forbidden, "42501")
        else:
            yield from self._change(context, state, found, names)

    def _choose(self, context: DecisionContext, state: ClusterState, found: Synchrony, strict: bool) -> Names:
        """The standbys that commits should wait for."""
        settings, last, listed = context.settings, self._last or found, standby_names.listed(found.setting)
        owing = [name for name in listed if found.confirmed.get(name, -1) < found.position]
        idle = [name for name in owing if found.confirmed.get(name, -1) <= last.confirmed.get(name, -1)]
        self._last, self._stuck = found, {name: self._stuck.get(name, context.now) for name in idle}
        allowed, able = {}, {}
        for node in sorted(settings.backends.keys() - {state.primary}):
            name, health = self._names.of(node), context.health[node]
            name = state.synchronous_names.get(node) if name is None else name
            if not name or name in found.twins or not settings.for_node("backend_synchronous", node):
                continue
            allowed[node] = name
            if name in listed and (node in state.synchronous or (self._trial and node in self._trial.names)):
                patience = max(settings.synchronous_timeout, PERIOD) if health.reachable else _HURRIED_PAUSE
                keeps_up = context.now < self._stuck.get(name, math.inf) + patience
            else:
                direct = health.seen and health.seen.streaming and health.seen.follows in (None, state.primary)
                keeps_up = bool(direct) and found.confirmed.get(name, -1) >= last.position
            if keeps_up and node in state.attached and not health.objection:
                able[node] = name
        if able or not strict:
            return able
        return {node: name for node, name in allowed.items() if node in state.synchronous}

    def _change(self, context: DecisionContext, state: ClusterState, found: Synchrony, names: Names) -> Steps[None]:
        assert state.primary is not None
        strict, self._trial = context.settings.synchronous_mode == "strict", None
        if names and state.managed and state.confirmations and _claim_holds(state, found):
            reason = "standbys must be known before they can confirm a commit"
            yield _store(reason, state, lambda now: _widened(now, names, found.waits))
            not_before = context.now
        else:
            yield from _disclaim(state)
            not_before = context.now + _SESSION_MEMORY
        setting = standby_names.render(names.values(), state.epoch + 1, found.in_file) if names or strict else ""
        if setting or found.setting or found.in_file:
            yield SetSynchronous(f"commits are to wait for {_words(names)}", state.primary, found.in_file, setting)
        if names:
            self._trial = _Trial(setting, names, state.epoch + 1, context.now, not_before)
        elif state.confirmations and state.managed:
            effect = "commits wait for one" if strict else "commits go on without one, and no failover is automatic"
            yield Log(f"no standby is synchronous any more: {effect}", logging.WARNING)

    def _prove(self, context: DecisionContext, state: ClusterState, found: Synchrony, trial: _Trial) -> Steps[None]:
        if trial.floor is None:
            if not _in_effect(found, trial.setting) or context.now < trial.not_before:
                return
            trial.floor = found.position
        if not any(_has_caught_up(context, found, node, name, trial.floor) for node, name in trial.names.items()):
            yield ScheduleCheck("a standby must show that it holds the earlier commits", 0)
            return
        reason = f"each commit is on {_words(trial.names)} before it is acknowledged"
        yield _store(reason, state, lambda now: now.proven(trial.names, found.waits))
        self._trial = None
        if state.synchronous_names != trial.names or not state.confirmations:
            yield Log(f"replication is synchronous: {reason}")


class _Overtaken(UserError):
    def __init__(self) -> None:
        super().__init__("the cluster's state has changed since the primary was asked")


def _store(reason: str, basis: ClusterState, edit: Callable[[ClusterState], ClusterState]) -> Commit:
    """Even if nothing changes: the state in hand may be one that never reached a quorum."""

    def guarded(state: ClusterState) -> ClusterState:
        if not state.decides_as(basis):
            raise _Overtaken
        return edit(state)

    return Commit(reason, guarded, always=True)


def _managed_and_unproven(state: ClusterState) -> ClusterState:
    return replace(state.unproven(), managed=True)


def _disclaim(state: ClusterState) -> Steps[None]:
    yield _store("no failover may count on a standby that commits do not wait for", state, _managed_and_unproven)


def _widened(state: ClusterState, names: Names, waits: bool) -> ClusterState:
    evidence = replace(state.evidence, by_default=state.evidence.by_default and waits)
    both = {**state.synchronous_names, **names}
    return replace(state, synchronous=state.synchronous | set(names), synchronous_names=both, evidence=evidence)


def _claim_holds(state: ClusterState, found: Synchrony) -> bool:
    """Whether the stored claim, if there is one, is true of the setting that the primary has or is about to load."""
    known = set(state.synchronous_names.values()) - found.twins
    settings = (found.setting, found.in_file)
    return not state.confirmations or all(
        standby_names.is_ours(each) and standby_names.listed(each) <= known for each in settings
    )


def _in_effect(found: Synchrony, setting: str) -> bool:
    """Each of the server's processes loads a setting by itself."""
    return found.setting == setting and found.loaded and found.confirming <= standby_names.listed(setting)


def _has_caught_up(context: DecisionContext, found: Synchrony, node: int, name: str, floor: int) -> bool:
    """The primary knows a standby only by its name, so the node must say so too."""
    seen = context.health[node].seen
    holds = seen and seen.in_recovery and seen.held >= floor and timelines.shares_history(seen, context.state)
    return bool(holds) and name in found.confirming and found.confirmed.get(name, -1) >= floor


def _check_waiting(node: int, found: Synchrony) -> Log | ClearWarning:
    if found.waits:
        return ClearWarning("commits wait for a standby", "synchronous_commit")
    text = f"node {node} has synchronous_commit = off or local, so a failover can lose acknowledged commits"
    return Log(text, logging.WARNING, _NO_WAIT_HINT, "synchronous_commit")


def _words(names: Names) -> str:
    return " or ".join(f"node {node}" for node in sorted(names)) or "no standby"
