"""Attach, detach and switchover, as the status page asks for them.

The password travels in the body and never in a cookie, so a browser has nothing to add to a forged request.
"""

import json
from typing import Any

from greenpool.admin.http.access import Access
from greenpool.admin.http.messages import HttpError, Request, Response, text
from greenpool.cluster.manager import Manager
from greenpool.errors import PgError, UserError

ACTIONS = ("attach", "detach", "switchover")
_FIELDS = {"action": str, "node": int, "user": str, "password": str, "confirm_epoch": int}
_OPTIONS = ("accept_loss", "dry_run")


def perform(request: Request, manager: Manager, access: Access) -> Response:
    access.require_own_page(request)
    order = _read_order(request)
    action, node, user = order["action"], order["node"], order["user"]
    if not access.accepts(request, user, order["password"]):
        raise HttpError(403, "the user name or the password does not match pcp.conf")
    cluster = manager.cluster
    # "Detach node 1" was a harmless wish while node 1 was a standby.
    if order["confirm_epoch"] != cluster.shared.view.read().epoch:
        raise HttpError(409, "the cluster has changed since you looked, so nothing was done; look again")
    try:
        cluster.require_node(node)
        if not order.get("dry_run"):
            cluster.events.tell(f'{action} of node {node} requested by user "{user}" from {request.peer}, over HTTP')
        if action == "switchover":  # which loses nothing
            return text(200, manager.operate(action, node))
        if order.get("dry_run"):
            return text(200, manager.operate("preview", action, node))
        return text(200, manager.operate(action, node, False, order.get("accept_loss", False)))
    except (UserError, PgError) as error:
        raise HttpError(409, str(error)) from None


def _read_order(request: Request) -> dict[str, Any]:
    if request.headers.get_content_type() != "application/json":  # which no form on another site can send
        raise HttpError(415, "the body must be sent as application/json")
    try:
        order = json.loads(request.body)
    except (ValueError, RecursionError):
        order = None
    if not isinstance(order, dict):
        raise HttpError(400, f"the body must be a JSON object with {', '.join(_FIELDS)}")
    for name, kind in _FIELDS.items():
        if type(order.get(name)) is not kind:
            raise HttpError(400, f'"{name}" must be given, as {"text" if kind is str else "a whole number"}')
    for name in _OPTIONS:
        if type(order.get(name, False)) is not bool:
            raise HttpError(400, f'"{name}" must be true or false')
        if order.get(name) and order["action"] == "switchover":
            raise HttpError(400, f'"{name}" does not apply to a switchover, which loses nothing')
    if order["action"] not in ACTIONS:
        raise HttpError(400, f'"action" must be one of {", ".join(ACTIONS)}')
    return order
