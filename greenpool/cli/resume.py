"""`greenpool resume` ends a PAUSE through the admin port, which needs no login to PostgreSQL."""

import argparse

from greenpool.cli.main import Commands
from greenpool.cli.nodes import add_connection_options, connect


def register(commands: Commands) -> None:
    text = "end a PAUSE, even while no PostgreSQL server can check a login"
    parser = commands.add_parser("resume", help=text, description=f"{text[0].upper()}{text[1:]}.")
    parser.add_argument("database", nargs="?", help="the database to resume (default: all)")
    add_connection_options(parser)
    parser.set_defaults(run=_resume)


def _resume(args: argparse.Namespace) -> None:
    with connect(args) as client:
        client.call("resume", args.database)
    print("No database is paused." if args.database is None else f'The database "{args.database}" is not paused.')
