"""The queries that tell whether the catalog has changed: all of a database's, or the rows behind some facts.

They need no privilege. A row's xmin is new after every change to it, and is the same on a physical standby.
"""

from collections.abc import Collection
from typing import NamedTuple

from greenpool.catalog.quoting import USER, array, qualified
from greenpool.ipc.plain import record


@record("catalog_version")
class Version(NamedTuple):
    """The state of some catalog rows.

    f r y    a function, a relation with all that is attached to it, or a type with its constraints, by `oid`
    F R Y O  all the functions and types, relations, types or operators that bear `name`
    K        the users' casts
    """

    kind: str
    oid: int
    name: str  # in hexadecimal, in the server's encoding
    digest: int


def version_of(kind: str, oid: str, name: str) -> str:
    """An SQL expression for the digest, given SQL expressions for the rest."""
    attached = {
        "pg_trigger": "tgrelid",
        "pg_rewrite": "ev_class",
        "pg_policy": "polrelid",
        "pg_attrdef": "adrelid",
        "pg_constraint": "conrelid",
        "pg_index": "indrelid",
    }
    rows = [
        f"xmin::@text FROM @pg_proc p WHERE {kind} = 'f' AND p.oid = {oid}",
        f"xmin::@text FROM @pg_proc p WHERE {kind} = 'F' AND proname = {name} AND p.oid >= {USER}",
        f"xmin::@text FROM @pg_operator p WHERE {kind} = 'O' AND oprname = {name} AND p.oid >= {USER}",
        f"xmin::@text FROM @pg_cast p WHERE {kind} = 'K' AND p.oid >= {USER} AND castfunc <> 0::@oid",
        f"xmin::@text FROM @pg_constraint WHERE {kind} = 'y' AND contypid = {oid}",
        f"p.oid::@text FROM @pg_type p WHERE {kind} ~ '[FY]' AND typname = {name} AND typrelid = 0::@oid",
        f"p.oid::@text FROM @pg_class p WHERE {kind} ~ '[RY]' AND relname = {name} AND relpersistence <> 't'",
        f"ROW(relnatts, relrowsecurity)::@text FROM @pg_class p WHERE {kind} = 'r' AND p.oid = {oid}",
        *(f"xmin::@text FROM @{table} WHERE {kind} = 'r' AND {key} = {oid}" for table, key in attached.items()),
    ]
    return f"(SELECT COALESCE(@sum(@hashtext(x)), 0) FROM (SELECT {' UNION ALL SELECT '.join(rows)}) v(x))"


# The parameters stand in subqueries, so that the server plans it once.
VERSIONS = qualified(f"""/* greenpool versions */
SELECT COALESCE(@sum({version_of("a.kind", "a.oid", "a.name")}), 0)
FROM (SELECT kind, oid, @convert_from(@decode(name, 'hex'), 'SQL_ASCII')::@name AS name
  FROM ROWS FROM (@unnest((SELECT $1::@text[])), @unnest((SELECT $2::@oid[])), @unnest((SELECT $3::@text[])))
    a(kind, oid, name) OFFSET 0) a
""")


def versions_question(versions: Collection[Version]) -> tuple[list[bytes], bytes]:
    """The parameters for VERSIONS, and its answer if nothing has changed."""
    kinds, oids, names, digests = zip(*versions, strict=True)
    return [array(kinds), array(map(str, oids)), array(names)], b"%d" % sum(digests)


def _lasting(column: str) -> str:
    return f"{column} >= {USER} AND NOT {column} = ANY (SELECT oid FROM temporary)"


