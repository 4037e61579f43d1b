"""The control process's share in keeping cached results and catalog facts true.

It tells the other instances what was written here, settles writes in doubt, and keeps the roster in memcached.
"""

import socket
from collections.abc import Callable
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import gevent

from greenpool.cluster.context import ClusterContext
from greenpool.cluster.model.observation import NodeError, Refused
from greenpool.cluster.nodes.connections import NodeLinks
from greenpool.cluster.tasks import guarded
from greenpool.config.databases import ANY
from greenpool.config.table.fleet import has_peers
from greenpool.ipc.invalidations import Invalidations
from greenpool.ipc.write_times import DATABASE_SLOTS, EVERY_DATABASE, database_slot

if TYPE_CHECKING:
    from greenpool.querycache.memcached_roster import Roster

NEWS_PAUSE = 0.05
_MAX_TABLES = 2000  # in one message; more count as their whole databases
_DOUBT_PAUSE = 0.1
_BLIND_WAIT = 60_000_000_000  # nanoseconds that a write in doubt is given when its backend cannot be watched
# Every transaction holds a lock on its virtual id, and any role may see that.
_IN_TRANSACTION = "SELECT pid FROM pg_locks WHERE locktype = 'virtualxid' AND pid = ANY ($1::int[])"


class Invalidation:
    def __init__(self, cluster: ClusterContext, links: NodeLinks) -> None:
        self._cluster, self._links = cluster, links
        self._write_times, self._inflight_writes = cluster.shared.write_times, cluster.shared.inflight_writes
        self.links = {cluster.config.cluster: links}  # of every cluster, by its name
        self._roster: Roster | None = None
        self._settled = 0  # the latest doubt when none was left
        self._idle: set[tuple[int, tuple[int, int]]] = set()
        self._system_id: str | None = None
        self._namespace: int | None = None

    def start(self) -> None:
        cluster, settings = self._cluster, self._cluster.settings
        cluster.peers.handle("stamps", self._hear)
        if settings.memory_cache_enabled:
            self._write_times.stamp_everything()  # which also has the standbys sampled, before which they fill nothing
            cluster.spawn(self._repeat, self._settle_doubts, _DOUBT_PAUSE)
        if settings.memory_cache_enabled and settings.memqcache_method == "memcached":
            from greenpool.querycache.memcached_roster import Roster

            self._roster = Roster(cluster.shared, settings, lambda: self._namespace)
            cluster.spawn(self._repeat, self._identify, 0.5)
            cluster.spawn(self._repeat, self._roster.run, 5.0)
        if self._roster or has_peers(settings):
            cluster.spawn(self._repeat, self._spread, NEWS_PAUSE)

    def stop(self) -> None:
        """After the cluster's tasks have ended, and before its DCS stops."""
        if self._roster or has_peers(self._cluster.settings):
            self._spread()
        if self._roster and not self._cluster.shared.workers.live():
            self._roster.leave()

    @staticmethod
    def _repeat(task: Callable[[], None], pause: float) -> None:
        while True:
            guarded(task)
            gevent.sleep(pause)

    def _spread(self) -> None:
        settings, changes = self._cluster.settings, self._write_times.take_invalidations()
        if changes is None:
            return
        if self._roster:
            self._roster.note(changes)
        if not settings.memory_cache_enabled and settings.read_your_writes in ("off", "session"):
            changes = changes._replace(databases=[], homes=[], tables=[])
        elif len(changes.tables) > _MAX_TABLES:
            changes = changes._replace(databases=sorted({*changes.databases, *changes.homes}), homes=[], tables=[])
        if any(changes) and has_peers(settings):
            self._cluster.peers.tell_others("stamps", *changes)

    def _hear(self, *parts: Any) -> None:
        self._write_times.take_in(changes := Invalidations(*parts))
        for (
            database
        ) in changes.catalogs:  # what we wrote before we heard of this DDL may have reached further than we said
            self._write_times.stamp_database(database % DATABASE_SLOTS, self._write_times.now())

    def _settle_doubts(self) -> None:
        latest = self._inflight_writes.latest_doubt()
        if latest == self._settled:
            return
        held, doubts, now = self._inflight_writes.held(), self._inflight_writes.doubts(), self._write_times.now()
        running = self._running(list(doubts.values())) if doubts else set()
        if running is None:
            running = {pid for database, pid in doubts.values() if now < held.get(database, now) + _BLIND_WAIT}
        # Twice in a row: a backend is briefly idle between a procedure's transactions, and before it reads a query.
        idle = {(number, doubt) for number, doubt in doubts.items() if doubt[1] not in running}
        for number, _ in idle & self._idle:
            self._inflight_writes.settle(number)
            del doubts[number]
        self._idle = idle - self._idle
        if (overflow := self._inflight_writes.latest_overflow()) and now < overflow + _BLIND_WAIT:
            return
        for database in held.keys() - {database for database, _ in doubts.values()}:
            if database == EVERY_DATABASE:
                self._write_times.stamp_everywhere()
            else:
                self._write_times.stamp_catalog(database, now := self._write_times.now())
                self._write_times.note_write(0, now)
            if self._inflight_writes.release(database, held[database]):
                del held[database]
        if not held and not doubts:
            self._settled = latest

    def _running(self, doubts: list[tuple[int, int]]) -> set[int] | None:
        """Those backends that are in a transaction. None if a primary that may have one of them cannot be asked.

        A doubt does not name its cluster, so each one that may have its database is asked.
        """
        config, slots = self._cluster.config, {database for database, _ in doubts}
        names = {config.cluster} if self._cluster.nodes else set()
        for entry in config.databases.values():
            if entry.name == ANY or not slots.isdisjoint({EVERY_DATABASE, database_slot(entry.dbname or entry.name)}):
                names.update(entry.cluster_names)
        pids = "{" + ",".join(str(pid) for _, pid in doubts) + "}"
        asked = [gevent.spawn(_in_transaction, self.links[name], pids) for name in names if name in self.links]
        answers = [greenlet.get() for greenlet in asked]
        return None if None in answers else {pid for answer in answers for pid in answer or ()}

    def _identify(self) -> None:
        """Copies of one database share its system identifier, so the servers' addresses count too."""
        cluster, settings = self._cluster, self._cluster.settings
        if not cluster.nodes and cluster.config.clusters:  # a result's key names its entry's hosts
            self._system_id = ""
        if self._system_id is None and cluster.state.primary is not None:
            try:
                rows = self._links[cluster.state.primary].query("SELECT system_identifier FROM pg_control_system()")
                self._system_id = rows[0][0]
            except Refused:
                self._system_id = ""
            except NodeError:
                return
        if self._system_id is not None:
            places = sorted((backend.host, backend.port) for backend in settings.backends.values())
            hosts = [*places, *(host for spec in cluster.config.clusters.values() for host in spec.hosts)]
            local = any(host.startswith(("/", "127.")) or host in ("", "localhost", "::1") for host, _ in hosts)
            whose = self._system_id, places, socket.gethostname() if local else "", settings.memqcache_expire
            self._namespace = int.from_bytes(blake2b(ascii(whose).encode(), digest_size=7).digest())


def _in_transaction(links: NodeLinks, pids: str) -> set[int] | None:
    if (primary := links.cluster.state.primary) is None:
        return None
    try:
        return {int(pid or 0) for (pid,) in links[primary].query(_IN_TRANSACTION, pids)}
    except NodeError:
        return None
