"""Which nodes answered the reads, and why the primary did: for SHOW POOL_READS, the metrics and the page."""

from collections import Counter, deque
from typing import Any, NamedTuple

from greenpool.admin.tables.cells import Row, row
from greenpool.ipc.memory import Shared
from greenpool.routing import reasons

POOL_READS = ("node_id", "role", "reason", "reads", "share", "recent_reads", "recent_share", "advice")

Counts = Counter[tuple[int, int]]  # by node and reason


class ReadShare(NamedTuple):
    """The shares are of all reads."""

    reads: int
    share: float
    recent_reads: int
    recent_share: float


def read_counts(shared: Shared) -> Counts:
    counts = Counts()
    for node in shared.view.read().nodes:
        counts.update({(node.id, reason): count for reason, count in enumerate(shared.counters.node_reads(node.id))})
    return +counts


class ReadHistory:
    """Reads are recent if they came after the oldest of the samples that it keeps."""

    def __init__(self, shared: Shared, kept: int) -> None:
        self._shared = shared
        self._samples = deque([read_counts(shared)], maxlen=kept)

    def sample(self) -> None:
        self._samples.append(read_counts(self._shared))

    def describe(self) -> dict[str, list[dict[str, Any]]]:
        """Every node, and the reasons that have occurred, with the commonest of late first."""
        total = read_counts(self._shared)
        recent = total - self._samples[0]

        def share(keys: list[tuple[int, int]]) -> ReadShare:
            reads, lately = (sum(counts[key] for key in keys) for counts in (total, recent))
            return ReadShare(reads, reads / max(total.total(), 1), lately, lately / max(recent.total(), 1))

        nodes = [
            {"id": node.id, "role": node.role, **share([key for key in total if key[0] == node.id])._asdict()}
            for node in self._shared.view.read().nodes
        ]
        causes: list[dict[str, Any]] = [
            {"name": reason.name, "advice": reason.advice, **share(keys)._asdict()}
            for number, reason in enumerate(reasons.ALL)
            if number != reasons.NONE and (keys := [key for key in total if key[1] == number])
        ]
        return {"nodes": nodes, "reasons": sorted(causes, key=lambda each: (-each["recent_reads"], -each["reads"]))}


def pool_reads(history: ReadHistory) -> list[Row]:
    described = history.describe()
    return [
        *(row(node["id"], node["role"], None, *_figures(node), None) for node in described["nodes"]),
        *(row(None, None, reason["name"], *_figures(reason), reason["advice"]) for reason in described["reasons"]),
    ]


def _figures(entry: dict[str, Any]) -> tuple[int, str, int, str]:
    return entry["reads"], f"{entry['share']:.3f}", entry["recent_reads"], f"{entry['recent_share']:.3f}"
