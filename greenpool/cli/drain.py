"""The commands that take an instance out of a load balancer's rotation, and put it back."""

import argparse
import json
import time

from greenpool.cli.main import Commands
from greenpool.cli.move_vip import add_move_options, check_move
from greenpool.cli.nodes import add_command, connect, printable
from greenpool.errors import UserError

_POLL = 0.25


def register(commands: Commands) -> None:
    text = "move the virtual IP away, and have the health route tell load balancers to send no new clients"
    drain = add_command(commands, "drain", text, _drain)
    drain.add_argument("--wait", type=float, metavar="SECONDS", help="wait that long at most for the clients to leave")
    drain.add_argument(
        "--close-idle",
        type=float,
        metavar="SECONDS",
        help="after that long, which the balancer needs to notice, end each client that is between transactions",
    )
    add_move_options(drain)
    add_command(commands, "undrain", "put a drained instance back into service", _undrain)


def _drain(args: argparse.Namespace) -> int:
    wait, grace = args.wait, args.close_idle
    if not all(seconds is None or seconds >= 0 for seconds in (wait, grace)):
        raise UserError("--wait and --close-idle take a number of seconds, 0 or more")
    if None not in (wait, grace) and wait < grace:
        raise UserError("--wait is shorter than --close-idle, so no client would be closed")
    with connect(args) as client:
        check_move(args, client)
        try:
            moved = client.call("vacate_vip", args.timeout, args.force)
        except UserError as error:
            raise UserError("\n".join(map(printable, str(error).split("\n")))) from None
        if moved and not args.json:
            print(moved, flush=True)
        began = time.monotonic()
        while True:
            waited = time.monotonic() - began
            state = client.call("drain", True, grace is not None and waited >= grace)
            if not state["clients"] or waited >= max(wait or 0, grace or 0):
                break
            time.sleep(_POLL)
    print(json.dumps(state) if args.json else f"This instance is drained. Clients still connected: {state['clients']}.")
    return 1 if wait is not None and state["clients"] else 0


def _undrain(args: argparse.Namespace) -> None:
    with connect(args) as client:
        state = client.call("drain", False, False)
    print(json.dumps(state) if args.json else "This instance is in service.")
