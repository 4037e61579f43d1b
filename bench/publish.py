"""Write the saved results into the docs, between `<!-- bench: KIND SUITE... -->` and `<!-- /bench -->`.

A group stands for its suites. KIND is one of these:

  peers      a row for each load, with greenpool's figures and their ratios to PgBouncer's and Pgpool-II's
  figures    what the suites state beyond that
  scaling    a column for each contender
  costs      a row for each load that was run with something on and off
  outages    a row for each contender that lost its primary
  grid       a row for each load, and a column for each figure
  setup      the machine and the versions
  plot NAME  a plot that the suite has drawn
"""

import argparse
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path

from bench import saving, suites
from bench.alternation import CALLS
from bench.pgbench_log import MEAN, P99
from bench.probe import MESSAGES, SOCKETS
from bench.results import Results, Target, number
from bench.rig import CPU, METRIC_NAMES, TPS
from bench.saving import Outcome
from greenpool.errors import UserError

_BLOCK = re.compile(r"^(<!-- bench: ([^\n]+?) -->\n).*?^(<!-- /bench -->)", re.MULTILINE | re.DOTALL)
_PEERS = {TPS: ("PgBouncer", "Pgpool-II"), CPU: ("PgBouncer",), P99: ("PgBouncer",), CALLS: ("PgBouncer",)}  # columns


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def _value(target: Target) -> str:
    """The median and the range of the rounds. A missed target is in bold."""
    if target.measured is None:
        return "**not measured**"
    text = number(target.measured) + (f" ({target.spread})" if len(set(target.rounds)) > 1 else "")
    return text if target.met else f"**{text}, target {target.bounds}**"


def _median(results: Results, name: str, metric: str) -> str:
    return number(results.median(name, metric)) if results.values(name, metric) else ""


def _ratio_name(metric: str, peer: str) -> str:
    return f"{METRIC_NAMES.get(metric, metric)}: greenpool ÷ {peer}"


def _peers(outcomes: Sequence[Outcome]) -> str:
    targets = {(target.load, target.what): target for outcome in outcomes for target in outcome.targets}

    def ratio(results: Results, metric: str, peer: str) -> str:
        if target := targets.get((results.load, _ratio_name(metric, peer))):
            return _value(target)
        rounds = results.ratios(metric, "greenpool", peer)
        return _value(Target.of(results.load, "", rounds)) if rounds else ""

    def row(results: Results) -> list[str]:
        cells = [results.load]
        for metric, peers in _PEERS.items():
            cells += [_median(results, "greenpool", metric), *(ratio(results, metric, peer) for peer in peers)]
        return cells

    heading = ["Load"]
    for metric, peers in _PEERS.items():
        heading += [metric, *(f"÷ {peer}" for peer in peers)]
    return _table(heading, [row(results) for outcome in outcomes for results in outcome.results])


def _figures(outcomes: Sequence[Outcome]) -> str:
    """A row for each load, or one for a whole suite that states the same figure of every load."""
    in_peers = {_ratio_name(metric, peer) for metric, peers in _PEERS.items() for peer in peers}
    rows = []
    for outcome in outcomes:
        targets = [target for target in outcome.targets if target.what not in in_peers]
        if len(targets) > 1 and len({target.what for target in targets}) == 1:
            rows.append([targets[0].what, "; ".join(f"{target.load} = {_value(target)}" for target in targets)])
            continue
        for load, group in groupby(targets, lambda target: target.load):
            figures = (f"{target.what.removesuffix(': greenpool')} = {_value(target)}" for target in group)
            rows.append([load, "; ".join(figures)])
    return _table(["Measurement", "Result"], rows)


def _scaling(outcomes: Sequence[Outcome]) -> str:
    loads = [results for outcome in outcomes for results in outcome.results if results.baseline]
    names = list(dict.fromkeys(name for results in loads for name in results.samples))
    rows = [
        [f"{results.load}: {metric}", *(_median(results, name, metric) for name in names)]
        for results in loads
        for metric in (CPU, MESSAGES, SOCKETS)
    ]
    for results in (each for outcome in outcomes for each in outcome.results if not each.baseline):
        for metric in next(iter(results.samples.values()))[0] if results.samples else ():
            rows.append([metric, *(_median(results, name, metric) for name in names)])
    return _table(["", *names], rows)


