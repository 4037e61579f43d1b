"""Makes each standby fit to be synchronous: under a name of its own, and with no copy of a primary's setting."""

import logging
import math
from collections.abc import Collection

from greenpool.cluster.failover.actions import (
    ClearWarning,
    Log,
    NameStandby,
    ReadSynchrony,
    SetSynchronous,
    StartProcedure,
    Steps,
)
from greenpool.cluster.failover.methods import manages_synchrony
from greenpool.cluster.failover.procedure import DecisionContext
from greenpool.cluster.model import standby_names
from greenpool.cluster.model.observation import Refused, Silent, Synchrony

_SOON, _LATER = 1.0, 30.0  # seconds between visits: to a standby that the primary does not show, and to any other


class StandbyNames:
    """Each visit is a procedure of its own, so that a standby that hangs delays nothing else."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}  # "" for a standby that cannot be synchronous as it is
        self._visited: dict[int, float] = {}
        self._visiting: set[int] = set()

    def forget(self) -> None:
        self._names, self._visited = {}, {}

    def of(self, node: int) -> str | None:
        """In lower case. None until the standby has been asked."""
        return self._names.get(node)

    def refresh(self, context: DecisionContext, nodes: Collection[int], primary: Synchrony) -> Steps[None]:
        for node in self._names.keys() - set(nodes):  # it may come back as another copy
            del self._names[node]
        for node in sorted(set(nodes) - self._visiting):
            name = self._names.get(node)
            pause = _LATER if name in primary.confirmed and name not in primary.twins else _SOON
            if context.health[node].reachable and context.now >= self._visited.get(node, -math.inf) + pause:
                self._visiting.add(node)
                yield StartProcedure("only the standby knows its name", self._visit, (node, primary))

    def _visit(self, context: DecisionContext, node: int, primary: Synchrony) -> Steps[None]:
        topic = ("synchronous standby", node)
        try:
            found: Synchrony = yield ReadSynchrony("its name and its settings are wanted", node)
            if not found.in_recovery or context.state.pending or node not in context.state.attached:
                return
            if found.forbidden:  # it could not be turned away from an old primary
                self._names[node] = ""
                raise Refused(found.forbidden)
            if context.settings.synchronous_mode != "strict":
                yield from remove_copy(node, found)
            self._names[node] = yield from self._settle_name(context, node, found, primary)
            yield ClearWarning("the standby can be synchronous", topic)
        except Silent:
            pass
        except Refused as error:
            if context.settings.for_node("backend_synchronous", node):
                yield Log(f"node {node} cannot be made synchronous: it {error}", logging.WARNING, topic=topic)
        finally:
            self._visiting.discard(node)
            self._visited[node] = context.now

    def _settle_name(self, context: DecisionContext, node: int, found: Synchrony, primary: Synchrony) -> Steps[str]:
        """A standby with no application_name goes by a name that every other one may have, such as `15/main`."""
        settings, name = context.settings, found.name.lower()
        others = {theirs for other, theirs in self._names.items() if other != node}
        if standby_names.can_list(name) and name not in others | primary.twins:
            return name
        seen = context.health[node].seen
        if not (
            seen and seen.streaming and manages_synchrony(settings) and settings.for_node("backend_synchronous", node)
        ):
            return ""
        taken = {*others, *primary.confirmed}
        taken |= {each.application_name.lower() for each in settings.backends.values() if each.id != node}
        plain = f"greenpool_node{node}"
        choices = (settings.backends[node].application_name, plain)
        free = (each for each in choices if standby_names.can_list(each) and each.lower() not in taken)
        new = next(free, f"{plain}_{context.state.epoch}")
        yield NameStandby("commits must wait for this standby and no other", node, new)
        yield Log(f'node {node} is given the application_name "{new}", since it had no name of its own')
        return new.lower()


def remove_copy(node: int, found: Synchrony) -> Steps[None]:
    """A base backup and pg_rewind copy a primary's setting, under which this node's commits would wait for ever."""
    if found.in_recovery and standby_names.is_ours(found.in_file):
        yield SetSynchronous("the setting was made for another primary", node, found.in_file, "")
