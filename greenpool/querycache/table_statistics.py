"""The queries that show which tables have been written, and which backends may not have said so yet.

They need no privilege. Run BACKENDS first: what a backend had flushed when it was seen is then in the counters.
"""

from collections.abc import Sequence
from typing import NamedTuple

from greenpool.catalog.quoting import USER, qualified

MAX_TABLES = 20_000
_ENTRY_BYTES = 12  # a table's oid, and a digest of its counters

# Every transaction holds a lock on its virtual id. Between a procedure's transactions only `state` shows that the
# backend is busy, and that is hidden from other roles. Autovacuum has no user.
BACKENDS = qualified(f"""/* greenpool backends */
SELECT a.pid, COALESCE(l.transaction, @now()::@text), l.tables
FROM @pg_stat_get_activity(NULL) a LEFT JOIN (
  SELECT pid, @max(virtualtransaction),
    @string_agg(COALESCE(@pg_partition_root(relation::@regclass)::@oid, relation)::@text, ' ')
      FILTER (WHERE mode = 'RowExclusiveLock' AND relation >= {USER})
  FROM @pg_lock_status() WHERE locktype = 'virtualxid' OR mode = 'RowExclusiveLock' GROUP BY pid
) l(pid, transaction, tables) ON l.pid = a.pid
WHERE a.datid = (SELECT oid FROM @pg_database WHERE datname = @current_database())
  AND a.usesysid IS NOT NULL AND COALESCE(a.backend_type, '') <> 'parallel worker' AND a.pid <> @pg_backend_pid()
  AND (l.pid IS NOT NULL OR (a.state = 'active' AND a.backend_type = 'client backend'))
""")

# TRUNCATE and REFRESH MATERIALIZED VIEW may move no counter, but they change the table's file. A subscription's worker
# has no timer that flushes its counts while messages keep coming, so the digest of its tables changes every 10 s.
COUNTERS = qualified(f"""/* greenpool counters */
SELECT @sum(tables), @encode(@string_agg(@oidsend(root) || @int8send(digest), ''::@bytea ORDER BY root), 'hex')
FROM (
  SELECT root, @count(*), @hashtextextended(@sum(@hashtextextended(counters, 0))::@text,
    CASE WHEN root = ANY (SELECT COALESCE(@pg_partition_root(srrelid::@regclass)::@oid, srrelid)
      FROM @pg_subscription_rel) THEN @float8div(@date_part('epoch', @now()), 10)::@int8 ELSE 0 END)
  FROM (
    SELECT CASE WHEN relispartition THEN COALESCE(@pg_partition_root(oid::@regclass)::@oid, oid) ELSE oid END,
      @concat_ws(' ', oid, relfilenode, @pg_stat_get_tuples_inserted(oid), @pg_stat_get_tuples_updated(oid),
        @pg_stat_get_tuples_deleted(oid))
    FROM @pg_class WHERE oid >= {USER} AND (relkind = 'r' OR relkind = 'm') AND relpersistence <> 't'
    LIMIT {MAX_TABLES + 1}
  ) c(root, counters) GROUP BY root
) r(root, tables, digest)
""")

# Counters can come back to their old values after a reset or a crash, which sets the background writer's time.
SERVER = qualified("""/* greenpool statistics */
SELECT @current_setting('server_version_num'),
  @current_setting('track_counts')::@bool AND NOT EXISTS (
    SELECT FROM @pg_db_role_setting s, @unnest(s.setconfig) setting
    WHERE (s.setdatabase = 0::@oid OR s.setdatabase = d.oid) AND @lower(setting) ~ '^track_counts=(?!on$|true$)'),
  @concat_ws(' ', d.oid, @encode(@timestamptz_send(@pg_postmaster_start_time()), 'hex'),
    @encode(@timestamptz_send(@pg_stat_get_bgwriter_stat_reset_time()), 'hex'),
    @encode(@timestamptz_send(@pg_stat_get_db_stat_reset_time(d.oid)), 'hex')),
  @encode(@timestamptz_send(@pg_conf_load_time()), 'hex'), @encode(@timestamptz_send(@now()), 'hex')
FROM @pg_database d WHERE datname = @current_database()
""")

QUERIES = BACKENDS, COUNTERS, SERVER


class TableStatistics(NamedTuple):
    """The answers to QUERIES."""

    transactions: dict[int, tuple[bytes, tuple[int, ...]]]  # by pid: its virtual id, and the tables that it is writing
    counters: bytes
    epoch: bytes  # counters can be compared only while this stays the same
    reloaded: int  # when the configuration was last read, by the server's clock
    server_time: int
    why_useless: str = ""


def read_statistics(results: Sequence[Sequence[Sequence[bytes | None]]]) -> TableStatistics:
    backends, ((tables, counters),), ((version, counts, epoch, reloaded, now),) = results
    why_useless = ""
    if int(version or b"") < 150000:
        why_useless = "PostgreSQL before version 15 may lose statistics"
    elif counts != b"t":
        why_useless = "track_counts is off for the server, the database or a role"
    elif int(tables or b"0") > MAX_TABLES:
        why_useless = f"it has more than {MAX_TABLES} tables"
    transactions = {
        int(pid or b""): (transaction or b"", tuple({int(oid) for oid in (written or b"").split()}))
        for pid, transaction, written in backends
    }
    packed = bytes.fromhex((counters or b"").decode())
    return TableStatistics(
        transactions, packed, epoch or b"", int(reloaded or b"", 16), int(now or b"", 16), why_useless
    )


def changed_tables(before: bytes, after: bytes) -> set[int]:
    """The oids of the tables whose counters differ. A partition counts as its root."""
    if before == after:
        return set()
    return {int.from_bytes(entry[:4]) for entry in _entries(before) ^ _entries(after)}


def _entries(counters: bytes) -> set[bytes]:
    return {counters[start : start + _ENTRY_BYTES] for start in range(0, len(counters), _ENTRY_BYTES)}
