"""The query that follows names through what the catalog stores, and the graph that it returns.

A node is a letter and an oid:

    r        a relation that is read             f  a function that is called
    i u d t  one that is inserted into, updated, deleted from or truncated
    a        an ancestor of such a one           o  a function behind an operator, a cast or an aggregate
    m        one that is rebuilt or checked      y  a type
    R F E K  what the uses of those kinds stand for   h  the handler of a foreign table
    n        one of the names asked about (its position stands for the oid)

An x leads nowhere: it is a mark in a stored expression, such as a text constant. The names in a function's body are
not followed here. They are asked about in turn, once the body has been parsed.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from greenpool.catalog.quoting import USER, array, as_hex, qualified
from greenpool.catalog.versions import Version, member_of_extensions, version_of
from greenpool.sql.bodies import STANDARD_SQL, Parameters
from greenpool.sql.facts import Name, Use

MAX_ROWS = 100_000
SET_CONFIG, CURRENT_SETTING = 2078, (2077, 3294)

# Built-in functions have no rows in pg_depend, so the stored trees are searched instead. The longest match counts.
_CONSTANT = "[^[}]*[[][-0-9 ]+"
_IN_TREES = (
    ":(?:relid|funcid|aggfnoid|winfnoid|opno) [0-9]+|:(?:resulttype|consttype|row_typeid) [0-9]{5,}"
    f"|:funcid (?:2077|2078|3294) [^{{}}]*:args [(][{{]CONST :consttype 25 {_CONSTANT}"
    f"|:consttype (?:25|2205) {_CONSTANT}|SQLVALUEFUNCTION :op [0-9]+|TABLESAMPLECLAUSE|ROWMARKCLAUSE"
)

# The standard's form of a body (BEGIN ATOMIC or RETURN) is stored as a tree, with no source.
_SOURCE = """(CASE WHEN p.prosrc = '' AND p.prokind <> 'a'
  THEN @substring(@pg_get_functiondef(p.oid), '[[:cntrl:]]((?:BEGIN ATOMIC|RETURN ).*)') ELSE p.prosrc END)"""
_PARAMETERS = """@array_to_string(ARRAY(
  SELECT @concat_ws(':', {}, (SELECT typname FROM @pg_type WHERE oid = a.type AND oid <= {}))
  FROM ROWS FROM (@unnest(p.proargnames), @unnest(COALESCE(p.proallargtypes, p.proargtypes::@oid[]))) a(name, type)
  WHERE a.name <> ''), ',')""".format(as_hex("a.name"), USER)
_STATELESS = member_of_extensions("p.oid", "$7")
_EXTENSION = """(SELECT extname::@text FROM @pg_extension WHERE oid = (SELECT refobjid FROM @pg_depend
  WHERE classid = '@pg_proc'::@regclass::@oid AND objid = p.oid AND deptype = 'e' LIMIT 1))"""
_OF_TYPE = "d.refclassid = '@pg_type'::@regclass::@oid AND d.refobjid = ANY (ARRAY[g.oid, typarray])"

# $1 to $5 describe the names: the kind of use, the schema or '', the name, the encoding that those two are in, and
# whether to look in every schema. OFFSET 0 keeps a subquery as one index probe for each outer row.
#
# The planner overrates a recursive query enough to compile it (JIT), which takes seconds, and a statement cannot turn
# that off for itself. So the first branch promises 10^15 rows and gives none: under the LIMIT, the second looks free.
QUERY = qualified(f"""/* greenpool catalog */
SELECT NULL::@text, @generate_series(1::@int8, 1000000000000000)::@oid, NULL::@text, NULL::@text, NULL::@oid,
  NULL::@text, NULL::@text, NULL::@text, NULL::@text, NULL::@text, NULL::@text, NULL::@text, NULL::@text, NULL::@int8
