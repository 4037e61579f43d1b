"""What the body of a function or a DO block does, from its parse tree."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from greenpool.sql.dynamic import ANY, possible_texts
from greenpool.sql.facts import ANY_FUNCTION, ANY_RELATION, EVENT_TRIGGERS, Facts, Kind, Name, Statement, Use
from greenpool.sql.findings import Node, TreeFindings
from greenpool.sql.guess_settings import custom_settings
from greenpool.sql.parser import NotUnderstood, parse_all
from greenpool.sql.plpgsql import parse_body
from greenpool.sql.queries import walk
from greenpool.sql.scanner import names_a_time
from greenpool.sql.statements import classify

MAX_BODY_BYTES = 1 << 19
STANDARD_SQL = "standard sql"  # in place of a language: BEGIN ATOMIC or RETURN, as the server writes it out

Parameters = tuple[tuple[str, str], ...]  # names and types


@dataclass(frozen=True, slots=True)
class Body:
    facts: Facts  # of all its statements together
    uses: frozenset[Use]
    writes_any_table: bool  # one whose name it computes
    needs_primary: bool
    runs_ddl: bool
    computes_sequence: bool


@lru_cache(maxsize=2048)
def read_body(source: bytes, language: str, parameters: Parameters = ()) -> Body:
    """Never raises. Where `facts.unreadable` says so, the rest tells only of the part that could be read."""
    found, statements = TreeFindings(), list[Statement]()
    try:
        if len(source) > MAX_BODY_BYTES:
            raise NotUnderstood("it is too large to read")
        statements += _statements(source, language, parameters, found)
        read_blocks(found)
    except NotUnderstood as reason:
        found.note(unreadable=str(reason))
    except Exception:  # nested too deeply, not UTF-8, or a tree of a form that a newer pglast brings
        found.note(unreadable="it cannot be parsed")
    if "unreadable" in found.flags:
        found.sets |= custom_settings(source)
    found.note(bound_to_transaction=names_a_time(source))
    return _summary(found, statements)


def read_blocks(found: TreeFindings) -> None:
    """Add what the DO blocks among the statements do."""
    for source, language in found.blocks:
        if language != "plpgsql":
            found.languages.add(language)
            continue
        body = read_body(source, language)
        inner = body.facts
        found.uses |= body.uses
        found.sets |= inner.sets
        found.sets_locally |= inner.sets_locally
        found.languages |= inner.languages
        found.reads_settings |= inner.reads_settings
        found.note(runs_ddl=body.runs_ddl, **{name: getattr(inner, name) for name in _OF_A_BLOCK})


_OF_A_BLOCK = (
    *("unreadable", "computes_setting", "pins_for_good", "reads_sequence_state", "lists_prepared", "changes_logins"),
)


def _statements(source: bytes, language: str, parameters: Parameters, found: TreeFindings) -> Iterator[Statement]:
    if language == "sql":
        trees = [parsed.tree for parsed in parse_all(source)]
    elif language == STANDARD_SQL:
        trees = _standard_body(parse_all(b"CREATE FUNCTION f() " + source)[0].tree["CreateFunctionStmt"]["sql_body"])
    else:
        trees = list(_plpgsql_body(source, parameters, found))
    for tree in trees:
        found.begin_statement()
        if "ReturnStmt" in tree:
            walk(tree, found)
            yield Statement(Kind.LOCAL if found.why_primary else Kind.READ)
        else:
            yield classify(tree, found)
        if "PrepareStmt" in tree:  # it stays on the connection, where no decision of ours is made about it
            classify(tree["PrepareStmt"]["query"], found)


def _standard_body(node: Node) -> list[Node]:
    if "List" not in node:
        return [node] if node else []
    return [tree for item in node["List"].get("items", []) for tree in _standard_body(item)]


def _plpgsql_body(source: bytes, parameters: Parameters, found: TreeFindings) -> Iterator[Node]:
    # To the grammar all bytes over 127 are alike, so Latin-1 carries the server's encoding, whichever it is.
    program = parse_body(source.decode("latin-1"), dict(parameters))
    if program.opens_cursor:
        yield {"FetchStmt": {}}
    for text in program.statements:
        yield from (parsed.tree for parsed in parse_all(text.encode("latin-1")))
    for expression in program.dynamic:
        try:
            for text in possible_texts(expression, program):
                yield from (parsed.tree for parsed in parse_all(text.encode("latin-1")))
        except NotUnderstood:
            found.note(unreadable="it runs SQL that it puts together")


def _summary(found: TreeFindings, statements: list[Statement]) -> Body:
    kinds = {statement.kind for statement in statements}
    if Kind.EXECUTE in kinds or any(statement.name and statement.kind is not Kind.DISCARD for statement in statements):
        found.note(lists_prepared=True, opaque=True, may_pin=True)
        found.note(unreadable=Kind.PREPARE not in kinds and "it uses a statement that was prepared elsewhere")
    computed = {name for name in found.sets | found.sets_locally if ANY in name}
    found.note(computes_setting=bool(computed & found.sets or found.parameters_set_for_session))
    found.sets_locally |= {"*"} if computed or found.setting_parameters else set()
    found.sets -= computed
    found.sets_locally -= computed
    facts = found.facts(statements)
    uses = {_widened(use) for use in facts.all_uses()} | ({EVENT_TRIGGERS} if Kind.DDL in kinds else set())
    uses |= {_widened(Use("r", _relation_named(name))) for name in found.sequences - {"*"}}
    return Body(
        facts=replace(facts, statements=tuple({Statement(statement.kind) for statement in statements})),
        uses=frozenset(uses),
        writes_any_table=any(use.kind in "iudt" and _widened(use) != use for use in facts.all_uses()),
        needs_primary=not kinds <= {Kind.READ, Kind.SET, Kind.EMPTY},
        runs_ddl=found.lasting_ddl or facts.runs_ddl,
        computes_sequence="*" in found.sequences,
    )


def _widened(use: Use) -> Use:
    if ANY not in f"{use.name.schema}.{use.name.name}":
        return use
    return ANY_FUNCTION if use.kind == "f" else ANY_RELATION


def _relation_named(spelling: str) -> Name:
    """As a regclass is written."""
    *schema, name = (part[1:-1] if part.startswith('"') else part.lower() for part in spelling.split("."))
    return Name(schema[-1] if schema else None, name)
