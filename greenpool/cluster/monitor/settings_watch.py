"""Notices a reload of a node's configuration, and publishes the primary's settings that can change a result.

Workers give these to their connections to standbys (pool/alignment.py).
"""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field

import gevent

from greenpool.cluster.context import ClusterContext
from greenpool.cluster.model.observation import NodeError, Refused
from greenpool.cluster.nodes.connections import NodeConnection, NodeLinks
from greenpool.cluster.tasks import guarded
from greenpool.ipc.view import PrimarySettings
from greenpool.pool.alignment import PRIVILEGED_CUSTOM, RESULT_SETTINGS
from greenpool.sql.builtins import setting_name

_PAUSE, _IDLE_PAUSE = 0.25, 1.0
_PERIOD, _REFUSED_PERIOD = 1_000_000_000, 30_000_000_000  # nanoseconds; each refusal leaves an error in a server's log
_MAX_CUSTOM_BYTES = 64 * 1024  # the view has room for four times as much
_LANGUAGE_SETTINGS = (PRIVILEGED_CUSTOM, "plpgsql.check_asserts")

_HEX = "encode(convert_to({}, 'SQL_ASCII'), 'hex')".format
_LOADED = "SELECT extract(epoch FROM pg_conf_load_time())"
_PREAMBLE = "SET search_path = pg_catalog, pg_temp; SET default_transaction_isolation = 'read committed'"
_LISTED = f"SELECT name, context, source, {_HEX('reset_val')} FROM pg_settings"
_OWN_DEFAULTS = """
SELECT split_part(unnest(s.setconfig), '=', 1) FROM pg_db_role_setting s, pg_roles r, pg_database d
WHERE r.rolname = session_user AND d.datname = current_database()
  AND s.setrole IN (0, r.oid) AND s.setdatabase IN (0, d.oid)"""
_MAY_READ_FILES = """
SELECT has_table_privilege('pg_file_settings', 'SELECT')
   AND has_function_privilege('pg_show_all_file_settings()', 'EXECUTE')"""
_IN_FILES = "SELECT DISTINCT name FROM pg_file_settings WHERE name LIKE '%.%'"
_VALUE = f"SELECT {_HEX('current_setting($1, true)')}"


@dataclass(slots=True)
class _Reading:
    """What a new connection to a node showed."""

    taken: int
    loaded: object  # it holds until this changes
    values: dict[str, bytes] = field(default_factory=dict)  # RESULT_SETTINGS, and the custom settings that are set
    unset: dict[str, bytes] = field(default_factory=dict)  # the defaults of the other settings of loaded extensions
    operational: set[str] = field(default_factory=set)  # extensions' settings that are not for users to set
    hidden: set[str] = field(default_factory=set)  # by the defaults of our own role or database


