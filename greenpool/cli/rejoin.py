"""`greenpool rejoin`, which is run on a failed node's host."""

import argparse
import functools
import json
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from greenpool.cli.main import Commands
from greenpool.cli.nodes import add_connection_options, agrees, connect, printable
from greenpool.errors import UserError

if TYPE_CHECKING:
    from greenpool.cluster.rejoin.procedure import RejoinResult

_RESULTS = {"follow": "it only had to be pointed there", "rewind": "by pg_rewind", "copy": "by pg_basebackup"}


def register(commands: Commands) -> None:
    text = "make the data folder of a node on this host a standby of the primary, start it and attach it"
    parser = commands.add_parser("rejoin", help=text, description=f"{text.capitalize()}.")
    add_connection_options(parser)
    add = parser.add_argument
    add("node", type=int, nargs="?", help="the node's number; without it, give --pgdata and a host in --conninfo")
    add("--pgdata", type=Path, metavar="FOLDER", help="the data folder (default: its backend_data_directory)")
    add("--conninfo", default="", metavar="TEXT", help="libpq's options for the primary, such as 'user=admin'")
    add("--method", choices=("auto", "rewind", "copy"), default="auto", help="auto copies if it cannot rewind")
    add("--slot", default="", metavar="NAME", help="a replication slot to use, which is made if need be")
    add("--accept-loss", action="store_true", help="go on even if the node has commits that the primary lacks")
    add("--dry-run", action="store_true", help="only say what would be discarded")
    add("--keep-wal-in", type=Path, metavar="FOLDER", help="for the discarded WAL (default: beside the data folder)")
    add("--keep-old", action="store_true", help="after a copy, keep the old data beside it")
    add("--bindir", type=Path, metavar="FOLDER", help="where PostgreSQL's programs are")
    add("--log", type=Path, metavar="FILE", help="for the server's output (default: server.log in the data folder)")
    add("--start-command", default="", metavar="COMMAND", help="starts the server, such as through systemctl")
    add("--stop-command", default="", metavar="COMMAND", help="stops it")
    add("--timeout", type=float, default=60, metavar="SECONDS", help="how long it may make no headway (default: 60)")
    add("--no-attach", action="store_true", help="leave the node detached")
    add("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    try:
        outcome, message = _rejoin(args)
    except UserError as error:
        if not args.json:
            raise
        print(json.dumps({"ok": False, "message": str(error)}, indent=2))
        return 1
    loss, kept = outcome.loss, outcome.wal_copy
    if args.dry_run:
        consent = ", and needs --accept-loss" if loss.needs_consent else ""
        message = f"nothing was changed; a rejoin would discard {loss}{consent}"
    elif kept:
        message += f"\ndiscarded: {loss}\nthat WAL is kept in {kept}: remove it when you no longer need it"
    discarded = {
        "wal_bytes": loss.wal_bytes,
        "commits": loss.commits,
        "exact": not loss.doubt,
        "kept_in": str(kept) if kept and not args.dry_run else None,
    }
    report = {"ok": True, "message": message, "method": outcome.way, "discarded": discarded}
    print(json.dumps(report, indent=2) if args.json else message)
    return 0


def _rejoin(args: argparse.Namespace) -> tuple["RejoinResult", str]:
    from greenpool.cluster.model import conninfo
    from greenpool.cluster.rejoin.procedure import Operator, Plan, rejoin

    source = conninfo.parse(args.conninfo)
    if args.node is not None:
        about, attached = _ask_greenpool(args, source)
    elif args.pgdata and source.get("host"):
        about, attached = {"folder": args.pgdata.absolute(), "source": source}, False
    else:
        raise UserError("name the node; or, to do without greenpool, give --pgdata and --conninfo 'host=...'")
    about["name"] = source.get("application_name") or about.get("name", "")
    options = ["method", "slot", "keep_old", "bindir", "log", "start_command", "stop_command", "timeout"]
    options += ["accept_loss", "dry_run", "keep_wal_in"]
    plan = Plan(**about, **{name: getattr(args, name) for name in options})
    operator = Operator(_tell, _progress, lambda _loss: not args.json and agrees("Discard it?"))
    detach = functools.cache(lambda: _call(args, "detach", args.node, False) if attached else None)
    outcome = rejoin(plan, operator, detach)
    result = f"is a standby of the primary ({_RESULTS[outcome.way]})"
    if args.node is None or args.dry_run:
        return outcome, f"{plan.folder} {result}"
    if not args.no_attach:
        _call(args, "attach", args.node, False)
    state = "still detached" if args.no_attach else "attached"
    return outcome, f"node {args.node} {result}, and is {state}"


def _call(args: argparse.Namespace, name: str, *arguments: object) -> Any:
    with connect(args) as client:
        return client.call(name, *arguments)


def _ask_greenpool(args: argparse.Namespace, source: dict[str, str]) -> tuple[dict[str, Any], bool]:
    """What the plan needs to know, and whether the node has yet to be detached."""
    status = _call(args, "status")
    nodes = {node["id"]: node for node in status["nodes"]}
    node, primary = nodes.get(args.node), nodes.get(status["primary"])
    if node is None:
        raise UserError(f"there is no node {args.node}; the nodes are {', '.join(map(str, nodes))}")
    if status["mode"] != "streaming_replication":
        raise UserError("rejoin needs backend_clustering_mode = streaming_replication")
    if primary is None or status["in_progress"]:
        raise UserError(f"there is no primary to follow: {status['problem'] or 'it is being changed'}")
    if node is primary:
        raise UserError(f"node {args.node} is the primary")
    if node["serving"]:
        raise UserError(f"node {args.node} is in service: to rebuild it all the same, detach it first")
    if not args.pgdata and not node["data_directory"]:
        raise UserError(f"backend_data_directory{args.node} is not set: name the folder in --pgdata")
    if not args.pgdata and not _is_here(node["host"]):
        raise UserError(f"node {args.node} is on {node['host']}: run rejoin there, or name its folder in --pgdata")
    about = {
        "folder": (args.pgdata or Path(node["data_directory"])).absolute(),
        "source": {"host": primary["replication_host"], "port": str(primary["port"]), **source},
        "name": node["application_name"],
        "default_name": f"node{args.node}",
        "port": node["port"],
        "answers": _answers(node["host"], node["port"]),
    }
    return about, node["status"] != "down" and node["allow_failover"]


def _is_here(host: str) -> bool:
    """Every node's folder may have the same path, and on the wrong host it is another node's."""
    from greenpool.net.interfaces import is_local

    if host.startswith(("/", "@")):
        return True
    try:
        found = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return False
    return any(is_local(str(entry[4][0])) for entry in found)


def _answers(host: str, port: int) -> bool:
    try:
        if host.startswith("/"):
            with socket.socket(socket.AF_UNIX) as sock:
                sock.settimeout(2)
                sock.connect(f"{host}/.s.PGSQL.{port}")
        else:
            socket.create_connection((host, port), 2).close()
    except (OSError, UnicodeError):
        return False
    return True


def _tell(text: str) -> None:
    lines = "\n".join(map(printable, text.splitlines()))
    print(f"\x1b[K{lines}" if sys.stderr.isatty() else lines, file=sys.stderr, flush=True)


def _progress(text: str) -> None:
    print(f"  {text}", end="\x1b[K\r" if sys.stderr.isatty() else "\n", file=sys.stderr, flush=True)
