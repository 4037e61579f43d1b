"""PGPOOL BLOCK, LIMIT and ALLOW STATEMENT."""

import re
from typing import Any

from greenpool.config.errors import excerpt
from greenpool.config.kinds import BadValue, Context, Integer, Real, ValueType
from greenpool.errors import PgError
from greenpool.ipc import statement_totals
from greenpool.ipc.bus import Bus
from greenpool.ipc.memory import Shared
from greenpool.ipc.statement_limits import MAX_LIMITS
from greenpool.sql.admin import AdminCommand, Verb
from greenpool.sql.statement_shape import format_id

_ID = re.compile(r"[0-7][0-9a-f]{15}")
_ID_HINT = "The column id of SHOW STATEMENTS has them."
_KINDS: dict[str, ValueType[Any]] = {"rate": Real(0, 1_000_000), "concurrency": Integer(1, 1_000_000)}
_LOWEST_RATE = 0.001
_WORKER_SECONDS = 2.0


def run(bus: Bus, shared: Shared, command: AdminCommand) -> list[str]:
    """Returns notices. The change holds in every worker by then."""
    limits, notices = shared.fairness.statement_limits, []
    if command.verb is Verb.ALLOW_STATEMENT:
        shape = None if command.name == "all" else _shape(command.name)
        if not limits.lift(shape) and shape is not None:
            raise PgError("42704", f"statement {command.name} has no limit", hint="SHOW STATEMENT_LIMITS lists them.")
    else:
        shape, values = _shape(command.name), {name: _number(name, text) for name, text in command.options}
        blocked = command.verb is Verb.BLOCK_STATEMENT
        if not limits.impose(shape, blocked, values.get("rate", 0), int(values.get("concurrency", 0))):
            hint = "Lift one with PGPOOL ALLOW STATEMENT."
            raise PgError("54000", f"at most {MAX_LIMITS} statements can be limited or blocked", hint=hint)
        if statement_totals.text_of(shared.statistics, format_id(shape)) is None:
            notices.append(f"SHOW STATEMENTS has no statement {command.name}; the rule holds if one is ever run")
    if silent := bus.gather_some("statement_limits", timeout=_WORKER_SECONDS)[1]:
        notices.append(f"{len(silent)} of the workers did not confirm the change, and may not follow it yet")
    return notices


def _shape(text: str) -> int:
    if not _ID.fullmatch(text) or not int(text, 16):
        raise PgError("22023", f"{excerpt(text)} is not a statement's id", hint=_ID_HINT)
    return int(text, 16)


def _number(name: str, text: str) -> float:
    try:
        value: float = _KINDS[name].parse(text, Context())
    except BadValue as problem:
        raise PgError("22023", f"invalid {name.upper()}: {problem}") from None
    if value < _LOWEST_RATE:
        hint = "PGPOOL BLOCK STATEMENT lets none run."
        raise PgError("22023", f"invalid {name.upper()}: it must be at least {_LOWEST_RATE}", hint=hint)
    return value
