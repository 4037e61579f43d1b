"""The actions that the status page asks for.

A password travels in the body and a token in a header, never in a cookie, so a browser has nothing to add to a forged
request.
"""

import json
from collections.abc import Callable
from typing import Any

from greenpool.admin.http.access import WRONG_LOGIN, Access
from greenpool.admin.http.bodies import LOGIN, read_object, require_fields
from greenpool.admin.http.messages import HttpError, Request, Response, text
from greenpool.cluster.context import ClusterContext
from greenpool.cluster.manager import Manager
from greenpool.config.databases import CONSOLE
from greenpool.errors import PgError, UserError
from greenpool.ipc.bus import CONTROL, SUPERVISOR

Order = dict[str, Any]
Announce = Callable[[str], None]  # records who has asked for what

ON_NODES = ("attach", "detach", "switchover")
_FIELDS: dict[str, dict[str, type]] = {
    **{action: {"node": int, "confirm_epoch": int, **LOGIN} for action in ON_NODES},
    **{action: {"client": int} for action in ("cancel", "end")},
    **{action: {} for action in ("pause", "resume", "reload")},
}
_OPTIONS = ("accept_loss", "dry_run")
_ANSWER_SECONDS = 60.0
_WORKER_SECONDS = 15.0  # longer than a server may take over a cancel request


def perform(request: Request, manager: Manager, access: Access) -> Response:
    access.require_own_page(request)
    order, cluster = _read_order(request), manager.cluster
    user = _authenticate(request, order, access)

    def announce(what: str) -> None:
        cluster.events.tell(f'{what} requested by user "{user}" from {request.peer}, over HTTP')

    try:
        match order["action"]:
            case "cancel" | "end":
                return text(200, _on_client(cluster, order, announce))
            case "pause" | "resume":
                return text(200, _on_database(cluster, order, announce))
            case "reload":
                announce("a reload")
                warnings = cluster.bus.call(SUPERVISOR, "reload", timeout=_ANSWER_SECONDS)
                return text(200, "\n".join(["the configuration was reloaded", *warnings]))
            case _:
                return text(200, _on_node(manager, order, announce))
    except (UserError, PgError) as error:
        raise HttpError(409, str(error)) from None


def _authenticate(request: Request, order: Order, access: Access) -> str:
    """An action on a node always has a password in its order."""
    if "password" not in order:
        if user := access.token_holder(request):
            return user
        raise HttpError(403, "sign in, or give a user and a password of pcp.conf")
    require_fields(order, LOGIN)
    if not access.accepts(request, order["user"], order["password"]):
        raise HttpError(403, WRONG_LOGIN)
    return str(order["user"])


def _on_node(manager: Manager, order: Order, announce: Announce) -> str:
    action, node, cluster = order["action"], order["node"], manager.cluster
    # "Detach node 1" was a harmless wish while node 1 was a standby.
    if order["confirm_epoch"] != cluster.shared.view.read().epoch:
        raise UserError("the cluster has changed since you looked, so nothing was done; look again")
    cluster.require_node(node)
    if order.get("dry_run"):
        return manager.operate("preview", action, node)
    announce(f"{action} of node {node}")
    if action == "switchover":  # which loses nothing
        return manager.operate(action, node)
    return manager.operate(action, node, False, order.get("accept_loss", False))


def _on_client(cluster: ClusterContext, order: Order, announce: Announce) -> str:
    client, ends = order["client"], order["action"] == "end"
    announce(f"the end of client {client}" if ends else f"cancelling the statement of client {client}")
    answers, failures = cluster.bus.gather_some(
        "kill_client" if ends else "cancel_client", client, timeout=_WORKER_SECONDS
    )
    if any(answers.values()):
        return f"client {client} was ended" if ends else f"the statement of client {client} was told to stop"
    if not ends and False in answers.values():
        raise UserError(f"client {client} is running no statement now, so nothing was cancelled")
    for error in failures.values():
        raise UserError(f"client {client} was not found, and {error}")
    raise UserError(f"client {client} is not connected")


def _on_database(cluster: ClusterContext, order: Order, announce: Announce) -> str:
    action, database = order["action"], order.get("database")
    paused = cluster.shared.paused()
    if database is not None and database not in paused and (database == CONSOLE or not cluster.config.entry(database)):
        raise UserError(f'there is no database "{database}" to {action}')
    if action == "resume" and not (paused if database is None else paused & {None, database}):
        raise UserError("nothing is paused" if database is None else f'the database "{database}" is not paused')
    announce(action.upper() + ("" if database is None else f' of "{database}"'))
    cluster.bus.call(CONTROL, action, database, timeout=_ANSWER_SECONDS)
    what = "all databases are" if database is None else f'the database "{database}" is'
    if action == "resume":
        return f"{what} served again"
    return f"{what} paused. Server connections close as their transactions end"


def _read_order(request: Request) -> Order:
    order = read_object(request)
    require_fields(order, {"action": str})
    action = order["action"]
    if action not in _FIELDS:
        raise HttpError(400, f'"action" must be one of {", ".join(_FIELDS)}')
    require_fields(order, _FIELDS[action])
    known = {"action", *LOGIN, *_FIELDS[action], *_OPTIONS, *(["database"] if action in ("pause", "resume") else [])}
    for name in order.keys() - known:  # a slip in "database" or "dry_run" would do more than was meant
        raise HttpError(400, f"{json.dumps(name[:64])} is not a key of the action {action}, so nothing was done")
    if not 0 <= order.get("client", 0) < 2**32:
        raise HttpError(400, '"client" must be an id from SHOW ACTIVITY')
    for name in _OPTIONS:
        if type(order.get(name, False)) is not bool:
            raise HttpError(400, f'"{name}" must be true or false')
        if order.get(name) and action not in ("attach", "detach"):
            raise HttpError(400, f'"{name}" applies only to an attach or a detach')
    database = order.get("database")
    if database is not None and not (isinstance(database, str) and database and database.isprintable()):
        raise HttpError(400, '"database" must be a name, or null for all databases')
    return order
