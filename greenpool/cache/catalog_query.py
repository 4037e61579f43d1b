"""The one query that follows a statement's names through the catalog, and the graph that it returns.

A node is a letter and an oid:

    r        a relation that is read             f  a function that is called
    i u d t  one that is inserted into, updated, deleted from or truncated
    a        an ancestor of such a one           g  a function that a trigger, a default or a constraint calls
    o        a function behind an operator or an aggregate
    n        one of the names asked about (its position stands for the oid)

and these lead nowhere:

    x  a mark in a stored expression, such as a text constant        y  a type, named like a function to cast to it
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from greenpool.sql.facts import Name

MAX_ROWS = 100_000
FIRST_USER_OID = 16384

# Built-in functions have no rows in pg_depend, so the stored trees are searched instead.
_IN_TREES = (
    ":(?:relid|funcid|aggfnoid|winfnoid|opfuncid) [0-9]+|SQLVALUEFUNCTION :op [0-9]+|TABLESAMPLECLAUSE|ROWMARKCLAUSE"
    "|:consttype 25 [^[}]*[[][-0-9 ]+"
)
# In a body, any word may name a relation. One that follows a verb may be written; one before "(" may be called.
_NAME = '(?:"[^"]+"|[^][:space:][:cntrl:]!-#%-/:-@[^`{-~]+)'
_IN_BODIES = (
    f"(?:[[:<:]](into|update|delete[[:space:]]+from)[[:space:]]+(?:only[[:space:]]+)?)?"
    f"(?:({_NAME})[.])?({_NAME})([[:space:]]*[(])?"
)

# $1 what each name is (a node's letter), $2 its schema or '', $3 the name, $4 whether to look in every schema.
# OFFSET 0 keeps a subquery as one index probe for each outer row.
#
# The planner overrates a recursive query enough to compile it (JIT), which takes seconds, and a statement cannot turn
# that off for itself. So the first branch promises 10^12 rows and gives none: under the LIMIT, the second looks free.
_TEMPLATE = f"""/* greenpool catalog */
SELECT NULL::@text, @generate_series(1::@int8, 1000000000000)::@oid, NULL::@text, NULL::@text, NULL::@oid,
  NULL::@text, NULL::@text, NULL::@text, NULL::@text, NULL::@text, NULL::@text WHERE (SELECT false)
