"""The PostgreSQL servers and how they replicate."""

from greenpool.config.kinds import Boolean, Choice, Context, Port, Real, Text, ValueType
from greenpool.config.param import RELOAD, RESTART, Index, Param

_NO_STATEMENT_REPLICATION = "greenpool sends each write to one server; use PostgreSQL's streaming replication"
_NATIVE_ONLY = "only native replication uses it, and greenpool does not have that mode"


class BackendFlags(ValueType[frozenset[str]]):
    allowed = "ALLOW_TO_FAILOVER or DISALLOW_TO_FAILOVER, and ALWAYS_PRIMARY, joined by '|'"

    def parse(self, text: str, context: Context) -> frozenset[str]:
        flags = {word.strip().upper() for word in text.split("|")} - {""}
        if "ALWAYS_MASTER" in flags:
            context.warn("ALWAYS_MASTER is now called ALWAYS_PRIMARY; the value applies")
            flags = flags - {"ALWAYS_MASTER"} | {"ALWAYS_PRIMARY"}
        if not flags <= {"ALLOW_TO_FAILOVER", "DISALLOW_TO_FAILOVER", "ALWAYS_PRIMARY"}:
            raise self.refuse(text)
        if flags >= {"ALLOW_TO_FAILOVER", "DISALLOW_TO_FAILOVER"}:
            raise self.refuse(text, "contradicts itself")
        return frozenset(flags if "DISALLOW_TO_FAILOVER" in flags else flags | {"ALLOW_TO_FAILOVER"})

    def show(self, value: frozenset[str]) -> str:
        return "|".join(sorted(value, key=lambda flag: flag == "ALWAYS_PRIMARY"))


class BackendsParams:
    """Backends"""

    backend_clustering_mode = Param(
        Choice(
            "streaming_replication",
            "logical_replication",
            "slony",
            "raw",
            unsupported=dict.fromkeys(("native_replication", "snapshot_isolation"), _NO_STATEMENT_REPLICATION),
            numbers=(1, 3, 6, 4),
        ),
        "streaming_replication",
        RESTART,
        "How the other nodes get the primary's data. In raw mode one node serves everything.",
    )
    backend_hostname = Param(
        Text(), "", RELOAD, "Node N's host name, address or socket folder; '' is /tmp.", index=Index.REQUIRED
    )
    backend_port = Param(
        Port(optional=True), 0, RELOAD, "Node N's port. A node exists once it has one.", index=Index.REQUIRED
    )
    backend_weight = Param(
        Real(0, 100_000_000), 0, RELOAD, "Node N's part of the reads, against the other weights.", index=Index.REQUIRED
    )
    backend_data_directory = Param(
        Text(), "", RELOAD, "Node N's data folder on its own host, for rejoin and for scripts.", index=Index.REQUIRED
    )
    backend_flag = Param(
        BackendFlags(),
        "ALLOW_TO_FAILOVER",
        RELOAD,
        "DISALLOW_TO_FAILOVER keeps node N attached whatever happens; ALWAYS_PRIMARY fixes its role.",
        index=Index.REQUIRED,
    )
    backend_application_name = Param(
        Text(), "", RELOAD, "What standby N is called in pg_stat_replication.", index=Index.REQUIRED
    )


class NativeReplicationParams:
    """Native replication"""

    replicate_select = Param(Boolean(), "off", RELOAD, "Sends reads to all nodes.", inert=_NATIVE_ONLY)
    insert_lock = Param(Boolean(), "on", RELOAD, "Keeps sequences in step by locking.", inert=_NATIVE_ONLY)
    lobj_lock_table = Param(Text(), "", RELOAD, "Keeps large objects' ids in step.", inert=_NATIVE_ONLY)
    replication_stop_on_mismatch = Param(
        Boolean(), "off", RELOAD, "Detaches a node that answers unlike the rest.", inert=_NATIVE_ONLY
    )
    failover_if_affected_tuples_mismatch = Param(
        Boolean(), "off", RELOAD, "Detaches a node that counts rows unlike the rest.", inert=_NATIVE_ONLY
    )
