"""Commands that show and steer the nodes of a running server, through its admin port."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from greenpool.cli.main import Commands, add_file_options, paths
from greenpool.errors import UserError

if TYPE_CHECKING:
    from greenpool.admin.pcp.client import PcpClient

DEFAULT_PCP_PORT = 9898
_GRACEFULLY = "first keep new clients waiting until all present ones have left, for up to recovery_timeout"
_LOSE_SLOTS = "--lose-slots"
_MAY_LOSE = ("attach", "detach", "promote", "accept-primary")


def register(commands: Commands) -> None:
    status = add_command(commands, "status", "show the nodes, their roles and their lag", _status)
    status.add_argument("--events", type=int, nargs="?", const=20, default=0, metavar="N", help="the last N events too")

    attach = _add_operation(commands, "attach", "put a detached node back into service", "force")
    attach.add_argument("--force", action="store_true", help="even if it is silent or has another history")

    detach = _add_operation(commands, "detach", "take a node out of service; for the primary, a failover", "gracefully")
    detach.add_argument("-g", "--gracefully", action="store_true", help=_GRACEFULLY)

    text = "make a node the primary, in place of one that has failed"
    promote = _add_operation(commands, "promote", text, "gracefully", "force")
    promote.add_argument("-g", "--gracefully", action="store_true", help=_GRACEFULLY)
    promote.add_argument("--force", action="store_true", help="label it the primary even while it is in recovery")

    text = "move the primary's role to a standby, losing no write"
    switchover = _add_operation(commands, "switchover", text, "gracefully", "lose_slots", node_optional=True)
    switchover.add_argument(_LOSE_SLOTS, action="store_true", help="go on even if replication slots cannot move")
    switchover.add_argument("-g", "--gracefully", action="store_true", help=_GRACEFULLY)

    _add_operation(commands, "recover", "rebuild a detached node with recovery_1st_stage_command, and attach it")
    _add_operation(commands, "accept-primary", "take a primary that pg_upgrade has given a new system identifier")


def add_connection_options(parser: argparse.ArgumentParser) -> None:
    add_file_options(parser)
    parser.add_argument("--host", help="the admin port's host or socket folder (default: as in the configuration file)")
    parser.add_argument("-p", "--port", type=int, help=f"the admin port (default with --host: {DEFAULT_PCP_PORT})")
    parser.add_argument(
        "-U", "--username", help="a user in pcp.conf; not needed on the socket by root or the server's user"
    )


def connect(args: argparse.Namespace) -> "PcpClient":
    from greenpool.admin.pcp.client import Endpoint, PcpClient
    from greenpool.config.loader import survey

    if args.host:
        return PcpClient(Endpoint(args.host, args.port or DEFAULT_PCP_PORT), args.username)
    # The file may have been broken since the server read it, and that must not stand in the way of a failover.
    endpoint = Endpoint.of(survey(paths(args)).config.settings)
    return PcpClient(replace(endpoint, port=args.port or endpoint.port), args.username)


def add_command(commands: Commands, name: str, text: str, run: Callable[..., int | None]) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")
    add_connection_options(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)
    return parser


def _add_operation(
    commands: Commands, name: str, text: str, *options: str, node_optional: bool = False
) -> argparse.ArgumentParser:
    parser = add_command(commands, name, text, lambda args: _operate(args, name, options))
    if name in _MAY_LOSE:
        options += ("accept_loss",)
        parser.add_argument("--accept-loss", action="store_true", help="go on even if commits may be lost")
        parser.add_argument("--dry-run", action="store_true", help="only say what would be promoted or lost")
    if node_optional:
        parser.add_argument(
            "node", type=int, nargs="?", help="the node's number (default: by backend_priority, then the most current)"
        )
    else:
        parser.add_argument("node", type=int, help="the node's number")
    return parser


def _operate(args: argparse.Namespace, name: str, options: Sequence[str]) -> int:
    try:
        with connect(args) as client:
            if name in _MAY_LOSE and args.dry_run:
                message = f"Nothing was done. Without --dry-run, {client.call('preview', name, args.node)}"
            else:
                if name in _MAY_LOSE and args.accept_loss and not args.json:
                    print(printable(client.call("preview", name, args.node)), file=sys.stderr, flush=True)
                message = _order(client, args, name, options)
            status = client.call("status")
    except UserError as error:
        if not args.json:
            raise
        print(json.dumps({"ok": False, "message": str(error)}, indent=2))
        return 1
    if args.json:
        print(
            json.dumps(
                {"ok": True, "message": message, "primary": status["primary"], "nodes": status["nodes"]}, indent=2
            )
        )
    else:
        print(f"{message}\n\n{format_nodes(status['nodes'])}")
    return 0


def _order(client: "PcpClient", args: argparse.Namespace, name: str, options: Sequence[str]) -> str:
    try:
        return str(client.call(name.replace("-", "_"), args.node, *(getattr(args, option) for option in options)))
    except UserError as refusal:
        if name != "switchover" or args.json or args.lose_slots or _LOSE_SLOTS not in str(refusal):
            raise
        if not agrees(f"{printable(str(refusal))}.\nSwitch over, and give those slots up?"):
            raise
    args.lose_slots = True
    return _order(client, args, name, options)


def agrees(question: str) -> bool:
    """False if nobody is there to be asked."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _status(args: argparse.Namespace) -> int:
    from greenpool.cli.watchdog import members, print_members
    from greenpool.config.loader import survey
    from greenpool.runtime.supervisor.resources import is_witness

    if not args.host and is_witness(survey(paths(args)).config.settings):  # it has neither nodes nor an admin port
        members(args)
        return 0
    with connect(args) as client:
        status = client.call("status")
    if args.json:
        print(json.dumps(status, indent=2))
        return 0
    clusters = status.get("clusters", [])
    parts = list(map(_cluster, clusters))
    if status["nodes"] or not clusters:
        lines = [_headline(status), *_writes(status.get("writes")), *_protection(status)]
        parts.insert(0, "\n".join([*lines, "", format_nodes(status["nodes"])]))
    elif status["writes"]["reason"]:
        parts.insert(0, "\n".join(_writes(status["writes"])))
    print(*parts, sep="\n\n")
    for own in status.get("auto_rejoin", ()):
        print(printable(f"auto_rejoin: node {own['node']} {own['state']}"))
    if status["watchdog"]:
        print()
        print_members(status["watchdog"])
    if status["watchdog_problem"]:
        print(f"\nWatchdog: {printable(status['watchdog_problem'])}")
    if lines := list(_fleet(status)):
        print("", *map(printable, lines), sep="\n")
    if args.events > 0:
        print()
        elsewhere = [
            event | {"text": f"cluster {each['name']}: {event['text']}"}
            for each in clusters
            for event in each["events"]
        ]
        for event in sorted(status["events"] + elsewhere, key=lambda event: event["time"])[-args.events :]:
            print(_local_time(event["time"]), printable(event["text"]))
    return 0


