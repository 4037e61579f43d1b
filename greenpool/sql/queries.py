"""Walks a query's parse tree for the names that it uses and the effects that show in its text."""

from collections.abc import Callable
from typing import Any

from greenpool.sql.builtins import NODE_SETTINGS, effect_of, setting_name
from greenpool.sql.facts import ANY_RELATION, IMPLICIT_CODE, Name, Use
from greenpool.sql.findings import Node, TreeFindings

MAX_WITH_NAMES = 1000  # each has a scope of its own, so their cost is quadratic

_OPERATIONS = {"InsertStmt": "i", "UpdateStmt": "u", "DeleteStmt": "d", "MergeStmt": "iud"}
_LEAVES = frozenset({"A_Const", "ColumnRef", "ParamRef", "String", "alias", "lockingClause", "intoClause"})
_TIME_TYPES = frozenset({"date", "time", "timestamp", "timestamptz"})
_BETWEEN = frozenset(Name(None, name) for name in ("<", "<=", ">", ">="))
_CLOCKS = ("SVFOP_CURRENT_DATE", "SVFOP_CURRENT_TIME", "SVFOP_LOCALTIME")


def walk(tree: Node | list[Node], found: TreeFindings) -> None:
    """Without recursion, and in an order that is the same for all texts of one shape."""
    pending: list[tuple[Any, frozenset[str]]] = [(tree, frozenset())]
    while pending:
        node, with_names = pending.pop()
        if type(node) is list:
            pending += [(item, with_names) for item in reversed(node) if type(item) is dict]
            continue
        if "withClause" in node:
            with_names = _enter_with(node["withClause"], with_names, pending)
        if "relname" in node:
            if "schemaname" in node or node["relname"] not in with_names:
                found.reads.add(relation_name(node, found))
            continue
        for key, child in node.items():
            if key in _VISITORS:
                _VISITORS[key](child, found)
            if key in _OPERATIONS:
                child = _target(key, child, found)
            if type(child) in (dict, list) and key not in _LEAVES and key != "withClause":
                pending.append((child, with_names))


def _enter_with(clause: Node, outer: frozenset[str], pending: list[tuple[Any, frozenset[str]]]) -> frozenset[str]:
    """A WITH query sees the ones before it, or all of them if RECURSIVE; any other use of the name is a table."""
    queries = [item["CommonTableExpr"] for item in clause["ctes"]]
    everything = outer | {query["ctename"] for query in queries}
    if len(everything) > MAX_WITH_NAMES:
        raise RecursionError
    visible = everything if clause.get("recursive") else outer
    for query in queries:
        pending.append((query["ctequery"], visible))
        visible = visible | {query["ctename"]}
    return everything


def relation_name(relation: Node, found: TreeFindings) -> Name:
    name = Name(relation.get("schemaname"), relation["relname"])
    if name.schema and name.schema.startswith("pg_temp"):
        found.needs_primary("it names a temporary table")
    if name.name == "pg_prepared_statements":
        found.note(lists_prepared=True)
    return name


def note_write(relation: Node, operations: str, found: TreeFindings) -> None:
    name = relation_name(relation, found)
    found.operations |= {(name, operation) for operation in operations}
    found.writes_rows = True
    if name.name == "pg_settings":  # its rule calls set_config
        found.sets.add("*")


def _target(kind: str, statement: Node, found: TreeFindings) -> Node:
    """Note the table that is written, which is never a WITH name, and return the rest."""
    upserts = statement.get("onConflictClause", {}).get("action") == "ONCONFLICT_UPDATE"
    note_write(statement["relation"], "iu" if upserts else _OPERATIONS[kind], found)
    return {key: child for key, child in statement.items() if key != "relation"}


def qualified(parts: list[Node]) -> Name:
    words = [part["String"]["sval"] for part in parts]
    return Name(words[-2] if len(words) > 1 else None, words[-1])


def _call(call: Node, found: TreeFindings) -> None:
    name = qualified(call["funcname"])
    if name.schema in (None, "pg_catalog") and name.name == "set_config":
        _set_config(call.get("args", []), found)
        return
    found.functions.add(name)
    if name.schema and name.schema.startswith("pg_temp"):
        found.needs_primary("it calls a temporary function")
        found.note(opaque=True)
    if name.schema not in (None, "pg_catalog"):
        return
    if name.name == "current_setting":
        _current_setting(call.get("args", []), found)
    elif name.name in ("nextval", "setval") and call.get("args"):
        found.sequences.add(string_of(uncast(call["args"][0], ("text", "regclass"))) or "*")
    effect = effect_of(name.name)
    found.needs_primary(effect.primary_only)
    found.note(
        bound_to_transaction=effect.bound_to_transaction,
        may_pin=effect.may_pin,
        pins_for_good=effect.pins_for_good,
        reads_sequence_state=effect.reads_sequence_state,
        opaque=effect.runs_sql,
        unreadable=effect.runs_sql and effect.primary_only,
    )
    if effect.reads_any_table:
        found.uses.add(ANY_RELATION)


