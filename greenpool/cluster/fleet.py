"""Puts etcd, Patroni and the other instances to work in the control process. With none configured, it only drains."""

import hashlib
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gevent

from greenpool.cluster.dcs.base import Arbiter, Json
from greenpool.cluster.dcs.state_files import write_atomically
from greenpool.cluster.fleet_arbiter import FleetArbiter
from greenpool.cluster.manager import Manager
from greenpool.cluster.patroni.follower import Follower
from greenpool.cluster.peers.mesh import Mesh
from greenpool.cluster.peers.presence import Presence
from greenpool.cluster.peers.shares import LiveShare
from greenpool.config import Config
from greenpool.config.state_files import read_state
from greenpool.config.table.fleet import has_peers, split_place, uses_etcd
from greenpool.errors import UserError
from greenpool.ipc.bus import Bus, BusError
from greenpool.ipc.memory import Shared

if TYPE_CHECKING:
    from greenpool.cluster.dcs.etcd.dcs import EtcdArbiter

log = logging.getLogger(__name__)

_CANCEL_PATIENCE = 4.0
_CANCELS_AT_ONCE = 256  # anyone can send one, and each makes work for every instance


class Fleet:
    _manager: Manager

    def __init__(self, config: Config, shared: Shared, bus: Bus, first: bool, usual: Callable[[], Arbiter]) -> None:
        """`usual` makes the arbiter, unless that is etcd. Raises UserError."""
        settings = config.settings
        self._shared, self._bus, self._first = shared, bus, first
        # The same for every control process that works on this shared memory, and so under the same leases.
        self.name = hashlib.sha256(b"name" + shared.key).hexdigest()[:16]
        self._drain_path = Path(settings.work_dir, f"greenpool_drained.{settings.port}")
        self._cancels = 0
        self._ceiling: int | None = None
        self._follower = Follower(config, bus) if settings.patroni_urls else None
        if self._follower and not settings.use_watchdog:
            self._follower.look_once()
        self.config = self._follower.configured(config) if self._follower else config
        meshed = uses_etcd(settings) or settings.fleet_peers
        self._mesh = Mesh(self.name, settings, shared.clock, self._answer) if meshed else None
        self._share: LiveShare | None = None
        self._etcd = self._make_etcd(self._mesh) if self._mesh and uses_etcd(settings) else None
        self.arbiter: Arbiter = self._etcd or usual()
        if self._follower or settings.fleet_peers:
            self.arbiter = FleetArbiter(self.arbiter, self._mesh, self._follower)

    def _make_etcd(self, mesh: Mesh) -> "EtcdArbiter":
        from greenpool.cluster.dcs.etcd.dcs import EtcdArbiter  # its library is optional

        settings = self.config.settings
        if settings.fleet_share_connections:
            self._share = LiveShare(self.name, settings.max_db_connections, self)
        if self._first:  # later, the workers go on under what the last control process had
            self._shared.clock.serve_until(0)
            if self._share:
                self.set_ceiling(0)
        return EtcdArbiter(self.config, self._shared, self._bus, mesh, self._share)

    def attach(self, manager: Manager) -> None:
        """Before the manager starts."""
        self._manager, cluster = manager, manager.cluster
        with suppress(OSError):
            cluster.drained = read_state(self._drain_path) == self.name.encode()
        manager.offer("drain", self._drain)
        manager.offer("cancel", self._cancel_here)
        self._bus.handle("fleet_cancel", self._cancel_elsewhere)
        cluster.extras["fleet"] = self.describe
        if self._follower:
            self._follower.attach(manager)
        if self._etcd:
            self._etcd.suspect = lambda node: manager.suspect(node, "connect")
            self._etcd.drained = lambda: cluster.drained
            manager.offer("as_leader", self._etcd.as_leader)
        self._share_evenly()

    def start(self) -> None:
        """Once the manager has started."""
        settings, cluster = self.config.settings, self._manager.cluster
        if self._mesh:
            self._mesh.start()
            if settings.fleet_peers:
                self._mesh.follow({split_place(peer, settings.fleet_port) for peer in settings.fleet_peers})
        if self._share:
            cluster.spawn(Presence(cluster, self._share).run)

    def reconfigure(self, config: Config) -> Config:
        """The configuration for the rest of the control process."""
        self.config = self._follower.configured(config) if self._follower else config
        if self._mesh:
            self._mesh.settings = config.settings
        if self._share:
            self._share.budget = config.settings.max_db_connections
        self._share_evenly()
        return self.config

    def stop(self) -> None:
        if self._mesh:
            self._mesh.stop()

    def _answer(self, name: str, args: list[Json]) -> Json:
        return self._manager.answer(name, args)

    # The budget

    def _share_evenly(self) -> None:
        """Without etcd nothing can settle who is alive, so each instance that is listed gets a fixed part."""
        settings = self.config.settings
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
                if self._mesh:
                    return self._mesh.any_other("cancel", pid, secret.hex())
                return any(self.arbiter.ask_all("cancel", pid, secret.hex()))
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
        cluster = self._manager.cluster
        if drained != cluster.drained:
            try:
                if drained:
                    write_atomically(self._drain_path, self.name)
                else:
                    self._drain_path.unlink(missing_ok=True)
            except OSError as error:
                raise UserError(f"cannot write {self._drain_path} (work_dir): {error.strerror}") from None
            cluster.drained = drained
            cluster.events.tell("this instance is drained" if drained else "this instance is back in service")
        if drained and close_idle:
            self._bus.gather("drop_idle_clients")
            time.sleep(0.05)  # for the count to show it
        return {"drained": drained, "clients": sum(load.clients for load in self._shared.workers.loads())}

    def describe(self) -> dict[str, Any] | None:
        settings = self.config.settings
        if not has_peers(settings):
            return None
        peers = self._mesh.peers if self._mesh else []
        reserved = sum(self._share.claims[name] for name in self._share.lost) if self._share else 0
        share = {"budget": settings.max_db_connections, "ours": self._ceiling, "held_for_lost": reserved}
        return {
            "name": self.name,
            "peers": [
                {"address": peer.address, "in_touch": bool(peer.name), "problem": peer.problem} for peer in peers
            ],
            "hears_everyone": self.arbiter.hears_everyone,
            "share": share if settings.fleet_share_connections else None,
        }
