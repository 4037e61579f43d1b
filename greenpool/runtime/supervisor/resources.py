"""What the supervisor holds open for as long as the server runs. An online restart passes all of it on."""

import os
import socket
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from greenpool.config import Settings
from greenpool.ipc.inbox import CONTROL, Inbox, create_inboxes
from greenpool.ipc.limits import MAX_WORKERS
from greenpool.ipc.memory import Shared
from greenpool.runtime.supervisor import command_socket, listeners, pidfile
from greenpool.runtime.supervisor.launcher import Launcher
from greenpool.runtime.supervisor.listeners import Listeners


def is_witness(settings: Settings) -> bool:
    """A witness only votes: it runs the watchdog and no proxy."""
    return settings.use_watchdog and any(m.witness for m in settings.members.values() if m.id == settings.node_id)


@dataclass
class SharedResources:
    pid_file: Path
    pid_lock: int
    commands: socket.socket
    listeners: Listeners
    shared: Shared
    inboxes: dict[int, Inbox]
    launcher: Launcher

    @classmethod
    def acquire(cls, settings: Settings, launcher: Launcher, warnings: list[str]) -> "SharedResources":
        """All of it, or an error and nothing left behind."""
        pid_file = settings.pid_file_name
        bound = Listeners()
        with ExitStack() as undo:
            pid_lock = pidfile.claim(pid_file, warnings, as_pgbouncer=settings.signals == "pgbouncer")
            undo.callback(pidfile.release, pid_file, pid_lock)
            for group in bound.groups():
                undo.callback(listeners.shut, group)
            if not is_witness(settings):
                bound.bind(settings)
            shared, inboxes = Shared(), create_inboxes(MAX_WORKERS)
            resources = cls(pid_file, pid_lock, command_socket.listen(pid_file), bound, shared, inboxes, launcher)
            undo.pop_all()
        return resources

    def release(self) -> None:
        for group in self.listeners.groups():
            listeners.shut(group)
        self.commands.close()
        with suppress(OSError):
            command_socket.socket_path(self.pid_file).unlink()
        pidfile.release(self.pid_file, self.pid_lock)

    def keep_only(self, address: int) -> None:
        """In a new child: close what is not its own. A stray copy of a listener would keep the port open."""
        os.close(self.pid_lock)
        self.commands.close()
        self.launcher.close()
        for group in [self.listeners.clients] if address == CONTROL else [self.listeners.pcp, self.listeners.http]:
            while group:
                group.pop().close()
        for other, inbox in self.inboxes.items():
            inbox.drop_backlog()
            if other != address:
                inbox.reader.close()
