"""PAUSE, RESUME and KILL. A pause is in the cluster's state, so it holds on every member, even one that joins later."""

import os
from collections.abc import Callable
from dataclasses import replace

from greenpool.cluster.context import ClusterContext
from greenpool.cluster.nodes import listeners
from greenpool.cluster.peers.base import Json
from greenpool.errors import UserError

Paused = frozenset[str | None]  # databases; None stands for all

_WORKER_SECONDS = 5.0
_NAME_BYTES, _MOST_DATABASES = 63, 200  # so that the names fit the state and shared memory


class Pause:
    def __init__(self, cluster: ClusterContext) -> None:
        """Before the manager starts, since another member may ask as soon as it has."""
        self._cluster = cluster
        cluster.peers.handle("pause_as_leader", self._pause_as_leader)
        cluster.peers.handle("unpause_as_leader", lambda database: self._change(lambda paused: paused - {database}))
        cluster.peers.handle("resume_as_leader", self._resume_as_leader)
        cluster.peers.handle("pause_holders", self._holders_here)
        cluster.peers.handle("resume", self.resume)
        cluster.peers.handle("kill", lambda database: cluster.bus.gather("kill", database))
        cluster.bus.handle("kill", lambda database: cluster.peers.ask_all("kill", database))
        cluster.bus.handle("pause", lambda database: cluster.dcs.ask_leader("pause_as_leader", database))
        cluster.bus.handle("unpause", lambda database: cluster.dcs.ask_leader("unpause_as_leader", database))
        cluster.bus.handle("resume", self.resume)
        cluster.bus.handle("pause_holders", lambda database: cluster.peers.ask_all("pause_holders", database))

    def start(self) -> None:
        """Once the manager has a state. A proxy that runs alone ends its pause when it is stopped."""
        cluster = self._cluster
        if not cluster.settings.use_watchdog and cluster.state.paused != cluster.shared.paused():
            cluster.adopt(replace(cluster.state, paused=cluster.shared.paused()))
        cluster.on_adopt.append(self._follow)
        self._follow()

    def resume(self, database: str | None) -> None:
        self._cluster.dcs.ask_leader("resume_as_leader", database)

    def _pause_as_leader(self, database: str | None) -> None:
        if database is not None and len(os.fsencode(database)) > _NAME_BYTES:
            raise UserError(f"the name of a database has at most {_NAME_BYTES} bytes")
        if database is not None and len(self._cluster.state.paused | {database}) > _MOST_DATABASES:
            raise UserError(f"at most {_MOST_DATABASES} databases can be paused by name")
        self._change(lambda paused: paused | {database})

    def _resume_as_leader(self, database: str | None) -> None:
        if database is not None and None in self._cluster.state.paused:
            raise UserError("all databases are paused together; resume them without naming one")
        listeners.resume(self._cluster, None)  # the primary may have been restarted
        self._change(lambda paused: frozenset() if database is None else paused - {database})

    def _change(self, edit: Callable[[Paused], Paused]) -> None:
        """A pause is complete only when each member has it, or has lost the right to serve."""
        before = self._cluster.state.paused
        self._cluster.change(lambda state: replace(state, paused=edit(state.paused)), fence=edit(before) > before)

    def _follow(self) -> None:
        cluster = self._cluster
        before, after = cluster.shared.paused(), cluster.state.paused
        if after == before:
            return
        cluster.shared.set_paused(after)
        cluster.bus.broadcast("paused")
        for database in sorted(after ^ before, key=lambda name: name or ""):
            what = "all databases are" if database is None else f'the database "{database}" is'
            cluster.events.tell(f"{what} {'paused' if database in after else 'no longer paused'}")

    def _holders_here(self, database: str | None) -> Json:
        """What keeps this member's server connections open: how many there are, and words for some of the clients."""
        cluster = self._cluster
        if database not in cluster.state.paused:
            return None
        parts = cluster.bus.gather("pause_holders", database, timeout=_WORKER_SECONDS)
        member = f" at the proxy {os.uname().nodename}:{cluster.settings.port}" if cluster.settings.use_watchdog else ""
        return {
            "connections": sum(count for count, _ in parts),
            "clients": [client + member for _, clients in parts for client in clients],
        }
