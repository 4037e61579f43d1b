"""Write the saved results into the docs, between `<!-- bench: KIND SUITE... -->` and `<!-- /bench -->`.

KIND is `targets`, `missed` (the targets that were not met), `figures` (every table), `setup` (machine and versions),
or `plot NAME`. A group stands for its suites.
"""

import argparse
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from bench import saving, suites
from bench.results import markdown, target_table
from bench.saving import Outcome
from greenpool.errors import UserError

_BLOCK = re.compile(r"^(<!-- bench: ([^\n]+?) -->\n).*?^(<!-- /bench -->)", re.MULTILINE | re.DOTALL)


def _targets(outcomes: Sequence[Outcome]) -> str:
    return markdown(target_table([target for outcome in outcomes for target in outcome.targets]))


def _missed(outcomes: Sequence[Outcome]) -> str:
    missed = [target for outcome in outcomes for target in outcome.targets if not target.met]
    return markdown(target_table(missed)) if missed else "Every target that was measured is met."


def _figures(outcomes: Sequence[Outcome]) -> str:
    loads = [results for outcome in outcomes for results in outcome.results]
    return "\n\n".join(f"**{results.load}**\n\n{markdown(results.table())}" for results in loads)


def _setup(outcomes: Sequence[Outcome]) -> str:
    """Where the suites were not all run alike, it says which had what."""
    rows = [["Setup", ""]]
    for item in dict.fromkeys(item for outcome in outcomes for item in outcome.setup):
        users: dict[str, list[str]] = {}
        for outcome in outcomes:
            users.setdefault(outcome.setup.get(item, "unknown"), []).append(outcome.suite)
        usual, *others = sorted(users, key=lambda value: -len(users[value]))
        rows.append([item, "; ".join([usual, *(f"for {', '.join(users[value])}: {value}" for value in others)])])
    return markdown(rows)


def _plot(name: str, outcomes: Sequence[Outcome], saved: Path, plots: Path, page: Path) -> str:
    """One that a suite drew itself is copied."""
    from bench.plots import PLOTS, draw

    path = plots / f"{name}.png"
    plots.mkdir(exist_ok=True)
    if name in PLOTS:
        title = draw(name, outcomes, path)
    elif (saved / path.name).exists():
        shutil.copyfile(saved / path.name, path)
        title = f"A plot of {', '.join(outcome.suite for outcome in outcomes)}"
    else:
        return ""
    return f"![{title}]({os.path.relpath(path, page.parent)})"


_TABLES = {"targets": _targets, "missed": _missed, "figures": _figures, "setup": _setup}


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
            parts.append(_plot(plot, found, saved, plots, page) if plot else _TABLES[kind](found))
        if kind not in ("plot", "setup"):
            if absent := [name for name in names if name not in outcomes]:
                parts.append(f"Not measured: `python -m bench {' '.join(absent)}`.")
            parts += [
                f"`{outcome.suite}` ended in an error, so figures may be lacking." for outcome in found if outcome.error
            ]
        return match[1] + "".join(f"\n{part}\n" for part in parts if part) + "\n" + match[3]

    return _BLOCK.sub(block, page.read_text(encoding="utf-8"))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.publish", description=__doc__)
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
    except ModuleNotFoundError as error:
        sys.exit(f"bench: {error.name} is needed: pip install '.[bench]'")
