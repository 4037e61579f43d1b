"""PGPOOL SHOW, SET and RESET."""

from typing import Any

from greenpool.admin.sql.access import require_admin, require_monitor_as_pgbouncer
from greenpool.admin.sql.reports import text_columns
from greenpool.admin.tables import parameters as tables
from greenpool.config.errors import excerpt
from greenpool.config.kinds import BadValue, Context
from greenpool.config.legacy import RENAMED
from greenpool.config.param import RESTART, SESSION, Index, Param
from greenpool.config.reader import suggest
from greenpool.config.table import find
from greenpool.errors import PgError
from greenpool.session.console import Caller, Column, Result


def show(name: str, caller: Caller) -> Result:
    settings = caller.settings
    if name == "all" or name in tables.GROUPS or _look_up(name)[0].change is not SESSION:
        require_monitor_as_pgbouncer(caller, "show the configuration")
    if name == "all":
        items = tables.everything(settings)
    elif name in tables.GROUPS:
        items = tables.group(settings, name)
    else:
        param, index = _look_up(name)
        if param.index is Index.NEVER or index is not None:
            if index is not None and (param, index) not in tables.each_index(settings, param):
                raise PgError("42704", f"config variable {excerpt(name)} not found", f"There is no number {index}.")
            return Result("SELECT 1", [Column(name)], [(tables.shown_value(settings, param, index, caller.is_admin),)])
        items = tables.each_index(settings, param)
    rows = tables.shown_rows(settings, items, caller.is_admin)
    return Result(f"SELECT {len(rows)}", text_columns(tables.ITEMS), rows)


def set_value(name: str, text: str | None, caller: Caller) -> Result:
    """None stands for DEFAULT."""
    param = _session_parameter(name)
    if text is None:
        caller.forget_override(param.name)
        return Result("SET")
    if param.name.startswith("log_"):  # or anyone could hide from the log, or flood it
        require_admin(caller, f"set {param.name}")
    notices = [f"{name} has no effect: {param.inert}"] if param.inert else []
    try:
        caller.override(param.name, param.kind.parse(text, Context(warn=notices.append)))
    except BadValue as problem:
        raise PgError("22023", f'invalid value for parameter "{name}": {problem}') from None
    return Result("SET", notices=notices)


def reset(name: str, caller: Caller) -> Result:
    if name != "all":
        return set_value(name, None, caller)
    caller.forget_override(None)
    return Result("RESET")


def _session_parameter(name: str) -> Param[Any]:
    param, _ = _look_up(name)
    if param.change is not SESSION:
        then = "restart greenpool" if param.change is RESTART else "reload"
        message = f'invalid Context, value for parameter "{name}" cannot be changed'  # Pgpool-II's words
        raise PgError("55P02", message, hint=f"Change it in pgpool.conf, then {then}.")
    return param


def _look_up(name: str) -> tuple[Param[Any], int | None]:
    found = find(RENAMED.get(name, name))
    if found is None:
        near = suggest(name)
        raise PgError("42704", f"config variable {excerpt(name)} not found", hint=near and f"Did you mean {near}?")
    return found
