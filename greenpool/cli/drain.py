"""Taking an instance out of a load balancer's rotation, and what `greenpool status` says of a fleet."""

import argparse
import json
import time
from collections.abc import Iterator
from typing import Any

from greenpool.cli.main import Commands
from greenpool.cli.nodes import add_connection_options, connect, printable
from greenpool.errors import UserError

_POLL = 0.25


def register(commands: Commands) -> None:
    text = "have the health route tell load balancers to send no new clients; present ones are served on"
    drain = _add(commands, "drain", text)
    drain.add_argument("--wait", type=float, metavar="SECONDS", help="wait that long at most for the clients to leave")
    drain.add_argument(
        "--close-idle",
        type=float,
        metavar="SECONDS",
        help="after that long, which the balancer needs to notice, end each client that is between transactions",
    )
    drain.set_defaults(run=_drain)
    _add(commands, "undrain", "put a drained instance back into service").set_defaults(run=_undrain)


def _add(commands: Commands, name: str, text: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")
    add_connection_options(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def _drain(args: argparse.Namespace) -> int:
    wait, grace = args.wait, args.close_idle
    if not all(seconds is None or seconds >= 0 for seconds in (wait, grace)):
        raise UserError("--wait and --close-idle take a number of seconds, 0 or more")
    if None not in (wait, grace) and wait < grace:
        raise UserError("--wait is shorter than --close-idle, so no client would be closed")
    began = time.monotonic()
    with connect(args) as client:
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


def print_fleet(status: dict[str, Any]) -> None:
    if lines := list(_describe(status)):
        print("", *map(printable, lines), sep="\n")


def _describe(status: dict[str, Any]) -> Iterator[str]:
    if status.get("drained"):
        yield "Drained:    yes; `greenpool undrain` ends that"
    if patroni := status.get("patroni"):
        members = ", ".join(f"{name} is node {node}" for name, node in patroni["members"].items()) or "no member known"
        yield f"Patroni:    {members}; leader {patroni['leader'] or 'unknown'}{'; PAUSED' * patroni['paused']}"
        yield from (f"            {name} is tagged noloadbalance" for name in patroni["noloadbalance"])
        yield from (f"            {problem}" for problem in patroni["problems"])
    fleet = status.get("fleet") or {}
    for peer in fleet.get("peers", ()):
        yield f"Instance:   {peer['address']} " + (
            "in touch" if peer["in_touch"] else f"out of touch: {peer['problem']}"
        )
    if share := fleet.get("share"):
        held = f"; {share['held_for_lost']} are held for lost instances" if share["held_for_lost"] else ""
        yield f"Share:      {share['ours']} of {share['budget']} connections to each node{held}"
