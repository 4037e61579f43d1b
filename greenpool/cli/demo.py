"""`greenpool demo`."""

import argparse
import sys

from greenpool.cli.main import Commands
from greenpool.errors import UserError


def register(commands: Commands) -> None:
    about = "run greenpool in front of a throw-away primary and standby"
    parser = commands.add_parser("demo", help=about, description=f"R{about[1:]}. It leaves nothing behind.")
    parser.add_argument("--seconds", type=int, default=3, metavar="N", help="how long pgbench runs (default: 3)")
    parser.add_argument("--http-port", type=int, metavar="PORT", help="the status page's port (default: any free one)")
    parser.add_argument(
        "--stay", action=argparse.BooleanOptionalAction, help="keep running until Ctrl-C (default: on a terminal)"
    )
    parser.set_defaults(run=demo)


def demo(args: argparse.Namespace) -> None:
    from greenpool.lab.demo import demonstrate

    if args.seconds < 1:
        raise UserError("--seconds must be 1 or more")
    stay = sys.stdin.isatty() and sys.stdout.isatty() if args.stay is None else args.stay
    demonstrate(args.seconds, stay, args.http_port)
