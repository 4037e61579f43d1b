"""Measure greenpool beside PostgreSQL itself, PgBouncer and Pgpool-II, on servers made for the run."""

import argparse
import os
import re
import resource
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from bench import saving, suites
from bench.results import print_table, target_table
from bench.rig import FAILURES, Rig
from greenpool.errors import UserError


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def _checkout(text: str) -> Path:
    if not Path(text, "greenpool/__main__.py").exists():
        raise argparse.ArgumentTypeError(f"{text!r} is no checkout of greenpool")
    return Path(text).resolve()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="Results go to bench/saved, or with --quick, --only, --rows or --set to build/bench. "
        "The exit status is 1 if a target is missed, and 2 if something could not be measured.",
    )
    add = parser.add_argument
    add(
        "suites",
        nargs="*",
        metavar="SUITE",
        help="suites or groups (default: all, which leaves out instructions, pairs and soak)",
    )
    add("--list", action="store_true", help="list the suites and the groups")
    add("--rounds", type=_count, help="turns of each contender at each load (default: 3)")
    add("--seconds", type=_count, help="of a turn (default: 2)")
    add("--blocks", type=_count, help="of ten short rounds, at most, in the suites that seek precision (default: 8)")
    add("--minutes", type=_count, default=30, help="of the soak (default: 30)")
    add("--threads", type=_count, default=len(os.sched_getaffinity(0)), help="pgbench's (default: one for each CPU)")
    add("--only", type=_pattern, default="", metavar="REGEX", help="contenders to measure, such as 'green|bouncer'")
    add("--rows", type=_pattern, default="", metavar="REGEX", help="loads to measure, such as 'simple$'")
    add("--set", type=_setting, action="append", default=[], metavar="NAME=VALUE", help="a parameter for greenpool")
    add("--baseline", type=_checkout, metavar="CHECKOUT", help="the built checkout that `instructions` compares with")
    add("--quick", action="store_true", help="tiny sizes and one turn of 1 s, to see that a suite works")
    add("--output", type=Path, metavar="DIRECTORY", help="where to save the results")
    return parser


def _list() -> None:
    for name in suites.SUITES:
        print(f"{name:12} {(suites.load(name).__doc__ or '').splitlines()[0]}")
    print("\nGroups:")
    for group, names in suites.GROUPS.items():
        print(f"{group:12} {' '.join(names)}")


def run_suite(rig: Rig, name: str) -> saving.Outcome:
    """What it measured before a failure is kept."""
    print(f"\n## {name}", flush=True)
    setup = saving.machine() | {
        "Date": time.strftime("%Y-%m-%d"),
        "Rounds": f"{rig.rounds} of {rig.seconds} s, pgbench with up to {rig.threads} threads",
    }
    if name == "instructions" and rig.baseline:
        setup["Rounds"], setup["Baseline"] = str(rig.rounds), "greenpool" + saving.commit(rig.baseline)
    began, error = time.monotonic(), ""
    try:
        with rig.suite():
            suites.load(name)(rig)
    except Exception as failure:
        error = str(failure) if isinstance(failure, FAILURES) else traceback.format_exc()
        print(f"{name} failed: {error}", file=sys.stderr)
    return saving.Outcome(name, setup | rig.setup, rig.results, rig.targets, round(time.monotonic() - began, 1), error)


def _summarise(outcomes: Sequence[saving.Outcome], directory: Path) -> int:
    targets = [target for outcome in outcomes for target in outcome.targets]
    if targets:
        print_table("Targets", target_table(targets))
    print("\nSeconds:", ", ".join(f"{outcome.suite} {outcome.seconds:.0f}" for outcome in outcomes))
    print(f"The results are in {directory}.")
    if failed := [outcome.suite for outcome in outcomes if outcome.failed]:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
        return 2
    return 0 if all(target.met for target in targets) else 1


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_intermixed_args(argv)
    if args.list:
        _list()
        return 0
    names = suites.expand(args.suites or ["all"])
    if unknown := [name for name in names if name not in suites.SUITES]:
        parser.error(f"there is no suite {unknown[0]!r}; --list shows them")
    output = args.output or (saving.TRIALS if args.quick or args.only or args.rows or args.set else saving.SAVED)
    output.mkdir(parents=True, exist_ok=True)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    rounds, seconds = args.rounds or (1 if args.quick else 3), args.seconds or (1 if args.quick else 2)
    rig = Rig(rounds, seconds, args.quick, args.threads, output, args.minutes, dict(args.set), args.only, args.rows)
    rig.baseline, rig.blocks = args.baseline, args.blocks or (1 if args.quick else 8)
    outcomes = []
    with closing(rig):
        for name in names:
            outcomes.append(run_suite(rig, name))
            outcomes[-1].save(output)
        return _summarise(outcomes, output)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UserError as error:
        print(f"bench: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
