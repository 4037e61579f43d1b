"""The cluster of proxies and its virtual IP."""

from greenpool.config.kinds import Boolean, Choice, Integer, ListOf, Location, Port, Seconds, SecretText, Text
from greenpool.config.param import RELOAD, RESTART, Index, Param

_STANDS_ASIDE = "a member that is cut off stops leading until it recovers, and does not exit"
_NATIVE = "the stock form is not run: the watchdog does the same itself"


class WatchdogParams:
    """Watchdog"""

    use_watchdog = Param(
        Boolean(),
        "off",
        RESTART,
        "Makes this proxy a member of a cluster; the file pgpool_node_id says which.",
    )
    hostname = Param(Text(), "localhost", RESTART, "Member N's host.", index=Index.REQUIRED)
    wd_port = Param(
        Port(optional=True),
        0,
        RESTART,
        "Member N's watchdog port. A member exists once it has one. A reload may add or remove one member.",
        index=Index.REQUIRED,
    )
    pgpool_port = Param(Port(optional=True), 0, RESTART, "Member N's port for clients.", index=Index.REQUIRED)
    wd_witness = Param(
        Boolean(), "off", RESTART, "Member N votes, but never leads or serves.", index=Index.REQUIRED, own=True
    )
    wd_listen_address = Param(Text(), "", RESTART, "The address to listen on, if not this member's hostname.")
    wd_listen_port = Param(Port(optional=True), 0, RESTART, "The port to listen on, if not this member's wd_port.")
    wd_priority = Param(Integer(), 1, RESTART, "The member with the highest is preferred in an election.")
    wd_authkey = Param(
        SecretText(), "", RELOAD, "The secret by which members know each other. Needed unless all are on loopback."
    )
    wd_ipc_socket_dir = Param(Location(), "/tmp", RESTART, "Where to put the socket for local tools.")
    trusted_servers = Param(
        ListOf(), "", RESTART, "A member that reaches none of these hosts is cut off.", differs=_STANDS_ASIDE
    )
    trusted_server_command = Param(Text(), "ping -q -c3 %h", RELOAD, "Succeeds if the host %h can be reached.")
    ping_path = Param(
        Text(), "/bin", RESTART, "Where ping is.", inert="the address is read back from the kernel, not pinged"
    )
    delegate_ip = Param(Text(), "", RESTART, "The virtual IP, which follows the leader.")
    if_cmd_path = Param(Text(), "/sbin", RESTART, "Where the programs of if_up_cmd and if_down_cmd are.")
    if_up_cmd = Param(
        Text(),
        "/usr/bin/sudo /sbin/ip addr add $_IP_$/24 dev eth0 label eth0:0",
        RESTART,
        "Takes the virtual IP, written $_IP_$.",
        differs=f"{_NATIVE}, and gives the address a lifetime",
    )
    if_down_cmd = Param(
        Text(), "/usr/bin/sudo /sbin/ip addr del $_IP_$/24 dev eth0", RESTART, "Gives it up.", differs=_NATIVE
    )
    arping_path = Param(Text(), "/usr/sbin", RESTART, "Where the program of arping_cmd is.")
    arping_cmd = Param(
        Text(),
        "/usr/bin/sudo /usr/sbin/arping -U $_IP_$ -w 1 -I eth0",
        RESTART,
        "Tells neighbours that it moved.",
        differs=_NATIVE,
    )
    clear_memqcache_on_escalation = Param(Boolean(), "on", RELOAD, "A new leader starts with an empty query cache.")
    wd_escalation_command = Param(Text(), "", RELOAD, "Run by the shell before this member takes the virtual IP.")
    wd_de_escalation_command = Param(Text(), "", RELOAD, "Run by the shell when it gives the virtual IP up.")
    failover_when_quorum_exists = Param(
        Boolean(),
        "on",
        RESTART,
        "No automatic failover without a quorum.",
        differs="when off, one member's report is enough, but a quorum must still store the new view",
    )
    failover_require_consensus = Param(Boolean(), "on", RESTART, "Most members must see a node fail.")
    allow_multiple_failover_requests_from_node = Param(
        Boolean(), "off", RESTART, "One member's repeated reports add up to that majority."
    )
    enable_consensus_with_half_votes = Param(Boolean(), "off", RESTART, "Half of the members count as a majority.")
    wd_fencing = Param(
        Boolean(),
        "off",
        RELOAD,
        "Says that fence_command powers a whole host off, so that one of two members can take over without a witness.",
        own=True,
    )
    wd_fence_timeout = Param(
        Seconds(1),
        2,
        RELOAD,
        "How long one of two members may run fence_command before it is the other's turn.",
        own=True,
    )
    wd_backend_node = Param(
        Integer(-1),
        -1,
        RELOAD,
        "The node on member N's host; -1 finds it by the host's name.",
        index=Index.REQUIRED,
        own=True,
    )
    wd_remove_shutdown_nodes = Param(Boolean(), "off", RELOAD, "A member that was stopped loses its vote.")
    wd_lost_node_removal_timeout = Param(
        Integer(unit="s"), 0, RELOAD, "A member out of touch for this long loses its vote; 0 never."
    )
    wd_no_show_node_removal_timeout = Param(
        Integer(unit="s"), 0, RELOAD, "A member that has not appeared by then loses its vote; 0 never."
    )


class LifecheckParams:
    """Watchdog life check"""

    wd_monitoring_interfaces_list = Param(
        ListOf(),
        "",
        RESTART,
        "A member with all of these interfaces down is cut off; 'any' means every one.",
        differs=_STANDS_ASIDE,
    )
    wd_lifecheck_method = Param(
        Choice("query", "heartbeat", "external", numbers=(1, 2, 3)), "heartbeat", RESTART, "How members are watched."
    )
    wd_interval = Param(Integer(unit="s"), 10, RESTART, "Time between two queries, or two checks of trusted_servers.")
    heartbeat_hostname = Param(ListOf(";"), "", RESTART, "Where member N gets heartbeats.", index=Index.REQUIRED)
    heartbeat_port = Param(Port(optional=True), 0, RESTART, "The UDP port that they go to.", index=Index.REQUIRED)
    heartbeat_device = Param(ListOf(";"), "", RESTART, "The interface for each address.", index=Index.REQUIRED)
    wd_heartbeat_listen_addresses = Param(
        ListOf(";"), "", RESTART, "Where to listen for heartbeats, if not on this member's heartbeat_hostname."
    )
    wd_heartbeat_listen_port = Param(
        Integer(0, 65535), 0, RESTART, "The port to listen on, if not this member's heartbeat_port."
    )
    wd_heartbeat_keepalive = Param(
        Integer(1, unit="s"), 2, RESTART, "Time between heartbeats; never more than a sixth of the dead time."
    )
    wd_heartbeat_deadtime = Param(
        Integer(1, unit="s"),
        30,
        RESTART,
        "A member silent for this long is lost.",
        differs="it sets the length of the leases under every life check method, and must be the same on all members",
    )
    wd_life_point = Param(Integer(), 3, RESTART, "A member is lost after this many failed queries.")
    wd_lifecheck_query = Param(Text(), "SELECT 1", RESTART, "What the query method asks each member.")
    wd_lifecheck_dbname = Param(Text(), "template1", RELOAD, "The database that it asks in.")
    wd_lifecheck_user = Param(Text(), "", RELOAD, "The role that asks.")
    wd_lifecheck_password = Param(SecretText(), "", RELOAD, "That role's password; '' takes it from pool_passwd.")
