"""Checks of the nodes, failover and online recovery."""

from greenpool.config.kinds import BIGINT_MAX, Boolean, Choice, Integer, Seconds, SecretText, Text
from greenpool.config.param import RELOAD, RESTART, SESSION, Index, Param

_PASSWORD = "That role's password, in any form of pool_passwd; '' takes it from there."
_NO_SECOND_STAGE = "only native replication has a second stage of recovery"


class ReplicationCheckParams:
    """Replication check"""

    sr_check_period = Param(Integer(unit="s"), 10, RELOAD, "Time between looks at roles and lag; 0 for none.")
    sr_check_user = Param(Text(), "", RELOAD, "The role that asks nodes for their role and lag.")
    sr_check_password = Param(SecretText(), "", RELOAD, _PASSWORD)
    sr_check_database = Param(Text(), "postgres", RELOAD, "The database that it connects to.")
    delay_threshold = Param(
        Integer(0, BIGINT_MAX, "B"), 0, RELOAD, "A standby further behind in WAL is not read from; 0 for no limit."
    )
    delay_threshold_by_time = Param(
        Integer(unit="ms"), 0, RELOAD, "A standby further behind in time is not read from; 0 for no limit."
    )
    prefer_lower_delay_standby = Param(
        Boolean(), "off", RELOAD, "Reads leave a lagging standby for the most current one, not for the primary."
    )
    log_standby_delay = Param(
        Choice("always", "if_over_threshold", "none", numbers=(1, 2, 3)),
        "if_over_threshold",
        RELOAD,
        "When a standby's lag is logged.",
    )


class HealthCheckParams:
    """Health check

    With a node's number at its end, a name sets the value for that node alone.
    """

    health_check_period = Param(Integer(unit="s"), 0, RELOAD, "Time between checks; 0 for none.", index=Index.OPTIONAL)
    health_check_timeout = Param(
        Integer(unit="s"), 20, RELOAD, "A check that takes longer has failed; 0 waits for ever.", index=Index.OPTIONAL
    )
    health_check_user = Param(Text(), "", RELOAD, "The role that checks.", index=Index.OPTIONAL)
    health_check_password = Param(SecretText(), "", RELOAD, _PASSWORD, index=Index.OPTIONAL)
    health_check_database = Param(
        Text(), "postgres", RELOAD, "The database that it connects to; '' is postgres.", index=Index.OPTIONAL
    )
    health_check_max_retries = Param(
        Integer(), 0, RELOAD, "How often a failed check is repeated before failover.", index=Index.OPTIONAL
    )
    health_check_retry_delay = Param(Integer(unit="s"), 1, RELOAD, "Time between repeats.", index=Index.OPTIONAL)
    connect_timeout = Param(
        Integer(unit="ms"), 10000, RELOAD, "Time to reach a node, for clients too; 0 no limit.", index=Index.OPTIONAL
    )
    health_check_test = Param(
        Boolean(), "off", RESTART, "Fakes failed checks.", inert="it is an aid for Pgpool-II's own test suite"
    )


