"""`greenpool lab`: a cluster in network namespaces on this machine, to try failures on."""

import argparse
import dataclasses
import importlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

from greenpool.cli.main import Commands
from greenpool.errors import UserError

if TYPE_CHECKING:
    from greenpool.lab.ha.network import Lab
    from greenpool.lab.ha.pair import PairLayout

FAULTS = ("stop", "kill", "freeze", "cut", "one-way", "loss", "load")
_LAYOUT_FILE = "layout"  # written last, so a lab without it is what a crash has left


class Layout(Protocol):
    def build(self) -> None: ...
    def status(self) -> Iterator[str]: ...


def register(commands: Commands) -> None:
    parser = commands.add_parser("lab", help="build a cluster in network namespaces, and drill failures on it")
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    parsers = {}
    for run, text in (
        (up, "build the lab and leave it running"),
        (status, "show its hosts, members and nodes"),
        (drill, "strike the leader under load and print what the client saw; builds a lab for it if none is up"),
        (down, "remove the lab, or whatever a crash has left of it"),
    ):
        action = parsers[run] = actions.add_parser(run.__name__, help=text, description=f"{text.capitalize()}.")
        action.add_argument("--name", default="lab", help="to keep several labs apart (default: lab)")
        action.set_defaults(run=run)
    text = "pair: two hosts and a witness (the default); trio: three proxies"
    parsers[up].add_argument("--layout", choices=("pair", "trio", "fleet"), help=f"{text}; fleet: etcd and Patroni")
    parsers[drill].add_argument("--layout", choices=("pair", "trio", "fleet"), help=f"{text}; fleet: etcd and Patroni")
    for run in (up, drill):
        parsers[run].add_argument("--no-witness", action="store_true", help="a pair with half votes, and no witness")
    add = parsers[drill].add_argument
    add("faults", nargs="*", metavar="FAULT", help=f"any of {', '.join(FAULTS)}; a fleet has its own (default: all)")
    add("--with-primary", action="store_true", help="the leader's host has the primary too, and loses it")
    add("--clients", type=_count, default=8, metavar="N", help="of pgbench, at full speed; 0 for none (default: 8)")
    add("--seconds", type=_count, default=15, metavar="N", help="the length of loss and load (default: 15)")
    add("--repeat", type=_count, default=1, metavar="N", help="runs of each fault (default: 1)")
    add("--json", action="store_true", help="print a line of JSON for each run")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number')
    return int(text)


@contextmanager
def _lab(args: argparse.Namespace) -> Iterator["Lab"]:
    from greenpool.lab.ha.network import Lab, unavailable
    from greenpool.runtime.system import remember_checkout

    remember_checkout()
    lab = Lab(args.name)
    if problem := unavailable():
        raise UserError(problem)
    try:
        yield lab
    except TimeoutError as error:
        raise UserError(f"the lab {error}") from None


def _layout_name(lab: "Lab") -> str:
    """Empty unless the lab is up. After a reboot its folder may be left, without its hosts."""
    file = lab.directory / _LAYOUT_FILE
    return file.read_text().strip() if lab.is_wired() and file.exists() else ""


def _new_pair(lab: "Lab", args: argparse.Namespace) -> "PairLayout":
    from greenpool.lab.ha.pair import PairLayout

    return PairLayout(lab, "c" if args.layout == "trio" else "" if args.no_witness else "witness")


def _fleet(lab: "Lab") -> Layout:
    fleet: Layout = importlib.import_module("greenpool.lab.fleet.layout").FleetLayout(lab)
    return fleet


def up(args: argparse.Namespace) -> None:
    if args.no_witness and args.layout not in (None, "pair"):
        raise UserError("--no-witness is for the pair layout")
    with _lab(args) as lab:
        if _layout_name(lab):
            raise UserError(f'the lab "{lab.name}" is up already; `greenpool lab down` removes it')
        with lab.under_construction():
            layout = _fleet(lab) if args.layout == "fleet" else _new_pair(lab, args)
            layout.build()
            (lab.directory / _LAYOUT_FILE).write_text(f"{args.layout or 'pair'}\n")
        print(*layout.status(), sep="\n")


def status(args: argparse.Namespace) -> None:
    from greenpool.lab.ha.pair import PairLayout

    with _lab(args) as lab:
        if not (name := _layout_name(lab)):
            raise UserError(f'the lab "{lab.name}" is not up; `greenpool lab up` builds it')
        print(*(_fleet(lab) if name == "fleet" else PairLayout.find(lab)).status(), sep="\n")


def down(args: argparse.Namespace) -> None:
    with _lab(args) as lab:
        existed = lab.exists()
        lab.destroy()
        print(f'The lab "{lab.name}" {"has been removed" if existed else "does not exist"}.')


def drill(args: argparse.Namespace) -> int:
    from greenpool.lab.ha.pair import PairLayout

    with _lab(args) as lab:
        name = _layout_name(lab)
        if name and (args.layout or args.no_witness):
            raise UserError(f'the lab "{lab.name}" is up, and has its layout; take it down, or give another --name')
        if "fleet" in (name, args.layout):
            from greenpool.cli.lab_fleet import drill_fleet

            return drill_fleet(lab if name else None, args)
        if unknown := [fault for fault in args.faults if fault not in FAULTS]:
            raise UserError(f'there is no fault "{unknown[0]}"; the faults are {", ".join(FAULTS)}')
        if name:
            return _run_drills(PairLayout.find(lab), args)
        with lab.temporary() as own:
            pair = _new_pair(own, args)
            pair.build()
            return _run_drills(pair, args)


def _run_drills(pair: "PairLayout", args: argparse.Namespace) -> int:
    from greenpool.lab.ha import drill

    outcomes = []
    for name in args.faults or FAULTS:
        for _ in range(args.repeat):
            outcomes.append(outcome := drill.drill(pair, name, args.with_primary, args.seconds, args.clients))
            lines = [json.dumps(dataclasses.asdict(outcome))] if args.json else [name, *outcome.lines(), ""]
            print(*lines, sep="\n", flush=True)
    if not args.json and len(outcomes) > 1:
        print(*drill.summary(outcomes), sep="\n")
    return 0 if all(outcome.is_safe for outcome in outcomes) else 1
