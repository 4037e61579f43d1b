"""pools.conf: database entries, pool modes and sizes for single databases and users, and classes of clients.

[reports]               a database, or * for every one
host = db2
pool_mode = session
    [[batch]]           one user of that database
    pool_size = 2
[class web]             a class
applications = shop
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

from configobj import ConfigObj, ConfigObjError, DuplicateError, NestingError

from greenpool.config import class_sections
from greenpool.config.classes import NO_CLASSES, Classes
from greenpool.config.database_keys import KEYS, Pair, build_entry
from greenpool.config.databases import ANY, CONSOLE, LIMITS, DatabaseEntry, Databases
from greenpool.config.errors import Findings, Place, excerpt, nearest
from greenpool.config.kinds import BadValue, Context
from greenpool.config.pools import OPTIONS, Overrides
from greenpool.config.table import PARAMS
from greenpool.config.textfile import read_lines

_ENTRY_KEYS = [key for key in KEYS if key not in LIMITS]
_LISTS = ("host", "port")
# A section that gives any key of a group takes none of that group from [*].
_GROUPS = (("host", "port", "load_balance_hosts", "target_session_attrs"), ("user", "password"))
_CUT_SHORT = re.compile(r"""[^=]*=\s*(?![\s'"])[^#]*(?<![\s])#""")  # a # that touches a value without quotes


class PoolsFile(NamedTuple):
    overrides: Overrides
    databases: Databases
    classes: Classes = NO_CLASSES


def read_pools(path: Path, findings: Findings) -> PoolsFile:
    lines = [line.strip() for line in read_lines(path)]  # also the no-break spaces that configobj would keep
    try:
        parsed = ConfigObj(lines, interpolation=False)
    except ConfigObjError as failure:
        for error in getattr(failure, "errors", [failure]):
            findings.error(Place(path, error.line_number or 0), "", _explain(error))
        return PoolsFile({}, {})
    reader = _Sections(path, lines, findings)
    for name in parsed.scalars:
        findings.error(reader.locate(name), name, "must be in a section: [database], or [*] for all")
    for heading in parsed.sections:
        if class_sections.class_name(heading) is None:
            reader.read(parsed[heading], (heading,))
        else:
            reader.read_class(parsed[heading], heading)
    entries = {name: _entry(name, pairs, reader.pairs.get(ANY, {}), findings) for name, pairs in reader.pairs.items()}
    return PoolsFile(reader.overrides, entries, reader.classes.classes())


def _entry(name: str, own: dict[str, Pair], general: dict[str, Pair], findings: Findings) -> DatabaseEntry:
    """Several hosts are a primary and its standbys, as in pgpool.conf, unless load_balance_hosts is given."""
    replaced = {key for group in _GROUPS if not own.keys().isdisjoint(group) for key in group}
    pairs = {key: pair for key, pair in general.items() if key not in replaced} | own
    attrs = "any" if "load_balance_hosts" in pairs else "primary"
    return build_entry(name, pairs.values(), findings, target_session_attrs=attrs)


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
        self.pairs: dict[str, dict[str, Pair]] = {}  # of the sections that are entries
        self.classes = class_sections.ClassSections(findings)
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
        if len(names) == 2 and class_sections.class_name(names[1]) is not None:
            self.findings.error(place, "", "a class stands in single brackets, and may list databases = ...")
            return
        options = self.overrides.setdefault((names[0], names[1] if len(names) == 2 else ANY), {})
        for name in section.scalars:
            if name.lower() in _ENTRY_KEYS:
                self._entry_key(names, name, section[name])
            else:
                self._option(name, section[name], options)
        for user in section.sections:
            self.read(section[user], (*names, user))

    def read_class(self, section: Any, heading: str) -> None:
        place = self.locate(heading, section=True)
        lines = [(self.locate(name), name, section[name]) for name in section.scalars]
        for line, name, _ in lines:
            if _CUT_SHORT.match(self.lines[line.line - 1]) and name.lower() in ("users", "databases", "applications"):
                self.findings.error(line, name, "has a #, which begins a comment; put the name in quotes")
        self.classes.read(class_sections.class_name(heading) or "", place, lines)
        for inner in section.sections:
            text = "a class has no [[user]] sections; list its users with users = ..."
            self.findings.error(self.locate(inner, section=True), "", text)

    def _entry_key(self, names: tuple[str, ...], name: str, value: str | list[str]) -> None:
        place, key = self.locate(name), name.lower()
        if len(names) > 1:
            self.findings.error(place, name, "belongs to the [database], and must stand above its [[user]] sections")
        elif names[0] == CONSOLE:
            self.findings.error(place, name, f'"{CONSOLE}" is the name of the console, and cannot lead elsewhere')
        elif (isinstance(value, list) and key not in _LISTS) or _CUT_SHORT.match(self.lines[place.line - 1]):
            self.findings.error(place, name, "has a comma or a #; put the whole value in quotes")
        else:
            text = value if isinstance(value, str) else ",".join(value)
            self.pairs.setdefault(names[0], {})[key] = Pair(key, text, place)

    def _option(self, name: str, value: str | list[str], options: dict[str, Any]) -> None:
        place = self.locate(name)
        if name.lower() not in OPTIONS and name.lower() in class_sections.KEYS:
            self.findings.warn(place, name, "is ignored, since it belongs in a section such as [class web]")
            return
        if name.lower() not in OPTIONS:
            near = nearest(name.lower(), [*OPTIONS, *_ENTRY_KEYS])
            advice = f"did you mean {near}?" if near else f"allowed: {', '.join([*OPTIONS, *_ENTRY_KEYS])}"
            self.findings.warn(place, "", f"unknown option {excerpt(name)}, ignored; {advice}")
            return
        text = value if isinstance(value, str) else ",".join(value)
        try:
            context = Context(warn=lambda warning: self.findings.warn(place, name, warning))
            options[name.lower()] = PARAMS[OPTIONS[name.lower()]].kind.parse(text, context)
        except BadValue as problem:
            self.findings.error(place, name, str(problem))