class SettingsWatch:
    def __init__(self, cluster: ClusterContext, links: NodeLinks) -> None:
        self._cluster, self._links = cluster, links
        self._readings: dict[int, _Reading] = {}
        self._due: dict[int, int] = {}
        self._askers: dict[int, gevent.Greenlet[..., None]] = {}
        self._reads: dict[int, int] = {}  # the count of all reads when each node was last asked

    def run(self) -> None:
        while True:
            guarded(self._turn)
            gevent.sleep(_IDLE_PAUSE if self._cluster.idle else _PAUSE)

    def _turn(self) -> None:
        """Each node is asked by a greenlet of its own. With no clients, none is asked twice."""
        cluster, shared = self._cluster, self._cluster.shared
        view = shared.view.read()
        nodes = [node.id for node in view.nodes if node.usable]
        if len(view.nodes) < 2 or not cluster.settings.load_balance_mode or not view.balancing:
            return
        has_clients = any(load.clients for load in shared.workers.loads())
        reads = sum(sum(shared.counters.node_reads(node)) for node in nodes)
        for node in nodes:
            wanted = has_clients or self._reads.get(node) != reads
            if wanted and shared.clock.now() >= self._due.get(node, 0) and not self._askers.get(node):
                self._reads[node], self._due[node] = reads, shared.clock.now() + _PERIOD
                self._askers[node] = cluster.spawn(self._ask, node)

    def _ask(self, node: int) -> None:
        cluster, link, topic = self._cluster, self._links[node], ("settings", node)
        try:
            taken, is_primary = cluster.shared.clock.now(), node == cluster.shared.view.read().primary
            loaded = link.query(_LOADED), link.generation, is_primary, cluster.settings.custom_settings
            if node not in self._readings or self._readings[node].loaded != loaded:
                with link.open_plain() as connection:
                    self._readings[node] = self._read(connection, _Reading(taken, loaded))
                if is_primary:
                    self._tell_of_hidden(self._readings[node])
        except Refused as error:
            if error.sqlstate[:2] in ("0A", "42"):
                self._due[node] = cluster.shared.clock.now() + _REFUSED_PERIOD
                cluster.events.warn(topic, f"a reload of its settings may go unnoticed, since node {node} {error}")
        except (NodeError, ValueError):  # the health check tells of these
            pass
        else:
            cluster.events.clear(topic)
            self._publish()

    def _read(self, connection: NodeConnection, reading: _Reading) -> _Reading:
        connection.query(_PREAMBLE)
        reading.hidden = {setting_name(name or "") for (name,) in connection.query(_OWN_DEFAULTS)}
        for spelling, context, source, text in connection.query(_LISTED):
            name, value = setting_name(spelling or ""), bytes.fromhex(text or "")
            if "." not in name:
                if name in RESULT_SETTINGS and name != "client_encoding":  # whose default is each database's own
                    reading.values[name] = value
            elif context != "user" and name != PRIVILEGED_CUSTOM:
                reading.operational.add(name)
            else:
                (reading.unset if source == "default" else reading.values)[name] = value
        names = {*_LANGUAGE_SETTINGS, *self._cluster.settings.custom_settings}
        with suppress(Refused):
            if connection.value(_MAY_READ_FILES) == "t":
                names.update(name or "" for (name,) in connection.query(_IN_FILES))
        for name in set(map(setting_name, names)).difference(reading.values, reading.unset, reading.operational):
            with suppress(Refused):  # an extension may keep it from us
                if (text := connection.value(_VALUE, name)) is not None:
                    reading.values[name] = bytes.fromhex(text)
        return reading

    def _tell_of_hidden(self, primary: _Reading) -> None:
        if names := ", ".join(sorted(primary.hidden & primary.values.keys())):
            text = f"a reload that changes {names} on the primary may not reach the standbys' connections"
            hint = "A default of sr_check_user or sr_check_database hides the server's value. Remove that default."
            self._cluster.events.warn("hidden settings", text, hint)
        else:
            self._cluster.events.clear("hidden settings")

    def _publish(self) -> None:
        cluster, view = self._cluster, self._cluster.shared.view.read()
        primary = None if view.primary is None else self._readings.get(view.primary)
        if primary is None or primary.taken < cluster.primary_settings.read_at:  # from when it was a standby
            return
        readings = {node: reading for node, reading in self._readings.items() if node in cluster.nodes}
        values = self._within_limit(_values(primary, list(readings.values())))
        digests = tuple((node, _digest(readings[node])) for node in sorted(readings))
        old, new = cluster.primary_settings, PrimarySettings(primary.taken, values, digests)
        if new == old:
            return
        if old.read_at and values != old.values:
            cluster.shared.write_times.stamp_everything()  # results have changed, and names may mean other tables
        cluster.primary_settings = new
        cluster.publish()

    def _within_limit(self, values: dict[str, bytes | None]) -> tuple[tuple[str, bytes | None], ...]:
        sizes = {name: len(name) + len(value or b"") for name, value in values.items() if "." in name}
        dropped = []
        while sum(sizes.values()) > _MAX_CUSTOM_BYTES:
            dropped.append(max(sizes, key=sizes.__getitem__))
            del sizes[dropped[-1]]
        if dropped:
            text = f"these custom settings are too long to be compared between the nodes: {', '.join(sorted(dropped))}"
            self._cluster.events.warn("long settings", text)
        return tuple((name, values[name]) for name in sorted(values.keys() - dropped))


def _values(primary: _Reading, readings: list[_Reading]) -> dict[str, bytes | None]:
    """The primary's, with each custom setting that any node has set."""
    values: dict[str, bytes | None] = {name: None for reading in readings for name in reading.values if "." in name}
    for reading in (*readings, primary):
        values.update({name: value for name, value in reading.unset.items() if name in values})
    values.update(primary.values)
    left_out = primary.hidden.union(*(reading.operational for reading in readings))
    return {name: value for name, value in values.items() if name not in left_out}


def _digest(reading: _Reading) -> bytes:
    return hashlib.blake2b(ascii(sorted(reading.values.items())).encode(), digest_size=8).digest()
