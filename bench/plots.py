"""The plots of the docs, drawn from saved results."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from bench.probe import MESSAGES
from bench.results import Results
from bench.rig import CPU, TPS
from bench.saving import Outcome

_PLAIN = FuncFormatter(lambda value, _: f"{value:g}")


def _first_number(text: str) -> int:
    return int(re.findall(r"(\d+) (?:worker|table)", text)[0])


def _curve(axes: Axes, label: str, points: Sequence[tuple[int, Results, str]], metric: str) -> None:
    """Medians, with a bar from the lowest round to the highest."""
    if known := {x: values for x, results, name in points if (values := results.values(name, metric))}:
        xs, medians = list(known), [median(values) for values in known.values()]
        bars = [[abs(end(values) - median(values)) for values in known.values()] for end in (min, max)]
        axes.errorbar(xs, medians, bars, marker="o", capsize=3, label=label)
        axes.set_xscale("log", base=2)
        axes.set_xticks(xs, [str(x) for x in xs])


def targets(figure: Figure, outcomes: Sequence[Outcome]) -> None:
    """Each ratio to a peer, with its rounds and its bound"""
    ratios = [each for outcome in outcomes for each in outcome.targets if " ÷ P" in each.what and each.rounds]
    figure.set_size_inches(10, 1.2 + 0.25 * len(ratios))
    axes = figure.subplots()
    for row, target in enumerate(ratios):
        color = "tab:green" if target.met else "tab:red"
        axes.plot([min(target.rounds), max(target.rounds)], [row, row], color=color)
        axes.plot([target.measured], [row], "o" if target.met else "X", color=color)
        for bound, marker in ((target.least, 5), (target.most, 4)):  # carets that point to the side that passes
            if bound is not None:
                axes.plot([bound], [row], marker=marker, color="black")
    axes.set_yticks(range(len(ratios)), [f"{each.load}: {each.what.replace(': greenpool', '')}" for each in ratios])
    axes.tick_params(axis="y", labelsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set(major_formatter=_PLAIN, minor_formatter=NullFormatter())
    axes.set(xlabel="greenpool ÷ peer; a triangle points from the bound to the passing side", ylim=(len(ratios), -1))
    axes.axvline(1, color="gray", linewidth=1)
    axes.grid(alpha=0.3)


def scaling(figure: Figure, outcomes: Sequence[Outcome]) -> None:
    """Throughput, CPU and messages by the number of workers"""
    loads = [results for outcome in outcomes for results in outcome.results if results.baseline]
    for axes, metric in zip(figure.subplots(1, 3), (TPS, CPU, MESSAGES), strict=True):
        for results in loads:
            _curve(axes, results.load, [(_first_number(name), results, name) for name in results.samples], metric)
        axes.set(xlabel="workers", ylabel=metric, ylim=(0, None))
    figure.axes[0].legend(fontsize=8)


def relcache(figure: Figure, outcomes: Sequence[Outcome]) -> None:
    """Catalog queries and throughput by the number of tables"""
    loads = [results for outcome in outcomes for results in outcome.results]
    counts, speeds = figure.subplots(1, 2)
    for axes, metric in ((counts, "catalog queries"), (speeds, TPS)):
        for name in dict.fromkeys(name for results in loads for name in results.samples):
            _curve(axes, name, [(_first_number(results.load), results, name) for results in loads], metric)
        axes.set(xlabel="tables", ylabel=metric)
    counts.set_yscale("log")
    counts.yaxis.set(major_formatter=_PLAIN, minor_formatter=NullFormatter())
    speeds.set_ylim(0, None)
    counts.legend(fontsize=8)


def soak(figure: Figure, outcomes: Sequence[Outcome]) -> None:
    """Memory and descriptors of the processes that live through the soak"""
    timelines = [samples for outcome in outcomes for results in outcome.results for samples in results.samples.values()]
    samples = timelines[0] if timelines else []
    for axes, metric in zip(figure.subplots(1, 2), ("memory MB", "descriptors"), strict=True):
        values = [sample[metric] for sample in samples]
        axes.plot([sample["minute"] for sample in samples], values)
        axes.set(xlabel="minutes", ylabel=metric, ylim=(0, 1.15 * max(values, default=1)))


PLOTS: dict[str, Callable[[Figure, Sequence[Outcome]], None]] = {
    plot.__name__: plot for plot in (targets, scaling, relcache, soak)
}


def draw(name: str, outcomes: Sequence[Outcome], path: Path) -> str:
    """Returns the plot's title."""
    figure, title = Figure(figsize=(10, 3.5), layout="constrained"), PLOTS[name].__doc__ or name
    PLOTS[name](figure, outcomes)
    figure.suptitle(title)
    figure.savefig(path, dpi=90, metadata={"Software": None})
    return title