class FailoverParams:
    """Failover"""

    failover_method = Param(
        Choice("command", "builtin", "follow"),
        "command",
        RELOAD,
        "Who promotes a standby: failover_command, greenpool itself, or another manager.",
        own=True,
    )
    failover_wait_timeout = Param(Seconds(), 30, RELOAD, "How long a statement waits for a new primary.", own=True)
    resolve_commits = Param(
        Boolean(), "on", RELOAD, "Ask the next primary what became of a COMMIT whose answer was lost.", own=True
    )
    failover_command = Param(Text(), "", RELOAD, "Run by the shell when a node is detached.")
    failback_command = Param(Text(), "", RELOAD, "Run by the shell when a node is attached.")
    follow_primary_command = Param(Text(), "", RELOAD, "Run by the shell for each standby of a new primary.")
    fence_command = Param(
        Text(),
        "",
        RELOAD,
        "Run by the shell to stop a failed primary or its host; nothing is promoted until it exits 0.",
        own=True,
    )
    failover_command_timeout = Param(
        Seconds(), 0, RELOAD, "Any of these commands is killed after this long; 0 for no limit.", own=True
    )
    failover_max_lag = Param(
        Integer(0, BIGINT_MAX, "B"),
        "16MB",
        RELOAD,
        "The builtin method promotes no standby that lacks more of the primary's WAL; 0 for no limit.",
        own=True,
    )
    failover_require_synchronous = Param(
        Boolean(),
        "on",
        RELOAD,
        "The builtin method promotes nothing while the synchronous standby that may hold the last commits is away.",
        own=True,
    )
    synchronous_mode = Param(
        Choice("on", "strict", "off"),
        "on",
        RELOAD,
        "The builtin method keeps synchronous_standby_names, unless you set that. strict never commits alone.",
        own=True,
    )
    synchronous_timeout = Param(
        Seconds(), 2, RELOAD, "How long commits wait for a synchronous standby that confirms nothing.", own=True
    )
    backend_synchronous = Param(
        Boolean(),
        "on",
        RELOAD,
        "Whether synchronous_mode may have commits wait for node N.",
        index=Index.REQUIRED,
        own=True,
    )
    backend_priority = Param(
        Integer(),
        0,
        RELOAD,
        "Of the standbys that hold the most WAL, the one with the highest number is promoted.",
        index=Index.REQUIRED,
        own=True,
    )
    failover_slots = Param(
        Boolean(),
        "on",
        RELOAD,
        "The builtin method keeps the primary's replication slots on the standbys too.",
        own=True,
    )
    switchover_timeout = Param(
        Seconds(), 20, RELOAD, "How long a switchover may hold transactions back before it gives up.", own=True
    )
    backend_replication_host = Param(
        Text(),
        "",
        RELOAD,
        "The name by which standbys reach node N, if it is not its backend_hostname.",
        index=Index.REQUIRED,
        own=True,
    )
    failover_on_backend_error = Param(
        Boolean(),
        "on",
        RELOAD,
        "A session's broken connection can start a failover.",
        differs="a check must confirm the failure first",
    )
    failover_on_backend_shutdown = Param(
        Boolean(),
        "off",
        RELOAD,
        "A server's word that it is shutting down can start a failover.",
        differs="a check must confirm the failure first",
    )
    detach_false_primary = Param(Boolean(), "off", RELOAD, "Detaches a second primary that no standby follows.")
    search_primary_node_timeout = Param(
        Integer(unit="s"), 300, RELOAD, "How long a failover looks for the new primary; 0 for ever."
    )
    auto_failback = Param(
        Boolean(),
        "off",
        RELOAD,
        "Attaches a standby that is streaming again, even if an operator detached it.",
        differs="one that failed returns without this",
    )
    auto_failback_interval = Param(Integer(unit="s"), 60, RELOAD, "A standby returns by itself at most this often.")
    pcp_node_info_layout = Param(
        Choice("4.3", "4.4"),
        "4.3",
        RELOAD,
        "Which pcp_node_info can read our answers: 4.3 (Debian 12's), or 4.4 for that and every later release.",
        own=True,
    )


class RecoveryParams:
    """Online recovery"""

    auto_rejoin = Param(
        Boolean(),
        "off",
        RELOAD,
        "Starts this host's node if it dies, and makes it a standby if it is replaced, unless that loses a commit.",
        own=True,
    )
    auto_rejoin_start_command = Param(
        Text(), "", RELOAD, "Run by the shell to start that node; '' finds a way by itself.", own=True
    )
    recovery_user = Param(Text(), "", RELOAD, "The superuser that promotes, configures and rebuilds nodes.")
    recovery_password = Param(SecretText(), "", RELOAD, _PASSWORD)
    recovery_database = Param(Text(), "postgres", RELOAD, "Where recovery_user connects, and pgpool_recovery is.")
    recovery_1st_stage_command = Param(
        Text(), "", RELOAD, "The script that rebuilds a node, kept in the primary's data folder."
    )
    recovery_2nd_stage_command = Param(Text(), "", RELOAD, "A script run without clients.", inert=_NO_SECOND_STAGE)
    recovery_timeout = Param(
        Integer(unit="s"), 90, RELOAD, "How long to wait for a rebuilt node to start, or for clients to leave."
    )
    client_idle_limit_in_recovery = Param(
        Integer(-1, unit="s"), 0, SESSION, "While clients must leave, ends those this idle; 0 none, -1 all."
    )
