"""The commands that start and steer the server process: start, stop, reload and restart."""

import argparse

from greenpool.cli.main import Commands, add_server_options
from greenpool.errors import UserError


def register(commands: Commands) -> None:
    parser = commands.add_parser("start", help="start the server (the default)")
    add_server_options(parser)
    parser.set_defaults(run=start)


def start(args: argparse.Namespace) -> int:
    raise UserError("the server cannot be started yet")
