"""Judges the catalog's graph: what a name reaches, and what that means for routing, pooling and caching."""

from collections.abc import Iterable, Iterator
from dataclasses import fields
from typing import Any

from greenpool.cache.catalog_query import FIRST_USER_OID, Function, Graph, Node, Relation
from greenpool.cache.reach import Reach
from greenpool.sql.bodies import inspect_body, is_custom_setting
from greenpool.sql.builtins import NODE_SETTINGS, STABLE_BY_SETTINGS, effect_of, setting_name
from greenpool.sql.facts import Name
from greenpool.sql.scanner import names_a_time

Notes = dict[str, Any]  # some fields of a Reach

_TOO_MUCH = "it reaches too much of the catalog to follow"
UNKNOWN = Reach(
    primary_only=_TOO_MUCH,
    reads_unknown=True,
    writes_unknown=True,
    opaque=True,
    may_pin=True,
    uses_sequences=True,
    not_cacheable=_TOO_MUCH,
)

_SYSTEM_SCHEMAS = ("pg_catalog", "information_schema", "pg_toast")
# PostgreSQL's own extensions whose volatile functions change no table and leave nothing in the session.
_HARMLESS_LIBRARIES = ("uuid-ossp", "pgcrypto", "pg_stat_statements", "pg_buffercache", "pgstattuple")
_LAST_CLOCK_FUNCTION = 8  # SQLValueFunctionOp lists CURRENT_DATE to LOCALTIMESTAMP(n) first
_FIELDS = [field.name for field in fields(Reach)]


def merge(parts: Iterable[Reach]) -> Reach:
    return _combine({name: getattr(part, name) for name in _FIELDS} for part in parts)


def _combine(all_notes: Iterable[Notes]) -> Reach:
    """Sets are joined; otherwise the first value that says something stays."""
    sets: dict[str, set[Any]] = {}
    values: Notes = {}
    unlogged = ""
    for notes in all_notes:
        for name, value in notes.items():
            if not value or name == "unlogged_only":
                continue
            if name == "primary_only" and notes.get("unlogged_only"):
                unlogged = unlogged or value
            elif name == "expires":
                values[name] = min(value, values.get(name) or value)
            elif isinstance(value, set | frozenset):
                sets.setdefault(name, set()).update(value)
            else:
                values.setdefault(name, value)
    if unlogged and "primary_only" not in values:
        values.update(primary_only=unlogged, unlogged_only=True)
    values.update({name: frozenset(items) for name, items in sets.items()})
    return Reach(**values)


class Judge:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._notes: dict[tuple[Node, bool], list[Notes]] = {}  # names share nodes, and a body is slow to read

    def reach(self, root: Node) -> Reach:
        return _combine(notes for place in self._walk(root) for notes in self._notes_of(*place))

    def _walk(self, root: Node) -> Iterator[tuple[Node, bool]]:
        """Each node that root leads to, and whether it is by way of a trigger, a default or a constraint."""
        pending = [(root, False)]
        seen = set(pending)
        for node, indirect in pending:
            relation = self._graph.relations.get(node.oid) if node.kind in "ariudt" else None
            if relation and relation.persistence == "t":  # some session's child of a lasting table
                continue
            yield node, indirect
            for target in self._graph.edges.get(node, ()):
                place = (target, indirect or target.kind == "g")
                if place not in seen:
                    seen.add(place)
                    pending.append(place)

    def _notes_of(self, node: Node, indirect: bool) -> list[Notes]:
        if (node, indirect) not in self._notes:
            self._notes[node, indirect] = [*self._judge(node, indirect), *self._judge_marks(node)]
        return self._notes[node, indirect]

    def _judge(self, node: Node, indirect: bool) -> Iterator[Notes]:
        if node.kind in "ariudt" and (relation := self._graph.relations.get(node.oid)):
            yield from _read(node.oid, relation) if node.kind == "r" else _written(node.oid, relation)
        elif node.kind in "fgo" and (function := self._graph.functions.get(node.oid)):
            compiled = function.language in ("c", "internal")
            if node.kind == "o" and compiled and function.volatility == "i":
                return  # such as citext's "=": no statement calls it by name, so no function list would have it
            yield {"functions": {function.name}, "volatile": {function.name} if function.volatility == "v" else None}
            if node.oid < FIRST_USER_OID:
                yield from _built_in(function)
            else:
                yield {"not_cacheable": function.volatility != "i" and f"{_show(function.name)}() is not immutable"}
                yield _compiled(function, indirect) if compiled else _interpreted(function, indirect)

    def _judge_marks(self, node: Node) -> Iterator[Notes]:
        """What a relation's stored expressions show besides the relations and functions in them."""
        constants = []
        for mark in self._graph.marks.get(node, ()):
            if mark == b"IDENTITY":
                yield {"uses_sequences": True}
            elif mark == b"ROWMARKCLAUSE":
                yield {"primary_only": "a view locks rows", "not_cacheable": "a view locks rows"}
            elif mark == b"TABLESAMPLECLAUSE":
                yield {"not_cacheable": "a view takes a random sample"}
            elif mark.startswith(b"SQLVALUEFUNCTION"):
                clock = int(mark.split()[-1]) <= _LAST_CLOCK_FUNCTION
                yield {"bound_to_transaction": clock, "not_cacheable": "a view reads the time or the session's names"}
            else:  # a text's bytes in decimal, after four of length
                constants.append(bytes(int(byte) & 255 for byte in mark.partition(b"[")[2].split()[4:] if byte != b"-"))
        if constants:
            edges = self._graph.edges.get(node, ())
            called = (self._graph.functions.get(target.oid) for target in edges if target.kind in "fg")
            yield from _constants(constants, {function.name.name for function in called if function})


