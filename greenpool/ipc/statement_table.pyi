from greenpool.ipc.statistics import Statistics, WorkerPart
from greenpool.native.atomic_array import AtomicArray
from greenpool.sql.statement_shape import StatementShape

BY_PRIMARY: int
BY_STANDBY: int
BY_CACHE: int
NOT_SENT: int

class StatementOwner:
    names: tuple[str, str, str]
    number: int
    viewer: int
    def __init__(self, statistics: Statistics, names: tuple[str, str, str], histograms: AtomicArray) -> None: ...
    def add_transaction(self, nanoseconds: int) -> int: ...
    def add_wait(self, nanoseconds: int) -> int: ...

class Call:
    shape: StatementShape
    time: int
    waited: int
    rows: int
    source: int
    failed: bool
    continues: bool
    def __init__(self, shape: StatementShape) -> None: ...

class StatementTable:
    part: WorkerPart
    limit: int
    def __init__(self, statistics: Statistics, worker: int) -> None: ...
    def add(self, owner: StatementOwner, call: Call) -> None: ...
