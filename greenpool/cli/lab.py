"""`greenpool lab`: a cluster in network namespaces on this machine, to try failures on."""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from greenpool.cli.main import Commands
from greenpool.errors import UserError

if TYPE_CHECKING:
    from greenpool.lab.layout import Layout
    from greenpool.lab.network import Lab

FAULTS = ("stop", "kill", "freeze", "cut", "one-way", "loss", "load")
_LAYOUT_FILE = "layout"  # written last, so a lab without it is what a crash has left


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
    from greenpool.lab.network import Lab, unavailable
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


def _layout(lab: "Lab", args: argparse.Namespace) -> "Layout":
    """The one that is up, or else the one that is asked for."""
    from greenpool.lab.fleet.layout import FleetLayout
    from greenpool.lab.ha.layout import PairLayout

    name = _layout_name(lab)
    if (name or args.layout) == "fleet":
        return FleetLayout(lab)
    if name:
        return PairLayout.find(lab)
    return PairLayout(lab, "c" if args.layout == "trio" else "" if args.no_witness else "witness")


def up(args: argparse.Namespace) -> None:
    if args.no_witness and args.layout not in (None, "pair"):
        raise UserError("--no-witness is for the pair layout")
    with _lab(args) as lab:
        if _layout_name(lab):
            raise UserError(f'the lab "{lab.name}" is up already; `greenpool lab down` removes it')
        with lab.under_construction():
            layout = _layout(lab, args)
            layout.build()
            (lab.directory / _LAYOUT_FILE).write_text(f"{args.layout or 'pair'}\n")
        print(*layout.status(), sep="\n")


def status(args: argparse.Namespace) -> None:
    with _lab(args) as lab:
        if not _layout_name(lab):
            raise UserError(f'the lab "{lab.name}" is not up; `greenpool lab up` builds it')
        print(*_layout(lab, args).status(), sep="\n")


def down(args: argparse.Namespace) -> None:
    with _lab(args) as lab:
        existed = lab.exists()
        lab.destroy()
        print(f'The lab "{lab.name}" {"has been removed" if existed else "does not exist"}.')


def drill(args: argparse.Namespace) -> int:
    from greenpool.lab.fleet import faults as fleet_faults
    from greenpool.lab.fleet.layout import FleetLayout
    from greenpool.lab.ha import faults as pair_faults
    from greenpool.lab.ha.layout import PairLayout

    with _lab(args) as lab, ExitStack() as stack:
        name = _layout_name(lab)
        if name and (args.layout or args.no_witness):
            raise UserError(f'the lab "{lab.name}" is up, and has its layout; take it down, or give another --name')
        is_fleet = "fleet" in (name, args.layout)
        known = fleet_faults.DRILLS if is_fleet else FAULTS
        if unknown := [fault for fault in args.faults if fault not in known]:
            raise UserError(f'there is no fault "{unknown[0]}"; the faults are {", ".join(known)}')
        if is_fleet and (args.with_primary or args.no_witness):
            raise UserError("--with-primary and --no-witness are for a pair or a trio")
        layout = _layout(lab if name else stack.enter_context(lab.temporary()), args)
        if not name:
            layout.build()
        names = [fault for fault in args.faults or known for _ in range(args.repeat)]
        if isinstance(layout, FleetLayout):
            safe = fleet_faults.run_drills(layout, names, args.clients, args.json)
        else:
            assert isinstance(layout, PairLayout)
            safe = pair_faults.run_drills(layout, names, args.clients, args.json, args.with_primary, args.seconds)
        return 0 if safe else 1