_IN_LASTING_SCHEMA = "NOT {} = ANY (SELECT oid FROM @pg_namespace WHERE nspname ~ '^pg_(toast_)?temp_')"
# TRUNCATE and VACUUM FULL change a row of pg_class, but no fact. Temporary objects come and go all the time.
_ROWS = (
    "ROW(oid, relname, relnamespace, relowner, relpersistence, relnatts, relrowsecurity, relforcerowsecurity, relacl,"
    " reloptions) FROM @pg_class WHERE relpersistence <> 't' AND relkind::@text !~ '[iIt]'"
    f" AND (oid >= {USER} OR relacl IS NOT NULL)",
    "ROW(oid, rolname, rolsuper, rolinherit, rolbypassrls) FROM @pg_roles",
    "datdba FROM @pg_database WHERE datname = @current_database()",  # the one member of pg_database_owner
    f"xmin FROM @pg_attribute WHERE attnum > 0 AND ($2::@bool OR atttypid >= {USER}) AND {_lasting('attrelid')}",
    f"xmin FROM @pg_proc WHERE (oid >= {USER} OR proacl IS NOT NULL) AND {_IN_LASTING_SCHEMA.format('pronamespace')}",
    f"xmin FROM @pg_type WHERE oid >= {USER} AND typrelid = 0::@oid AND typelem = 0::@oid"
    f" AND {_IN_LASTING_SCHEMA.format('typnamespace')}",
    f"xmin FROM @pg_namespace WHERE {_IN_LASTING_SCHEMA.format('oid')}",
    f"xmin FROM @pg_constraint WHERE oid >= {USER} AND {_IN_LASTING_SCHEMA.format('connamespace')}",
    f"xmin FROM @pg_index WHERE (indexprs IS NOT NULL OR indpred IS NOT NULL) AND {_lasting('indrelid')}",
    f"xmin FROM @pg_trigger WHERE {_lasting('tgrelid')}",
    f"xmin FROM @pg_rewrite WHERE {_lasting('ev_class')}",
    f"xmin FROM @pg_policy WHERE {_lasting('polrelid')}",
    f"xmin FROM @pg_attrdef WHERE {_lasting('adrelid')}",
    f"xmin FROM @pg_inherits WHERE {_lasting('inhrelid')}",
    *(f"xmin FROM @{table}" for table in ("pg_auth_members", "pg_event_trigger", "pg_enum", "pg_ts_config_map")),
    *(f"xmin FROM @{table} WHERE oid >= {USER}" for table in ("pg_cast", "pg_operator", "pg_amproc", "pg_ts_dict")),
)
_ALL_ROWS = " UNION ALL ".join(f"SELECT x::@text FROM (SELECT {rows}) v(x)" for rows in _ROWS)


def member_of_extensions(function: str, names: str) -> str:
    """An SQL condition: the function of this oid belongs to one of the extensions of these names."""
    return f"""EXISTS (SELECT FROM @pg_depend d WHERE d.classid = '@pg_proc'::@regclass::@oid AND d.objid = {function}
      AND d.deptype = 'e' AND d.refobjid = ANY (ARRAY(SELECT x.oid FROM @pg_extension x
        WHERE x.extname::@text = ANY ((SELECT {names}::@text[])::@text[]))) OFFSET 0)"""


# It gives no row if no transaction has ended since the snapshot $1. $2 adds what only cached results show.
FINGERPRINT = qualified(f"""/* greenpool fingerprint */
WITH temporary AS MATERIALIZED (SELECT oid FROM @pg_class WHERE relpersistence = 't')
SELECT @txid_current_snapshot()::@text, total, rows
FROM (SELECT @sum(@hashtextextended(x, 0)), @count(*) FROM ({_ALL_ROWS}) v(x) OFFSET 0) t(total, rows)
WHERE @txid_current_snapshot()::@text <> (SELECT $1::@text)
""")

# Whether the database has code that can keep state where DISCARD ALL does not reach. $1 names what is known not to.
HAS_FOREIGN_CODE = qualified(f"""/* greenpool foreign code */
SELECT EXISTS (SELECT FROM @pg_language WHERE lanispl AND lanname <> 'plpgsql' AND lanname::@text <> ALL ($1::@text[]))
  OR EXISTS (SELECT FROM @pg_proc p WHERE oid >= {USER} AND probin IS NOT NULL
    AND NOT {member_of_extensions("p.oid", "$1")})
""")
