"""Listening sockets, processes and the files that a running proxy keeps."""

from greenpool.config.kinds import (
    Boolean,
    Choice,
    CountOrAuto,
    FileMode,
    Integer,
    ListOf,
    Location,
    Port,
    Real,
    Seconds,
    Text,
)
from greenpool.config.param import RELOAD, RESTART, Param
from greenpool.config.work_dir import WorkDir

MAX_WORKER_PROCESSES = 64

_SEATS = "it counts empty seats, of which each worker has num_init_children / worker_processes"


class ConnectionsParams:
    """Listening"""

    listen_addresses = Param(ListOf(), "localhost", RESTART, "Where clients connect by TCP: '*' for all, '' for none.")
    port = Param(Port(), 9999, RESTART, "The clients' port, which also names the Unix socket.")
    unix_socket_directories = Param(ListOf(item=Location()), "/tmp", RESTART, "Where to put the clients' Unix socket.")
    unix_socket_group = Param(Text(), "", RESTART, "The group that owns the Unix sockets; '' for greenpool's own.")
    unix_socket_permissions = Param(FileMode(), "0777", RESTART, "Who may use the Unix sockets.")
    pcp_listen_addresses = Param(ListOf(), "localhost", RESTART, "Where PCP tools connect by TCP.")
    pcp_port = Param(Port(), 9898, RESTART, "PCP's port, which also names its Unix socket.")
    pcp_socket_dir = Param(ListOf(item=Location()), "/tmp", RESTART, "Where to put PCP's Unix socket.")
    http_listen_addresses = Param(
        ListOf(), "localhost", RESTART, "Where metrics, health routes and the status page are served.", own=True
    )
    http_port = Param(Port(optional=True), 0, RESTART, "Their port; 0 serves no HTTP.", own=True)
    http_login = Param(
        Choice("actions", "all"),
        "actions",
        RELOAD,
        "What needs a pcp.conf login: the status page's actions, or the page and the metrics too.",
        own=True,
    )
    http_host_names = Param(
        ListOf(), "", RELOAD, "More names by which a loopback address is asked, as by a reverse proxy.", own=True
    )
    listen_backlog_multiplier = Param(
        Integer(1), 2, RESTART, "The kernel queues at least num_init_children times this many new connections."
    )
    listen_backlog = Param(Integer(), 1024, RESTART, "It also queues at least this many.", own=True)
    serialize_accept = Param(
        Boolean(), "off", RESTART, "Takes turns at accepting.", inert="there are too few workers to need turns"
    )
    tcp_keepalive = Param(Boolean(), "on", RELOAD, "Probes silent TCP peers, clients and servers alike.", own=True)
    tcp_keepidle = Param(
        Integer(0, 32767, "s"), 0, RELOAD, "Silence before the first probe; 0 leaves it to the system.", own=True
    )
    tcp_keepintvl = Param(Integer(0, 32767, "s"), 0, RELOAD, "Time between probes; 0 likewise.", own=True)
    tcp_keepcnt = Param(Integer(0, 127), 0, RELOAD, "Lost probes that end a connection; 0 likewise.", own=True)
    tcp_user_timeout = Param(
        Real(0, 2_000_000, "s"), 0, RELOAD, "How long sent data may go unacknowledged; 0 likewise.", own=True
    )
    pause_timeout = Param(Seconds(), 20, RELOAD, "Undoes a `PAUSE` that is not complete by then; 0 never.", own=True)


class ProcessesParams:
    """Worker processes"""

    worker_processes = Param(
        CountOrAuto(MAX_WORKER_PROCESSES),
        "auto",
        RESTART,
        "Processes that serve clients. auto is one for each CPU that greenpool may use.",
        own=True,
    )
    run_as_user = Param(Text(), "", RESTART, "The account to change to when root starts greenpool.", own=True)
    signals = Param(
        Choice("pgpool", "pgbouncer"),
        "pgpool",
        RESTART,
        "Whose meanings TERM, INT, USR1 and USR2 have, and whose form the pid file has.",
        own=True,
    )
    client_placement = Param(
        Choice("packed", "spread"),
        "packed",
        RELOAD,
        "packed keeps clients on as few workers as their load needs; with spread, every worker takes new ones.",
        own=True,
    )
    process_management_mode = Param(
        Choice("static", "dynamic", numbers=(1, 2)),
        "static",
        RELOAD,
        "static keeps all the workers running; dynamic follows the load.",
        differs="it starts and retires workers, each serving many clients, up to worker_processes",
    )
    process_management_strategy = Param(
        Choice("aggressive", "gentle", "lazy", numbers=(1, 2, 3)),
        "gentle",
        RELOAD,
        "How soon dynamic mode retires a spare worker: after 3 s, 30 s or 5 min.",
    )
    min_spare_children = Param(
        Integer(1),
        5,
        RELOAD,
        "Dynamic mode adds a worker when fewer seats than this are empty.",
        differs=_SEATS,
    )
    max_spare_children = Param(
        Integer(1),
        10,
        RELOAD,
        "Dynamic mode retires a worker while more seats than this stay empty.",
        differs=_SEATS,
    )
    child_life_time = Param(
        Integer(unit="s"), 300, RELOAD, "Replaces a worker that has had no client since this long ago; 0 never does."
    )
    child_max_connections = Param(
        Integer(),
        0,
        RELOAD,
        "Replaces a worker, without dropping a client, once it has served this many for each seat; 0 never does.",
        differs="it is multiplied by num_init_children / worker_processes, since a worker stands for that many",
    )


class FilesParams:
    """Files"""

    pid_file_name = Param(Location(), "/var/run/pgpool/pgpool.pid", RESTART, "Where `stop` and `reload` find the pid.")
    work_dir = Param(
        WorkDir(),
        "",
        RESTART,
        "Holds the node states and the watchdog's vote, which must outlive a reboot. '' is /var/lib/greenpool for its "
        "owner, or for root if it is missing, and ~/.local/state/greenpool for other users.",
        differs="the default is not /tmp",
    )
