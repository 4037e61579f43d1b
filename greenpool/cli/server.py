"""The commands that start and steer the server process: start, stop, reload, restart and pid."""

import argparse
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from greenpool.cli.main import Commands, add_server_options, paths
from greenpool.errors import UserError

if TYPE_CHECKING:
    from greenpool.config import Settings

_PATIENCE = 3.0


def register(commands: Commands) -> None:
    for name, run, text in (
        ("start", start, "start the server (the default)"),
        ("stop", stop, "stop the server, and wait until it has ended"),
        ("reload", reload, "make the server read its files again"),
        ("restart", restart, "stop and start the server, or with --online replace it without dropping a client"),
        ("pid", show_pid, "print the server's process id; fails if it is not running"),
    ):
        parser = commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")
        add_server_options(parser)
        parser.set_defaults(run=run)
    commands.choices["restart"].add_argument(
        "--online", action="store_true", help="start the installed version on the same sockets; the old workers drain"
    )


def start(args: argparse.Namespace) -> int:
    from greenpool.runtime.supervisor.start import start

    return start(paths(args), detach=not args.dont_detach, debug=args.debug, discard_status=args.discard_status)


def stop(args: argparse.Namespace) -> None:
    from greenpool.runtime.supervisor import pidfile

    settings = _settings(args)
    pid = pidfile.running_pid(settings.pid_file_name)
    smart = signal.SIGINT if settings.signals == "pgbouncer" else signal.SIGTERM
    identity = pidfile.started_at(pid)
    try:
        os.kill(pid, smart if args.mode == "smart" else signal.SIGQUIT)
    except OSError as error:
        raise UserError(f"could not signal the server (pid {pid}): {error.strerror}") from None
    remark_at = time.monotonic() + _PATIENCE if args.mode == "smart" else None
    while identity is not None and pidfile.started_at(pid) == identity:
        if remark_at and time.monotonic() > remark_at:
            print("waiting for open transactions to finish; `greenpool stop -m fast` would end them", flush=True)
            remark_at = None
        time.sleep(0.02)
    print("greenpool has stopped")


def reload(args: argparse.Namespace) -> None:
    _ask(args, "reload")
    print("the configuration was reloaded")


def restart(args: argparse.Namespace) -> int:
    if args.online:
        _ask(args, "restart")
        print("greenpool was restarted; the old workers end as their clients leave")
        return 0
    from greenpool.runtime.supervisor.configuration import load_checked
    from greenpool.runtime.supervisor.pidfile import NotRunning

    load_checked(paths(args))  # never stop a server that could not start again
    with suppress(NotRunning):
        stop(args)
    return start(args)


def show_pid(args: argparse.Namespace) -> None:
    from greenpool.runtime.supervisor import pidfile

    print(pidfile.running_pid(_pid_file(args)))


def _ask(args: argparse.Namespace, request: str) -> None:
    from greenpool.runtime.supervisor import command_socket, pidfile

    pid_file = _pid_file(args)
    pidfile.running_pid(pid_file)
    for warning in command_socket.ask(pid_file, request):
        print(f"warning: {warning}", file=sys.stderr)


def _pid_file(args: argparse.Namespace) -> Path:
    return _settings(args).pid_file_name


def _settings(args: argparse.Namespace) -> "Settings":
    from greenpool.config import settings_of

    return settings_of(paths(args))
