"""The questions that are put to a new server connection, and the one that is repeated at every login.

They run under a search_path that the database's owner may have chosen, so every name is qualified. Text travels in
hexadecimal, so that it means the same under every client_encoding.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from greenpool.pool.baseline import baseline_of, read_listing
from greenpool.pool.internal_query import InternalQuery, Rows, ask_kept, reading, simple
from greenpool.pool.limits import capacity
from greenpool.pool.replay import add_gets
from greenpool.pool.server import Server
from greenpool.pool.session_settings import IDENTITY
from greenpool.sql.builtins import TRANSACTION_SETTINGS, setting_name
from greenpool.wire.codec import decode, encode

# The settings that can change the result of a statement that may be cached. The first two are looked at by position.
DEFAULTS_THAT_MATTER = (
    *("default_transaction_isolation", "search_path", "role", "row_security", "client_encoding", "TimeZone"),
    *("DateStyle", "IntervalStyle", "timezone_abbreviations", "extra_float_digits", "bytea_output", "lc_monetary"),
    *("lc_numeric", "lc_time", "default_text_search_config", "xmlbinary", "xmloption", "array_nulls"),
    *("transform_null_equals", "standard_conforming_strings", "backslash_quote", "quote_all_identifiers"),
    "gin_fuzzy_search_limit",
)
_SET_IN_SESSION = """
SELECT pg_catalog.convert_to(name, 'SQL_ASCII') FROM pg_catalog.pg_settings
WHERE source OPERATOR(pg_catalog.=) 'session'
"""
_NAME_BYTES = 63
# The oids of pg_current_xact_id_if_assigned, pg_current_wal_insert_lsn, pg_walfile_name and pg_last_wal_replay_lsn.
TRANSACTION_ID, WAL_POSITION, WAL_FILE_NAME, LAST_REPLAYED = _MARKING = 5060, 2852, 2851, 3821


def _qualified(sql: str) -> str:
    for operator in ("=", "<>", "<"):
        sql = sql.replace(f" {operator} ", f" OPERATOR(@{operator}) ")
    return sql.replace("@", "pg_catalog.")


def _hex(text: str) -> str:
    return f"@encode(@convert_to({text}, 'SQL_ASCII'), 'hex')"


def _text(value: str) -> str:
    return f"@convert_from(@decode('{encode(value).hex()}', 'hex'), 'SQL_ASCII')"


_LOGIN_TRIGGERS = "FROM @pg_event_trigger WHERE evtevent = 'login' AND evtenabled <> 'D'"
_SETTINGS_ROWS = """FROM @pg_db_role_setting s
    WHERE s.setdatabase = ANY (ARRAY[0::@oid, d.oid]) AND s.setrole = ANY (ARRAY[0::@oid, r.oid])"""
# All that a user can read of what decides whether, and with which defaults, that user may log in to this database.
_LOGIN_FINGERPRINT = f"""
SELECT @sha256(@record_send(ROW(
    @pg_conf_load_time(), r.oid, r.rolcanlogin, r.rolsuper, r.rolvaliduntil < @now(), r.rolconnlimit,
    d.oid, d.datallowconn, d.datconnlimit, @has_database_privilege(r.oid, d.oid, 'CONNECT'),
    EXISTS (SELECT {_LOGIN_TRIGGERS}),
    ARRAY(SELECT @sha256(@convert_to(ROW(s.setrole, s.setdatabase, s.setconfig)::@text, 'SQL_ASCII'))
          {_SETTINGS_ROWS} ORDER BY 1),
    ARRAY(WITH RECURSIVE held(id, terms) AS (
              SELECT m.roleid, m::@text FROM @pg_auth_members m WHERE m.member = r.oid
              UNION SELECT m.roleid, m::@text FROM @pg_auth_members m JOIN held ON m.member = held.id)
          SELECT @sha256(@convert_to(ROW(terms, @pg_get_userbyid(id))::@text, 'SQL_ASCII')) FROM held ORDER BY 1))))