def _cluster(cluster: dict[str, Any]) -> str:
    """One that entries' hosts form."""
    lines = [f"Cluster:    {cluster['name']}", f"Databases:  {', '.join(cluster['databases'])}"]
    if cluster["problem"]:
        lines.append(f"Problem:    {cluster['problem']}")
    return "\n".join([*map(printable, lines), format_nodes(cluster["nodes"])])


def _headline(status: dict[str, Any]) -> str:
    if status["primary"] is None:
        return printable(f"No primary: {status['problem']}")
    timeline = f" on timeline {status['timeline']}" if status["timeline"] else ""
    busy = f"; a {status['in_progress']} is under way" if status["in_progress"] else ""
    return f"Primary: node {status['primary']}{timeline} (failover_method = {status['failover_method']}){busy}"


def _writes(verdict: dict[str, Any] | None) -> list[str]:
    if verdict is None:  # a server of an older release
        return []
    if not verdict["reason"]:
        return [f"Writes:     {verdict['state']}"]
    lines = f"Writes:     {verdict['state']}, since {verdict['reason']}", f"Next step:  {verdict['next_step']}"
    return [printable(line) for line in lines]


def _protection(status: dict[str, Any]) -> Iterator[str]:
    if words := status.get("synchronous_state"):
        yield printable(f"Synchronous: {words}{' (strict)' * (status['synchronous_mode'] == 'strict')}")
    if problem := status.get("synchronous_problem"):
        yield printable(f"             {problem}")
    for risk in status.get("slots_at_risk", ()):
        yield printable(f"Slot:       node {risk['node']} could not take over {risk['slot']}, since {risk['reason']}")


def _fleet(status: dict[str, Any]) -> Iterator[str]:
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


def format_nodes(nodes: Sequence[dict[str, Any]]) -> str:
    rows = [("NODE", "ADDRESS", "STATUS", "ROLE", "SERVER", "WEIGHT", "LAG", "REPLICATION", "SINCE")]
    for node in nodes:
        server = node["pg_role"] if node["pg_status"] == "up" and node["pg_role"] != "unknown" else node["pg_status"]
        measured = node["role"] == "standby" and node["pg_role"] == "standby" and node["lag_known"]
        replication = " ".join(filter(None, (node["replication_state"], node["replication_sync_state"])))
        place = (str(node["id"]), f"{node['host']}:{node['port']}", node["status"], node["role"], server)
        figures = (f"{node['weight']:g}", _size(node["lag_bytes"]) if measured else "-", replication or "-")
        rows.append((*place, *figures, _local_time(node["last_status_change"])))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
    notes = [f"node {node['id']}: {node['note']}" for node in nodes if node["note"]]
    return "\n".join(map(printable, lines + ([""] if notes else []) + notes))


def printable(text: str) -> str:
    """Part of it comes from the servers, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 1024:
            return f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:.1f} GB"


def _local_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