WHERE (SELECT false)
UNION ALL (WITH RECURSIVE path AS MATERIALIZED (
  SELECT n.oid, s.place
  FROM @unnest(@current_schemas(true)) WITH ORDINALITY s(name, place),
    LATERAL (SELECT oid FROM @pg_namespace WHERE nspname = s.name AND nspname !~ '^pg_temp_' OFFSET 0) n
), asked AS MATERIALIZED (
  SELECT a.kind, d.name::@name, a.place::@oid, a.anywhere AND (a.schema = '') AS anywhere,
    CASE WHEN a.schema = '' THEN ARRAY(SELECT oid FROM path ORDER BY place)
      ELSE ARRAY(SELECT oid FROM @pg_namespace WHERE nspname = d.schema::@name) END AS schemas,
    CASE WHEN a.kind ~ '[riudtm]' THEN 'R' WHEN a.kind ~ '[fce]' THEN 'F' WHEN a.kind = 'y' THEN 'Y'
      WHEN a.kind = 'o' THEN 'O' WHEN a.kind = 'K' THEN 'K' END AS versioned
  FROM ROWS FROM (@unnest((SELECT $1::@text[])), @unnest((SELECT $2::@text[])), @unnest((SELECT $3::@text[])),
      @unnest((SELECT $4::@bool[])), @unnest((SELECT $5::@bool[])))
    WITH ORDINALITY a(kind, schema, name, in_body, anywhere, place),
    LATERAL (SELECT CASE WHEN in_body THEN @getdatabaseencoding() ELSE @pg_client_encoding() END) e(encoding),
    LATERAL (SELECT @convert_from(@decode(a.schema, 'hex'), encoding), @convert_from(@decode(a.name, 'hex'), encoding))
      d(schema, name)
), graph(kind, oid, mark, from_kind, from_oid) AS (
  SELECT e.kind COLLATE @"C", e.oid, '' COLLATE @"C", twice.kind COLLATE @"C", twice.oid
  FROM asked a, LATERAL (
    (SELECT a.kind, c.oid FROM @pg_class c
     WHERE a.kind ~ '[riudtm]' AND c.relname = a.name AND c.relpersistence <> 't'
       AND (a.anywhere OR c.relnamespace = ANY (a.schemas))
     ORDER BY @array_position(a.schemas, c.relnamespace) LIMIT CASE WHEN NOT a.anywhere THEN 1 END)
    UNION ALL
    -- Many columns bear the name of a built-in function, which matters only if it has an effect.
    SELECT 'f', p.oid FROM @pg_proc p
    WHERE a.kind ~ '[fce]' AND p.proname = a.name AND (a.anywhere OR p.pronamespace = ANY (a.schemas))
      AND (a.kind = 'f' OR (pronargs > 0 AND (pronargs - pronargdefaults) <= 1 AND prokind <> 'p'
        AND proargtypes[0] <> '@internal'::@regtype::@oid
        AND (a.kind = 'e' OR (SELECT typtype::@text FROM @pg_type WHERE oid = proargtypes[0]) ~ '[cdp]')
        AND (provolatile = 'v' OR (p.oid >= {USER} AND NOT {_STATELESS}))))
    UNION ALL
    SELECT 'y', t.oid FROM @pg_type t
    WHERE a.kind ~ '[fcey]' AND t.typname = a.name AND (a.kind = 'y' OR t.typrelid = 0::@oid)
      AND (a.kind <> 'c' OR t.typbasetype >= {USER})
      AND (a.anywhere OR t.typnamespace = ANY (a.schemas))
    UNION ALL
    SELECT 'y', a.name::@text::@oid WHERE a.kind = 'Y'
    UNION ALL
    SELECT 'o', @unnest(ARRAY(SELECT oprcode::@oid FROM @pg_operator
      WHERE oid = ANY (ARRAY[o.oid, o.oprcom, o.oprnegate])))
    FROM @pg_operator o
    WHERE a.kind = 'o' AND o.oprname = a.name AND o.oid >= {USER} AND (a.anywhere OR o.oprnamespace = ANY (a.schemas))
    UNION ALL
    SELECT a.kind, {USER} WHERE a.kind ~ '[RFEK]'
    OFFSET 0
  ) e(kind, oid), LATERAL (VALUES ('n', a.place), (NULL, NULL)) twice(kind, oid)
  UNION
  -- Each find is kept twice: as an edge, and as a bare node, which UNION lets through once to be expanded.
  SELECT e.kind, e.oid, e.mark, twice.kind, twice.oid
  FROM (SELECT kind, oid FROM graph WHERE from_kind IS NULL AND oid >= {USER} OFFSET 0) g, LATERAL (
    WITH rel AS MATERIALIZED (
      SELECT relkind, reltype, relrowsecurity, relispartition, g.kind ~ '[iudt]' AS written
      FROM @pg_class WHERE g.kind ~ '[riudtm]' AND oid = g.oid
    ), fired AS MATERIALIZED (
      -- An update may move a row to another partition, which is a delete and an insert.
      SELECT t.tgfoid, t.tgqual, t.tgconstraint,
        rel.relispartition OR rel.relkind = 'p' OR (t.tgtype::@int4 & CASE WHEN g.kind = 'i' THEN 4
          WHEN g.kind = 'd' THEN 8 WHEN g.kind = 'u' THEN 16 ELSE 32 END) <> 0 AS fires
      FROM rel, @pg_trigger t WHERE rel.written AND t.tgrelid = g.oid
    ), proc AS MATERIALIZED (
      SELECT prokind, proargdefaults, prosrc, prolang,
        COALESCE(proallargtypes, proargtypes::@oid[]) || prorettype AS types
      FROM @pg_proc p WHERE g.kind ~ '[fo]' AND p.oid = g.oid AND (g.kind = 'f' OR probin IS NULL)
    ), typ AS MATERIALIZED (
      SELECT typbasetype, typelem, typarray, typrelid, typtype FROM @pg_type WHERE g.kind = 'y' AND oid = g.oid
    ), trees(tree, relations) AS (
      SELECT t.tree::@text, CASE WHEN w.ev_type <> '1' THEN 'iud' WHEN g.kind = 'm' THEN 'r' ELSE g.kind END
      FROM rel, @pg_rewrite w, LATERAL (VALUES (w.ev_action), (w.ev_qual)) t(tree)
      WHERE w.ev_class = g.oid AND (rel.relkind = 'm') = (g.kind = 'm') AND (rel.written OR w.ev_type = '1')
      UNION ALL
      SELECT t.tree::@text, 'r' FROM rel, @pg_policy p, LATERAL (VALUES (p.polqual), (p.polwithcheck)) t(tree)
      WHERE g.kind = 'r' AND rel.relrowsecurity AND p.polrelid = g.oid
      UNION ALL
      SELECT adbin::@text, 'r' FROM @pg_attrdef WHERE g.kind ~ '[ium]' AND adrelid = g.oid AND (g.kind = 'i'
        OR (SELECT attgenerated FROM @pg_attribute WHERE attrelid = adrelid AND attnum = adnum) <> '')
      UNION ALL
      SELECT (SELECT typdefaultbin::@text FROM @pg_type WHERE oid = atttypid), 'r' FROM @pg_attribute
      WHERE g.kind = 'i' AND attrelid = g.oid AND atttypid >= {USER}
      UNION ALL
      SELECT conbin::@text, 'r' FROM @pg_constraint WHERE g.kind ~ '[ium]' AND conrelid = g.oid AND contype = 'c'
      UNION ALL
      SELECT conbin::@text, 'r' FROM @pg_constraint WHERE g.kind = 'y' AND contypid = g.oid
      UNION ALL
      SELECT t.tree::@text, 'r' FROM @pg_index, LATERAL (VALUES (indexprs), (indpred)) t(tree)
      WHERE g.kind ~ '[ium]' AND indrelid = g.oid
      UNION ALL
      SELECT partexprs::@text, 'r' FROM @pg_partitioned_table WHERE g.kind ~ '[aium]' AND partrelid = g.oid
      UNION ALL
      SELECT tgqual::@text, 'r' FROM fired WHERE fires
      UNION ALL
      SELECT proargdefaults::@text, 'r' FROM proc
      UNION ALL
      SELECT tree, NULL FROM (
        SELECT @unnest(ARRAY[ev_action::@text, ev_qual::@text]) FROM @pg_rewrite WHERE oid >= {USER}
        UNION ALL SELECT @unnest(ARRAY[polqual::@text, polwithcheck::@text]) FROM @pg_policy
        UNION ALL SELECT @unnest(ARRAY[indexprs::@text, indpred::@text]) FROM @pg_index
          WHERE indexprs IS NOT NULL OR indpred IS NOT NULL
        UNION ALL SELECT adbin::@text FROM @pg_attrdef
        UNION ALL SELECT conbin::@text FROM @pg_constraint WHERE contype = 'c'
        UNION ALL SELECT tgqual::@text FROM @pg_trigger WHERE tgqual IS NOT NULL
        UNION ALL SELECT typdefaultbin::@text FROM @pg_type WHERE typtype = 'd'
        UNION ALL SELECT partexprs::@text FROM @pg_partitioned_table) t(tree)
      WHERE g.kind = 'R'
    ), found AS MATERIALIZED (
      SELECT DISTINCT m[1] AS mark, t.relations,
        CASE WHEN m[1] ~ '^:[a-z_]+ [0-9]+$' AND m[1] !~ '^:funcid (2077|2078|3294)$'
          THEN @split_part(m[1], ' ', 2)::@oid END AS oid
      FROM trees t, LATERAL (SELECT @regexp_matches(t.tree, $6::@text, 'g') AS m) matches
    ), edges(kinds, oid, mark) AS (
      SELECT CASE WHEN g.kind = 'u' AND (relispartition OR relkind = 'p') THEN 'rd' ELSE 'r' END, g.oid, ''
      FROM rel WHERE written
      UNION ALL
      SELECT 'y', reltype, '' FROM rel WHERE g.kind ~ '[rm]'
      UNION ALL
      -- A partition that adds nothing to its parent is left out, so that thousands of them cost little.
      SELECT g.kind, i.inhrelid, '' FROM rel, @pg_inherits i, LATERAL (
        SELECT FROM @pg_class c WHERE c.oid = i.inhrelid AND (
          NOT c.relispartition OR c.relkind <> 'r' OR c.relpersistence <> 'p' OR (g.kind <> 'r' AND (
            (c.relhastriggers AND EXISTS (
              SELECT FROM @pg_trigger WHERE tgrelid = c.oid AND tgparentid = 0::@oid OFFSET 0))
            OR (c.relchecks > 0 AND EXISTS (
              SELECT FROM @pg_constraint WHERE conrelid = c.oid AND contype = 'c' AND conislocal OFFSET 0))
            OR (c.relhasindex AND EXISTS (
              SELECT FROM @pg_index WHERE indrelid = c.oid AND (indexprs IS NOT NULL OR indpred IS NOT NULL)
                AND NOT (SELECT relispartition FROM @pg_class WHERE oid = indexrelid) OFFSET 0))
            OR (SELECT EXISTS (SELECT FROM @pg_attribute WHERE attrelid = g.oid AND attgenerated <> '')))))
        OFFSET 0) notable
      WHERE i.inhparent = g.oid
      UNION ALL
      SELECT 'a', inhparent, '' FROM @pg_inherits WHERE g.kind ~ '[aiudt]' AND inhrelid = g.oid
      UNION ALL
      SELECT 'f', tgfoid, '' FROM fired WHERE fires AND tgfoid >= {USER}
      UNION ALL
      -- No index leads from a table to the keys that refer to it, but its triggers do.
      SELECT CASE WHEN g.kind = 't' THEN 't' WHEN k.action = 'c' THEN g.kind WHEN k.action = 'n' THEN 'u'
        WHEN k.action = 'd' THEN 'ui' END, k.conrelid, ''
      FROM fired, LATERAL (
        SELECT conrelid, CASE WHEN g.kind = 'u' THEN confupdtype WHEN g.kind = 'd' THEN confdeltype END AS action
        FROM @pg_constraint WHERE oid = fired.tgconstraint AND confrelid = g.oid OFFSET 0) k
      UNION ALL
      SELECT 'x', 0::@oid, 'IDENTITY ' || COALESCE((SELECT objid FROM @pg_depend
        WHERE refclassid = '@pg_class'::@regclass::@oid AND refobjid = g.oid AND refobjsubid = attnum::@int4
          AND classid = refclassid AND deptype = 'i' LIMIT 1), 0::@oid)::@text
      FROM @pg_attribute WHERE g.kind = 'i' AND attrelid = g.oid AND attidentity <> ''
      UNION ALL
      SELECT 'h', (SELECT fdwhandler FROM @pg_foreign_data_wrapper WHERE oid =
        (SELECT srvfdw FROM @pg_foreign_server WHERE oid = ftserver)), ''
      FROM @pg_foreign_table WHERE g.kind = 'r' AND ftrelid = g.oid
      UNION ALL
      SELECT CASE WHEN oid IS NULL THEN 'x' WHEN mark ~ '^:relid' THEN relations WHEN mark ~ '^:opno' THEN 'o'
          WHEN mark !~ 'type' THEN 'f' WHEN relations IS NOT NULL THEN 'y' END,
        CASE WHEN mark ~ '^:opno'
          THEN (SELECT oprcode::@oid FROM @pg_operator o WHERE o.oid = found.oid AND o.oid >= {USER})
          ELSE COALESCE(oid, 0::@oid) END,
        CASE WHEN oid IS NULL THEN @left(mark, 1000) ELSE '' END
      FROM found
      UNION ALL
      SELECT 'o', @unnest(ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn])::@oid,
        ''
      FROM proc, @pg_aggregate WHERE proc.prokind = 'a' AND aggfnoid::@oid = g.oid
      UNION ALL
      -- A function in the language "internal" is another name for a built-in one.
      SELECT 'f', p.oid, '' FROM proc, LATERAL (SELECT oid FROM @pg_proc
        WHERE proc.prolang = 12::@oid AND proc.prokind <> 'a' AND prosrc = proc.prosrc AND oid <= {USER} LIMIT 1) p
      UNION ALL
      SELECT 'y', oid, '' FROM (
        SELECT @unnest(types) FROM proc
        UNION ALL SELECT @unnest(ARRAY[typbasetype, typelem]) FROM typ
        UNION ALL SELECT atttypid FROM typ, @pg_attribute WHERE attrelid = typrelid AND attnum > 0
        UNION ALL SELECT rngsubtype FROM typ, @pg_range WHERE typtype = 'r' AND rngtypid = g.oid
        UNION ALL SELECT refobjid FROM typ, @pg_depend
          WHERE typtype = 'm' AND classid = '@pg_type'::@regclass::@oid AND objid = g.oid AND refclassid = classid
      ) t(oid) WHERE oid >= {USER}
      UNION ALL
      SELECT 'o', p.oid, '' FROM (
        SELECT (SELECT castfunc FROM @pg_cast WHERE oid = d.objid) FROM typ, @pg_depend d
        WHERE {_OF_TYPE} AND d.classid = '@pg_cast'::@regclass::@oid
        UNION ALL SELECT rngsubdiff::@oid FROM typ, @pg_range WHERE typtype = 'r' AND rngtypid = g.oid
        UNION ALL SELECT castfunc FROM @pg_cast
          WHERE g.kind ~ '[KR]' AND oid >= {USER} AND (g.kind = 'R' OR (castsource <= {USER} AND casttarget <= {USER}))
        UNION ALL SELECT p.oid FROM (
            SELECT amproc::@oid FROM @pg_amproc WHERE oid >= {USER}
            UNION SELECT (SELECT oprcode::@oid FROM @pg_operator WHERE oid = amopopr) FROM @pg_amop WHERE oid >= {USER}
          ) s(oid), LATERAL (SELECT oid FROM @pg_proc WHERE oid = s.oid AND prolang > 13::@oid OFFSET 0) p
          WHERE g.kind = 'K'
      ) p(oid) WHERE NOT {_STATELESS}
      UNION ALL
      SELECT 'f', p.oid, '' FROM (
        SELECT evtfoid FROM @pg_event_trigger WHERE g.kind = 'E' AND evtevent <> 'login' AND evtenabled <> 'D'
        UNION ALL SELECT DISTINCT tgfoid FROM @pg_trigger WHERE g.kind = 'R' AND tgfoid >= {USER}
        UNION ALL SELECT oid FROM @pg_proc WHERE g.kind ~ '[RF]' AND oid >= {USER} AND (g.kind = 'F'
          OR (pronargs = 1::@int2 AND (SELECT typtype FROM @pg_type WHERE oid = proargtypes[0]) = 'c'))
      ) p(oid) WHERE NOT {_STATELESS}
      UNION ALL
      SELECT 'h', fdwhandler, '' FROM @pg_foreign_data_wrapper WHERE g.kind = 'R'
      UNION ALL
      SELECT 'R', g.oid, '' WHERE g.kind = 'F'
    )
    SELECT @unnest(@string_to_array(kinds, NULL)) AS kind, oid, mark FROM edges
    WHERE kinds = 'x' OR oid <> 0::@oid OFFSET 0
  ) e, LATERAL (VALUES (g.kind, g.oid), (NULL, NULL)) twice(kind, oid)
)
SELECT 'n', a.place, '', NULL, NULL, '', {as_hex("a.name")}, a.versioned, NULL, NULL, NULL, NULL, NULL,
  {version_of("a.versioned", "0::@oid", "a.name")}
