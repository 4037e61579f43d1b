"""Pgpool's % escapes in the operator's commands."""

import re
from collections.abc import Mapping

from greenpool.config.settings import Settings

_PLAIN = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
_PIECE = re.compile(r"%.?|\\[^%]|.", re.DOTALL)


def escapes(settings: Settings, node: int, new: int | None, old_main: int | None, old: int | None) -> dict[str, str]:
    """The values by letter. `new` is the new main node or primary, and `old` the old primary."""

    def describe(letters: str, number: int | None) -> dict[str, str]:
        backend = None if number is None else settings.backends.get(number)
        values = (backend.id, backend.host, backend.port, backend.data_directory) if backend else (-1, "", "", "")
        return {letter: str(value) for letter, value in zip(letters, values, strict=False)}

    return describe("dhpD", node) | describe("mHrR", new) | describe("M", old_main) | describe("PNS", old)


def expand(template: str, values: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """The shell command, and the variables that it needs.

    A value that the shell could take for syntax travels in a variable, so it stays one word of text wherever its
    escape stands: bare, or inside either kind of quotes.
    """
    command, variables, quote = [], {}, ""
    for piece in _PIECE.findall(template):
        if piece == "%%":
            command.append("%")
        elif piece[0] != "%":
            command.append(piece)
            mark = piece[-1] if quote == "'" else piece  # in single quotes a backslash escapes nothing
            if mark in ("'", '"') and quote in ("", mark):
                quote = "" if quote else mark
        elif (value := values.get(piece[1:])) is None:
            continue  # as in Pgpool, an unknown escape vanishes
        elif _PLAIN.fullmatch(value):
            command.append(value)
        elif not value:
            command.append("" if quote else '""')
        else:
            name = f"GREENPOOL_VALUE_{piece[1]}"
            variables[name] = value
            command.append({"": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"}[quote] % name)
    return "".join(command), variables
