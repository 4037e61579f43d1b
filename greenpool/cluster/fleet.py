"""Chooses the DCS, the peers and the source of topology that the settings ask for.

It also does what instances do for each other: sharing max_db_connections, passing cancels on, and draining.
Each choice is imported only if it is made, since most instances would never use its memory.
"""

import hashlib
import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gevent

from greenpool.cluster.context import ClusterContext
from greenpool.cluster.dcs.base import Dcs, LocalDcs
from greenpool.cluster.dcs.state_files import write_atomically
from greenpool.cluster.model.topology import TopologySource
from greenpool.cluster.peers.base import Json, Peers
from greenpool.config import Config, Settings
from greenpool.config.state_files import read_state
from greenpool.config.table.fleet import has_peers, split_place, uses_etcd
from greenpool.errors import UserError
from greenpool.ipc.bus import Bus, BusError
from greenpool.ipc.memory import Shared

if TYPE_CHECKING:
    from greenpool.cluster.dcs.etcd.shares import LiveShare

log = logging.getLogger(__name__)

_CANCEL_PATIENCE = 4.0
_CANCELS_AT_ONCE = 256  # anyone can send one, and each makes work for every instance


class FleetMember:
    def __init__(self, config: Config, shared: Shared, bus: Bus, first: bool) -> None:
        """`first` is False for a control process that replaces another. Raises UserError."""
        settings = config.settings
        self._shared, self._bus = shared, bus
        # The same for every control process that works on this shared memory, and so under the same leases.
        self.name = hashlib.sha256(b"name" + shared.key).hexdigest()[:16]
        self._drain_path = Path(settings.work_dir, f"greenpool_drained.{settings.port}")
        self._cancels = 0
        self._ceiling: int | None = None
        self._patroni = None
        if settings.patroni_urls:
            from greenpool.cluster.patroni.source import PatroniSource

            self._patroni = PatroniSource(config, bus)
            if not settings.use_watchdog:
                self._patroni.poll_once()
        topology = self._patroni or TopologySource()
        config = topology.with_nodes(config)
        self._mesh = None
        if uses_etcd(settings) or settings.fleet_peers:
            from greenpool.cluster.peers.mesh import Mesh

            self._mesh = Mesh(self.name, settings, shared.write_times)
        self._share: LiveShare | None = None
        self.cluster = cluster = ClusterContext(config, shared, bus, self._make_dcs(config, first), topology)
        with suppress(OSError):
            cluster.dcs.drained = read_state(self._drain_path) == self.name.encode()
        cluster.peers.handle("drain", self._drain)
        cluster.peers.handle("cancel", self._cancel_here)
        bus.handle("fleet_cancel", self._cancel_elsewhere)
        cluster.extras["fleet"] = self.describe
        if self._patroni:
            from greenpool.cluster.fleet_topology import TopologySync

            cluster.extras["patroni"] = self._patroni.describe
            TopologySync(cluster, self._patroni).start()
        self._share_evenly(settings)

    def _make_dcs(self, config: Config, first: bool) -> Dcs:
        settings = config.settings
        if not settings.use_watchdog:
            return LocalDcs(self._mesh or Peers())
        if self._mesh is None:
            from greenpool.cluster.dcs.watchdog.dcs import WatchdogDcs

            self._shared.lease.serve_until(0)
            return WatchdogDcs(config, self._shared, self._bus)
        from greenpool.cluster.dcs.etcd.dcs import EtcdDcs
        from greenpool.cluster.dcs.etcd.shares import LiveShare

        if settings.fleet_share_connections:
            self._share = LiveShare(self.name, settings.max_db_connections, self)
        if first:  # later, the workers go on under what the last control process had
            self._shared.lease.serve_until(0)
            if self._share:
                self.set_ceiling(0)
        return EtcdDcs(config, self._shared, self._bus, self._mesh, self._share)

    def start(self) -> None:
        """Once the manager has started."""
        cluster, settings = self.cluster, self.cluster.settings
        if self._mesh:
            self._mesh.start()
            if settings.fleet_peers:
                self._mesh.follow({split_place(peer, settings.fleet_port) for peer in settings.fleet_peers})
        if self._share:
            from greenpool.cluster.monitor.presence import Presence

            cluster.spawn(Presence(cluster, self._share).run)

    def reconfigure(self, config: Config) -> Config:
        """The configuration for the rest of the control process."""
        if self._mesh:
            self._mesh.settings = config.settings
        if self._share:
            self._share.budget = config.settings.max_db_connections
        self._share_evenly(config.settings)
        return self.cluster.topology.with_nodes(config)

    def stop(self) -> None:
        if self._mesh:
            self._mesh.stop()

    # The budget

    def _share_evenly(self, settings: Settings) -> None:
        """Without etcd nothing can settle who is alive, so each instance that is listed gets a fixed part."""
        if settings.fleet_share_connections and not self._share:
            places = {split_place(peer, settings.fleet_port) for peer in settings.fleet_peers}
            proxies = [member for member in settings.members.values() if not member.witness]
            self.set_ceiling(settings.max_db_connections // len(places or proxies))

    def set_ceiling(self, most: int) -> None:
        if most != self._ceiling:
            if most or self._ceiling is not None:
                log.info("this instance's share of max_db_connections is %d", most)
            self._ceiling = most
            self._shared.budget.set_ceiling(most)
            self._bus.broadcast("share")

    def fullest(self) -> int:
        return self._shared.budget.fullest()

    # Cancels. A key does not say whose it is: that would take bits from a secret that has only 32.

    def _cancel_elsewhere(self, pid: int, secret: bytes) -> bool:
        if self._cancels >= _CANCELS_AT_ONCE:
            return False
        self._cancels += 1
        try:
            with suppress(UserError), gevent.Timeout(_CANCEL_PATIENCE, UserError):
                return self.cluster.peers.any_other("cancel", pid, secret.hex())
            return False
        finally:
            self._cancels -= 1

    def _cancel_here(self, pid: int, secret: str) -> bool:
        try:
            return any(self._bus.gather("cancel", pid, bytes.fromhex(secret), timeout=_CANCEL_PATIENCE))
        except BusError:
            return False

    # Draining

    def _drain(self, drained: bool, close_idle: bool) -> dict[str, Json]:
        """The file lets a new control process know. It names this run, so a restart ends the drain."""
        cluster = self.cluster
        if drained != cluster.dcs.drained:
            try:
                if drained:
                    write_atomically(self._drain_path, self.name)
                else:
                    self._drain_path.unlink(missing_ok=True)
            except OSError as error:
                raise UserError(f"cannot write {self._drain_path} (work_dir): {error.strerror}") from None
            cluster.dcs.drained = drained
            cluster.events.tell("this instance is drained" if drained else "this instance is back in service")
        if drained and close_idle:
            self._bus.gather("drop_idle_clients")
            time.sleep(0.05)  # for the count to show it
        return {"drained": drained, "clients": sum(load.clients for load in self._shared.workers.loads())}

    def describe(self) -> dict[str, Any] | None:
        settings = self.cluster.settings
        if not has_peers(settings):
            return None
        peers = self._mesh.others if self._mesh else []
        reserved = sum(self._share.claims[name] for name in self._share.lost) if self._share else 0
        share = {"budget": settings.max_db_connections, "ours": self._ceiling, "held_for_lost": reserved}
        return {
            "name": self.name,
            "peers": [
                {"address": peer.address, "in_touch": bool(peer.name), "problem": peer.problem} for peer in peers
            ],
            "hears_everyone": self.cluster.peers.hears_everyone,
            "share": share if settings.fleet_share_connections else None,
        }
