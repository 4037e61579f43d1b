"""pools.conf: pool modes and sizes for single databases and users.

[reports]               a database, or * for every one
pool_mode = session
    [[batch]]           one user of that database
    pool_size = 2
"""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from configobj import ConfigObj, ConfigObjError, DuplicateError, NestingError

from greenpool.config.errors import Findings, Place, excerpt
from greenpool.config.kinds import BadValue, Context
from greenpool.config.settings import Settings
from greenpool.config.table import PARAMS
from greenpool.config.textfile import read_lines

ANY = "*"
OPTIONS = {"pool_mode": "pool_mode", "pool_size": "default_pool_size", "max_db_connections": "max_db_connections"}

Overrides = dict[tuple[str, str], dict[str, Any]]  # by database and user


@dataclass(frozen=True, slots=True)
class PoolOptions:
    mode: str
    size: int
    max_db_connections: int  # per node: pools.conf's value for this pool, or else the instance's; 0 if neither has one
    own_size: bool = False  # the size is from pools.conf


def node_limit(settings: Settings) -> int:
    """The most connections to one node that the configuration allows; 0 if only the server limits them."""
    return settings.max_db_connections or settings.num_init_children * settings.max_pool


def options_for(settings: Settings, overrides: Overrides, database: str, user: str) -> PoolOptions:
    """Each option comes from the most specific section that has it; a user is more specific than a database."""
    chosen: dict[str, Any] = {}
    for key in ((ANY, ANY), (database, ANY), (ANY, user), (database, user)):
        chosen |= overrides.get(key, {})
    return PoolOptions(
        mode=chosen.get("pool_mode", settings.pool_mode),
        size=chosen.get("pool_size", settings.default_pool_size),
        max_db_connections=min(filter(None, (chosen.get("max_db_connections"), node_limit(settings))), default=0),
        own_size="pool_size" in chosen,
    )


def read_pools(path: Path, findings: Findings) -> Overrides:
    lines = [line.strip() for line in read_lines(path)]  # also the no-break spaces that configobj would keep
    try:
        parsed = ConfigObj(lines, interpolation=False)
    except ConfigObjError as failure:
        for error in getattr(failure, "errors", [failure]):
            findings.error(Place(path, error.line_number or 0), "", _explain(error))
        return {}
    reader = _Sections(path, lines, findings)
    for name in parsed.scalars:
        findings.error(reader.locate(name), name, "must be in a section: [database], or [*] for all")
    for database in parsed.sections:
        reader.read(parsed[database], (database,))
    return reader.overrides


def _explain(error: ConfigObjError) -> str:
    if isinstance(error, DuplicateError):
        return "repeats a name that this section already has"
    if isinstance(error, NestingError):
        return "a [[user]] section belongs under a [database] section, and its brackets must pair up"
    return "expected [database], [[user]] or name = value"


class _Sections:
    def __init__(self, path: Path, lines: list[str], findings: Findings) -> None:
        self.path = path
        self.lines = lines
        self.findings = findings
        self.overrides: Overrides = {}
        self.line = 0

    def locate(self, name: str, section: bool = False) -> Place:
        """configobj keeps no line numbers, but it keeps the order, so each name is found after the last."""
        pattern = re.compile((r"[\[\s]+" if section else "") + f"""["']?{re.escape(name)}""")
        ahead = range(self.line, len(self.lines))
        self.line = next((index + 1 for index in ahead if pattern.match(self.lines[index])), self.line)
        return Place(self.path, self.line)

    def read(self, section: Any, names: tuple[str, ...]) -> None:
        place = self.locate(names[-1], section=True)
        if len(names) > 2:
            self.findings.error(place, "", "sections go two deep: [database], then [[user]]")
            return
        options = self.overrides.setdefault((names[0], names[1] if len(names) == 2 else ANY), {})
        for name in section.scalars:
            self._option(name, section[name], options)
        for user in section.sections:
            self.read(section[user], (*names, user))

    def _option(self, name: str, value: str | list[str], options: dict[str, Any]) -> None:
        place = self.locate(name)
        if name.lower() not in OPTIONS:
            near = difflib.get_close_matches(name.lower()[:80], OPTIONS, n=1)
            advice = f"did you mean {near[0]}?" if near else f"allowed: {', '.join(OPTIONS)}"
            self.findings.warn(place, "", f"unknown option {excerpt(name)}, ignored; {advice}")
            return
        text = value if isinstance(value, str) else ",".join(value)
        try:
            context = Context(warn=lambda warning: self.findings.warn(place, name, warning))
            options[name.lower()] = PARAMS[OPTIONS[name.lower()]].kind.parse(text, context)
        except BadValue as problem:
            self.findings.error(place, name, str(problem))
