"""One line of the activity report."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Entry:
    """A client, or a backend that blocks one without being a client's. None stands for what is not known."""

    id: str
    cluster: str
    ours: bool = True
    user: str | None = None
    database: str | None = None
    role: str | None = None  # the user and the database as the server knows them
    dbname: str | None = None
    application: str | None = None
    address: str | None = None
    state: str | None = None
    state_seconds: float | None = None
    transaction_seconds: float | None = None
    node: int | None = None
    backend_pid: int | None = None
    pin: str | None = None
    wait: str | None = None  # lock, pool, pause, login or other
    waits_for: str | None = None
    wait_seconds: float | None = None
    blocked_by: list[str] = field(default_factory=list)
    service_class: str | None = None
    statement_id: str | None = None
    statement: str | None = None  # without its literals


@dataclass(frozen=True, slots=True)
class Activity:
    entries: list[Entry] = field(default_factory=list)  # the oldest transaction first
    problems: list[str] = field(default_factory=list)  # why something may be missing
