"""What the relays of one worker have in common."""

import os

from greenpool.ipc.memory import Shared
from greenpool.ipc.statement_limits import StatementLimit
from greenpool.ipc.statement_table import StatementTable
from greenpool.relay.parts.calls import CallRecorder
from greenpool.relay.read_index import ReadIndex
from greenpool.routing.batch import BatchSummary
from greenpool.sql.shape import Shaper
from greenpool.transport.channel import Actor, Loop


class RelayContext:
    def __init__(self, shared: Shared, index: int) -> None:
        self.loop = Loop()
        self.clock = shared.clock
        self.shaper = Shaper(shared.key)
        self.batch = BatchSummary()  # no relay waits while it uses this
        self.recorder = CallRecorder(StatementTable(shared.statistics, index))
        self.limited_shapes: dict[str, StatementLimit] = {}  # by id
        self.index = index
        self.stamps_tables = False  # someone asks which tables were written, and not only whether any was
        self.draws_each_time = False  # statement_level_load_balance
        self.refuses_simple_queries = False  # disable_pqexec
        self._token = os.getpid() << 40

    def token(self) -> int:
        """A number that no worker has given out before."""
        self._token += 1
        return self._token


class RelayCluster:
    """What a relay needs of the cluster that its session's target is in."""

    def __init__(self, shared: Shared) -> None:
        self.write_times = shared.write_times
        self.lease = shared.lease
        self.read_index = ReadIndex()
        self.read_index_client = Actor()  # runs when the index has a new question for the servers
        self.no_room_until = 0  # before then, a read whose pool is full looks for no other
        self.marks_commits = False  # another node could tell what became of a COMMIT
        self.routes_version = 0  # rises when sessions must work out their routes again
        self._view_version = shared.view.words
        self._seen_version = -1

    def catch_up(self) -> int:
        """Take a new view of the cluster now, without waiting for the message that announces it."""
        version = self._view_version.get(0)
        if version != self._seen_version:
            self._seen_version = version
            self.follow_view()
        return 0

    def follow_view(self) -> None:
        raise NotImplementedError
