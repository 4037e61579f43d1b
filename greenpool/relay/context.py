"""What the relays of one worker have in common."""

import os
from typing import Any

from greenpool.ipc.memory import Shared
from greenpool.sql.lexer import Shaper
from greenpool.transport.channel import Loop

READ_YOUR_WRITES = {"off": 0, "session": 1, "all": 2}


class RelayContext:
    def __init__(self, shared: Shared, index: int) -> None:
        self.loop = Loop()
        self.clock, self.write_times, self.lease = shared.clock, shared.write_times, shared.lease
        self.shaper = Shaper(shared.key)
        self.index = index
        self._view = shared.view.words
        self.view_version = -1
        self.version = 0  # rises when sessions must work out their routes again
        self._token = os.getpid() << 40
        self.read_your_writes = 0
        self.stamps_tables = False
        self.draws_each_time = False  # statement_level_load_balance
        self.primary_patterns: Any = None

    def token(self) -> int:
        """A number that no worker has given out before."""
        self._token += 1
        return self._token

    def catch_up(self) -> int:
        """Take a new view of the cluster now, without waiting for the message that announces it."""
        if self._view.get(0) != self.view_version:
            self.view_changed()
        return 0

    def view_changed(self) -> None:
        raise NotImplementedError