def uncast(argument: Node, types: tuple[str, ...]) -> Node:
    """The argument without the casts that change nothing."""
    while cast := argument.get("TypeCast"):
        if "typmods" in cast["typeName"] or qualified(cast["typeName"]["names"]).name not in types:
            break
        argument = cast["arg"]
    return argument


def string_of(argument: Node) -> str | None:
    constant = argument.get("A_Const", {})
    return str(constant["sval"].get("sval", "")) if "sval" in constant else None


def _truth(argument: Node) -> bool | None:
    argument = uncast(argument, ("bool",))
    constant = argument.get("A_Const", {})
    if "boolval" in constant:
        return bool(constant["boolval"].get("boolval"))
    return {"t": True, "true": True, "on": True, "f": False, "false": False, "off": False}.get(
        string_of(argument) or ""
    )


def _set_config(arguments: list[Node], found: TreeFindings) -> None:
    found.note(not_cacheable="it changes a setting")
    if len(arguments) != 3:
        found.setting("*", session=True, local=True)
        return
    name = uncast(arguments[0], ("text", "varchar"))
    is_local = _truth(arguments[2])
    found.note(resets=uncast(arguments[1], ("text", "varchar")).get("A_Const", {}).get("isnull"))
    if "ParamRef" in name:
        found.setting_parameters.add(name["ParamRef"].get("number", 0))
        found.parameters_set_for_session |= is_local is not True
    else:
        found.setting(setting_name(string_of(name) or "*"), session=is_local is not True, local=is_local is not False)


def _current_setting(arguments: list[Node], found: TreeFindings) -> None:
    name = string_of(uncast(arguments[0], ("text", "varchar"))) if arguments else None
    if name is None or "." in name:
        found.reads_settings.add(setting_name(name or "*"))
    if name is None or setting_name(name) in NODE_SETTINGS:
        found.needs_primary("it may read a setting that tells a standby from the primary")


def _operator(parts: list[Node], found: TreeFindings) -> None:
    name = qualified(parts)
    # BETWEEN stands where an operator would.
    found.operators |= _BETWEEN if name.name[0].isalpha() else {name}


def _compares(found: TreeFindings, does: object) -> None:
    """Some syntax applies whichever "=" the search path gives."""
    if does:
        found.operators.add(Name(None, "="))


def _fields(kind: str, parts: list[Node], found: TreeFindings) -> None:
    found.uses |= {Use(kind, Name(None, part["String"]["sval"])) for part in parts if "String" in part}


def _column(column: Node, found: TreeFindings) -> None:
    _fields("c", column.get("fields", [])[1:][-1:], found)


def _expression(expression: Node, found: TreeFindings) -> None:
    # The grammar folds a minus sign into a number but not into $1, and the two can share a shape.
    if "lexpr" in expression or qualified(expression["name"]) != Name(None, "-"):
        _operator(expression["name"], found)


def _type(type_name: Node, found: TreeFindings) -> None:
    schema, name = qualified(type_name["names"])
    found.uses.add(IMPLICIT_CODE if schema == "pg_catalog" else Use("y", Name(schema, name)))
    found.casts_to_time |= name in _TIME_TYPES
    if name == "timetz":
        found.note(not_cacheable="a time with time zone depends on today's date")
    elif name.startswith(("regclass", "regproc", "regtype", "regrole", "regnamespace", "regoper")):
        found.note(not_cacheable="it looks a name up in the catalog")


def _value_function(function: Node, found: TreeFindings) -> None:
    spelling = function["op"].removeprefix("SVFOP_").removesuffix("_N")
    found.note(bound_to_transaction=function["op"].startswith(_CLOCKS), not_cacheable=f"it reads {spelling}")


def _into(clause: Node, found: TreeFindings) -> None:
    found.creates(clause["rel"])
    found.creates_table = True


def _function_in_from(_node: Node, found: TreeFindings) -> None:
    found.has_scalar_alias = True


def _default(_node: Node, found: TreeFindings) -> None:
    found.uses_defaults = True


_VISITORS: dict[str, Callable[[Any, TreeFindings], None]] = {
    "FuncCall": _call,
    "A_Expr": _expression,
    "operName": _operator,
    "useOp": _operator,
    "typeName": _type,
    "TypeName": _type,
    "ColumnRef": _column,
    "A_Indirection": lambda node, found: _fields("e", node["indirection"], found),
    "CaseExpr": lambda node, found: _compares(found, "arg" in node),
    "JoinExpr": lambda node, found: _compares(found, "usingClause" in node or "isNatural" in node),
    "SubLink": lambda node, found: _compares(found, "testexpr" in node and "operName" not in node),
    "SQLValueFunction": _value_function,
    "RangeFunction": _function_in_from,
    "SetToDefault": _default,
    "intoClause": _into,
    "lockingClause": lambda _, found: found.needs_primary("a standby cannot lock rows"),
    "RangeTableSample": lambda _, found: found.note(not_cacheable="it takes a random sample"),
}
