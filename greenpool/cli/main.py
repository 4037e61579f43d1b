"""Parses the command line and runs a command.

Each module of this package may offer `register(commands)`, which adds parsers to `commands` and gives each a
`run(args) -> int | None` by `set_defaults(run=...)`. Every module is imported for every command but the server's
start, so it keeps its heavy imports (gevent, ssl, pglast) inside its functions.
"""

import argparse
import importlib
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import greenpool
from greenpool import __version__
from greenpool.errors import PgError, UserError

if TYPE_CHECKING:
    from greenpool.config import Paths

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

DEFAULT_CONFIG = Path("/etc/greenpool/pgpool.conf")

# The options that may stand before or after a command's name have no default of their own: argparse would let the
# command's default overwrite what was given before the name.
_DEFAULTS = {
    "config_file": None,
    "pcp_file": None,
    "hba_file": None,
    "key_file": None,
    "dont_detach": False,
    "discard_status": False,
    "debug": False,
    "mode": "smart",
}


def add_file_options(parser: argparse.ArgumentParser) -> None:
    """Let a command take -f, -F, -a and -k after its name too. `paths` reads them."""
    for short, long, text in (
        ("-f", "--config-file", f"a pgpool.conf or a pgbouncer.ini (default: {DEFAULT_CONFIG})"),
        ("-F", "--pcp-file", "logins for the admin port (default: pcp.conf beside the configuration file)"),
        ("-a", "--hba-file", "client access rules (default: pool_hba.conf beside the configuration file)"),
        ("-k", "--key-file", "the key for AES passwords (default: $PGPOOLKEYFILE, or ~/.pgpoolkey)"),
    ):
        parser.add_argument(short, long, type=Path, metavar="FILE", default=argparse.SUPPRESS, help=text)


def add_server_options(parser: argparse.ArgumentParser) -> None:
    """All of Pgpool's options, which its scripts give to start, stop and reload alike."""
    add_file_options(parser)
    for short, long, text in (
        ("-n", "--dont-detach", "stay in the foreground"),
        ("-D", "--discard-status", "forget the saved states of the nodes"),
        ("-d", "--debug", "log debug messages"),
        ("-C", "--clear-oidmaps", "accepted for Pgpool's scripts: the cache always starts empty"),
        ("-x", "--debug-assertions", "accepted for Pgpool's scripts: assertions are always on"),
    ):
        parser.add_argument(short, long, action="store_true", default=argparse.SUPPRESS, help=text)
    parser.add_argument(
        "-m",
        "--mode",
        type=_stop_mode,
        default=argparse.SUPPRESS,
        help="how to stop: smart (the default) lets transactions finish; fast and immediate cut them",
    )


def paths(args: argparse.Namespace) -> "Paths":
    from greenpool.config import Paths

    return Paths(args.config_file or DEFAULT_CONFIG, args.hba_file, args.pcp_file, args.key_file)


def _stop_mode(text: str) -> str:
    mode = {"s": "smart", "f": "fast", "i": "fast"}.get(text[:1].lower())
    if mode is None:
        raise argparse.ArgumentTypeError(f'"{text}" is not one of smart, fast, immediate')
    return mode


def _starts_server(argv: Sequence[str] | None) -> bool:
    options = argparse.ArgumentParser(prog="greenpool", add_help=False, exit_on_error=False)
    add_server_options(options)
    try:
        return options.parse_known_args(argv)[1] in ([], ["start"], ["restart"])
    except argparse.ArgumentError:
        return False


def build_parser(server_only: bool = False) -> argparse.ArgumentParser:
    """A server would keep the other commands in memory for as long as it runs."""
    parser = argparse.ArgumentParser(
        prog="greenpool", description=f"{greenpool.__doc__} With no command, starts the server."
    )
    parser.add_argument("-v", "--version", action="version", version=f"greenpool {__version__}")
    add_server_options(parser)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    names = ["server"] if server_only else sorted(path.stem for path in Path(__file__).parent.glob("[!_]*.py"))
    for name in names:
        if register := getattr(importlib.import_module(f"greenpool.cli.{name}"), "register", None):
            register(commands)
    parser.set_defaults(run=commands.choices["start"].get_default("run"))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = argparse.Namespace(**_DEFAULTS)
    try:
        build_parser(_starts_server(argv)).parse_args(argv, args)
        status: int | None = args.run(args)
        sys.stdout.flush()
        return status or 0
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `greenpool status | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if args.debug and not isinstance(error, UserError | PgError):
            traceback.print_exc()
        print(describe(error), file=sys.stderr)
        return 1


def describe(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, PgError):
        lines = ((error.severity, error.message), ("DETAIL", error.detail), ("HINT", error.hint))
        return "\n".join(f"{label}:  {text}" for label, text in lines if text)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"internal error: {error!r}\nRun `greenpool -d ...` to see where it happened, and please report it."
