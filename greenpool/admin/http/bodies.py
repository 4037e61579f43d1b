"""The JSON objects that are posted to us."""

import json
from collections.abc import Mapping
from typing import Any

from greenpool.admin.http.messages import HttpError, Request

LOGIN = {"user": str, "password": str}


def read_object(request: Request) -> dict[str, Any]:
    if request.headers.get_content_type() != "application/json":  # which no form on another site can send
        raise HttpError(415, "the body must be sent as application/json")
    try:
        body = json.loads(request.body)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise HttpError(400, "the body must be a JSON object")
    return body


def require_fields(body: Mapping[str, Any], fields: Mapping[str, type]) -> None:
    for name, kind in fields.items():
        if type(body.get(name)) is not kind:
            raise HttpError(400, f'"{name}" must be given, as {"text" if kind is str else "a whole number"}')