FROM @pg_roles r, @pg_database d WHERE r.rolname = {{user}}::@name AND d.datname = {{database}}::@name
"""
_OURSELVES = "FROM @pg_roles r, @pg_database d WHERE r.rolname = SESSION_USER AND d.datname = @current_database()"
_QUESTIONS = (
    f"SELECT @quote_ident(SESSION_USER)::@regrole::@oid, {_hex('SESSION_USER')}",
    "SELECT oid, datconnlimit FROM @pg_database WHERE datname = @current_database()",
    "SELECT rolconnlimit FROM @pg_roles WHERE rolname = SESSION_USER",
    f"SELECT {_hex('name')} FROM (SELECT @split_part(@unnest(ARRAY(SELECT @unnest(s.setconfig) {_SETTINGS_ROWS})),"
    f" '=', 1) {_OURSELVES}) AS named(name)",
    f"""SELECT @string_agg(@concat({_hex("name")}, ':', context, ':', {_hex("reset_val")}), ' '),
               @string_agg({_hex("name")}, ' ')
                   FILTER (WHERE source = ANY ('{{global,database,user,"database user"}}'::@text[]))
        FROM @pg_settings""",
    "SELECT @current_setting('max_connections'), @current_setting('superuser_reserved_connections'),"
    " @current_setting('reserved_connections', true)",
    "SELECT @has_schema_privilege('public', 'pg_catalog', 'USAGE')"
    + "".join(f" AND @has_function_privilege('public', {oid}::@oid, 'EXECUTE')" for oid in _MARKING),
)
# A role's defaults may be an isolation level that a standby refuses, and a timeout too short for these questions.
_PREAMBLE = ("SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "SET LOCAL statement_timeout TO 0")


def _ask(server: Server, questions: Sequence[str]) -> list[Rows]:
    """A question that this user may not ask gets no rows."""
    result = simple(server, _qualified("; ".join((*_PREAMBLE, *questions))))
    if result.error is None:
        return result.results[len(_PREAMBLE) :]
    return [_ask(server, [question])[0] for question in questions] if len(questions) > 1 else [[]]


def _unhex(value: bytes | None) -> bytes:
    return bytes.fromhex((value or b"").decode())


def has_login_triggers(server: Server) -> bool:
    """If that cannot be read, it may have, from PostgreSQL 17 on."""
    version = server.reported.get(b"server_version", b"")
    if version[:2].isdigit() and int(version[:2]) < 17:
        return False
    return _ask(server, [f"SELECT EXISTS (SELECT {_LOGIN_TRIGGERS})"]) != [[[b"f"]]]


def inspect(server: Server, node: int, for_cache: bool) -> None:
    """Fill in the connection's `login`. `node` is the baseline's."""
    login, key = server.login, server.pool.key
    asked = "SHOW default_transaction_isolation; SHOW role; SHOW client_min_messages"
    isolation, role, messages = simple(server, asked).results
    server.quiet = messages[0][0] == b"error"
    login.isolation, login.role = decode(isolation[0][0] or b""), role[0][0] or b"none"
    login.fingerprint = read_login_fingerprint(server)
    roles, databases, role_limits, named, settings, limits, marking = _ask(server, _QUESTIONS)
    login.tells_commits = marking == [[b"t"]]
    # If the role was renamed just now, that was another's login fingerprint.
    if roles and _unhex(roles[0][1]) != encode(key.target.user)[:_NAME_BYTES]:
        login.fingerprint = b""
    database, login.database_limit = (int(value or 0) for value in databases[0]) if databases else (0, -1)
    login.role_limit = int(role_limits[0][0] or 0) if role_limits else -1
    if limits:
        most, *reserved = (int(value or 0) for value in limits[0])
        login.capacity = capacity(most, sum(reserved))
    listing, sourced = (value or b"" for value in settings[0]) if settings else (b"", b"")
    names = {decode(_unhex(name)).lower() for name in (*sourced.split(), *(row[0] for row in named))}
    defaults = _values(server, names, listing) if names else {}
    oid = int(roles[0][0] or 0) if roles else 0
    login.baseline = baseline_of(oid, database, node, tuple(sorted(defaults.items())), listing)
    if for_cache:
        shown = simple(server, "; ".join(f"SHOW {name}" for name in DEFAULTS_THAT_MATTER))
        login.defaults = () if shown.error else tuple(rows[0][0] or b"" for rows in shown.results)


def _values(server: Server, names: set[str], listing: bytes) -> dict[str, bytes]:
    """What this connection really got. The catalog may have changed since it logged in."""
    listed = read_listing(listing)
    values = {name: listed[name][1] for name in names & listed.keys()}
    return values | current_settings(server, sorted(names - listed.keys()))


def current_settings(server: Server, names: Sequence[str]) -> dict[str, bytes]:
    """Without those that do not exist, or that this user may not see."""
    questions = [f"SELECT {_hex(f'@current_setting({_text(name)}, true)')}" for name in names]
    answers = zip(names, _ask(server, questions) if names else [], strict=True)
    return {name: _unhex(rows[0][0]) for name, rows in answers if rows and rows[0][0] is not None}


def settings_made(server: Server, user: str, also: Iterable[str]) -> dict[str, bytes]:
    """Those that have been set since the login, and those that `also` names."""
    rows = InternalQuery(server).execute(_SET_IN_SESSION, binary=True).sync().rows()
    names = sorted({*also, *(setting_name(decode(name or b"")) for (name,) in rows), *IDENTITY} - TRANSACTION_SETTINGS)
    # Not by current_settings if that can be helped: it would read its own statement_timeout.
    answer = add_gets(InternalQuery(server), names).sync()
    if answer.error:
        values = current_settings(server, names)
    else:
        values = {name: value for name, (value,) in zip(names, answer.rows(), strict=True) if value is not None}
    if values.get("session_authorization") == encode(user):
        del values["session_authorization"]
    if values.get("role") == server.login.role and "session_authorization" not in values:
        del values["role"]
    return values


def read_login_fingerprint(server: Server) -> bytes:
    """Empty if it cannot be read, as on a standby whose default isolation is serializable."""
    result = ask_kept(server, _fingerprint_query(server.pool.key.target.user, server.pool.key.target.dbname))
    with reading(server):
        return b"" if result.error or not result.rows() else result.rows()[0][0] or b""


@lru_cache(maxsize=256)
def _fingerprint_query(user: str, database: str) -> str:
    """With the names written in, the server plans it once."""
    return _qualified(_LOGIN_FINGERPRINT.format(user=_text(user), database=_text(database)))
