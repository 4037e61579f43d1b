"""The extensions whose compiled code is known to keep nothing in a session."""

from collections.abc import Iterable

# Their functions are believed to do what their declared volatility says.
_STATELESS = """
    address_standardizer amcheck autoinc bloom btree_gin btree_gist citext cube dict_int dict_xsyn earthdistance
    file_fdw fuzzystrmatch hstore insert_username intagg intarray isn ltree moddatetime pageinspect pg_buffercache
    pg_freespacemap pg_prewarm pg_stat_statements pg_trgm pg_visibility pg_walinspect pgcrypto pgrowlocks
    pgstattuple plpgsql postgis postgis_raster postgis_sfcgal postgis_topology postgres_fdw seg sslinfo tablefunc
    tcn tsm_system_rows tsm_system_time unaccent uuid-ossp vector
"""
WRITE_NO_TABLE = frozenset(_STATELESS.split()) - {"postgis_topology"}  # from compiled code

# Their functions that do more.
CHANGE_A_SETTING = frozenset({"set_limit"})
KEEP_STATE = frozenset({"isn_weak"})
RUN_SQL = frozenset({"crosstab", "crosstab2", "crosstab3", "crosstab4", "connectby"})
USE_SEQUENCES = frozenset({"autoinc"})


def stateless(vouched_for: Iterable[str]) -> frozenset[str]:
    """The known ones, and those that the configuration names in any letter case."""
    return frozenset({*_STATELESS.split(), *(spelling for name in vouched_for for spelling in (name, name.lower()))})
