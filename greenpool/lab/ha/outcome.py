"""What a drill on a pair or a trio has found, which promises that breaks, and how it is printed."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from greenpool.lab.clients import Attempt
from greenpool.lab.drill import Outcome

_BURST_GAP = 1.0  # failures closer than this are told together


@dataclass(frozen=True, slots=True)
class PairOutcome(Outcome):
    timeline: list[tuple[float, str]]  # seconds from the fault
    outage: float | None  # the longest time without a write on the virtual IP; None if none came while the fault lasted
    bound: float  # for the outage
    flaw: str  # what kept the lab from becoming whole by itself
    whole_after: float | None  # seconds from the fault's end
    planned: bool
    failures: list[str]  # of transactions on the virtual IP
    fenced: list[str]  # the hosts that a member asked to have powered off
    looks: int
    elections: int
    transactions_per_second: float | None

    @property
    def breaches(self) -> list[str]:
        """The promises that were broken, apart from that of the time."""
        checks = (
            (self.lost, f"{self.lost} acknowledged write(s) are lost"),
            (self.most_holders > 1, "the virtual IP had two holders"),
            (self.late_writes, f"a replaced primary acknowledged {self.late_writes} write(s)"),
            (len(set(self.fenced)) > 1, "each member tried to fence the other"),
            (self.outage is None, "writes did not come back"),
            (self.flaw, f"the lab did not become whole: {self.flaw}"),
            (self.planned and self.failures, f"transactions failed: {dict(Counter(self.failures))}"),
            (self.planned and self.fenced, "a sound host was fenced"),
        )
        return [text for broken, text in checks if broken]

    @property
    def is_in_time(self) -> bool:
        return self.outage is not None and self.outage <= self.bound

    @property
    def verdict(self) -> str:
        return "FAILED" if self.breaches else "passed" if self.is_in_time else "TOO SLOW"

    def lines(self) -> Iterator[str]:
        for moment, text in self.timeline:
            yield f"{moment:+8.2f} s  {text}"
        if self.outage is not None:
            yield f"  Without writes: {self.outage:.2f} s, of {self.bound:.2f} s allowed; {self.elections} election(s)"
        yield f"  Holders at once: {self.most_holders} at most, in {self.looks} looks"
        late = f"{self.late_writes} by a primary that had been replaced"
        yield f"  Writes: {self.acknowledged} acknowledged, {late}, {self.lost} lost; {len(self.failures)} failed"
        if self.transactions_per_second:
            yield f"  Load: {self.transactions_per_second:.0f} transactions a second"
        yield f"  Result: {'; '.join([self.verdict, *self.breaches])}"


def client_events(attempts: list[Attempt]) -> Iterator[tuple[float, str]]:
    """Each burst of failures, and the first write after it. A failure is dated by its start: a timeout ends late."""
    bursts: list[list[Attempt]] = []
    for failure in sorted((each for each in attempts if not each.server), key=lambda each: each.began):
        if not bursts or failure.began > bursts[-1][-1].began + _BURST_GAP:
            bursts.append([])
        bursts[-1].append(failure)
    served = [each for each in attempts if each.server]
    firsts = {next(run) for _, run in itertools.groupby(served, lambda each: each.server)}
    for burst in bursts:
        firsts.update(itertools.islice((each for each in served if each.ended > burst[-1].began), 1))
        for problem, count in Counter(each.problem for each in burst).items():
            yield next(each.began for each in burst if each.problem == problem), f"client: {problem} (x{count})"
    for first in firsts:
        yield first.ended, f"client: writes are taken by PostgreSQL on {first.server}"


def summary(outcomes: Sequence[PairOutcome]) -> Iterator[str]:
    yield "fault         runs  seconds without writes (median, most)  lost  most holders  late writes  result"
    for name in dict.fromkeys(outcome.fault for outcome in outcomes):
        runs = [outcome for outcome in outcomes if outcome.fault == name]
        outages = [math.inf if run.outage is None else run.outage for run in runs]
        times = f"{statistics.median(outages):.2f}, {max(outages):.2f}"
        counts = f"{sum(run.lost for run in runs):<6}{max(run.most_holders for run in runs):<14}"
        verdicts = ", ".join(sorted({run.verdict for run in runs}))
        yield f"{name:<14}{len(runs):<6}{times:<39}{counts}{sum(run.late_writes for run in runs):<13}{verdicts}"
