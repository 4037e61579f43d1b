"""The cluster view: which nodes may be used, and for what. The control process alone writes it."""

from dataclasses import dataclass, field

from greenpool.ipc import plain
from greenpool.ipc.plain import record
from greenpool.native.atomic_array import AtomicArray

HALF_BYTES = 256 * 1024
HEADER_BYTES = 64
BYTES = HEADER_BYTES + 2 * HALF_BYTES


@record("node_view")
@dataclass(frozen=True, slots=True)
class NodeView:
    id: int
    host: str
    port: int
    status: str = "up"  # up, waiting, down, quarantine or unused
    role: str = "standby"  # primary or standby; main or replica outside streaming mode
    address: str | None = None  # what the host name last resolved to; None lets each worker look it up
    # False from the moment a check confirms that the node does not answer, though it may still be attached.
    # Workers then release whatever waits on it and keep away.
    reachable: bool = True
    generation: int = 0  # when it changes, workers close their connections to the node as they fall idle
    lagging: bool = False  # past delay_threshold, or no longer receiving WAL: it gets no reads
    delay: int = 0  # bytes, or microseconds if delay_is_time
    delay_is_time: bool = False
    pg_status: str = "unknown"
    pg_role: str = "unknown"
    replication_state: str = ""
    replication_sync_state: str = ""
    last_status_change: float = 0.0  # Unix time

    @property
    def usable(self) -> bool:
        return self.reachable and self.status in ("up", "waiting")


@record("primary_settings")
@dataclass(frozen=True, slots=True)
class PrimarySettings:
    """Those of PostgreSQL's settings that can change a result, as the last primary's files had them."""

    read_at: int = 0  # by the shared clock; 0 if they have yet to be read
    # The names are in lower case. None stands for a custom setting that only a standby has.
    values: tuple[tuple[str, bytes | None], ...] = field(default=(), repr=False)
    digests: tuple[tuple[int, bytes], ...] = ()  # of each node's own values


@record("cluster_view")
@dataclass(frozen=True, slots=True)
class ClusterView:
    epoch: int = 0
    primary: int | None = None  # the node that takes writes, in every mode; while None, statements wait
    nodes: tuple[NodeView, ...] = ()  # in the order of their ids; there may be gaps
    held: bool = False  # a switchover: no new transaction starts on the primary
    logins_held: bool = False  # a graceful detach or promotion: new clients wait
    balancing: bool = True  # False when the roles could not be asked: everything goes to the primary
    problem: str = ""  # why there is no primary; clients that give up waiting are told
    settings: PrimarySettings = field(default_factory=PrimarySettings)
    shows_wal: bool = False  # a primary has told its WAL position, which some hosted servers refuse to do

    def node(self, node_id: int | None) -> NodeView | None:
        return next((node for node in self.nodes if node.id == node_id), None)


class SharedView:
    """Two halves and a version, so that a writer killed at any instruction leaves the last view whole."""

    def __init__(self, memory: memoryview) -> None:
        self.words = AtomicArray(memory[:HEADER_BYTES])  # the first is the version, which the relay watches
        self._memory = memory
        self._seen = 0
        self._view = ClusterView()

    @property
    def version(self) -> int:
        """How many views have been published."""
        return self.words.get(0)

    def read(self) -> ClusterView:
        while (version := self.version) != self._seen:
            start = HEADER_BYTES + version % 2 * HALF_BYTES
            data = bytes(self._memory[start : start + self.words.get(1 + version % 2)])
            if self.version == version:
                self._seen, self._view = version, plain.loads(data)
        return self._view

    def publish(self, view: ClusterView) -> None:
        data = plain.dumps(view)
        if len(data) > HALF_BYTES:
            raise ValueError(f"a cluster view of {len(data)} bytes does not fit in shared memory")
        version = self.version + 1
        start = HEADER_BYTES + version % 2 * HALF_BYTES
        self._memory[start : start + len(data)] = data
        self.words.put(1 + version % 2, len(data))
        self.words.put(0, version)