def _show(name: Name) -> str:
    return f"{name.schema}.{name.name}"


def _read(oid: int, relation: Relation) -> Iterator[Notes]:
    name = relation.name
    yield {"relations": {name}, "reads": {oid} if relation.kind != "v" else None}
    if relation.kind == "v" or relation.persistence == "u":
        yield {"views_or_unlogged": {name}}
    what = {"S": "a sequence", "f": "a foreign table"}.get(relation.kind)
    if name.schema in _SYSTEM_SCHEMAS:
        what = "a system catalog"
        yield {"lists_prepared": name.name == "pg_prepared_statements"}
    if what:
        yield dict.fromkeys(("primary_only", "not_cacheable"), f"{_show(name)} is {what}")
    elif relation.persistence == "u":
        yield {"primary_only": f"{_show(name)} is unlogged", "unlogged_only": True}
    if relation.row_security:
        yield {"not_cacheable": f"{_show(name)} has row security"}


def _written(oid: int, relation: Relation) -> Iterator[Notes]:
    if relation.kind != "v":
        yield {"writes": {oid}}
    if relation.name.schema in _SYSTEM_SCHEMAS:
        yield from _read(oid, relation)
        yield {"may_change_catalog": relation.kind != "v", "opaque": True}


def _built_in(function: Function) -> Iterator[Notes]:
    name = function.name.name
    effect = effect_of(name)
    yield {
        "primary_only": effect.primary_only,
        "bound_to_transaction": effect.bound_to_transaction,
        "may_pin": effect.may_pin,
        "pins_for_good": effect.pins_for_good,
        "uses_sequences": effect.uses_sequences,
        "reads_sequence_state": effect.reads_sequence_state,
        "reads_unknown": effect.reads_any_table or effect.runs_sql,
        "writes_unknown": effect.runs_sql,
        "opaque": effect.runs_sql or name == "set_config",
    }
    if function.volatility != "i" and name not in STABLE_BY_SETTINGS:
        yield {"not_cacheable": f"{name}() is not immutable"}


def _compiled(function: Function, indirect: bool) -> Notes:
    """There is no body to read, so its declared volatility is believed."""
    if function.volatility == "i" or function.library.rpartition("/")[2] in _HARMLESS_LIBRARIES:
        return {}
    if function.volatility == "s":
        return {"reads_unknown": True}
    unseen = dict.fromkeys(("opaque", "may_change_catalog", "uses_sequences"), not indirect)
    return {"reads_unknown": True, "writes_unknown": True, **unseen}


def _interpreted(function: Function, indirect: bool) -> Notes:
    """Triggers fire with ordinary writes, so they are held only to what their bodies show."""
    body = inspect_body(function.source, function.language)
    volatile = function.volatility == "v"
    unseen = body.dynamic and not indirect
    reads_unknown = body.reads or body.writes or body.dynamic
    return {
        "settings": body.settings,
        "opaque": unseen or body.changes_settings or body.may_pin or bool(body.pins_for_good),
        "may_pin": body.may_pin,
        "pins_for_good": body.pins_for_good,
        "may_change_catalog": body.runs_ddl or (unseen and volatile),
        "uses_sequences": body.dynamic and (volatile or indirect),
        "reads_unknown": reads_unknown,
        "writes_unknown": body.writes or body.runs_ddl or (body.dynamic and (volatile or indirect)),
        "bound_to_transaction": body.bound_to_transaction,
        "primary_only": body.needs_primary and f"{_show(function.name)}() needs the primary",
        "not_cacheable": (reads_unknown or body.bound_to_transaction or body.changes_settings)
        and f"{_show(function.name)}() depends on more than its arguments",
    }


def _constants(constants: list[bytes], called: set[str]) -> Iterator[Notes]:
    names = {setting_name(constant.decode("utf-8", "surrogateescape")): constant for constant in constants}
    if "set_config" in called:
        yield {"settings": {name for name, constant in names.items() if is_custom_setting(constant)}}
    if "current_setting" in called and names.keys() & (NODE_SETTINGS - {"all"}):
        yield {"primary_only": "a view reads a setting that tells a standby from the primary"}
    if any(map(names_a_time, constants)):
        yield {"bound_to_transaction": True, "not_cacheable": "a string in a view may be a time such as 'now'"}
