"""Writes docs/parameters.md from the parameter table."""

import inspect
from collections.abc import Iterator
from typing import Any

from greenpool.config import legacy
from greenpool.config.kinds import Boolean, Text
from greenpool.config.param import Index, Param, params_of
from greenpool.config.table import AREAS

_INTRODUCTION = """\
# Parameters

<!-- Written by `greenpool parameters > docs/parameters.md`. To change it, edit greenpool/config/table/. -->

[configuration.md](configuration.md) has the syntax. A dagger (†) marks a parameter that Pgpool-II does not have.
`N` is the number of a node or of a watchdog member, from 0; `[N]` may be left out.

*Change* says when a new value applies: at a `restart`, at a `reload`, or, for `session`, also by `PGPOOL SET`.
"""


def markdown() -> str:
    return "\n".join([_INTRODUCTION, *(line for area in AREAS for line in _section(area)), *_old_names()])


def _section(area: type) -> Iterator[str]:
    title, _, about = inspect.cleandoc(area.__doc__ or area.__name__).partition("\n")
    yield f"## {title}\n"
    if about:
        yield f"{about.strip()}\n"
    yield "| Name | Default | Change | Meaning |\n| --- | --- | --- | --- |"
    yield from map(_row, params_of(area))
    yield ""


def _row(param: Param[Any]) -> str:
    name = param.name + {Index.NEVER: "", Index.OPTIONAL: "[N]", Index.REQUIRED: "N"}[param.index]
    default = "" if param.secret else param.kind.show(param.__get__(object(), object))
    if default.startswith("/") and not str(param.default).startswith("/"):
        default = str(param.default)  # relative to pgpool.conf
    meaning = [param.doc]
    if param.inert:
        meaning.append(f"**No effect:** {param.inert}.")
    elif param.kind.allowed not in (Text.allowed, Boolean.allowed):
        meaning.append(f"Allowed: {param.kind.allowed}.")
    if param.differs:
        meaning.append(f"*Unlike Pgpool-II:* {param.differs}.")
    if param.refused:
        meaning.append(f"**Cannot be turned on:** {param.refused}.")
    text = " ".join(part if part[0] == "*" else _literal(part) for part in meaning)
    cells = (f"`{name}`{' †' * param.own}", _code(default), param.change.value, text)
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _code(value: str) -> str:
    return f"`{value}`" if value and value == value.strip() else f"`'{value}'`"


def _literal(text: str) -> str:
    return "".join(f"\\{char}" if char in "\\*$<" else char for char in text)


def _old_names() -> Iterator[str]:
    yield "## Old names\n\nThese keep their meaning. Start-up says what each is called now.\n"
    yield "| Old | New |\n| --- | --- |"
    yield from (f"| `{old}` | `{new}` |" for old, new in legacy.RENAMED.items())
    yield from (f"| `{old}` | `backend_clustering_mode` |" for old in legacy.MODE_NAMES)
    yield from (f"| `{old}` | this member's `{new}N` |" for old, new in legacy.OWN_MEMBER_NAMES.items())
    yield from (f"| `{old}N` | another member's `{new}N` |" for old, new in legacy.OTHER_MEMBER_NAMES.items())
    yield ""
