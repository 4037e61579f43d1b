"""What is logged, in which form, and where."""

from greenpool.config.kinds import (
    Boolean,
    Choice,
    FileMode,
    Integer,
    ListOf,
    Location,
    Matching,
    OptionalLocation,
    Text,
)
from greenpool.config.param import RELOAD, RESTART, SESSION, Param

_LEVEL = Choice(
    *("debug5", "debug4", "debug3", "debug2", "debug1", "log", "info", "notice", "warning", "error", "fatal", "panic"),
    synonyms={"debug": "debug2"},
    numbers=(10, 11, 12, 13, 14, 15, 17, 18, 19, 20, 21, 22),
)

MAX_STATEMENT_ROWS = 50_000

FACILITIES = {
    **{f"local{number}": 16 + number for number in range(8)},
    "user": 1,
    "daemon": 3,
    "auth": 4,
    "authpriv": 10,
}


class Facility(Choice):
    def __init__(self) -> None:
        super().__init__(*FACILITIES)

    def show(self, value: str) -> str:
        return value.upper()

    def plain(self, value: str) -> str:
        return value.upper()


class LoggingParams:
    """Logging"""

    log_destination = Param(ListOf(item=Choice("stderr", "syslog")), "stderr", RELOAD, "Who gets the log.")
    log_file = Param(OptionalLocation(), "", RELOAD, "A file that also gets the log; logrotate may move it.", own=True)
    log_format = Param(Choice("text", "json"), "text", RELOAD, "json writes one object to a line.", own=True)
    log_line_prefix = Param(Text(), "%m: %a pid %p: ", RELOAD, "Begins each line of text; logging.md has the escapes.")
    log_min_messages = Param(_LEVEL, "warning", SESSION, "The least level to log. log counts as higher than error.")
    client_min_messages = Param(_LEVEL, "notice", SESSION, "The least level of greenpool's notices to a client.")
    log_error_verbosity = Param(
        Choice("terse", "default", "verbose", numbers=(0, 1, 2)),
        "default",
        SESSION,
        "terse logs the message alone; verbose adds its SQLSTATE and origin.",
    )
    log_connections = Param(Boolean(), "off", RELOAD, "Logs clients as they come.")
    log_disconnections = Param(Boolean(), "off", RELOAD, "Logs clients as they go.")
    log_stats = Param(Boolean(), "off", RELOAD, "Logs a line about the traffic for each stats_period.", own=True)
    log_hostname = Param(Boolean(), "off", RELOAD, "Logs a client's host name in place of its address.")
    log_statement = Param(Boolean(), "off", SESSION, "Logs every statement.")
    log_min_duration_statement = Param(
        Integer(-1, unit="ms"),
        -1,
        RELOAD,
        "Logs each statement that takes this long, without its literals; -1 for none.",
        own=True,
    )
    log_per_node_statement = Param(Boolean(), "off", SESSION, "Logs every statement with the node that ran it.")
    notice_per_node_statement = Param(Boolean(), "off", SESSION, "Sends the same to the client, as a notice.")
    log_client_messages = Param(Boolean(), "off", SESSION, "Logs the protocol messages that clients send.")
    log_backend_messages = Param(
        Choice("none", "terse", "verbose", numbers=(1, 2, 3)),
        "none",
        SESSION,
        "Logs the protocol messages that servers send; terse counts a run of one kind.",
    )
    log_pcp_processes = Param(
        Boolean(), "off", RELOAD, "Logs PCP's processes.", inert="PCP connections get no process of their own"
    )
    syslog_facility = Param(Facility(), "LOCAL0", RELOAD, "The facility that syslog is given.")
    syslog_ident = Param(Text(), "pgpool", RELOAD, "The program's name in syslog.")
    logging_collector = Param(Boolean(), "off", RESTART, "Writes to files in log_directory in place of stderr.")
    log_directory = Param(Location(), "/tmp/pgpool_logs", RELOAD, "Where those files go; made if it is missing.")
    log_filename = Param(
        Matching(r".*[^/]", "a file name, with strftime's escapes"),
        "pgpool-%Y-%m-%d_%H%M%S.log",
        RELOAD,
        "What a new file is called.",
    )
    log_file_mode = Param(FileMode(), "0600", RELOAD, "Who may read the files.")
    log_rotation_age = Param(Integer(unit="min"), "1d", RELOAD, "Time from one file to the next; 0 for no limit.")
    log_rotation_size = Param(Integer(0, 2097151, "kB"), "10MB", RELOAD, "A file is full at this size; 0 for no limit.")
    log_truncate_on_rotation = Param(
        Boolean(), "off", RELOAD, "Empties an old file whose name comes round again by log_rotation_age."
    )


class StatisticsParams:
    """Statement statistics"""

    statement_statistics = Param(Boolean(), "on", RELOAD, "Counts statements for SHOW STATEMENTS.", own=True)
    statement_statistics_max = Param(
        Integer(100, MAX_STATEMENT_ROWS),
        5000,
        RELOAD,
        "The most rows that a worker keeps; the cheapest are then folded into one.",
        own=True,
    )
