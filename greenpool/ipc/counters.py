"""Running totals since start-up. Each worker writes a row of its own, which outlives it; readers add the rows up."""

import hashlib
from collections.abc import Callable, Sequence

from greenpool.ipc.limits import MAX_COUNTED_DATABASES, MAX_NODES, MAX_WORKERS
from greenpool.native.atomic_array import AtomicArray

NODE_COUNTERS = ("select", "insert", "update", "delete", "ddl", "other", "panic", "fatal", "error", "retried")
# Further on in a node's row are its reads, by the numbers of routing/reasons.py. Those that it answered as a standby
# have the number 0.
FIRST_READ_COUNTER = 16
MAX_REASONS = 48
LATENCY_BOUNDS = tuple(125_000 << step for step in range(17))  # nanoseconds, 0.125 ms to 8 s; then one for the rest
DATABASE_COUNTERS = (  # times are in nanoseconds
    *("server_assignment_count", "xact_count", "query_count", "received", "sent", "xact_time", "query_time"),
    *("wait_time", "client_parse_count", "server_parse_count", "bind_count", "wait_timeouts", "logins"),
    *(f"latency_{bucket}" for bucket in range(len(LATENCY_BOUNDS) + 1)),
)
OTHER_DATABASES = "(other)"

_NODE_BYTES = 8 * (FIRST_READ_COUNTER + MAX_REASONS)
_DATABASE_BYTES = 8 * 32
_NODES_ROW_BYTES = MAX_NODES * _NODE_BYTES
_ROW_BYTES = MAX_COUNTED_DATABASES * _DATABASE_BYTES
_NAME_BYTES = 128  # a hash that claims the entry, a length that says it is written, and the name
_DIRECTORY_BYTES = MAX_COUNTED_DATABASES * _NAME_BYTES
BYTES = _DIRECTORY_BYTES + MAX_WORKERS * _ROW_BYTES
NODES_BYTES = MAX_WORKERS * _NODES_ROW_BYTES  # for each cluster
_STATEMENT_KINDS = NODE_COUNTERS.index("other") + 1


class Counters:
    def __init__(self, memory: memoryview, nodes: memoryview, rows_used: Callable[[], int]) -> None:
        """The rows beyond `rows_used` are not read, since a page of shared memory takes room once it is read."""
        self._memory, self._nodes, self._rows_used = memory, nodes, rows_used
        self._node_words = AtomicArray(nodes)
        self._directory = AtomicArray(memory[:_DIRECTORY_BYTES])

    def node_row(self, worker: int, node: int) -> AtomicArray:
        """One worker's counters for a node, in the order of NODE_COUNTERS."""
        start = worker * _NODES_ROW_BYTES + node * _NODE_BYTES
        return AtomicArray(self._nodes[start : start + _NODE_BYTES])

    def database_row(self, worker: int, database: str) -> AtomicArray:
        """One worker's counters for a database, in the order of DATABASE_COUNTERS."""
        return self._database_row(worker, self.entry_for(database))

    def node_totals(self, node: int) -> dict[str, int]:
        return {name: self._node_total(node, counter) for counter, name in enumerate(NODE_COUNTERS)}

    def node_statements(self, node: int) -> int:
        return sum(self._node_total(node, kind) for kind in range(_STATEMENT_KINDS))

    def node_reads(self, node: int) -> list[int]:
        """By reason."""
        return [self._node_total(node, FIRST_READ_COUNTER + reason) for reason in range(MAX_REASONS)]

    def _node_total(self, node: int, counter: int) -> int:
        return self._node_words.total(node * _NODE_BYTES // 8 + counter, _NODES_ROW_BYTES // 8, self._rows_used())

    def database_names(self) -> list[str]:
        return list(self.database_entries().values())

    def database_entries(self) -> dict[int, str]:
        return {entry: name for entry in range(MAX_COUNTED_DATABASES) if (name := self._name(entry))}

    def database_totals(self) -> dict[str, dict[str, int]]:
        totals = {}
        for entry in range(MAX_COUNTED_DATABASES):
            if name := self._name(entry):
                rows = [self._database_row(worker, entry) for worker in range(self._rows_used())]
                totals[name] = _totals(DATABASE_COUNTERS, rows)
        return totals

    def _database_row(self, worker: int, entry: int) -> AtomicArray:
        start = _DIRECTORY_BYTES + worker * _ROW_BYTES + entry * _DATABASE_BYTES
        return AtomicArray(self._memory[start : start + _DATABASE_BYTES])

    def _name(self, entry: int) -> str:
        start = entry * _NAME_BYTES + 16
        length = self._directory.get(entry * _NAME_BYTES // 8 + 1)
        return bytes(self._memory[start : start + length]).decode("utf-8", "surrogateescape")

    def entry_for(self, database: str) -> int:
        """The database's number, which is given out at its first use."""
        name = database.encode("utf-8", "surrogateescape")[: _NAME_BYTES - 16]
        claim = int.from_bytes(hashlib.blake2b(name, digest_size=7).digest()) + 1
        for entry in range(MAX_COUNTED_DATABASES - 1):
            word = entry * _NAME_BYTES // 8
            if self._directory.swap(word, 0, claim) or self._directory.get(word) == claim:
                return self._named(entry, name)
        return self._named(MAX_COUNTED_DATABASES - 1, OTHER_DATABASES.encode())

    def _named(self, entry: int, name: bytes) -> int:
        start = entry * _NAME_BYTES + 16
        self._memory[start : start + len(name)] = name
        self._directory.put(entry * _NAME_BYTES // 8 + 1, len(name))
        return entry


def _totals(names: Sequence[str], rows: Sequence[AtomicArray]) -> dict[str, int]:
    return {name: sum(row.get(index) for row in rows) for index, name in enumerate(names)}
