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

from greenpool.config.databases import ANY
from greenpool.config.errors import Findings, Place, excerpt
from greenpool.config.kinds import BadValue, Context
from greenpool.config.settings import Settings
from greenpool.config.table import PARAMS
from greenpool.config.textfile import read_lines

_SAME_AS_PARAMETERS = (
    *("min_pool_size", "reserve_pool_size", "reserve_pool_timeout", "server_lifetime", "server_idle_timeout"),
    *("max_db_client_connections", "max_user_connections", "max_user_client_connections", "query_timeout"),
    *("query_wait_timeout", "idle_transaction_timeout", "transaction_timeout", "client_idle_timeout"),
)
OPTIONS = {  # and the parameter that each overrides
    "pool_mode": "pool_mode",
    "pool_size": "default_pool_size",
    "max_db_connections": "max_database_connections",
    **{name: name for name in _SAME_AS_PARAMETERS},
}

Overrides = dict[tuple[str, str], dict[str, Any]]  # by database and user


@dataclass(frozen=True, slots=True)
class PoolOptions:
    """What holds for the clients of one user in one database. A limit or a timeout of 0 is none."""

    mode: str
    size: int
    max_db_connections: int  # per node: the database's limit, or the node's if that is lower
    own_size: bool = False  # the size is from pools.conf
    min_pool_size: int = 0
    reserve_pool_size: int = 0
    reserve_pool_timeout: float = 5
    server_lifetime: float = 3600  # here 0 is one use
    server_idle_timeout: float = 600
    max_db_client_connections: int = 0
    max_user_connections: int = 0
    max_user_client_connections: int = 0
    query_timeout: float = 0
    query_wait_timeout: float = 120
    idle_transaction_timeout: float = 0
    transaction_timeout: float = 0
    client_idle_timeout: float = 0


def node_limit(settings: Settings) -> int:
    """The most connections to one node that the configuration allows; 0 if only the server limits them."""
    return settings.max_db_connections or settings.num_init_children * settings.max_pool


def is_queued(settings: Settings, mode: str) -> bool:
    """Whether the clients of this pool mode take one of num_init_children, rather than one of max_client_conn."""
    return mode == "session" and settings.session_mode_limits == "pgpool"


def client_limit(settings: Settings) -> int:
    """How many clients of the default pool mode are served at once."""
    return settings.num_init_children if is_queued(settings, settings.pool_mode) else settings.max_client_conn


def options_for(
    settings: Settings, overrides: Overrides, database: str, user: str, of_entry: dict[str, Any]
) -> PoolOptions:
    """Each option comes from the most specific section that has it; a user is more specific than a database."""
    chosen = overrides.get((ANY, ANY), {}) | of_entry
    for key in ((database, ANY), (ANY, user), (database, user)):
        chosen |= overrides.get(key, {})
    values = {name: chosen.get(name, getattr(settings, parameter)) for name, parameter in OPTIONS.items()}
    return PoolOptions(
        mode=values["pool_mode"],
        size=values["pool_size"],
        max_db_connections=min(filter(None, (values["max_db_connections"], node_limit(settings))), default=0),
        own_size="pool_size" in chosen,
        **{name: values[name] for name in _SAME_AS_PARAMETERS},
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
