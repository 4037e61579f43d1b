"""The steps that bring one standby's slots into line with the primary's, and a switchover's check of the result.

A slot on a standby counts as a copy if its name is in `ClusterState.slots`. A name is stored before the first copy is
made, and stays until every node has been seen without it, so no copy is forgotten.
"""

import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from greenpool.cluster.failover.actions import (
    AdvanceSlot,
    Commit,
    CreateSlot,
    DropSlot,
    HurrySlotSync,
    Log,
    ReadSlots,
    Steps,
    Wait,
)
from greenpool.cluster.failover.base import FailoverMethod
from greenpool.cluster.failover.procedure import DecisionContext
from greenpool.cluster.model import slots
from greenpool.cluster.model.observation import NodeError, Refused, blaming
from greenpool.cluster.model.slots import Slot, Slots
from greenpool.errors import UserError

_MOST_NAMES = 100  # so that they fit the cluster's state
_SYNC_SECONDS = 2.0


def remember(context: DecisionContext, names: Collection[str]) -> Steps[None]:
    room = max(_MOST_NAMES - len(context.state.slots), 0)
    if new := frozenset(sorted(set(names) - context.state.slots)[:room]):
        yield Commit("these slots are to be copied", lambda state: replace(state, slots=state.slots | new))


def copy_to(context: DecisionContext, node: int, standby: Slots, originals: Mapping[str, Slot]) -> Steps[None]:
    """One that fails does not keep the others from being seen to."""
    refusal = None
    for name in sorted(context.state.slots):
        try:
            original = None if name == standby.own else originals.get(name)  # nothing would ever read its own
            yield from _copy(node, name, standby.by_name.get(name), original, node in context.state.attached)
        except Refused as error:
            refusal = error
    if refusal:
        raise refusal


def _copy(node: int, name: str, copy: Slot | None, original: Slot | None, attached: bool) -> Steps[None]:
    if copy and (copy.active or copy.logical):
        return
    drops = copy is not None and (original is None or slots.is_spoilt(copy, original))
    if drops:
        yield DropSlot("it would keep WAL that nobody needs", node, name, on_standby=True)
    if original and attached and (drops or copy is None):
        yield CreateSlot("the primary has it", node, name, on_standby=True, reserve=original.position is not None)
    elif original and copy and not drops and (original.position or 0) > (copy.position or 0):
        yield AdvanceSlot("its consumer has moved on", node, name, original.position or 0)


def require_survival(method: FailoverMethod, old: int, new: int, accepted: bool) -> Steps[None]:
    """Bring the new primary's slots up to date. Raises UserError if one would be lost, unless that is `accepted`."""
    context = method.context
    with blaming(old):
        primary: Slots = yield ReadSlots("they must outlive the switchover", old)
    if not primary.lasting():
        return
    of_nodes = set()
    for node in context.reachable():
        if node != old:
            with suppress(NodeError):
                of_nodes.add((yield ReadSlots("it may stream through one of them", node)).own)
    with blaming(new):
        standby = yield from _refresh(method, primary, new)
    risks = slots.at_risk(primary, standby, of_nodes)
    if risks and not accepted:
        advice = f"To give them up, run `greenpool switchover {new} --lose-slots`"
        raise UserError(f"node {new} cannot take over these replication slots: {slots.describe(risks)}. {advice}")
    if risks:
        yield Log(f"an operator has given up these slots: {slots.describe(risks)}", logging.WARNING, topic="lost slots")


def _refresh(method: FailoverMethod, primary: Slots, node: int) -> Steps[Slots]:
    context, reading = method.context, ReadSlots("it must have the primary's", node)
    standby: Slots = yield reading
    if not method.moves_slots(context.settings):
        return standby
    yield from remember(context, primary.physical())
    deadline = context.now + _SYNC_SECONDS
    with suppress(Refused):  # the slots that it lacks are then named
        yield from copy_to(context, node, standby, primary.physical())
    with suppress(Refused):
        if standby.syncs and _lags(primary, standby):
            yield HurrySlotSync("a consumer is sent again whatever it has confirmed since the last round", node)
            while _lags(primary, (yield reading)) and context.now < deadline:
                yield Wait("PostgreSQL is synchronizing the logical slots", 0.05)
    refreshed: Slots = yield reading
    return refreshed


def _lags(primary: Slots, standby: Slots) -> bool:
    copies = standby.lasting()
    return any(copies.get(name, Slot()).confirmed < slot.confirmed for name, slot in primary.for_failover().items())
