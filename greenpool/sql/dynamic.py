"""What a string that PL/pgSQL runs with EXECUTE can be, where it is made only of constants and of quoted values."""

import re
from itertools import product

from greenpool.sql.facts import Name
from greenpool.sql.findings import Node
from greenpool.sql.parser import NotUnderstood, parse_all
from greenpool.sql.plpgsql import PlpgsqlBody
from greenpool.sql.queries import qualified, string_of, uncast

ANY = "greenpool_any"  # stands for a quoted name, a number, or the inside of a quoted value

_MAX_TEXTS = 32
_QUOTING = {"quote_ident": ANY, "quote_literal": f"'{ANY}'", "quote_nullable": f"'{ANY}'"}
# No value of these types is written as more than one name or number.
_ONE_WORD = frozenset(
    ["regclass", "regnamespace", "regrole", "oid", "int", "int2", "int4", "int8", "integer", "smallint", "bigint"]
)
_TRIGGER_NAMES = frozenset({"tg_table_name", "tg_table_schema", "tg_relname"})
_CONVERSION = re.compile(r"%(?:(\d+)\$)?(.?)", re.S)


def possible_texts(expression: str, program: PlpgsqlBody, within: frozenset[str] = frozenset()) -> list[str]:
    """Raises NotUnderstood if it may be any text at all. `within` has the variables that are being worked out."""
    (parsed,) = parse_all(f"SELECT {expression}".encode())
    targets = parsed.tree["SelectStmt"].get("targetList", [])
    if len(targets) != 1 or "fromClause" in parsed.tree["SelectStmt"]:
        raise NotUnderstood("it runs SQL that it puts together")
    return _texts(targets[0]["ResTarget"]["val"], program, within)


def _texts(node: Node, program: PlpgsqlBody, within: frozenset[str]) -> list[str]:
    node = uncast(node, ("text", "varchar"))
    ((kind, fields),) = node.items()
    if kind == "A_Const":
        text = string_of(node)
        return [ANY if text is None else text]
    if kind == "TypeCast" and qualified(fields["typeName"]["names"]).name in _ONE_WORD:
        return [ANY]
    if kind == "A_Expr" and qualified(fields["name"]) == Name(None, "||") and "lexpr" in fields:
        return _concatenated([_texts(fields[side], program, within) for side in ("lexpr", "rexpr")])
    if kind == "ColumnRef" and len(fields["fields"]) == 1 and "String" in fields["fields"][0]:
        return _variable(fields["fields"][0]["String"]["sval"], program, within)
    if kind == "FuncCall" and "func_variadic" not in fields:
        (schema, name), arguments = qualified(fields["funcname"]), fields.get("args", [])
        if schema in (None, "pg_catalog") and name in _QUOTING:
            return [_QUOTING[name]]
        if schema in (None, "pg_catalog") and name == "concat":
            return _concatenated([_texts(argument, program, within) for argument in arguments])
        if schema in (None, "pg_catalog") and name == "format":
            patterns = _texts(arguments[0], program, within)
            if not any(ANY in pattern for pattern in patterns):  # a quoted value may hold a conversion
                return _concatenated([[text for it in patterns for text in _formatted(it, arguments, program, within)]])
    if kind == "CaseExpr":
        results = [*(branch["CaseWhen"]["result"] for branch in fields["args"]), fields.get("defresult")]
        return _concatenated([[text for it in results for text in (_texts(it, program, within) if it else [""])]])
    raise NotUnderstood("it runs SQL that it puts together")


def _variable(name: str, program: PlpgsqlBody, within: frozenset[str]) -> list[str]:
    types, values = program.types.get(name), program.values.get(name)
    if types <= _ONE_WORD if types else name in _TRIGGER_NAMES:
        return [ANY]
    if not values or None in values or name in within:
        raise NotUnderstood("it runs SQL that it puts together")
    return _concatenated([[text for value in values for text in possible_texts(value or "", program, within | {name})]])


def _formatted(pattern: str, arguments: list[Node], program: PlpgsqlBody, within: frozenset[str]) -> list[str]:
    parts, done, place = [], 0, 0
    for match in _CONVERSION.finditer(pattern):
        parts.append([pattern[done : match.start()]])
        done, letter = match.end(), match[2]
        if letter != "%":
            place = int(match[1] or place + 1)
        if letter == "s" and place < len(arguments):
            parts.append(_texts(arguments[place], program, within))
        elif letter in ("%", "I", "L"):
            parts.append([{"%": "%", "I": ANY, "L": f"'{ANY}'"}[letter]])
        else:
            raise NotUnderstood("it runs SQL that it puts together")
    return _concatenated([*parts, [pattern[done:]]])


def _concatenated(parts: list[list[str]]) -> list[str]:
    texts = [""]
    for choices in parts:
        texts = list(dict.fromkeys(map("".join, product(texts, choices))))
        if len(texts) > _MAX_TEXTS:
            raise NotUnderstood("it runs SQL that it puts together")
    return texts