UNION ALL (WITH RECURSIVE path AS MATERIALIZED (
  SELECT n.oid, s.place
  FROM @unnest(@current_schemas(true)) WITH ORDINALITY s(name, place),
    LATERAL (SELECT oid FROM @pg_namespace WHERE nspname = s.name AND nspname !~ '^pg_temp_' OFFSET 0) n
), asked AS MATERIALIZED (
  SELECT a.kind, a.name::@name, a.place::@oid, $4::@bool AND (a.schema = '') AS anywhere,
    CASE WHEN a.schema = '' THEN ARRAY(SELECT oid FROM path ORDER BY place)
      ELSE ARRAY(SELECT oid FROM @pg_namespace WHERE nspname = a.schema::@name) END AS schemas
  FROM ROWS FROM (@unnest((SELECT $1::@text[])), @unnest((SELECT $2::@text[])), @unnest((SELECT $3::@text[])))
    WITH ORDINALITY a(kind, schema, name, place)
), graph(kind, oid, mark, from_kind, from_oid) AS (
  SELECT e.kind COLLATE @"C", e.oid, '' COLLATE @"C", twice.kind COLLATE @"C", twice.oid
  FROM asked a, LATERAL (
    (SELECT a.kind, c.oid FROM @pg_class c
     WHERE a.kind ~ '[riudt]' AND c.relname = a.name AND c.relpersistence <> 't'
       AND (a.anywhere OR c.relnamespace = ANY (a.schemas))
     ORDER BY @array_position(a.schemas, c.relnamespace) LIMIT CASE WHEN NOT a.anywhere THEN 1 END)
    UNION ALL
    SELECT 'f', p.oid FROM @pg_proc p
    WHERE a.kind = 'f' AND p.proname = a.name AND (a.anywhere OR p.pronamespace = ANY (a.schemas))
    UNION ALL
    SELECT 'y', t.oid FROM @pg_type t
    WHERE a.kind = 'f' AND t.typname = a.name AND t.typrelid = 0::@oid
      AND (a.anywhere OR t.typnamespace = ANY (a.schemas))
    UNION ALL
    SELECT 'o', o.oprcode::@oid FROM @pg_operator o
    WHERE a.kind = 'o' AND o.oprname = a.name AND o.oid >= {FIRST_USER_OID}::@oid
      AND (a.anywhere OR o.oprnamespace = ANY (a.schemas))
    OFFSET 0
  ) e(kind, oid), LATERAL (VALUES ('n', a.place), (NULL, NULL)) twice(kind, oid)
  UNION
  -- Each find is kept twice: as an edge, and as a bare node, which UNION lets through once to be expanded.
  SELECT e.kind, e.oid, e.mark, twice.kind, twice.oid
  FROM (SELECT kind, oid FROM graph WHERE from_kind IS NULL AND oid >= {FIRST_USER_OID}::@oid OFFSET 0) g, LATERAL (
    WITH rel AS MATERIALIZED (
      SELECT relkind, relrowsecurity, relispartition, g.kind <> 'r' AS written
      FROM @pg_class WHERE g.kind ~ '[riudt]' AND oid = g.oid
    ), fired AS MATERIALIZED (
      SELECT t.tgfoid, t.tgqual, t.tgconstraint,
        rel.relispartition OR (t.tgtype::@int4 & CASE WHEN g.kind = 'i' THEN 4 WHEN g.kind = 'd' THEN 8
          WHEN g.kind = 'u' THEN 16 ELSE 32 END) <> 0 AS fires
      FROM rel, @pg_trigger t WHERE rel.written AND t.tgrelid = g.oid
    ), proc AS MATERIALIZED (
      SELECT p.prokind, p.proargdefaults, $4::@bool OR p.prosecdef OR p.proconfig IS NOT NULL AS anywhere,
        CASE WHEN l.lanname !~ '^(c|internal)$' THEN {{body}} END AS body
      FROM @pg_proc p, @pg_language l WHERE g.kind ~ '[fgo]' AND p.oid = g.oid AND l.oid = p.prolang
    ), trees(tree, relations, functions) AS (
      SELECT t.tree::@text, CASE WHEN w.ev_type = '1' THEN g.kind ELSE 'iud' END, 'f'
      FROM rel, @pg_rewrite w, LATERAL (VALUES (w.ev_action), (w.ev_qual)) t(tree)
      WHERE w.ev_class = g.oid AND rel.relkind <> 'm' AND (rel.written OR w.ev_type = '1')
      UNION ALL
      SELECT t.tree::@text, 'r', 'f' FROM rel, @pg_policy p, LATERAL (VALUES (p.polqual), (p.polwithcheck)) t(tree)
      WHERE g.kind = 'r' AND rel.relrowsecurity AND p.polrelid = g.oid
      UNION ALL
      SELECT adbin::@text, 'r', 'g' FROM @pg_attrdef WHERE g.kind = 'i' AND adrelid = g.oid
      UNION ALL
      SELECT (SELECT typdefaultbin::@text FROM @pg_type WHERE oid = atttypid), 'r', 'g' FROM @pg_attribute
      WHERE g.kind = 'i' AND attrelid = g.oid AND atttypid >= {FIRST_USER_OID}::@oid
      UNION ALL
      SELECT conbin::@text, 'r', 'g' FROM @pg_constraint WHERE g.kind ~ '[iu]' AND conrelid = g.oid AND contype = 'c'
      UNION ALL
      SELECT tgqual::@text, 'r', 'g' FROM fired WHERE fires
      UNION ALL
      SELECT proargdefaults::@text, 'r', 'f' FROM proc
    ), found AS MATERIALIZED (
      SELECT DISTINCT m[1] AS mark, t.relations, t.functions,
        CASE WHEN m[1] ~ '^:[a-z]+id ' THEN @split_part(m[1], ' ', 2)::@oid END AS oid
      FROM trees t, LATERAL (SELECT @regexp_matches(t.tree, $5::@text, 'g') AS m) matches
    ), words AS MATERIALIZED (
      SELECT DISTINCT @lower(@left(m[1], 1)) AS verb, {{m[2]}} AS schema, {{m[3]}} AS name,
        m[4] IS NOT NULL AS called, proc.anywhere
      FROM proc, LATERAL (SELECT @regexp_matches(proc.body COLLATE @"C", $6::@text, 'gi') AS m) matches
    ), places AS (
      SELECT w.*, CASE WHEN w.schema IS NULL THEN ARRAY(SELECT oid FROM path)
        ELSE ARRAY(SELECT oid FROM @pg_namespace WHERE nspname = w.schema) END AS schemas,
        w.anywhere AND w.schema IS NULL AS everywhere
      FROM words w
    ), edges(kinds, oid, mark) AS (
      SELECT CASE WHEN g.kind = 'u' AND relispartition THEN 'rd' ELSE 'r' END, g.oid, '' FROM rel WHERE written
      UNION ALL
      SELECT g.kind, inhrelid, '' FROM @pg_inherits WHERE g.kind ~ '[riudt]' AND inhparent = g.oid
      UNION ALL
      SELECT 'a', inhparent, '' FROM @pg_inherits WHERE g.kind ~ '[aiudt]' AND inhrelid = g.oid
      UNION ALL
      SELECT 'g', tgfoid, '' FROM fired WHERE fires AND tgfoid >= {FIRST_USER_OID}::@oid
      UNION ALL
      -- No index leads from a table to the keys that refer to it, but its triggers do.
      SELECT CASE WHEN g.kind = 't' THEN 't' WHEN k.action = 'c' THEN g.kind WHEN k.action = 'n' THEN 'u'
        WHEN k.action = 'd' THEN 'ui' END, k.conrelid, ''
      FROM fired, LATERAL (
        SELECT conrelid, CASE WHEN g.kind = 'u' THEN confupdtype WHEN g.kind = 'd' THEN confdeltype END AS action
        FROM @pg_constraint WHERE oid = fired.tgconstraint AND confrelid = g.oid OFFSET 0) k
      UNION ALL
      SELECT 'x', 0::@oid, 'IDENTITY' FROM @pg_attribute WHERE g.kind = 'i' AND attrelid = g.oid AND attidentity <> ''
      UNION ALL
      SELECT CASE WHEN oid IS NULL THEN 'x' WHEN mark ~ '^:relid' THEN relations
          WHEN mark !~ '^:opfuncid' THEN functions WHEN oid >= {FIRST_USER_OID}::@oid THEN 'o' END,
        COALESCE(oid, 0::@oid), CASE WHEN oid IS NULL THEN @left(mark, 1000) ELSE '' END
      FROM found
      UNION ALL
      SELECT 'o', @unnest(ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn])::@oid,
        ''
      FROM proc, @pg_aggregate WHERE proc.prokind = 'a' AND aggfnoid::@oid = g.oid
      UNION ALL
      SELECT e.kinds, e.oid, '' FROM places w, LATERAL (
        SELECT 'f', oid FROM @pg_proc
        WHERE w.called AND proname = w.name AND (w.everywhere OR pronamespace = ANY (w.schemas))
        UNION ALL
        SELECT CASE WHEN w.verb = 'i' THEN 'iu' ELSE COALESCE(w.verb, 'r') END, oid FROM @pg_class
        WHERE relname = w.name AND (w.everywhere OR relnamespace = ANY (w.schemas)) AND relkind::@text ~ '[rpvmfS]'
        OFFSET 0) e(kinds, oid)
    )
    SELECT @unnest(@string_to_array(kinds, NULL)) AS kind, oid, mark FROM edges
    WHERE kinds = 'x' OR oid <> 0::@oid OFFSET 0
  ) e, LATERAL (VALUES (g.kind, g.oid), (NULL, NULL)) twice(kind, oid)
)
SELECT g.kind, g.oid, g.mark, g.from_kind, g.from_oid, about.*
FROM graph g LEFT JOIN LATERAL (
  SELECT (SELECT {{nspname}} FROM @pg_namespace WHERE oid = relnamespace), {{relname}},
    relkind::@text, relpersistence::@text, relrowsecurity::@text, NULL
  FROM @pg_class WHERE g.from_kind IS NULL AND g.kind ~ '[ariudt]' AND oid = g.oid
  UNION ALL
  SELECT (SELECT {{nspname}} FROM @pg_namespace WHERE oid = pronamespace), {{proname}},
    provolatile::@text, (SELECT {{lanname}} FROM @pg_language WHERE oid = prolang), {{probin}},
    CASE WHEN g.oid >= {FIRST_USER_OID}::@oid THEN {{source}} END
  FROM @pg_proc p WHERE g.from_kind IS NULL AND g.kind ~ '[fgo]' AND oid = g.oid
  OFFSET 0
) about ON true) LIMIT {MAX_ROWS}
"""


def _as_hex(expression: str) -> str:
    """The server's own bytes, since the client's encoding may lack a character of the text."""
    return f"@encode(@convert_to({expression}::@text, @getdatabaseencoding()), 'hex')"


def _build() -> str:
    """Fill the template in, and qualify every name and operator so that no search_path can stand in for one."""
    # A body in the standard's form (BEGIN ATOMIC, since PostgreSQL 14) is stored as a tree, with no source.
    body = (
        "(CASE WHEN p.prosrc = '' AND p.prokind <> 'a' THEN @substring(@pg_get_functiondef(p.oid), "
        "'[[:cntrl:]]((?:BEGIN ATOMIC|RETURN ).*)') ELSE p.prosrc END)"
    )
    pieces = {column: _as_hex(column) for column in ("nspname", "relname", "proname", "lanname", "probin")}
    pieces |= {"body": body, "source": _as_hex(body)}
    for word in ("m[2]", "m[3]"):
        pieces[word] = f"(CASE WHEN {word} ~ '^\"' THEN @btrim({word}, '\"') ELSE @lower({word}) END)::@name"
    text = _TEMPLATE
    for name, piece in pieces.items():
        text = text.replace(f"{{{name}}}", piece)
    text = re.sub(r" (=|<>|>=|~|!~|&) ", r" OPERATOR(@\1) ", re.sub(r"\s*--.*", "", text))
    return re.sub(r"\s+", " ", text.replace("@", "pg_catalog.")).strip()


QUERY = _build()


class Wanted(NamedTuple):
    kind: str  # a node's letter: r, i, u, d, t, f or o
    name: Name


class Node(NamedTuple):
    kind: str
    oid: int


class Relation(NamedTuple):
    name: Name
    kind: str  # pg_class.relkind
    persistence: str
    row_security: bool


class Function(NamedTuple):
    name: Name
    volatility: str
    language: str
    library: str
    source: bytes


@dataclass
class Graph:
    edges: dict[Node, list[Node]] = field(default_factory=lambda: defaultdict(list))
    marks: dict[Node, list[bytes]] = field(default_factory=lambda: defaultdict(list))
    relations: dict[int, Relation] = field(default_factory=dict)
    functions: dict[int, Function] = field(default_factory=dict)
    complete: bool = True


def parameters(wanted: Sequence[Wanted], every_schema: bool) -> list[bytes | None]:
    return [
        _array([item.kind for item in wanted]),
        _array([item.name.schema or "" for item in wanted]),
        _array([item.name.name for item in wanted]),
        b"t" if every_schema else b"f",
        _IN_TREES.encode(),
        _IN_BODIES.encode(),
    ]


def _array(items: list[str]) -> bytes:
    quoted = ('"' + item.replace("\\", "\\\\").replace('"', '\\"') + '"' for item in items)
    return ("{" + ",".join(quoted) + "}").encode("utf-8", "surrogateescape")


def read_graph(rows: Sequence[Sequence[bytes | None]]) -> Graph:
    graph = Graph(complete=len(rows) < MAX_ROWS)
    for row in rows:
        kind, oid, mark, from_kind, from_oid, schema, name, *about = ((value or b"").decode() for value in row)
        if from_kind and kind == "x":
            graph.marks[Node(from_kind, int(from_oid))].append(mark.encode())
        elif from_kind:
            graph.edges[Node(from_kind, int(from_oid))].append(Node(kind, int(oid)))
        elif name and kind in "fgo":
            graph.functions[int(oid)] = Function(
                Name(_text(schema), _text(name)), about[0], _text(about[1]), _text(about[2]), bytes.fromhex(about[3])
            )
        elif name:
            graph.relations[int(oid)] = Relation(
                Name(_text(schema), _text(name)), about[0], about[1], about[2] == "true"
            )
    return graph


def _text(digits: str) -> str:
    return bytes.fromhex(digits).decode("utf-8", "surrogateescape")
