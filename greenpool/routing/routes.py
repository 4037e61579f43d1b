"""Where a session may read, as its settings and the view of the cluster allow."""

from typing import Any

from greenpool.config import Settings
from greenpool.routing import reasons

# Routes.read_your_writes: whose writes a standby must have replayed
NOBODY, OWN, EVERYBODY, STRICT = range(4)
# Routes.primary_after_write: what keeps to the primary once the session has written
NOTHING, TRANSACTIONS, EVERYTHING = range(3)

_READ_YOUR_WRITES = {"off": NOBODY, "session": OWN, "all": EVERYBODY, "strict": STRICT}
_AFTER_WRITE = {"trans_transaction": TRANSACTIONS, "always": EVERYTHING}


def read_your_writes(settings: Settings) -> int:
    """Slony gives no position that a replica's progress could be judged by."""
    return NOBODY if settings.backend_clustering_mode == "slony" else _READ_YOUR_WRITES[settings.read_your_writes]


class Routes:
    def __init__(self, database: int) -> None:
        self.database = database  # its slot in WriteTimes
        self.version = -1  # the cluster's routes_version when these were worked out
        self.drawn: int | None = None  # the session's read node, which may be the primary
        self.draws = -1  # the cluster's `draws` when that was drawn
        self.standby = -1  # the node that answers its reads just now, or -1 to leave them to the primary
        self.no_standby = reasons.NO_STANDBY  # why that is -1; otherwise reasons.NONE
        self.unprovable = 0  # under STRICT, the reason why the standby is not worth waiting for
        self.shown_by, self.shown = (
            -1,
            0,
        )  # under STRICT: the standby that last answered it, and when
        self.starts_on_standby = False  # its default isolation level lets a transaction move
        self.read_your_writes = NOBODY
        self.primary_after_write = NOTHING
        self.primary_patterns: Any = None

    def configure(self, settings: Settings, version: int) -> None:
        self.version = version
        self.read_your_writes = read_your_writes(settings)
        self.primary_after_write = _AFTER_WRITE.get(settings.disable_load_balance_on_write, NOTHING)
        self.primary_patterns = settings.primary_routing_query_pattern_list or None

    def set_drawn(self, node: int | None, draws: int) -> None:
        self.drawn, self.draws = node, draws

    def set_standby(self, node: int | None, isolation: str, why_none: int = reasons.NO_STANDBY) -> None:
        self.standby = -1 if node is None else node
        self.no_standby = why_none if node is None else reasons.NONE
        self.starts_on_standby = isolation in ("read committed", "read uncommitted")

    def set_unprovable(self, reason: int) -> None:
        self.unprovable = reason

    def set_shown(self, node: int, time: int) -> int:
        self.shown_by, self.shown = node, time
        return 0

    def start_over(self, database: int) -> None:
        """In another database, or another cluster."""
        self.database, self.version, self.draws = database, -1, -1
        self.set_shown(-1, 0)

    def invalidate(self) -> None:
        """Have them worked out again before the next batch."""
        self.version = -1
