"""Judges the catalog's graph: what a name reaches, and what that means for routing, pooling and caching."""

import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import fields
from typing import Any

from greenpool.catalog import extensions
from greenpool.catalog.dependencies import Dependencies
from greenpool.catalog.graph import (
    CURRENT_SETTING,
    FUNCTIONS,
    RELATIONS,
    SET_CONFIG,
    Function,
    Graph,
    Node,
    Relation,
    Root,
)
from greenpool.catalog.quoting import FIRST_USER_OID
from greenpool.sql.bodies import STANDARD_SQL, Body, read_body
from greenpool.sql.builtins import NODE_SETTINGS, SCOPING, STABLE_BY_SETTINGS, effect_of, setting_name
from greenpool.sql.facts import ANY_RELATION, Name, Use
from greenpool.sql.scanner import names_a_time

Notes = dict[str, Any]  # some fields of a Dependencies

COMPUTED_NAME = "set_config() is given a name that is computed"

_SYSTEM_SCHEMAS = ("pg_catalog", "information_schema", "pg_toast")
_READABLE = ("sql", "plpgsql", STANDARD_SQL)
_LAST_CLOCK_FUNCTION = 8  # SQLValueFunctionOp lists CURRENT_DATE to LOCALTIMESTAMP(n) first
_REGCLASS = b"2205"
_FIELDS = [field.name for field in fields(Dependencies)]
_OF_ALL_CODE = ("settings", "computes_setting", "pins_for_good", "may_change_catalog", "writes", "writes_unknown")


def unproven(why: str) -> Notes:
    """Code that may have done anything."""
    flags = "reads_unknown", "writes_unknown", "opaque", "may_pin", "may_change_catalog", "uses_sequences", "runs_code"
    return {"primary_only": why, "not_cacheable": why, **dict.fromkeys(flags, True)}


_TOO_MUCH = "it reaches too much of the catalog to follow"
UNKNOWN = Dependencies(**unproven(_TOO_MUCH))
TOO_MUCH = Dependencies(**unproven(_TOO_MUCH), pins_for_good=_TOO_MUCH)


def merge(parts: Iterable[Dependencies]) -> Dependencies:
    return _combine({name: value for name in _FIELDS if (value := getattr(part, name))} for part in parts)


def _combine(all_notes: Iterable[Notes]) -> Dependencies:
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
    return Dependencies(**values)


Place = tuple[Node, bool]  # a node, and whether the names in the bodies below it may be of any schema


