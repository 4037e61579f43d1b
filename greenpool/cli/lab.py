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

FAULTS = (
    *("kill", "kill-primary", "kill-standby", "power-off", "standby-off", "freeze", "cut", "split", "one-way"),
    *("blackout", "switchover", "move-vip", "stop", "loss", "load"),
)
_LAYOUTS = {
    "pair": "two hosts and a witness (the default)",
    "fenced": "two hosts and a power switch",
    "trio": "three proxies",
    "fleet": "etcd and Patroni",
}
_TOO_SLOW = 3  # the exit status if every promise was kept but that of the time
_LAYOUT_FILE = "layout"  # written last, so a lab without it is what a crash has left


def register(commands: Commands) -> None:
    parser = commands.add_parser("lab", help="build a cluster in network namespaces, and drill failures on it")
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    parsers = {}
    for run, text in (
        (up, "build the lab and leave it running"),
        (status, "show its hosts, members and nodes"),
        (drill, "cause a fault under load and print what the client saw; builds a lab for it if none is up"),
        (down, "remove the lab, or whatever a crash has left of it"),
    ):
        action = parsers[run] = actions.add_parser(run.__name__, help=text, description=f"{text.capitalize()}.")
        action.add_argument("--name", default="lab", help="to keep several labs apart (default: lab)")
        action.set_defaults(run=run)
    text = "; ".join(f"{name}: {what}" for name, what in _LAYOUTS.items())
    for run in (up, drill):
        parsers[run].add_argument("--layout", choices=tuple(_LAYOUTS), help=text)
        parsers[run].add_argument("--no-witness", action="store_true", help="a pair with half votes, and no witness")
    add = parsers[drill].add_argument
    add("faults", nargs="*", metavar="FAULT", help=f"any of {', '.join(FAULTS)}; a fleet has its own (default: all)")
    text = "the host that is hit has the primary, the leader, or both (the default)"
    add("--target", choices=("both", "primary", "leader"), help=text)
    add("--with-primary", dest="target", action="store_const", const="both", help="the same as --target both")
    add("--clients", type=_count, default=8, metavar="N", help="of pgbench, at full speed; 0 for none (default: 8)")
    add("--seconds", type=_count, default=15, metavar="N", help="for how long a fault lasts at least (default: 15)")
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
    from greenpool.lab.ha.fenced import FencedPair
    from greenpool.lab.ha.layout import PairLayout

    built = _layout_name(lab)
    name = built or args.layout
    if name == "fleet":
        return FleetLayout(lab)
    if name == "fenced":
        return FencedPair(lab)
    has_witness = (lab.directory / "witness").is_dir() if built else not args.no_witness
    return PairLayout(lab, "c" if name == "trio" else "witness" if has_witness else "")


def _check_witness(args: argparse.Namespace) -> None:
    if args.no_witness and args.layout not in (None, "pair"):
        raise UserError("--no-witness is for the pair layout")


def up(args: argparse.Namespace) -> None:
    _check_witness(args)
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
    from greenpool.lab.ha import drill as pair_drill
    from greenpool.lab.ha.layout import PairLayout

    _check_witness(args)
    with _lab(args) as lab, ExitStack() as stack:
        name = _layout_name(lab)
        if name and (args.layout or args.no_witness):
            raise UserError(f'the lab "{lab.name}" is up, and has its layout; take it down, or give another --name')
        is_fleet = "fleet" in (name, args.layout)
        known = fleet_faults.DRILLS if is_fleet else FAULTS
        if unknown := [fault for fault in args.faults if fault not in known]:
            raise UserError(f'there is no fault "{unknown[0]}"; the faults are {", ".join(known)}')
        if is_fleet and args.target:
            raise UserError("--target is not for a fleet, whose faults name their victims")
        layout = _layout(lab if name else stack.enter_context(lab.temporary()), args)
        if not name:
            layout.build()
        names = [fault for fault in args.faults or known for _ in range(args.repeat)]
        if isinstance(layout, FleetLayout):
            return 0 if fleet_faults.run_drills(layout, names, args.clients, args.json) else 1
        assert isinstance(layout, PairLayout)
        outcomes = pair_drill.run_drills(layout, names, args.clients, args.json, args.target or "both", args.seconds)
        if any(outcome.breaches for outcome in outcomes):
            return 1
        return 0 if all(outcome.is_in_time for outcome in outcomes) else _TOO_SLOW
