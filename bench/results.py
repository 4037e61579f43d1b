"""Medians, ratios and targets, and how they are printed."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

Sample = dict[str, float]  # by metric; a metric's name is its column heading


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


def interval(values: Sequence[float]) -> tuple[float, float]:
    """The 95% confidence interval of their median, whatever their distribution. For up to eight, it is their range."""
    count, ordered = len(values), sorted(values)
    left_out = 0  # at each end
    while 40 * sum(math.comb(count, below) for below in range(left_out + 2)) <= 2**count:
        left_out += 1
    return ordered[left_out], ordered[-1 - left_out]


def markdown(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading."""
    cells = [[cell.replace("|", "\\|") for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    lines = [cells[0], ["-" * width for width in widths], *cells[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def print_table(title: str, rows: Sequence[Sequence[str]]) -> None:
    print(f"\n### {title}\n\n{markdown(rows)}", flush=True)


@dataclass
class Results:
    """One load's samples, by contender, in the order of the rounds."""

    load: str
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    baseline: str = ""
    failures: dict[str, str] = field(default_factory=dict)  # why a contender has no samples

    def values(self, name: str, metric: str) -> list[float]:
        return [sample[metric] for sample in self.samples.get(name, ()) if metric in sample]

    def median(self, name: str, metric: str) -> float:
        return statistics.median(self.values(name, metric))

    def ratios(self, metric: str, name: str, to: str) -> list[float]:
        """Round by round, so that a slow spell of the machine falls on both sides."""
        pairs = zip(self.values(name, metric), self.values(to, metric), strict=False)
        return [ours / theirs for ours, theirs in pairs if theirs]

    def ratio(self, metric: str, name: str, to: str) -> float:
        return statistics.median(self.ratios(metric, name, to))

    def _cell(self, name: str, metric: str) -> str:
        if not (values := self.values(name, metric)):
            return ""
        median = statistics.median(values)
        cell = number(median)
        if len(values) > 1 and median:
            low, high = interval(values)
            cell += f" ±{(high - low) / 2 / abs(median):.0%}"
        if name != self.baseline and self.ratios(metric, name, self.baseline):
            cell += f" ({self.ratio(metric, name, self.baseline):.2f})"
        return cell

    def table(self) -> list[list[str]]:
        metrics = list(dict.fromkeys(key for samples in self.samples.values() for sample in samples for key in sample))
        rows = [[name, *(self._cell(name, metric) for metric in metrics)] for name in self.samples]
        rows += [[f"{name}: failed", *[""] * len(metrics)] for name in self.failures]
        return [[f"({self.baseline} = 1)" if self.baseline in self.samples else "", *metrics], *rows]


@dataclass(frozen=True)
class Target:
    """A figure and its bounds. Without bounds it is only stated; None is a figure that could not be measured."""

    load: str
    what: str
    measured: float | None
    least: float | None = None
    most: float | None = None
    rounds: Sequence[float] = ()  # of which `measured` is the median

    @classmethod
    def of(cls, load: str, what: str, rounds: Sequence[float], **bounds: float) -> "Target":
        return cls(load, what, statistics.median(rounds) if rounds else None, rounds=rounds, **bounds)

    def _allows(self, value: float) -> bool:
        return (self.least is None or value >= self.least) and (self.most is None or value <= self.most)

    @property
    def met(self) -> bool:
        return self.measured is not None and self._allows(self.measured)

    @property
    def verdict(self) -> str:
        if self.measured is None:
            return "NOT MEASURED"
        if self.least is None and self.most is None:
            return ""
        agreeing = sum(self._allows(value) == self.met for value in self.rounds)
        doubt = f" in {agreeing} of {len(self.rounds)} rounds" if agreeing < len(self.rounds) else ""
        return ("met" if self.met else "MISSED") + doubt

    @property
    def spread(self) -> str:
        return " to ".join(map(number, interval(self.rounds))) if len(self.rounds) > 1 else ""

    @property
    def bounds(self) -> str:
        bounds = (("at least", self.least), ("at most", self.most))
        return ", ".join(f"{word} {number(bound)}" for word, bound in bounds if bound is not None)

    def row(self) -> list[str]:
        return [self.load, self.what, self.bounds, "" if self.measured is None else number(self.measured), self.verdict]


def target_table(targets: Sequence[Target]) -> list[list[str]]:
    rows, previous = [["Load", "Figure", "Target", "Measured", "Interval", "Verdict"]], None
    for target in targets:
        load, *middle, verdict = target.row()
        rows.append(["" if load == previous else load, *middle, target.spread, verdict])
        previous = load
    return rows
