"""Where a client's statements run, as opposed to the names that it gave at login."""

from typing import NamedTuple

from greenpool.ipc.plain import record

DEFAULT_CLUSTER = "default"  # the nodes that pgpool.conf lists


@record("target")
class Target(NamedTuple):
    """Pools, cached results and write times are keyed by it."""

    cluster: str
    dbname: str
    user: str
