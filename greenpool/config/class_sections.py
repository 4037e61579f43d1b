"""The [class NAME] sections of pools.conf, and the mistakes that can be made in them."""

import re
from collections.abc import Iterable
from typing import Any

from greenpool.config.classes import DEFAULT, DEFAULT_CLASS, MAX_CLASSES, TIMEOUTS, Classes, ServiceClass
from greenpool.config.errors import Findings, Place, excerpt, nearest
from greenpool.config.kinds import BadValue, Context, Integer, Real, Seconds, ValueType
from greenpool.config.table import PARAMS

_HEADING = re.compile(r"class[\s:]+(.*)", re.IGNORECASE)
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,62}")
_LISTS = ("users", "databases", "applications")
_KINDS: dict[str, ValueType[Any]] = {
    "weight": Integer(1, 10_000),
    "reserved_connections": Integer(),
    "max_connections": Integer(),
    "rate": Real(0, 1_000_000),
    "overload_wait": Seconds(),
    **{name: PARAMS[name].kind for name in TIMEOUTS},
}
KEYS = (*_LISTS, *_KINDS)
_ALSO_CALLED = {
    "priority": "weight",
    "reserved": "reserved_connections",
    "max": "max_connections",
    "pool_size": "max_connections",
    "max_wait": "query_wait_timeout",
    "application_name": "applications",
    "dbname": "databases",
}

Line = tuple[Place, str, str | list[str]]  # a key and its value


def class_name(section: str) -> str | None:
    """None if the section is a database's."""
    found = _HEADING.fullmatch(section)
    return None if found is None else found[1].strip("\"'")


class ClassSections:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._classes: dict[str, ServiceClass] = {}

    def classes(self) -> Classes:
        named = (each for each in self._classes.values() if each.name != DEFAULT)
        return *named, self._classes.get(DEFAULT, DEFAULT_CLASS)

    def read(self, name: str, place: Place, lines: Iterable[Line]) -> None:
        known, values = len(self._findings), dict[str, Any]()
        for line in lines:
            self._read_line(*line, values)
        timeouts = tuple((key, values.pop(key)) for key in TIMEOUTS if key in values)
        new = ServiceClass(DEFAULT if name.lower() == DEFAULT else name, timeouts=timeouts, **values)
        if problem := self._problem(new, well_read=len(self._findings) == known):
            self._findings.error(place, f"class {excerpt(name)}", problem)
            return
        if earlier := next((each for each in self.classes()[:-1] if _covers(each, new)), None):
            text = f'never matches, since the class "{earlier.name}" above it takes all its clients; put it first'
            self._findings.warn(place, f'class "{name}"', text)
        self._classes[new.name.lower()] = new

    def _read_line(self, place: Place, name: str, value: str | list[str], values: dict[str, Any]) -> None:
        """An unknown key is an error, since a class that lost one of its lists would match too many clients."""
        key, items = name.lower(), [value] if isinstance(value, str) else value
        if key not in KEYS:
            near = _ALSO_CALLED.get(key) or nearest(key, KEYS)
            advice = f"did you mean {near}?" if near else f"allowed: {', '.join(KEYS)}"
            self._findings.error(place, "", f"a class has no key {excerpt(name)}; {advice}")
        elif key in values:
            self._findings.error(place, name, "is given twice in this class")
        elif key in _LISTS:
            # pgpool.conf wants a list in one pair of quotes, so users write it so here too.
            values[key] = tuple(filter(None, (part.strip() for item in items for part in item.split(","))))
            if not values[key]:
                self._findings.error(place, name, "is empty; list names, or remove the line to match all")
            elif key != "applications" and (odd := next((it for it in values[key] if re.search(r"[\s;]", it)), "")):
                self._findings.warn(place, name, f"{excerpt(odd)} is taken as one name; separate names by commas")
        else:
            try:
                context = Context(warn=lambda warning: self._findings.warn(place, name, warning))
                values[key] = _KINDS[key].parse(",".join(items), context)
            except BadValue as problem:
                self._findings.error(place, name, str(problem))

    def _problem(self, new: ServiceClass, well_read: bool) -> str:
        selects = new.users or new.databases or new.applications
        if not _NAME.fullmatch(new.name):
            return "a class's name has up to 63 letters, digits, dots, hyphens and underscores"
        if new.name.lower() in self._classes:
            return "is defined twice"
        if new.name == DEFAULT and selects:
            return "takes the clients that no other class matches, so it cannot list users, databases or applications"
        if new.name != DEFAULT and not selects and well_read:
            return "lists no users, databases or applications; for all other clients, write [class default]"
        if new.name != DEFAULT and len(self.classes()) > MAX_CLASSES:
            return f"there can be at most {MAX_CLASSES} classes"
        if 0 < new.max_connections < new.reserved_connections:
            return f"reserved_connections ({new.reserved_connections}) is above max_connections ({new.max_connections})"
        if 0 < new.rate < 0.001:
            return "rate must be 0 for no limit, or at least 0.001"
        return ""


def _covers(earlier: ServiceClass, later: ServiceClass) -> bool:
    """A pattern that fits another's text, with its stars, fits every name that the other does."""
    if later.name == DEFAULT or not any(getattr(earlier, key) for key in _LISTS):
        return False
    return (
        all(earlier.matches(user, None, None) for user in later.users or "*")
        and all(earlier.matches(None, database, None) for database in later.databases or "*")
        and all(earlier.matches(None, None, application) for application in later.applications or "*")
    )