FROM asked a WHERE a.versioned IS NOT NULL
UNION ALL
SELECT g.kind, g.oid, g.mark, g.from_kind, g.from_oid, about.*,
  CASE WHEN g.from_kind IS NULL AND g.oid >= {USER} THEN {version_of("v.kind", "g.oid", "''::@name")} END
FROM graph g LEFT JOIN LATERAL (
  SELECT (SELECT {as_hex("nspname")} FROM @pg_namespace WHERE oid = relnamespace), {as_hex("relname")},
    relkind::@text, relpersistence::@text, relrowsecurity::@text, relhasrules::@text,
    CASE WHEN relispartition THEN @pg_partition_root(oid::@regclass)::@oid ELSE oid END::@text, NULL
  FROM @pg_class WHERE g.from_kind IS NULL AND g.kind ~ '[ariudtm]' AND oid = g.oid
  UNION ALL
  SELECT (SELECT {as_hex("nspname")} FROM @pg_namespace WHERE oid = pronamespace), {as_hex("proname")},
    provolatile::@text,
    CASE WHEN p.prosrc = '' THEN '{STANDARD_SQL}'
      ELSE (SELECT lanname::@text FROM @pg_language WHERE oid = prolang) END,
    CASE WHEN p.oid >= {USER} AND {_STATELESS} THEN {_EXTENSION} END,
    (prosecdef OR COALESCE(proconfig::@text ~ '(search_path|role|authorization)=', false))::@text,
    CASE WHEN p.oid >= {USER} AND probin IS NULL THEN {as_hex(_SOURCE)} END,
    CASE WHEN p.oid >= {USER} AND probin IS NULL THEN {_PARAMETERS} END
  FROM @pg_proc p WHERE g.from_kind IS NULL AND g.kind ~ '[foh]' AND oid = g.oid
  OFFSET 0
) about ON true,
  LATERAL (SELECT CASE WHEN g.kind ~ '[foh]' THEN 'f' WHEN g.kind = 'y' THEN 'y' ELSE 'r' END) v(kind)
) LIMIT {MAX_ROWS}
""")

RELATIONS, FUNCTIONS = "ariudtm", "foh"


class Root(NamedTuple):
    """A name to ask about."""

    use: Use
    anywhere: bool  # the search path is not known, so it stands for all that bear it
    in_body: bool = False  # it is in the server's encoding, and not the client's


class Node(NamedTuple):
    kind: str
    oid: int


class Relation(NamedTuple):
    name: Name
    kind: str  # pg_class.relkind
    persistence: str
    row_security: bool
    has_rules: bool
    root: int  # the oid of the partitioned table at the top; or its own


class Function(NamedTuple):
    name: Name
    volatility: str
    language: str
    stateless: str  # the name of its extension, if that is known to be
    rescopes: bool  # it runs under another role or search path than its caller
    source: bytes
    parameters: Parameters


@dataclass
class Graph:
    roots: dict[Root, Node] = field(default_factory=dict)
    edges: dict[Node, dict[Node, None]] = field(default_factory=lambda: defaultdict(dict))
    marks: dict[Node, set[bytes]] = field(default_factory=lambda: defaultdict(set))
    versions: dict[Node, Version] = field(default_factory=dict)
    relations: dict[int, Relation] = field(default_factory=dict)
    functions: dict[int, Function] = field(default_factory=dict)
    rows: int = 0

    @property
    def complete(self) -> bool:
        return self.rows < MAX_ROWS

    def add(self, roots: Sequence[Root], rows: Sequence[Sequence[bytes | None]]) -> None:
        """Take in the answer to QUERY for these roots. Where two answers differ, the older version stays."""
        base = len(self.roots)
        self.roots.update({root: Node("n", base + place) for place, root in enumerate(roots, start=1)})
        self.rows += len(rows)

        def node_of(kind: str, oid: str) -> Node:
            return Node(kind, int(oid) + (base if kind == "n" else 0))

        for row in rows:
            kind, oid, mark, from_kind, from_oid, *about, digest = ((value or b"").decode() for value in row)
            node = node_of(kind, oid)
            if from_kind and kind == "x":
                self.marks[node_of(from_kind, from_oid)].add(mark.encode())
            elif from_kind:
                self.edges[node_of(from_kind, from_oid)][node] = None
            elif kind == "n":
                self.versions[node] = Version(about[2], 0, about[1], int(digest))
            elif kind in RELATIONS + FUNCTIONS + "y":
                self._describe(node, about, digest)

    def _describe(self, node: Node, about: list[str], digest: str) -> None:
        if digest:
            versioned = "f" if node.kind in FUNCTIONS else "y" if node.kind == "y" else "r"
            self.versions.setdefault(node, Version(versioned, node.oid, "", int(digest)))
        schema, name, first, second, third, fourth, fifth, sixth = about
        full, flags = Name(_text(schema), _text(name)), (third == "true", fourth == "true")
        if name and node.kind in RELATIONS:
            self.relations[node.oid] = Relation(full, first, second, *flags, int(fifth or node.oid))
        elif name:
            pairs = (item.partition(":") for item in sixth.split(",") if item)
            parameters = tuple((bytes.fromhex(digits).decode("latin-1"), kind) for digits, _, kind in pairs)
            self.functions[node.oid] = Function(full, first, second, third, flags[1], bytes.fromhex(fifth), parameters)


def parameters(roots: Sequence[Root], stateless: bytes) -> list[bytes | None]:
    return [
        array(root.use.kind for root in roots),
        array(_digits(root.use.name.schema or "") for root in roots),
        array(_digits(root.use.name.name) for root in roots),
        array(str(root.in_body) for root in roots),
        array(str(root.anywhere) for root in roots),
        _IN_TREES.encode(),
        stateless,
    ]


def _digits(text: str) -> str:
    return text.encode("utf-8", "surrogateescape").hex()


def _text(digits: str) -> str:
    return bytes.fromhex(digits).decode("utf-8", "surrogateescape")