def _costs(outcomes: Sequence[Outcome]) -> str:
    def cells(results: Results, metric: str) -> list[str]:
        ratio = _value(Target.of(results.load, "", results.ratios(metric, "on", "off")))
        return [_median(results, "off", metric), _median(results, "on", metric), ratio]

    loads = [results for outcome in outcomes for results in outcome.results if results.baseline == "off"]
    heading = [title for metric in (TPS, MEAN) for title in (f"{metric}, off", f"{metric}, on", "on ÷ off")]
    return _table(["Load", *heading], [[each.load, *cells(each, TPS), *cells(each, MEAN)] for each in loads])


def _outages(outcomes: Sequence[Outcome]) -> str:
    tables = []
    for results in (each for outcome in outcomes for each in outcome.results if not each.baseline):
        metrics = list(dict.fromkeys(key for samples in results.samples.values() for one in samples for key in one))
        rows = [
            [name, *(_value(Target.of(name, metric, results.values(name, metric))) for metric in metrics)]
            for name in results.samples
        ]
        tables.append(_table([results.load, *metrics], rows))
    return "\n\n".join(tables)


def _grid(outcomes: Sequence[Outcome]) -> str:
    cells = {(target.load, target.what): _value(target) for outcome in outcomes for target in outcome.targets}
    loads, figures = (list(dict.fromkeys(key[place] for key in cells)) for place in (0, 1))
    return _table(["", *figures], [[load, *(cells.get((load, what), "") for what in figures)] for load in loads])


def _setup(outcomes: Sequence[Outcome]) -> str:
    """Where the suites were not all run alike, it gives up to three values. The saved files have the rest."""
    values: dict[str, dict[str, None]] = {}
    for outcome in outcomes:
        for item, value in outcome.setup.items():
            if item != "Rounds":
                values.setdefault(item, {})[value] = None
    shown = {item: " or ".join(found) if len(found) <= 3 else "see each suite's file" for item, found in values.items()}
    text = " ".join(f"{item}: {value}." for item, value in shown.items())
    return textwrap.fill(text, 120, break_on_hyphens=False)


def _plot(name: str, saved: Path, plots: Path, page: Path) -> str:
    path = plots / f"{name}.png"
    if not (saved / path.name).exists():
        return ""
    plots.mkdir(exist_ok=True)
    shutil.copyfile(saved / path.name, path)
    return f"![A plot of the {name} benchmark]({os.path.relpath(path, page.parent)})"


_TABLES = {
    "peers": _peers,
    "figures": _figures,
    "scaling": _scaling,
    "costs": _costs,
    "outages": _outages,
    "grid": _grid,
    "setup": _setup,
}


def fill(page: Path, outcomes: Mapping[str, Outcome], saved: Path, plots: Path) -> str:
    """The page's new text. A suite that has no results, or that ended early, is named as such."""

    def block(match: re.Match[str]) -> str:
        kind, *words = match[2].split()
        plot = words.pop(0) if kind == "plot" and words else ""
        names = suites.expand(words)
        if unknown := [name for name in names if name not in suites.SUITES]:
            raise UserError(f"{page}: there is no suite {unknown[0]!r}")
        if not names or not (plot or kind in _TABLES):
            raise UserError(f"{page}: {match[1].strip()} needs one of {', '.join(_TABLES)} or plot NAME, then suites")
        found, parts = [outcomes[name] for name in names if name in outcomes], []
        if found:
            parts.append(_plot(plot, saved, plots, page) if plot else _TABLES[kind](found))
        if kind not in ("plot", "setup"):
            if absent := [name for name in names if name not in outcomes]:
                parts.append(f"Not measured: `python -m bench {' '.join(absent)}`.")
            parts += [
                f"`{outcome.suite}` ended in an error, so figures may be lacking." for outcome in found if outcome.error
            ]
        return match[1] + "\n".join(f"{part}\n" for part in parts if part) + match[3]

    return _BLOCK.sub(block, page.read_text(encoding="utf-8"))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.publish", description="Write the saved results into the docs."
    )
    parser.add_argument("--results", type=Path, default=saving.SAVED, help="their directory (default: bench/saved)")
    parser.add_argument("--root", type=Path, default=saving.ROOT, help="where README.md and docs are")
    args = parser.parse_args(argv)
    if not (outcomes := saving.read(args.results)):
        raise UserError(f"there are no results in {args.results}: run `python -m bench` first")
    for page in [*args.root.glob("README.md"), *sorted(args.root.glob("docs/*.md"))]:
        text = fill(page, outcomes, args.results, args.root / "docs/plots")
        if text != page.read_text(encoding="utf-8"):
            page.write_text(text, encoding="utf-8")
            print(f"Rewrote {page}")


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"bench: {error}")
