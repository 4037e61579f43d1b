"""What a forked child is given to work with."""

import os
import socket
from dataclasses import dataclass, field

from greenpool.config import Config
from greenpool.config.roster import RosterEntry
from greenpool.ipc import plain
from greenpool.ipc.bus import SUPERVISOR, Bus
from greenpool.ipc.memory import Shared

plain.record("patroni_member")(RosterEntry)


@dataclass
class Child:
    """The child registers its handlers on `bus`, starts it, and calls `ready`. Its `main` returns the exit status."""

    config: Config  # as of the fork; a reload sends the message "config"
    shared: Shared
    bus: Bus
    index: int  # the address on the bus: a worker's index, or CONTROL
    listeners: list[socket.socket]  # for clients, non-blocking; workers only
    pcp_listeners: list[socket.socket]  # the control process only, like the next
    http_listeners: list[socket.socket]
    discard_status: bool  # -D, and only for the first control process
    debug: bool
    first: bool = True  # False if shared memory has been in use before this process: a respawn or an online restart
    _inherited_records: int = field(default_factory=plain.FIELDS.__len__, init=False)

    def ready(self) -> None:
        """Tell the supervisor that start-up worked, and of the records in modules that it has not imported itself."""
        own = {name: plain.FIELDS[name] for name in list(plain.FIELDS)[self._inherited_records :]}
        self.bus.cast(SUPERVISOR, "ready", os.getpid(), own)
