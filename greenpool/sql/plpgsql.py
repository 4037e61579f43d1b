"""The SQL inside a PL/pgSQL body, as PL/pgSQL's own parser finds it.

Without a catalog that parser refuses much that is valid: a type in a schema, an assignment to a field, a RETURN that
suits the function's real result. So it is given a copy in which every variable is a plain one, and the copy's changes
are undone in the SQL that it returns.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from pglast.parser import ParseError, parse_plpgsql_json

from greenpool.sql.parser import NotUnderstood
from greenpool.sql.scanner import tokens

_MAX_NAMES = 5000  # the parser takes quadratic time over them
_MAX_NESTING = 500  # the parser writes its tree by recursion, without looking at the stack
_STAND_IN = re.compile(r"greenpool_name_(\d+)")
_BEFORE_A_STATEMENT = frozenset({"", ";", ">>", "begin", "then", "else", "loop"})
_BEFORE_A_CURSOR = frozenset({"open", "fetch", "move", "close"})
_AFTER_A_TYPE = frozenset({"collate", "not", ":=", "=", "default"})
_SQL_FIELDS = frozenset({"sqlstmt", "query", "cursor_explicit_expr"})
_STATEMENTS_WITH_SQL = frozenset({"PLpgSQL_stmt_perform", "PLpgSQL_stmt_call"})
_DYNAMIC = frozenset({"PLpgSQL_stmt_dynexecute", "PLpgSQL_stmt_dynfors"})


class _Token(NamedTuple):
    kind: str
    text: str
    space: str  # the blanks and comments before it

    @property
    def word(self) -> str:
        return self.text.lower()


@dataclass
class PlpgsqlBody:
    statements: list[str] = field(default_factory=list)  # its expressions and its variables' types too, as SELECTs
    dynamic: list[str] = field(default_factory=list)  # expressions whose values are run as SQL
    types: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by variable
    values: dict[str, list[str | None]] = field(default_factory=lambda: defaultdict(list))  # None for an unknown one
    opens_cursor: bool = False  # one that may outlive the call


def parse_body(source: str, parameters: Mapping[str, str]) -> PlpgsqlBody:
    """`parameters` has each one's type. Raises NotUnderstood or RecursionError."""
    program = PlpgsqlBody()
    for name, type_name in parameters.items():
        program.types[name].add(type_name)
        program.values[name].append(None)
    plain = _PlainCopy(program)
    body = plain.make(_tokens(source))
    outer = {name: "refcursor" if "refcursor" in types else "text" for name, types in program.types.items()}
    outer |= dict.fromkeys(("new", "old"), "text")
    for name, number in plain.names.items():
        outer[f"greenpool_name_{number}"] = "refcursor" if name in plain.cursors else "text"
    declarations = "".join('"{}" {}; '.format(name.replace('"', '""'), kind) for name, kind in outer.items() if name)
    text = f"DECLARE {declarations}BEGIN {body.rstrip(';')}; END".replace("'", "''")
    try:
        tree = parse_plpgsql_json(f"CREATE FUNCTION f() RETURNS SETOF text LANGUAGE plpgsql AS '{text}'")
    except ParseError:
        raise NotUnderstood("it cannot be parsed") from None
    (function,) = json.loads(tree)
    _Reader(program, list(plain.names), function["PLpgSQL_function"]["datums"]).read(function, "")
    return program


def _tokens(source: str) -> list[_Token]:
    raw, found, end = source.encode(), [], 0
    spans = tokens(raw)
    if spans is None or _STAND_IN.search(source.lower()):
        raise NotUnderstood("it cannot be parsed")
    for kind, start, stop in spans:
        found.append(_Token(kind, raw[start:stop].decode(), raw[end:start].decode()))
        end = stop
    depth = 0
    for before, token in pairwise(found):
        depth += (token.word in ("if", "loop", "case", "begin") and before.word != "end") - (token.word == "end")
        if depth > _MAX_NESTING:
            raise RecursionError
    return found


def _joined(part: list[_Token]) -> str:
    return "".join(token.space + token.text for token in part)


def _find(part: list[_Token], words: frozenset[str] | tuple[str, ...], start: int) -> int:
    return next((at for at in range(start, len(part)) if part[at].word in words), len(part))


