"""`greenpool move-vip` moves the virtual IP to another member, between its clients' transactions."""

import argparse
import json
import socket
from contextlib import suppress
from ipaddress import ip_address
from typing import TYPE_CHECKING

from greenpool.cli.main import Commands
from greenpool.cli.nodes import add_command, connect, printable
from greenpool.errors import UserError

if TYPE_CHECKING:
    from greenpool.admin.pcp.client import PcpClient


def register(commands: Commands) -> None:
    parser = add_command(commands, "move-vip", "move the virtual IP, letting open transactions finish", _move)
    parser.add_argument("member", type=int, nargs="?", help="the member's number (default: the best other member)")
    add_move_options(parser)


def add_move_options(parser: argparse.ArgumentParser) -> None:
    text = "how long transactions on the virtual IP may take to finish; then nothing is changed (default: 30)"
    parser.add_argument("--timeout", type=float, default=30.0, metavar="SECONDS", help=text)
    parser.add_argument("--force", action="store_true", help="after the timeout, end them and move the virtual IP")


def check_move(args: argparse.Namespace, client: "PcpClient") -> None:
    if not 0 <= args.timeout < float("inf"):
        raise UserError("--timeout takes a number of seconds, 0 or more")
    if args.host and (watchdog := client.call("status")["watchdog"]):
        with suppress(OSError, ValueError):  # a socket folder, or no virtual IP
            address = ip_address(watchdog["WatchdogNodes"][0]["DelegateIP"])
            if any(ip_address(found[4][0]) == address for found in socket.getaddrinfo(args.host, None)):
                raise UserError("--host is the virtual IP, so the answer would be lost; give a member's own address")


def _move(args: argparse.Namespace) -> int:
    try:
        with connect(args) as client:
            check_move(args, client)
            result = client.call("move_vip", args.member, args.timeout, args.force)
    except UserError as error:
        if not args.json:
            raise UserError("\n".join(map(printable, str(error).split("\n")))) from None
        print(json.dumps({"ok": False, "message": str(error)}, indent=2))
        return 1
    print(json.dumps({"ok": True, **result}, indent=2) if args.json else result["message"])
    return 0
