"""The shared memory by which workers divide connections fairly and keep the limits of classes and statements.

It is a file of its own, so that an online restart from a version without it can add it.
"""

import hashlib
import mmap
from itertools import accumulate, pairwise

from greenpool.ipc import budget, class_counters, statement_limits, usage
from greenpool.native.memfd import reuse_or_create

_BOUNDS = tuple(accumulate((0, usage.BYTES, class_counters.BYTES, budget.DETAIL_BYTES, statement_limits.BYTES)))
_LAYOUT = hashlib.sha256(repr(_BOUNDS).encode()).digest()[:16]


class Fairness:
    """Given `fd`, it maps the memory of a supervisor that went before, if that is laid out alike."""

    def __init__(self, fd: int | None = None) -> None:
        self.fd, _ = reuse_or_create(fd, "greenpool-fairness", _LAYOUT, _BOUNDS[-1])
        memory = memoryview(mmap.mmap(self.fd, _BOUNDS[-1]))
        regions = [memory[start:stop] for start, stop in pairwise(_BOUNDS)]
        self.usage = usage.Usage(regions[0])
        self.classes = class_counters.ClassCounters(regions[1])
        self.budget_details = regions[2]
        self.statement_limits = statement_limits.StatementLimits(regions[3])
