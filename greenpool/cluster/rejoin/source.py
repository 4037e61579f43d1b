"""The primary, as rejoin sees it. It is reached through libpq's own programs, so ~/.pgpass and certificates work."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from greenpool.cluster.model import conninfo
from greenpool.cluster.rejoin.programs import ProgramFailed, Programs
from greenpool.cluster.rejoin.wal import Timeline, parse_history
from greenpool.errors import UserError

# A primary whose host is lost must not leave a program waiting for hours.
_TIMEOUTS = {"connect_timeout": "10", "keepalives_idle": "10", "keepalives_interval": "5", "tcp_user_timeout": "30000"}
_LOOSE_DEFAULTS = """
SELECT setting FROM pg_db_role_setting, unnest(setconfig) AS setting
WHERE setting ~* '^synchronous_commit=' AND setting !~* '=(on|true|yes|1|remote_write|remote_apply)$'"""
_FACTS = """
SELECT (pg_control_system()).system_identifier::text AS system_id,
    ('x' || left(pg_walfile_name(pg_current_wal_insert_lsn()), 8))::bit(32)::int AS timeline,
    current_setting('server_version_num')::int / 10000 AS version, current_setting('data_directory') AS data_directory,
    (SELECT sum(pg_database_size(oid)) FROM pg_database) AS size,
    (SELECT coalesce(json_object_agg(oid, pg_tablespace_location(oid)), '{}') FROM pg_tablespace
        WHERE pg_tablespace_location(oid) LIKE '/%') AS tablespaces"""


@dataclass(frozen=True, slots=True)
class SourceFacts:
    system_id: str
    timeline: int
    version: int
    data_directory: str
    size: int
    tablespaces: dict[str, str]  # their folders, by oid


@dataclass(frozen=True, slots=True)
class SourceSlot:
    physical: bool
    active: bool
    invalid: bool  # the server has given it up, for the WAL that it held back or for lying idle


class Source:
    def __init__(self, programs: Programs, options: Mapping[str, str]) -> None:
        self._programs, self.options = programs, dict(options)
        self.place = f"{options['host']}:{options.get('port', 5432)}"

    def run(self, name: str, option: str, *arguments: object, **more: str) -> str:
        """Run a program that takes a connection string in `option`. The password stays off its command line."""
        options = {"dbname": "postgres", **_TIMEOUTS, **self.options, **more}
        options["application_name"] = "greenpool rejoin"  # never a synchronous standby's name
        password = options.pop("password", None)
        return self._programs.run(name, f"{option}={conninfo.render(options)}", *arguments, password=password)

    def _psql(self, sql: str, **more: str) -> str:
        try:
            return self.run("psql", "--dbname", "-XqAtw", "-c", sql, **more)
        except ProgramFailed as error:
            raise UserError(f"the primary at {self.place} cannot be used: {error}") from None

    def _rows(self, sql: str) -> list[dict[str, Any]]:
        output = self._psql(f"SELECT 'rows:' || coalesce(jsonb_agg(answer), '[]')::text FROM ({sql}) AS answer")
        rows: list[dict[str, Any]] = json.loads(output[output.index("rows:[") + 5 :])  # after any warnings
        return rows

    def examine(self) -> SourceFacts:
        """Raises UserError unless a whole copy could be taken from it."""
        (role,) = self._rows("SELECT pg_is_in_recovery() AS standby, pg_has_role('pg_monitor', 'usage') AS able, user")
        if role["standby"]:
            raise UserError(f"the server at {self.place} is a standby, not the primary")
        if not role["able"]:
            raise UserError(f'the role "{role["user"]}" is neither a superuser nor in pg_monitor; see --conninfo')
        self._psql("IDENTIFY_SYSTEM", replication="true")
        return SourceFacts(**self._rows(_FACTS)[0])

    def exempts_from_waiting(self) -> bool:
        """Whether some role or database has a synchronous_commit of its own that waits for no standby."""
        return bool(self._rows(_LOOSE_DEFAULTS))

    def show_timeline(self, timeline: int) -> None:
        """Until its first checkpoint, a new primary shows pg_rewind its old timeline."""
        if self._rows("SELECT timeline_id FROM pg_control_checkpoint()")[0]["timeline_id"] < timeline:
            self._psql("CHECKPOINT")

    def history(self, timeline: int) -> list[Timeline]:
        answer = self._psql(f"TIMELINE_HISTORY {timeline}", replication="true") if timeline > 1 else ""
        return parse_history(answer.partition(".history|")[2], timeline)

    def flushed(self) -> int:
        return int(self._rows("SELECT pg_current_wal_flush_lsn() - '0/0' AS position")[0]["position"])

    def has_wal(self, name: str, offset: int, data: bytes) -> bool | None:
        """Whether its WAL segment of that name holds these bytes. None if it is gone, or our role may not read it."""
        theirs = f"pg_read_binary_file('pg_wal/{name}', {offset}, {len(data)}, true)"
        try:
            (row,) = self._rows(f"SELECT encode({theirs}, 'hex') AS data")
        except UserError:
            return None
        return None if row["data"] is None else bool(row["data"] == data.hex())

    def slot(self, name: str) -> SourceSlot | None:
        rows = self._rows(f"""
            SELECT slot_type = 'physical' AS physical, active, wal_status IS NOT DISTINCT FROM 'lost' AS invalid
            FROM pg_replication_slots WHERE slot_name = E{conninfo.literal(name)}""")
        return SourceSlot(**rows[0]) if rows else None

    def create_slot(self, name: str) -> None:
        self._psql(f"SELECT pg_create_physical_replication_slot(E{conninfo.literal(name)}, true)")

    def drop_slot(self, name: str) -> None:
        self._psql(f"SELECT pg_drop_replication_slot(E{conninfo.literal(name)})")

    def mark(self) -> tuple[int, float]:
        """Its WAL position and its time. The commit pushes out the WAL that a rewound server needs to open."""
        sql = "SELECT pg_current_wal_flush_lsn() - '0/0' AS position, extract(epoch FROM now()) AS time, txid_current()"
        (row,) = self._rows(sql)
        return row["position"], row["time"]

    def standby(self, name: str, since: float) -> tuple[int, int] | None:
        """How far the standby of that name has received and replayed, if it has connected since that time."""
        rows = self._rows(f"""
            SELECT flush_lsn - '0/0' AS received, replay_lsn - '0/0' AS replayed FROM pg_stat_replication
            WHERE application_name = E{conninfo.literal(name)}::name AND extract(epoch FROM backend_start) >= {since}
                AND state IN ('catchup', 'streaming')""")
        return (rows[0]["received"] or 0, rows[0]["replayed"] or 0) if rows else None
