"""Keeps the standbys ready to take over the primary's replication slots.

Physical slots are copied (slot_copies.py). Logical ones with the option `failover` are synchronized by PostgreSQL
itself, and we set up what that needs for as long as the primary has any.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace

from greenpool.cluster.failover import slot_copies
from greenpool.cluster.failover.actions import (
    AwaitStandbySlots,
    ClearWarning,
    Commit,
    CreateSlot,
    DropSlot,
    Log,
    ReadSlots,
    StartSlotSync,
    Steps,
    StopSlotSync,
)
from greenpool.cluster.failover.methods import method_of
from greenpool.cluster.failover.procedure import DecisionContext
from greenpool.cluster.model import slots
from greenpool.cluster.model.cluster_state import Basis
from greenpool.cluster.model.observation import NodeError, Refused, Silent
from greenpool.cluster.model.slots import Slots

_PERIOD, _REFUSED_PAUSE = 1.0, 5.0
_SET_UP_INTERVAL = 10.0
_ABSENCE = 600.0  # for which a slot that we made for a standby keeps WAL while that standby is gone
_RISK_GRACE = 30.0  # a new slot takes a while to be ready, and some last only for a moment
_HINT = "Check that recovery_user is a superuser, and that max_replication_slots leaves room on every node."


class SlotKeeper:
    def __init__(self) -> None:
        self.risks: dict[int, dict[str, str]] = {}  # by standby: the slots that a failover to it would lose, and why
        self._risky_since: dict[int, float] = {}
        self._set_up: dict[int, float] = {}  # when each standby was last told to synchronize
        self._absent_since: dict[int, float] = {}
        self._refused = False

    def turn(self, context: DecisionContext) -> Steps[float]:
        """Returns the pause before the next one."""
        state, node = context.state, context.state.primary
        wanted, self._refused = method_of(context.settings).moves_slots(context.settings), False
        serving = node is not None and state.basis is Basis.ASKED and context.health[node].reachable
        if node is None or not serving or not context.observed.leads or not (wanted or state.slots):
            self.risks = {}
        elif not state.pending and not context.observed.locked:
            yield from self._reporting(node, self._follow(context, node, wanted), quiet=True)
        return _REFUSED_PAUSE if self._refused else _PERIOD

    def _reporting(self, node: int, steps: Steps[None], quiet: bool = False) -> Steps[None]:
        try:
            yield from steps
        except Silent:
            pass
        except Refused as error:
            self._refused |= error.lasting
            if not quiet:  # the replication check reports a node that refuses our questions
                text = f"replication slots may not outlive a failover: node {node} {error}"
                yield Log(text, logging.WARNING, _HINT, ("slots", node))
        else:
            if not quiet:
                yield ClearWarning("the node's slots are in order", ("slots", node))

    def _follow(self, context: DecisionContext, node: int, wanted: bool) -> Steps[None]:
        primary: Slots = yield ReadSlots("the standbys must have them too", node)
        if primary.in_recovery or (context.asks_roles and primary.system_id != context.state.system_id):
            return
        if not (primary.by_name or context.state.slots or slots.is_our_list(primary.awaited)):
            self.risks = {}
            return
        originals = primary.physical() if wanted else {}
        yield from slot_copies.remember(context, originals)
        standbys = yield from _read_standbys(context, node, primary)
        for other, standby in standbys.items():
            if context.state.primary != node:
                return
            yield from self._reporting(other, self._tend_standby(context, other, standby, primary, wanted))
        if context.state.primary == node:
            yield from self._reporting(node, self._tend_primary(context, node, primary, standbys, wanted))
            yield from self._note_risks(context, primary, standbys if wanted else {})
            yield from _forget(context, primary, standbys, wanted)

    def _tend_standby(
        self, context: DecisionContext, node: int, standby: Slots, primary: Slots, wanted: bool
    ) -> Steps[None]:
        if slots.is_our_list(standby.awaited):
            yield AwaitStandbySlots("it was made for another primary", node, "")
        for name, slot in standby.by_name.items():
            # PostgreSQL makes such a slot only on a primary, and synchronizes nothing while it is in the way.
            if wanted and slot.failover and not slot.synced and not slot.active:
                yield DropSlot("it is left from when this node was the primary", node, name, on_standby=True)
        if wanted and primary.for_failover():
            yield from self._start_sync(context, node, standby, primary)
        elif standby.own == slots.slot_for(node) and not any(slot.synced for slot in standby.by_name.values()):
            yield StopSlotSync("no slot is left to synchronize", node, standby.own)
        yield from slot_copies.copy_to(context, node, standby, primary.physical() if wanted else {})

    def _start_sync(self, context: DecisionContext, node: int, standby: Slots, primary: Slots) -> Steps[None]:
        own = standby.own if standby.own and slots.made_for(standby.own) is None else slots.slot_for(node)
        working = standby.syncs and standby.own == own and primary.for_failover().keys() <= standby.by_name.keys()
        if working or not standby.decodes or node not in context.state.attached or context.state.primary is None:
            return
        if context.now >= self._set_up.get(node, -math.inf) + _SET_UP_INTERVAL:
            self._set_up[node] = context.now
            yield from slot_copies.remember(context, [own])
            yield CreateSlot("a standby needs one to synchronize", context.state.primary, own, False, reserve=True)
            yield StartSlotSync("the primary has logical slots that are to outlive it", node, own)

    def _tend_primary(
        self, context: DecisionContext, node: int, primary: Slots, standbys: Mapping[int, Slots], wanted: bool
    ) -> Steps[None]:
        if primary.awaited == "" or slots.is_our_list(primary.awaited):
            names = _awaited(context, primary, standbys) if wanted and primary.for_failover() else ()
            if names is not None and (text := slots.awaiting(names)) != primary.awaited:
                yield AwaitStandbySlots("no consumer may get ahead of a standby that may be promoted", node, text)
        for name, slot in primary.by_name.items():
            owner = slots.made_for(name)
            if owner is None or slot.active or slot.logical:
                continue
            if slot.invalid or self._is_unused(context, owner, standbys.get(owner)):
                yield DropSlot("its standby does not use it", node, name, on_standby=False)
        for other, standby in standbys.items():
            self._absent_since.pop(other, None)
            if standby.own == slots.slot_for(other) and standby.own not in primary.by_name:
                yield CreateSlot("its standby is back", node, standby.own, on_standby=False, reserve=True)

    def _is_unused(self, context: DecisionContext, node: int, standby: Slots | None) -> bool:
        if node == context.state.primary or node not in context.health:
            return True
        if standby is None:
            return context.now >= self._absent_since.setdefault(node, context.now) + _ABSENCE
        just_made = context.now < self._set_up.get(node, -math.inf) + _SET_UP_INTERVAL
        return standby.own != slots.slot_for(node) and not just_made

    def _note_risks(self, context: DecisionContext, primary: Slots, standbys: Mapping[int, Slots]) -> Steps[None]:
        own = {standby.own for standby in standbys.values()} | set(map(slots.slot_for, context.health))
        risks = {n: slots.at_risk(primary, each, own) for n, each in standbys.items() if n in context.state.attached}
        self.risks = {node: found for node, found in risks.items() if found}
        self._risky_since = {node: self._risky_since.get(node, context.now) for node in self.risks}
        for node in risks:
            if node not in self.risks:
                yield ClearWarning("it can take over every slot", ("slots at risk", node))
            elif context.now >= self._risky_since[node] + _RISK_GRACE:
                text = f"a failover to node {node} would lose these slots: {slots.describe(risks[node])}"
                yield Log(text, logging.WARNING, topic=("slots at risk", node))


def _read_standbys(context: DecisionContext, primary: int, found: Slots) -> Steps[dict[int, Slots]]:
    """Detached ones too, whose copies would otherwise stand still."""
    standbys = {}
    for node in sorted(context.health.keys() - {primary}):
        if (health := context.health.get(node)) and health.seen and health.seen.in_recovery:
            try:
                standby: Slots = yield ReadSlots("they must follow the primary's", node)
            except NodeError:
                continue
            if standby.in_recovery and standby.system_id == found.system_id:
                standbys[node] = standby
    return standbys


def _awaited(context: DecisionContext, primary: Slots, standbys: Mapping[int, Slots]) -> set[str] | None:
    """Logical consumers wait for every one of these slots. None to leave the list as it is."""
    state, names = context.state, set()
    for node in state.attached - {state.primary}:
        standby, counted_on = standbys.get(node), node in state.synchronous
        if standby is None and counted_on and state.managed:
            return None  # it may yet be promoted, and is dropped within seconds if it is gone
        slot = standby and primary.physical().get(standby.own)
        if standby and slot and (counted_on or (slot.active and not context.health[node].lag.stalled)):
            names.add(standby.own)
    return names


def _forget(context: DecisionContext, primary: Slots, standbys: Mapping[int, Slots], wanted: bool) -> Steps[None]:
    """A node that does not answer may still have a copy."""
    if len(standbys) + 1 < len(context.health) or (slots.is_our_list(primary.awaited) and not wanted):
        return
    needed = {name for name in primary.by_name if wanted or slots.made_for(name) is not None}
    if gone := context.state.slots.difference(needed, *(standby.by_name for standby in standbys.values())):
        yield Commit("no node has those slots any more", lambda state: replace(state, slots=state.slots - gone))
