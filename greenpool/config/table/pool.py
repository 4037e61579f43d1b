"""Pools, their limits and the timeouts of sessions."""

from greenpool.config.kinds import Boolean, Choice, Integer, ListOf, Matching, OptionalLocation, Seconds
from greenpool.config.param import RELOAD, RESTART, SESSION, Param


class PoolingParams:
    """Pooling"""

    pool_mode = Param(
        Choice("session", "transaction", "statement"),
        "session",
        RELOAD,
        "How long a client keeps a server connection: until it leaves, or until its transaction ends. "
        "statement is transaction mode with no transaction blocks allowed.",
        own=True,
    )
    session_mode_limits = Param(
        Choice("pgpool", "pgbouncer"),
        "pgpool",
        RELOAD,
        "What limits session mode: num_init_children with pgpool, or max_client_conn and default_pool_size.",
        own=True,
    )
    num_init_children = Param(
        Integer(1),
        32,
        RESTART,
        "Clients served at once in session mode; the next one waits.",
        differs="it limits clients in session mode but starts no processes, so a large value costs nothing",
    )
    reserved_connections = Param(
        Integer(), 0, RESTART, "If set, clients past num_init_children less this are refused instead of waiting."
    )
    max_pool = Param(
        Integer(),
        0,
        RESTART,
        "If set, and max_db_connections is 0, a node gets at most this many times num_init_children connections.",
        differs="all clients share the pools, so it only bounds the connections to a node, and is not set by default",
    )
    max_client_conn = Param(Integer(1), 10000, RELOAD, "Clients connected at once in transaction mode.", own=True)
    max_db_client_connections = Param(Integer(), 0, RELOAD, "Clients of one database; 0 is no limit.", own=True)
    max_user_client_connections = Param(Integer(), 0, RELOAD, "Clients of one user; 0 is no limit.", own=True)
    default_pool_size = Param(
        Integer(1),
        20,
        RELOAD,
        "Transaction mode's shared connections for one user, database and node, over all workers.",
        own=True,
    )
    min_pool_size = Param(
        Integer(),
        0,
        RELOAD,
        "Connections to the primary that a pool keeps open, if it has a client or a forced user.",
        own=True,
    )
    reserve_pool_size = Param(
        Integer(), 0, RELOAD, "Connections that a pool may open beyond its size when clients wait long.", own=True
    )
    reserve_pool_timeout = Param(
        Seconds(), 5, RELOAD, "How long a client waits before those are opened; 0 opens none.", own=True
    )
    max_db_connections = Param(
        Integer(),
        0,
        RELOAD,
        "Connections to one node over all pools; 0 is its max_connections, less a reserve.",
        own=True,
    )
    max_database_connections = Param(
        Integer(),
        0,
        RELOAD,
        "Connections to one database on one node, which PgBouncer calls max_db_connections; 0 is no limit.",
        own=True,
    )
    max_user_connections = Param(
        Integer(), 0, RELOAD, "Server connections of one user, over all databases; 0 is no limit.", own=True
    )
    pools_file = Param(
        OptionalLocation(),
        "pools.conf",
        RELOAD,
        "Database entries, limits for single databases and users, and classes of clients.",
        own=True,
    )
    application_name_add_host = Param(
        Boolean(), "off", RELOAD, "Adds the client's address and port to the application_name of its login.", own=True
    )
    disable_pqexec = Param(
        Boolean(),
        "off",
        RELOAD,
        "Ends a client that sends a simple query, which could hold several statements. The console still takes them.",
        own=True,
    )
    connection_cache = Param(Boolean(), "on", RESTART, "Keeps a server connection for the next client.")
    reset_query_list = Param(
        ListOf(";"), "ABORT; DISCARD ALL", RELOAD, "Cleans a server connection after a session-mode client."
    )
    max_prepared_statements = Param(
        Integer(), 200, RELOAD, "Prepared statements kept on a server connection; the least used go.", own=True
    )
    custom_settings = Param(
        ListOf(item=Matching(r"[\w$]+(\.[\w$]+)+", "names with a dot, such as app.tenant")),
        "",
        RELOAD,
        "Custom settings that functions may set, to be read back so that they follow the session.",
        own=True,
    )
    ignore_startup_parameters = Param(
        ListOf(), "", RELOAD, "Settings to drop from a client's login; options stands for all inside that.", own=True
    )
    track_extra_parameters = Param(
        ListOf(),
        "IntervalStyle",
        RELOAD,
        "Settings that are never dropped, beside those of encoding, time, quoting and application_name.",
        own=True,
    )
    pin_for_computed_settings = Param(
        Boolean(),
        "on",
        RELOAD,
        "Pins a session after code that may set a custom setting under a name that cannot be known.",
        own=True,
    )
    stateless_extensions = Param(
        ListOf(),
        "",
        RESTART,
        "More extensions and languages whose code keeps nothing in a session, so that it need not pin.",
        own=True,
    )
    carry_sequence_values = Param(
        Boolean(),
        "on",
        RELOAD,
        "Keeps currval and lastval after an autocommit statement, in transaction mode.",
        own=True,
    )
    shared_listen = Param(
        Boolean(),
        "on",
        RELOAD,
        "In transaction mode, lets listeners share a server connection. With off, LISTEN pins a session.",
        own=True,
    )
    listen_queue_size = Param(
        Integer(16384, unit="B"),
        "16MB",
        RELOAD,
        "Ends a listener for which this much of notifications is waiting.",
        own=True,
    )
    listen_timeout = Param(
        Seconds(1), 10, RELOAD, "Ends the listeners of a shared connection that does not answer this long.", own=True
    )
    login_check_interval = Param(
        Seconds(),
        0,
        RELOAD,
        "How long a server's consent to a user's login stands for later logins; with 0, it is asked every time.",
        own=True,
    )
    io_uring = Param(Boolean(), "on", RELOAD, "Serves many sockets in one system call, where allowed.", own=True)
    stats_period = Param(Seconds(1), 60, RELOAD, "The time that the averages of SHOW STATS cover.", own=True)


class TimeoutsParams:
    """Timeouts

    0 turns a timeout off.
    """

    client_idle_limit = Param(Integer(unit="s"), 0, SESSION, "Ends a client that is silent, in a transaction or not.")
    client_idle_timeout = Param(Seconds(), 0, RELOAD, "Ends a client that is silent between transactions.", own=True)
    idle_transaction_timeout = Param(Seconds(), 0, RELOAD, "Ends a client that is silent in a transaction.", own=True)
    transaction_timeout = Param(Seconds(), 0, RELOAD, "Ends a client whose transaction lasts this long.", own=True)
    query_timeout = Param(Seconds(), 0, RELOAD, "Ends a client whose query runs this long.", own=True)
    query_wait_timeout = Param(Seconds(), 120, RELOAD, "Fails a statement that gets no server connection.", own=True)
    query_wait_notify = Param(Seconds(), 5, RELOAD, "Sends a notice to a client that has waited this long.", own=True)
    connection_life_time = Param(Integer(unit="s"), 0, RESTART, "Closes a server connection unused for this long.")
    server_idle_timeout = Param(
        Seconds(), 600, RELOAD, "The same as connection_life_time, under PgBouncer's name.", own=True
    )
    server_lifetime = Param(
        Seconds(),
        3600,
        RELOAD,
        "Closes a free server connection in the last tenth of this age; 0 is one use.",
        own=True,
    )
    server_login_retry = Param(
        Seconds(),
        15,
        RELOAD,
        "The longest that a pool stops growing after a server has refused it for a limit.",
        own=True,
    )
