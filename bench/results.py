"""Medians, ratios and targets, and how they are printed."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

Sample = dict[str, float]  # by metric; a metric's name is its column heading


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


def print_table(title: str, rows: Sequence[Sequence[str]]) -> None:
    """As Markdown, ready for the docs. The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    print(f"\n### {title}\n")
    for line in lines:
        print("| " + " | ".join(map(str.ljust, line, widths)) + " |", flush=True)


@dataclass
class Results:
    """One load's samples, by contender."""

    load: str
    samples: dict[str, list[Sample]] = field(default_factory=dict)

    def values(self, name: str, metric: str) -> list[float]:
        return [sample[metric] for sample in self.samples.get(name, ()) if metric in sample]

    def median(self, name: str, metric: str) -> float:
        return statistics.median(self.values(name, metric))

    def ratio(self, metric: str, name: str, to: str) -> float:
        return self.median(name, metric) / self.median(to, metric)

    def _cell(self, name: str, metric: str, baseline: str) -> str:
        if not (values := self.values(name, metric)):
            return ""
        median = statistics.median(values)
        cell = number(median)
        if len(values) > 1 and median:
            cell += f" ±{(max(values) - min(values)) / 2 / abs(median):.0%}"
        if self.values(baseline, metric) and self.median(baseline, metric):
            cell += f" ({self.ratio(metric, name, baseline):.2f})"
        return cell

    def show(self, baseline: str = "") -> None:
        metrics = list(dict.fromkeys(metric for samples in self.samples.values() for metric in samples[0]))
        rows = [[name, *(self._cell(name, metric, baseline) for metric in metrics)] for name in self.samples]
        print_table(self.load, [[f"({baseline} = 1)" if baseline else "", *metrics], *rows])


@dataclass(frozen=True)
class Target:
    load: str
    what: str
    measured: float
    least: float | None = None
    most: float | None = None

    @property
    def met(self) -> bool:
        return (self.least is None or self.measured >= self.least) and (self.most is None or self.measured <= self.most)

    def row(self) -> list[str]:
        bounds = (("at least", self.least), ("at most", self.most))
        wanted = ", ".join(f"{word} {number(bound)}" for word, bound in bounds if bound is not None)
        return [self.load, self.what, wanted, number(self.measured), "met" if self.met else "MISSED"]
