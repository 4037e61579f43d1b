"""The control process: health and lag checks, failover and the admin port. It alone writes the cluster view."""

import logging
from typing import Any

import gevent.event

from greenpool import __version__
from greenpool.admin.pcp.server import PcpServer
from greenpool.admin.stats_log import log_stats
from greenpool.auth.client import Row
from greenpool.cluster import status
from greenpool.cluster.address_move import STOP_SECONDS, AddressMove
from greenpool.cluster.entry_clusters import EntryClusters
from greenpool.cluster.event_file import EventFile, events_path
from greenpool.cluster.fleet import FleetMember
from greenpool.cluster.manager import Manager
from greenpool.cluster.monitor.locks import LockCheck
from greenpool.cluster.monitor.write_check import WriteCheck
from greenpool.cluster.pause import Pause
from greenpool.config import Config
from greenpool.config.table.fleet import uses_etcd
from greenpool.errors import UserError
from greenpool.ipc.inbox import SUPERVISOR
from greenpool.ipc.reports import HealthReport
from greenpool.runtime.child import Child

log = logging.getLogger(__name__)

_PATIENCE = 5.0  # seconds that a promotion under way may delay a smart stop


def main(child: Child) -> int:
    fleet = FleetMember(child.config, child.shared, child.bus, child.first)
    cluster = fleet.cluster
    if child.discard_status and cluster.settings.use_watchdog and not uses_etcd(cluster.settings):
        log.warning("-D leaves the view that the watchdog's members have stored; `greenpool attach` brings a node back")
    manager = Manager(cluster)
    others = EntryClusters(manager)
    pause, writes, address = Pause(cluster), WriteCheck(cluster), AddressMove(cluster)
    cluster.extras["writes"] = writes.describe
    lock_check = LockCheck()
    event_file = EventFile(
        events_path(cluster.settings),
        lambda: {each.config.cluster: each.events for each in (cluster, *others.contexts)},
    )
    stop: gevent.event.AsyncResult[Any] = gevent.event.AsyncResult()
    http = None
    if child.http_listeners:
        from greenpool.admin.http import HttpServer  # with prometheus_client, it would slow down every start

        http = HttpServer(manager, others, writes, child.http_listeners)

    def stopping(mode: str) -> None:
        if http:
            http.stopping(mode)
        writes.stopping = True
        cluster.events.record(f"a {mode} stop has begun")
        try:
            if mode == "smart" and (outcome := address.vacate(STOP_SECONDS, force=True)):
                log.info("%s", outcome)
        except UserError as error:
            log.warning("the virtual IP could not be moved before the stop: %s", error)
        finally:
            cluster.dcs.stopping()
            child.bus.cast(SUPERVISOR, "vacated")

    def reconfigure(config: Config) -> None:
        manager.reconfigure(fleet.reconfigure(config))
        others.reconfigure(config)
        cluster.dcs.reload(config)

    def suspect(name: str, node: int, kind: str, text: str) -> None:
        if concerned := others.manager(name):
            concerned.suspect(node, kind, text)

    def health_stats(name: str) -> list[HealthReport]:
        concerned = others.manager(name)
        return concerned.health_stats() if concerned else []

    def locks(name: str, node: int, pids: list[int]) -> list[Row]:
        concerned = others.manager(name)
        return lock_check.ask(concerned.cluster, node, pids) if concerned else []

    if child.first:
        cluster.events.record(f"greenpool {__version__} has started")
    manager.start(child.first, child.discard_status)
    others.start(child.first)
    event_file.start()
    pause.start()
    fleet.start()
    child.bus.handle("config", reconfigure)
    child.bus.handle("stop", stop.set)
    child.bus.handle("stopping", stopping)
    child.bus.handle("node_error", suspect)
    child.bus.handle("health_stats", health_stats)
    child.bus.handle("events", cluster.events.recent)
    child.bus.handle("event", cluster.events.record)
    child.bus.handle("failed_login", lambda peer: cluster.events.failed_login("a database", peer))
    child.bus.handle("locks", locks)
    child.bus.handle("status", lambda: status.describe(cluster))
    child.bus.handle("operate", manager.operate)
    child.bus.start()
    pcp = PcpServer(manager, child.pcp_listeners)
    pcp.start()
    if http:
        http.start()
    gevent.spawn(log_stats, child.shared.counters, lambda: cluster.settings)
    child.ready()
    mode = stop.get()
    pcp.stop()
    if http:
        http.stop()
    event_file.stop()
    others.stop()
    manager.stop(_PATIENCE if mode == "smart" else 0.0)
    fleet.stop()
    return 0
