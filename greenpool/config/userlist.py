"""PgBouncer's userlist.txt: a user and a secret to a line, each in double quotes."""

import re
from collections.abc import Iterator

_LINE = re.compile(r'\s*"((?:[^"]|"")+)"[^"]*"((?:[^"]|"")*)"(?!")')  # whatever follows is ignored


def userlist_lines(lines: list[str]) -> Iterator[tuple[int, tuple[str, str] | None]]:
    """Each line that is no comment, by its number: the user and the secret, or None if it does not hold them."""
    for number, line in enumerate(lines, 1):
        if line.strip() and line.lstrip()[0] not in ";#":
            found = _LINE.match(line)
            yield number, found and (found[1].replace('""', '"'), found[2].replace('""', '"'))