class CatalogRules:
    """`stateless` names the languages, among others, whose code is known to keep nothing in a session."""

    def __init__(self, graph: Graph, stateless: Collection[str]) -> None:
        self._graph, self._stateless = graph, stateless
        self._notes: dict[Node, list[Notes]] = {}

    def unasked(self, roots: Iterable[Root]) -> list[Root]:
        """The names in the bodies that these lead to, which the graph does not have yet."""
        unasked: dict[Root, None] = {}
        self._walk([(self._graph.roots[root], root.anywhere) for root in roots], unasked)
        return list(unasked)

    def dependencies(self, root: Root) -> Dependencies:
        places = self._walk([(self._graph.roots[root], root.anywhere)], {}, through_all_code=False)
        notes = [notes for node, _ in places for notes in self._notes_of(node)]
        if wildcards := [place for place in places if place[0].kind in "RF"]:
            notes += self._of_all_code(wildcards)
        versions = {self._graph.versions[node] for node, _ in places if node in self._graph.versions}
        return _combine([*notes, {"versions": versions}])

    def _of_all_code(self, wildcards: list[Place]) -> Iterator[Notes]:
        """A name that is computed may lead to any of the database's code."""
        yield {**unproven("it computes a name"), "may_change_catalog": False, "writes_unknown": False}
        for node, _ in self._walk(wildcards, {}):
            for notes in self._notes_of(node):
                yield {name: notes[name] for name in _OF_ALL_CODE if name in notes}

    def _walk(self, places: list[Place], unasked: dict[Root, None], through_all_code: bool = True) -> list[Place]:
        """All that the places lead to."""
        seen, reached = set(places), []
        for node, anywhere in places:
            relation = self._graph.relations.get(node.oid) if node.kind in RELATIONS else None
            if relation and relation.persistence == "t":  # some session's child of a lasting table
                continue
            reached.append((node, anywhere))
            if node.kind in "RF" and not through_all_code:
                continue
            function = self._graph.functions.get(node.oid) if node.kind in FUNCTIONS else None
            anywhere = anywhere or node.kind in "RF" or bool(function and function.rescopes)
            targets = list(self._graph.edges.get(node, ()))
            for use in self._uses(node, function) if function else ():
                root = Root(use, anywhere, in_body=True)
                if root in self._graph.roots:
                    targets.append(self._graph.roots[root])
                else:
                    unasked[root] = None
            unseen = [(target, anywhere) for target in targets if (target, anywhere) not in seen]
            seen.update(unseen)
            places += unseen
        return reached

    def _uses(self, node: Node, function: Function) -> Collection[Use]:
        if node.oid < FIRST_USER_OID:
            return [ANY_RELATION] if effect_of(function.name.name).reads_any_table else []
        body = _body(function)
        return () if body is None else body.uses

    def _notes_of(self, node: Node) -> list[Notes]:
        if node not in self._notes:
            marks = [notes for mark in self._graph.marks.get(node, ()) for notes in _mark(mark)]
            self._notes[node] = [*self._judge(node), *marks]
        return self._notes[node]

    def _judge(self, node: Node) -> Iterator[Notes]:
        if node.kind in RELATIONS and (relation := self._graph.relations.get(node.oid)):
            yield {"rewritten": node.oid >= FIRST_USER_OID and (relation.has_rules or relation.row_security)}
            if node.kind != "m":
                yield from _read(relation) if node.kind == "r" else _written(relation)
        elif node.kind in FUNCTIONS and (function := self._graph.functions.get(node.oid)):
            # Such as citext's "=". They are part of their types, and no function list would have them.
            believed = function.stateless or function.language in ("c", "internal")
            if (node.kind == "o" and believed and function.volatility == "i") or (
                node.kind == "h" and function.stateless
            ):
                return
            yield {"functions": {function.name}, "volatile": {function.name} if function.volatility == "v" else None}
            if node.oid < FIRST_USER_OID:
                yield from _built_in(function)
            else:
                yield {"not_cacheable": function.volatility != "i" and f"{_show(function.name)}() is not immutable"}
                yield from self._users_function(function)

    def _users_function(self, function: Function) -> Iterator[Notes]:
        shown = f"{_show(function.name)}()"
        if (body := _body(function)) is not None:
            yield from _interpreted(shown, body, bool(function.stateless))
            for language in body.facts.languages:
                yield from self._foreign(f"{shown} runs code in {language}", language)
        elif function.stateless:
            yield from _of_extension(function)
        elif function.language != "internal":  # or else it leads to the built-in function that it stands for
            yield from self._foreign(f"{shown} is written in {function.language}", function.language)

    def _foreign(self, why: str, language: str) -> Iterator[Notes]:
        yield unproven(why)
        yield {"pins_for_good": language not in self._stateless and why}


def _body(function: Function) -> Body | None:
    """None if it is not to be read. Of a known extension, only a volatile function may do more than it says."""
    if function.language not in _READABLE or (function.stateless and function.volatility != "v"):
        return None
    return read_body(function.source, function.language, function.parameters)


def _show(name: Name) -> str:
    return f"{name.schema}.{name.name}"


def _read(relation: Relation) -> Iterator[Notes]:
    name = relation.name
    yield {"relations": {name}, "reads": {relation.root} if relation.kind != "v" else None}
    if relation.kind == "v" or relation.persistence == "u":
        yield {"views_or_unlogged": {name}}
    if relation.kind == "S":
        yield {"sequences": {relation.root}}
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


def _written(relation: Relation) -> Iterator[Notes]:
    if relation.kind != "v":
        yield {"writes": {relation.root}}
    if relation.name.schema in _SYSTEM_SCHEMAS:
        yield from _read(relation)
        yield {"may_change_catalog": relation.kind != "v", "opaque": True, "rescopes": True}


def _built_in(function: Function) -> Iterator[Notes]:
    name = function.name.name
    effect = effect_of(name)
    yield {
        "primary_only": effect.primary_only,
        "bound_to_transaction": effect.bound_to_transaction,
        "may_pin": effect.may_pin,
        "pins_for_good": effect.pins_for_good,
        "uses_sequences": effect.uses_sequences and not effect.reads_sequence_state,
        "reads_sequence_state": effect.reads_sequence_state,
    }
    if effect.runs_sql:
        yield from _unreadable(effect.primary_only)
    if name == "set_config":  # behind an operator or under another name, where its arguments do not show
        yield from _sets("*")
    if function.volatility != "i" and name not in STABLE_BY_SETTINGS:
        yield {"not_cacheable": f"{name}() is not immutable"}


