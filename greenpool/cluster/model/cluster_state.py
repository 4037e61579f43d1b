"""The cluster's state: what has been decided, as opposed to what one proxy sees. Members agree on it and store it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from greenpool.cluster.model import standby_names
from greenpool.cluster.model.observation import Observation
from greenpool.config import json_codec

FORMAT = 1  # raise it only for a change that an older release would misread; unknown keys are ignored
_LATER_KEYS = (
    "evidence",
    "paused",
    "lossless",
    "rewindable",
    "managed",
    "synchronous_names",
    "proven",
    "slots",
)  # not in 0.1.0


class Cause(StrEnum):
    FAILED = "failed"  # it did not answer
    OPERATOR = "operator"
    REFUSED = "refused"  # it answers, but does not belong with the primary
    REPLACED = "replaced"  # the primary changed, and it has yet to follow the new one
    NEW = "new"  # added by a reload, or down in pgpool_status for no reason that we know


class Basis(StrEnum):
    """How we know that the primary is one."""

    ASKED = "asked"
    ASSUMED = "assumed"  # the servers refuse our login
    NAMED = "named"  # an operator said so while it was still a standby


@dataclass(frozen=True, slots=True)
class Detachment:
    cause: Cause
    reason: str


@dataclass(frozen=True, slots=True)
class Promotion:
    """A change of primary that has begun. Whoever leads next finishes it."""

    old: int | None
    candidate: int | None = None
    planned: bool = False  # a switchover, which may go back to `old`
    started: bool = False  # the candidate may have been told to promote itself
    lossless: bool = False  # an operator asked for it, and accepted no loss
    proven: bool = False  # the candidate holds every commit that `old` has acknowledged


@dataclass(frozen=True, slots=True)
class Evidence:
    """What is known of the primary, or of the last one, for judging a promotion. The defaults mean "unknown"."""

    position: int | None = None  # its WAL reached at least this far
    lost: int | None = None  # which node it is, once it has been taken out
    final: bool = False  # it was taken out by a member that had been watching it, so that is where it was last seen
    standbys: frozenset[int] = frozenset()  # the nodes that were attached when it was taken out
    away: frozenset[int] = frozenset()  # absent standbys that could confirm commits if they came back
    outsiders: int = 0  # standbys that can confirm commits, and are not nodes
    by_default: bool = False  # commits wait for a standby unless their session says otherwise
    away_outsiders: int = 0  # those that were `away` when they left the configuration


@dataclass(frozen=True, slots=True)
class ClusterState:
    epoch: int = 0
    primary: int | None = None
    basis: Basis = Basis.ASKED
    attached: frozenset[int] = frozenset()  # any other node is down
    absent: Mapping[int, Detachment] = field(default_factory=dict)
    fenced: frozenset[int] = frozenset()  # may not be the primary until they have been attached as standbys
    system_id: str = ""
    timeline: int = 0  # the primary's, or the last primary's; 0 if unknown
    pending: Promotion | None = None
    held: bool = False  # no new transaction starts on the primary
    # Each commit that the primary, or the last primary, has acknowledged is on `confirmations` of these standbys.
    synchronous: frozenset[int] = frozenset()
    confirmations: int = 0
    evidence: Evidence = Evidence()
    paused: frozenset[str | None] = frozenset()  # the databases under PAUSE; None stands for all
    # Former primaries of which it is proven that the present one holds every commit that they acknowledged.
    rewindable: frozenset[int] = frozenset()
    managed: bool = False  # greenpool keeps synchronous_standby_names, so `synchronous` is never out of date
    synchronous_names: Mapping[int, str] = field(default_factory=dict)  # by which it has listed those standbys
    slots: frozenset[str] = frozenset()  # the names of the physical slots of which a standby may have our copy

    @property
    def main(self) -> int | None:
        return min(self.attached, default=None)

    @property
    def last_primary(self) -> int | None:
        """The one that was taken out, while no other has its place."""
        return self.pending.old if self.pending else self.evidence.lost

    def detachment(self, node: int) -> Detachment:
        return self.absent.get(node) or Detachment(Cause.NEW, "it was added by a reload, and has not been attached")

    def detach(self, nodes: Iterable[int], cause: Cause, reason: str) -> "ClusterState":
        gone = self.attached & frozenset(nodes)
        return replace(
            self,
            primary=None if self.primary in gone else self.primary,
            attached=self.attached - gone,
            absent={**self.absent, **dict.fromkeys(gone, Detachment(cause, reason))},
        )

    def attach(self, node: int) -> "ClusterState":
        absent = {other: why for other, why in self.absent.items() if other != node}
        state = replace(self, fenced=self.fenced - {node}, rewindable=self.rewindable - {node})
        return replace(state, attached=self.attached | {node}, absent=absent)

    def with_primary(self, node: int | None, basis: Basis, seen: Mapping[int, Observation]) -> "ClusterState":
        """With that primary, and its history if it has told us."""
        if node is None:
            return replace(self, primary=None, basis=Basis.ASKED)
        state = replace(self.attach(node), primary=node, basis=basis)
        state = replace(state, evidence=replace(self.evidence, lost=None, final=False, standbys=frozenset()))
        if node in self.fenced:
            state = replace(state, rewindable=frozenset())
        if node in self.synchronous or (node in seen and seen[node].timeline > self.timeline):
            state = state._with_new_history(seen.get(node))
        if node not in seen or seen[node].in_recovery:
            return state
        if node != self.primary and seen[node].held < (state.evidence.position or 0):  # that loss has been accepted
            state = replace(state, evidence=replace(state.evidence, position=seen[node].position))
        system_id, timeline = seen[node].system_id or self.system_id, seen[node].timeline or self.timeline
        return replace(state, basis=Basis.ASKED, system_id=system_id, timeline=timeline)

    def _with_new_history(self, primary: Observation | None) -> "ClusterState":
        """What was known was of another primary. Until we learn better, any standby may confirm this one's commits."""
        confirmations = int(
            bool(primary and primary.confirmations and not standby_names.is_ours(primary.standby_names))
        )
        standbys = self.attached - {self.primary} if confirmations else frozenset()
        evidence = Evidence(primary.position if primary else None)
        state = replace(self, synchronous_names={}, rewindable=frozenset(), managed=self.managed and not confirmations)
        return replace(state, synchronous=standbys, confirmations=confirmations, evidence=evidence)

    def proven(self, names: Mapping[int, str], by_default: bool) -> "ClusterState":
        """Each acknowledged commit is on one of those standbys, and no other can confirm one."""
        known = replace(self.evidence, away=frozenset(), outsiders=0, away_outsiders=0, by_default=by_default)
        state = replace(self, synchronous=frozenset(names), synchronous_names=dict(names), evidence=known)
        return replace(state, confirmations=int(bool(names)))

    def unproven(self) -> "ClusterState":
        return self.proven({}, False)

    def without_history(self) -> "ClusterState":
        """For servers that hold another database than the one that we knew."""
        return ClusterState(
            self.epoch, attached=self.attached, absent=self.absent, paused=self.paused, slots=self.slots
        )

    def decides_as(self, other: "ClusterState") -> bool:
        """Whether the two differ only in what they know of the primary's position."""
        return replace(self, evidence=replace(self.evidence, position=other.evidence.position)) == other

    def commits_to(
        self, new: "ClusterState", fence: bool, new_epoch: bool = False
    ) -> list[tuple["ClusterState", bool]]:
        """The states to commit in turn, each with whether to wait until no member serves on the one before.

        No member may serve on a new primary while another may still serve on the old, so none is named in between.
        """
        if self.primary is None or new.primary == self.primary:
            return [(replace(new, epoch=self.epoch + (new_epoch or not new.decides_as(self))), fence)]
        vacant = (replace(new, primary=None, epoch=self.epoch + 1), True)
        return [vacant] if new.primary is None else [vacant, (replace(new, epoch=self.epoch + 2), fence)]

    def fence(self, *nodes: int | None) -> "ClusterState":
        return replace(self, fenced=self.fenced | {node for node in nodes if node is not None})

    def only(self, nodes: Iterable[int]) -> "ClusterState":
        """Without the nodes that have left the configuration. Those that may hold commits become outsiders."""
        kept = frozenset(nodes)
        known = replace(
            self.evidence,
            outsiders=self.evidence.outsiders + len(self.synchronous - kept),
            away_outsiders=self.evidence.away_outsiders + len(self.evidence.away - kept),
        )
        lost = known.lost if known.lost in kept else None
        return replace(
            self,
            primary=self.primary if self.primary in kept else None,
            attached=self.attached & kept,
            absent={node: why for node, why in self.absent.items() if node in kept},
            fenced=self.fenced & kept,
            rewindable=self.rewindable & kept,
            synchronous=self.synchronous & kept,
            synchronous_names={node: name for node, name in self.synchronous_names.items() if node in kept},
            evidence=replace(known, lost=lost, standbys=known.standbys & kept, away=known.away & kept),
        )

    def to_json(self) -> dict[str, Any]:
        return json_codec.to_object(self, FORMAT)

    @classmethod
    def from_json(cls, data: Any) -> "ClusterState":
        """Raises ValueError for anything that `to_json` could not have made."""
        return json_codec.from_object(cls, data, FORMAT, optional=_LATER_KEYS)
