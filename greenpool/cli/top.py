"""`greenpool top`: who holds what, the costliest statements and the classes, in a terminal."""

import argparse
import json
import sys

from greenpool.cli.main import Commands
from greenpool.cli.nodes import add_command, connect
from greenpool.cli.top_tables import ORDERS, heading, tables

_MAX_ROWS = 500


def register(commands: Commands) -> None:
    parser = add_command(commands, "top", "watch the busy clients, the costliest statements and the classes", _top)
    parser.add_argument("--once", action="store_true", help="print once and end, as when the output is not a terminal")
    parser.add_argument("--sort", type=str.lower, choices=ORDERS, default=ORDERS[0], help="the order of the statements")
    text = "how many statements to list (default: 20, or 100 on a screen)"
    parser.add_argument("--limit", type=_limit, metavar="N", help=text)
    text = "the time between two updates (default: 2)"
    parser.add_argument("--interval", type=_interval, default=2.0, metavar="SECONDS", help=text)


def _limit(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= _MAX_ROWS):
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number from 1 to {_MAX_ROWS}')
    return int(text)


def _interval(text: str) -> float:
    try:
        if 0.1 <= (seconds := float(text.removesuffix("s"))) <= 3600:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f'"{text}" is not a number of seconds from 0.1 to 3600')


def _top(args: argparse.Namespace) -> None:
    with connect(args) as client:
        if not (args.once or args.json) and sys.stdout.isatty() and sys.stdin and sys.stdin.isatty():
            from greenpool.cli.top_screen import watch

            watch(client, args.sort, args.limit or 100, args.interval)
            return
        snapshot = client.call("top", args.sort, args.limit or 20)
    if args.json:
        print(json.dumps(snapshot, indent=2))
        return
    parts = [heading(snapshot), *([table.title, table.header, *table.rows] for table in tables(snapshot))]
    text = "\n\n".join("\n".join(filter(None, lines)) for lines in parts)
    print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))
