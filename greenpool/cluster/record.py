"""The cluster's record: what has been decided, as opposed to what one proxy sees. Members agree on it and store it."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any

from greenpool.cluster.observation import Observation

FORMAT = 1  # raise it only for a change that an older release would misread; unknown keys are ignored


class Cause(StrEnum):
    FAILED = "failed"  # it did not answer
    OPERATOR = "operator"
    REFUSED = "refused"  # it answers, but does not belong with the primary
    REPLACED = "replaced"  # the primary changed, and it has yet to follow the new one
    NEW = "new"  # added by a reload


class Basis(StrEnum):
    """How we know that the primary is one."""

    ASKED = "asked"
    ASSUMED = "assumed"  # the servers refuse our login
    NAMED = "named"  # an operator said so while it was still a standby


@dataclass(frozen=True, slots=True)
class Absence:
    cause: Cause
    reason: str


@dataclass(frozen=True, slots=True)
class Promotion:
    """A change of primary that has begun. Whoever leads next finishes it."""

    old: int | None
    candidate: int | None = None
    planned: bool = False  # a switchover, which may go back to `old`
    started: bool = False  # the candidate may have been told to promote itself


@dataclass(frozen=True, slots=True)
class Record:
    epoch: int = 0
    primary: int | None = None
    basis: Basis = Basis.ASKED
    attached: frozenset[int] = frozenset()  # any other node is down
    absent: Mapping[int, Absence] = field(default_factory=dict)
    fenced: frozenset[int] = frozenset()  # may not be the primary until they have been attached as standbys
    system_id: str = ""
    timeline: int = 0  # the primary's, or the last primary's; 0 if unknown
    pending: Promotion | None = None
    held: bool = False  # no new transaction starts on the primary
    # Each commit that the primary, or the last primary, has acknowledged is on `confirmations` of these standbys.
    synchronous: frozenset[int] = frozenset()
    confirmations: int = 0

    @property
    def main(self) -> int | None:
        return min(self.attached, default=None)

    def detach(self, nodes: Iterable[int], cause: Cause, reason: str) -> "Record":
        gone = self.attached & frozenset(nodes)
        return replace(
            self,
            primary=None if self.primary in gone else self.primary,
            attached=self.attached - gone,
            absent={**self.absent, **dict.fromkeys(gone, Absence(cause, reason))},
        )

    def attach(self, node: int) -> "Record":
        absent = {other: why for other, why in self.absent.items() if other != node}
        return replace(self, attached=self.attached | {node}, absent=absent, fenced=self.fenced - {node})

    def led_by(self, node: int | None, basis: Basis, seen: Mapping[int, Observation]) -> "Record":
        """With that primary, and its history if it has told us."""
        if node is None:
            return replace(self, primary=None, basis=Basis.ASKED)
        record = replace(self.attach(node), primary=node, basis=basis)
        if node in self.synchronous or (node in seen and seen[node].timeline > self.timeline):
            record = replace(record, synchronous=frozenset(), confirmations=0)  # they were another primary's
        if node not in seen or seen[node].in_recovery:
            return record
        system_id, timeline = seen[node].system_id or self.system_id, seen[node].timeline or self.timeline
        return replace(record, basis=Basis.ASKED, system_id=system_id, timeline=timeline)

    def fence(self, *nodes: int | None) -> "Record":
        return replace(self, fenced=self.fenced | {node for node in nodes if node is not None})

    def only(self, nodes: Iterable[int]) -> "Record":
        """Without any trace of the nodes that have left the configuration."""
        kept = frozenset(nodes)
        return replace(
            self,
            primary=self.primary if self.primary in kept else None,
            attached=self.attached & kept,
            absent={node: why for node, why in self.absent.items() if node in kept},
            fenced=self.fenced & kept,
            synchronous=self.synchronous & kept,
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "epoch": self.epoch,
            "primary": self.primary,
            "basis": self.basis.value,
            "attached": sorted(self.attached),
            "absent": {
                str(node): {"cause": why.cause.value, "reason": why.reason} for node, why in self.absent.items()
            },
            "fenced": sorted(self.fenced),
            "system_id": self.system_id,
            "timeline": self.timeline,
            "pending": self.pending and asdict(self.pending),
            "held": self.held,
            "synchronous": sorted(self.synchronous),
            "confirmations": self.confirmations,
        }

    @classmethod
    def from_json(cls, data: Any) -> "Record":
        """Raises ValueError for anything that `to_json` could not have made."""
        try:
            if data["format"] != FORMAT:
                raise ValueError(f"it has format {data['format']!r}, and this release reads format {FORMAT}")
            return cls(
                epoch=int(data["epoch"]),
                primary=_optional(data["primary"]),
                basis=Basis(data["basis"]),
                attached=frozenset(map(int, data["attached"])),
                absent={int(node): Absence(Cause(why["cause"]), why["reason"]) for node, why in data["absent"].items()},
                fenced=frozenset(map(int, data["fenced"])),
                system_id=str(data["system_id"]),
                timeline=int(data["timeline"]),
                pending=_promotion(data["pending"]),
                held=bool(data["held"]),
                synchronous=frozenset(map(int, data.get("synchronous", ()))),
                confirmations=int(data.get("confirmations", 0)),
            )
        except KeyError as error:
            raise ValueError(f"it lacks the key {error}") from None
        except (TypeError, AttributeError, OverflowError) as error:
            raise ValueError(f"it has a value of the wrong kind ({error})") from None


def _optional(node: Any) -> int | None:
    return None if node is None else int(node)


def _promotion(data: Any) -> Promotion | None:
    if data is None:
        return None
    return Promotion(_optional(data["old"]), _optional(data["candidate"]), bool(data["planned"]), bool(data["started"]))
