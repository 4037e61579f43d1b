"""`greenpool members` shows the watchdog's cluster; `greenpool serve-alone` overrides its quorum."""

import argparse
import json
import sys
from collections.abc import Iterator
from typing import Any

from greenpool.cli.main import Commands, add_file_options, paths
from greenpool.config import load
from greenpool.config.table.fleet import uses_etcd
from greenpool.errors import UserError

_CONFIRMATION = "the others are dead"
_CAUTION = """\
This member will take the virtual IP, serve writes and fail nodes over without a quorum.
If any other member is still running, there can be two holders of the address and two primaries.
Make sure that the other hosts are off, or that greenpool is stopped on them."""


def register(commands: Commands) -> None:
    parser = commands.add_parser("members", help="show the watchdog's members, leader and quorum (on a witness too)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_file_options(parser)
    parser.set_defaults(run=members)

    parser = commands.add_parser(
        "serve-alone", help="let the last member serve without a quorum, until one is back", description=_CAUTION
    )
    parser.add_argument("--yes", action="store_true", help="do not ask for confirmation")
    add_file_options(parser)
    parser.set_defaults(run=serve_alone)


def members(args: argparse.Namespace) -> None:
    from greenpool.cluster.dcs.watchdog import client as watchdog

    settings = load(paths(args)).settings
    if uses_etcd(settings):  # the control process talks to etcd, and the watchdog knows no members
        from greenpool.admin.pcp.client import Endpoint, PcpClient

        with PcpClient(Endpoint.of(settings)) as client:
            info = client.call("status")["watchdog"]
    else:
        info = watchdog.ask(settings, watchdog.LIST_NODES)
    if args.json:
        print(json.dumps(info, indent=2))
    else:
        print_members(info)


def serve_alone(args: argparse.Namespace) -> None:
    from greenpool.cluster.dcs.watchdog import client as watchdog

    settings = load(paths(args)).settings
    if uses_etcd(settings):
        raise UserError("with wd_arbiter = etcd no member serves alone: restore etcd, or turn use_watchdog off")
    info = watchdog.ask(settings, watchdog.LIST_NODES)
    if info["QuorumStatus"] == -1 and not args.yes:  # with a quorum, the watchdog refuses and says why
        print_members(info)
        print(f'\n{_CAUTION}\nTo go on, type "{_CONFIRMATION}": ', end="", flush=True)
        if sys.stdin.readline().strip() != _CONFIRMATION:
            raise UserError("not confirmed; nothing was changed")
    elif not args.yes:
        raise UserError("this member is in touch with a quorum; nothing was changed")
    watchdog.ask(settings, watchdog.SERVE_ALONE)
    print("This member serves alone. That ends by itself when a quorum is back, or when its watchdog restarts.")


def print_members(info: dict[str, Any]) -> None:
    for line in describe_members(info):
        print("".join(character if character.isprintable() else "?" for character in line))  # some is others' text


def describe_members(info: dict[str, Any]) -> Iterator[str]:
    nodes = info["WatchdogNodes"]
    rows = [("member", "host", "state", "priority", "notes")]
    for node in sorted(nodes, key=lambda node: node["ID"]):
        notes = ", ".join(_notes(node, local=node is nodes[0]))
        rows.append((str(node["ID"]), node["HostName"], node["StateName"].lower(), str(node["Priority"]), notes))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
    yield ""
    yield f"Quorum:     {_quorum(info)}"
    yield "Leader:     " + ("none in touch" if info["LeaderID"] is None else f"member {info['LeaderID']}")
    if (address := nodes[0]["DelegateIP"]) != "Not_Set":
        holders = " and ".join(f"member {node['ID']}" for node in nodes if node["Holding"])
        yield f"Virtual IP: {address}, held by {holders or 'no member in touch'}"
    if not nodes[0]["Witness"]:
        yield "Lease:      " + ("held" if info["Serving"] else "none, so this member serves no writes")
    if (turn := info.get("FenceTurn")) is not None:
        yield f"Fence:      this member has the {'first' if turn == 0 else 'later'} turn"
    for reason, count in info["DroppedMessages"].items():
        yield f"Dropped:    {count} x {reason}"
    for warning in info["Warnings"]:
        yield f"Warning:    {warning}"


def _quorum(info: dict[str, Any]) -> str:
    if "Etcd" in info:
        return "missing (etcd does not answer)" if info["QuorumStatus"] == -1 else f"present (etcd at {info['Etcd']})"
    count = f"{info['AliveNodeCount'] + 1} of {info['MemberRemoteNodeCount'] + 1} members in touch"
    if info.get("HoldsBothVotes"):
        return f"present ({count}; this member holds both votes until the other is back)"
    verdict = {-1: "missing", 0: "exactly half"}.get(info["QuorumStatus"], "present")
    alone = "; SERVING ALONE by an operator's order" if info["ServingAlone"] else ""
    return f"{verdict} ({count}, {info['NodesRequireForQuorum']} needed){alone}"


def _notes(node: dict[str, Any], local: bool) -> Iterator[str]:
    if local:
        yield "this member"
    if node["Witness"]:
        yield "witness"
    elif node["CannotLead"]:
        yield f"cannot lead: {node['CannotLead']}"
    if node["Membership"]:
        yield node["MembershipString"].lower()
    for backend in node["SeesDown"]:
        yield f"sees node {backend} down"