def _unreadable(why: str) -> Iterator[Notes]:
    yield unproven(why)
    yield {"computes_setting": why, "lists_prepared": True, "reads_settings": {"*"}}


def _sets(name: str) -> Iterator[Notes]:
    yield {"opaque": True, "rescopes": name in SCOPING, "volatile": {Name("pg_catalog", "set_config")}}
    yield {"not_cacheable": "it changes a setting", "pins_for_good": name == "seed" and "setseed"}
    yield {"computes_setting": COMPUTED_NAME} if name == "*" else {"settings": {name}}


def _of_extension(function: Function) -> Iterator[Notes]:
    name = function.name.name
    yield {"reads_unknown": function.volatility == "s", "opaque": name in extensions.CHANGE_A_SETTING}
    yield {"pins_for_good": name in extensions.KEEP_STATE and name, "uses_sequences": name in extensions.USE_SEQUENCES}
    yield {"writes_unknown": function.volatility == "v" and function.stateless not in extensions.WRITE_NO_TABLE}
    if name in extensions.RUN_SQL:
        yield from _unreadable(f"{name}() runs a query")


def _interpreted(shown: str, body: Body, stateless: bool) -> Iterator[Notes]:
    facts = body.facts
    sets = facts.sets | facts.sets_locally
    touches_tables = any(use.kind in "riudtR" for use in body.uses)
    if facts.unreadable:
        why = f"{shown} cannot be followed: {facts.unreadable}"
        yield from [unproven(why)] if stateless else _unreadable(why)
    yield {
        "runs_code": True,
        "settings": sets - {"*"},
        "computes_setting": facts.computes_setting and f"{shown} sets a setting whose name it computes",
        "reads_settings": facts.reads_settings,
        "rescopes": facts.rescopes,
        "opaque": bool(
            sets or facts.opaque or facts.may_pin or facts.pins_for_good or facts.resets_all or body.runs_ddl
        ),
        "may_pin": facts.may_pin,
        "pins_for_good": facts.pins_for_good,
        "may_change_catalog": body.runs_ddl,
        "uses_sequences": body.runs_ddl,
        "computes_sequence": body.computes_sequence,
        "writes_unknown": body.runs_ddl or body.writes_any_table,
        "lists_prepared": facts.lists_prepared,
        "bound_to_transaction": facts.bound_to_transaction,
        "primary_only": body.needs_primary and f"{shown} needs the primary",
        "not_cacheable": (touches_tables or facts.bound_to_transaction or bool(facts.not_cacheable))
        and f"{shown} depends on more than its arguments",
    }


def _mark(mark: bytes) -> Iterator[Notes]:
    """What a stored expression shows besides the relations, functions and types in it."""
    first, second, *_ = (*mark.split(), b"")
    # A constant's bytes are in decimal. Those of a text come after four of length.
    constant = bytes(int(byte) & 255 for byte in mark.partition(b"[")[2].split() if byte != b"-")
    name = setting_name(constant[4:].decode("utf-8", "surrogateescape")) if constant else "*"
    if first == b"IDENTITY":
        yield {"uses_sequences": True, "sequences": {int(second)} - {0}}
    elif first == b"ROWMARKCLAUSE":
        yield {"primary_only": "a view locks rows", "not_cacheable": "a view locks rows"}
    elif first == b"TABLESAMPLECLAUSE":
        yield {"not_cacheable": "a view takes a random sample"}
    elif first == b"SQLVALUEFUNCTION":
        clock = int(mark.split()[-1]) <= _LAST_CLOCK_FUNCTION
        yield {"bound_to_transaction": clock, "not_cacheable": "a view reads the time or the session's names"}
    elif first == b":funcid" and int(second) == SET_CONFIG:
        yield from _sets(name)
    elif first == b":funcid" and int(second) in CURRENT_SETTING:
        yield {"not_cacheable": "current_setting() is not immutable"}
        yield {"reads_settings": {name} if name == "*" or "." in name else None}
        if name == "*" or name in NODE_SETTINGS:
            yield {"primary_only": "a view may read a setting that tells a standby from the primary"}
    elif second == _REGCLASS:  # as nextval is given
        yield {"sequences": {int.from_bytes(constant[:4], sys.byteorder)}}
    elif names_a_time(constant[4:]):
        yield {"bound_to_transaction": True, "not_cacheable": "a string in a view may be a time such as 'now'"}
