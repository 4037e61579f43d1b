"""Where a client's statements run, as opposed to the names that it gave at login."""

from typing import NamedTuple

from greenpool.ipc.plain import record


@record("target")
class Target(NamedTuple):
    """Pools are keyed by all of it. Cached results and write times go by the cluster and `dbname` alone."""

    cluster: str
    dbname: str  # the database and the role on the server
    user: str
    alias: str  # the database as clients name it, by which its entry, its limits and the admin commands go