class _PlainCopy:
    def __init__(self, program: PlpgsqlBody) -> None:
        self._program = program
        self.names: dict[str, int] = {}  # what the stand-ins stand for, and their numbers
        self.cursors: set[str] = set()  # the names that are used as cursors

    def make(self, source: list[_Token]) -> str:
        pieces, at, declaring = [], 0, False
        while source[at : at + 1] and source[at].text == "#":  # an option, such as #variable_conflict use_column
            at += 3
        first = at
        self.cursors = {token.word for before, token in pairwise(source) if before.word in _BEFORE_A_CURSOR}
        while at < len(source):
            word, before = source[at].word, source[at - 1].word if at > first else ""
            if word == "begin" or (word == "declare" and (declaring or before in _BEFORE_A_STATEMENT)):
                declaring, stop = word == "declare", at + 1
                pieces.append(_joined(source[at:stop]))
            elif declaring:
                stop = _find(source, (";",), at) + 1
                pieces.append(self._declaration(source[at : stop - 1]) + ";")
            elif word == "return" and before in _BEFORE_A_STATEMENT:
                stop = at + 1 + (source[at + 1].word == "next")
                pieces.append(" RETURN" if source[stop].word in (";", "query") else " RETURN NEXT ")
            else:
                stop = self._end_of_name(source, at)
                pieces.append(self._name(source[at:stop]))
            at = stop
        return "".join(pieces)

    @staticmethod
    def _end_of_name(source: list[_Token], at: int) -> int:
        stop = at + 1
        while source[at].kind in "wqp" and [token.kind for token in source[stop : stop + 2]] in (
            [".", "w"],
            [".", "q"],
        ):
            stop += 2
        return stop

    def _name(self, part: list[_Token]) -> str:
        if len(part) == 1 and part[0].kind != "p":
            return _joined(part)
        number = self.names.setdefault("".join(token.text for token in part), len(self.names))
        if number > _MAX_NAMES:
            raise NotUnderstood("it is too large to read")
        self._program.values[part[-1].word].append(None)  # it may be an assignment to label.variable
        return f" greenpool_name_{number} "

    def _declaration(self, part: list[_Token]) -> str:
        name, words = part[0], [token.word for token in part]
        if words[1:3] == ["alias", "for"]:
            self._program.values[name.word].append(None)
            self._program.values[words[-1]].append(None)
            is_cursor = name.word in self.cursors or "refcursor" in self._program.types.get(words[-1], ())
            return f" {name.text} {'refcursor' if is_cursor else 'text'}"
        if "cursor" in words[1:4] and set(words[1 : words.index("cursor", 1)]) <= {"no", "scroll"}:
            query = _find(part, ("for", "is"), 1)
            arguments = ", ".join(map(self._declaration, _split(part[words.index("cursor", 1) + 2 : query - 1])))
            return f" {name.text} CURSOR {arguments and f'({arguments})'} FOR {_joined(part[query + 1 :])}"
        start = 1 + (words[1] == "constant")
        type_name = self._type(part[start : _find(part, _AFTER_A_TYPE, start)])
        self._program.types[name.word].add(type_name)
        value = _joined(part[_find(part, (":=", "=", "default"), start) + 1 :])
        if value:
            self._program.values[name.word].append(value)
        return f" {name.text} {'refcursor' if type_name == 'refcursor' else 'text'}{value and f' := {value}'}"

    def _type(self, part: list[_Token]) -> str:
        """A column's type is reached through the row type of its table, which has the table's name."""
        percent = _find(part, ("%",), 0)
        named = part[: max(percent - 2, 0) if _joined(part[percent + 1 :][:1]).lower().strip() == "type" else percent]
        if percent < len(part) and [token.kind for token in named] == ["w"]:  # a table may bear a keyword's name
            self._program.statements.append(f'SELECT NULL::"{named[0].word}"')
        elif named:
            self._program.statements.append(f"SELECT NULL::{_joined(named)}")
        return _joined(part).strip().lower().removeprefix("pg_catalog.")


def _split(part: list[_Token]) -> Iterator[list[_Token]]:
    """At the commas outside brackets."""
    depth = start = 0
    for at, token in enumerate(part):
        depth += (token.kind == "(") - (token.kind == ")")
        if token.kind == "," and not depth:
            yield part[start:at]
            start = at + 1
    if part:
        yield part[start:]


class _Reader:
    def __init__(self, program: PlpgsqlBody, names: list[str], variables: list[Any]) -> None:
        self._program, self._names, self._variables = program, names, variables

    def read(self, node: Any, owner: str) -> None:
        """`owner` is the type of the node whose fields these are."""
        if isinstance(node, list):
            for item in node:
                self.read(item, owner)
        elif isinstance(node, dict):
            self._note_variables(node, owner)
            for key, child in node.items():
                if isinstance(child, dict) and "PLpgSQL_expr" in child:
                    self._expression(child["PLpgSQL_expr"]["query"], key, owner)
                elif key == "PLpgSQL_expr":
                    self._expression(child["query"], "", owner)
                else:
                    self.read(child, key if key.startswith("PLpgSQL_") else owner)

    def _note_variables(self, node: dict[str, Any], owner: str) -> None:
        program, targets = self._program, []
        program.opens_cursor |= owner in ("PLpgSQL_stmt_open", "PLpgSQL_stmt_fetch", "PLpgSQL_stmt_close")
        if owner == "PLpgSQL_row":
            targets = [item["name"] for item in node.get("fields", []) if item]
        elif owner == "PLpgSQL_stmt_fori" and "var" in node:
            program.types[node["var"]["PLpgSQL_var"]["refname"]].add("int4")
        elif owner in ("PLpgSQL_stmt_foreach_a", "PLpgSQL_diag_item"):
            (variable,) = self._variables[node.get("varno", node.get("target", 0))].values()
            targets = [variable.get("refname", "")]
        for name in targets:
            program.values[name].append(None)

    def _expression(self, text: str, key: str, owner: str) -> None:
        program, text = self._program, _STAND_IN.sub(lambda match: self._names[int(match[1])], text)
        if key == "dynquery" or (key == "query" and owner in _DYNAMIC):
            program.dynamic.append(text)
        elif key in _SQL_FIELDS or owner in _STATEMENTS_WITH_SQL:
            program.statements.append(text)
            for token in _tokens(text) if owner == "PLpgSQL_stmt_call" else ():  # any may be an OUT argument
                program.values[token.word].append(None)
            return
        elif owner == "PLpgSQL_stmt_assign":
            text = self._assignment(text)
        program.statements.append(f"SELECT {text}")

    def _assignment(self, text: str) -> str:
        """Its value. The subscripts of its target are noted too."""
        part, depth = _tokens(text), 0
        for at, token in enumerate(part):
            depth += (token.kind == "[") - (token.kind == "]")
            if token.text in (":=", "=") and not depth:
                value, subscripts = _joined(part[at + 1 :]), _joined(part[_find(part[:at], ("[",), 0) : at])
                self._program.values[part[0].word.strip('"')].append(value if at == 1 else None)
                self._program.statements.append(f"SELECT x{subscripts}")
                return value
        raise NotUnderstood("it cannot be parsed")
