"""Translates the names of Pgpool-II 3.7 to 4.6 into today's, so that an old file keeps its meaning."""

from dataclasses import replace

from greenpool.config.errors import Findings
from greenpool.config.kinds import BadValue, Boolean, Choice, Context, T, ValueType
from greenpool.config.syntax import Assignment
from greenpool.config.table import split_index

RENAMED = {
    "black_function_list": "write_function_list",
    "white_function_list": "read_only_function_list",
    "black_query_pattern_list": "primary_routing_query_pattern_list",
    "white_memqcache_table_list": "cache_safe_memqcache_table_list",
    "black_memqcache_table_list": "cache_unsafe_memqcache_table_list",
    "follow_master_command": "follow_primary_command",
    "wd_initial_node_showup_time": "wd_no_show_node_removal_timeout",
    "socket_dir": "unix_socket_directories",
    "fail_over_on_backend_error": "failover_on_backend_error",
    "delegate_IP": "delegate_ip",
    "logdir": "work_dir",
}
MODE_NAMES = ("replication_mode", "master_slave_mode", "master_slave_sub_mode")
OWN_MEMBER_NAMES = {"wd_hostname": "hostname", "wd_port": "wd_port", "wd_heartbeat_port": "heartbeat_port"}
OTHER_MEMBER_NAMES = {
    "other_pgpool_hostname": "hostname",
    "other_pgpool_port": "pgpool_port",
    "other_wd_port": "wd_port",
    "heartbeat_destination": "heartbeat_hostname",
    "heartbeat_destination_port": "heartbeat_port",
}
_SUB_MODES = {"stream": "streaming_replication", "logical": "logical_replication", "slony": "slony"}


def is_old_member_name(name: str) -> bool:
    base, index = split_index(name)
    return name in OWN_MEMBER_NAMES or (index is not None and base in OTHER_MEMBER_NAMES)


def is_old_name(name: str) -> bool:
    return name in RENAMED or name in MODE_NAMES or is_old_member_name(name)


def rename(entries: list[Assignment], findings: Findings) -> list[Assignment]:
    """Where a file has both names, the new one wins: it is the one that its Pgpool-II obeyed."""
    names = {entry.name for entry in entries}
    result = []
    for entry in entries:
        new = RENAMED.get(entry.name)
        if new is None:
            result.append(entry)
        elif new in names:
            findings.warn(entry.place, entry.name, f"is ignored, because its new name {new} is set too")
        elif entry.name == "logdir" and not entry.value:
            findings.warn(entry.place, entry.name, f"is now called {new}; an empty value is ignored")
        else:
            findings.warn(entry.place, entry.name, f"is now called {new}; the value applies")
            result.append(replace(entry, name=new))
    return result


def translate_mode(entries: list[Assignment], findings: Findings) -> list[Assignment]:
    """Up to 4.1, three parameters together said what backend_clustering_mode says."""
    old = {entry.name: entry for entry in entries if entry.name in MODE_NAMES}
    rest = [entry for entry in entries if entry.name not in MODE_NAMES]
    names = {entry.name for entry in rest}
    native = _value(old.get("replication_mode"), Boolean(), findings)
    follows = _value(old.get("master_slave_mode"), Boolean(), findings)
    if native and "backend_clustering_mode" not in names:
        text = "on means native_replication, which is not supported; use PostgreSQL's streaming replication"
        findings.error(old["replication_mode"].place, "replication_mode", text)
        return rest
    if follows is None or "backend_clustering_mode" in names:
        for entry in old.values():
            findings.no_effect(entry.place, entry.name, "backend_clustering_mode chooses the mode")
        return rest
    sub_mode = _value(old.get("master_slave_sub_mode"), Choice(*_SUB_MODES), findings) if follows else None
    mode = _SUB_MODES[sub_mode or "stream"] if follows else "raw"
    for entry in old.values():
        findings.warn(entry.place, entry.name, f"is now part of backend_clustering_mode; read as '{mode}'")
    place = old["master_slave_mode"].place
    if follows and "load_balance_mode" not in names:
        findings.warn(place, "load_balance_mode", "is not set, so it is off, as it was for files of this age")
        rest.append(Assignment("load_balance_mode", "off", place))
    return [*rest, Assignment("backend_clustering_mode", mode, place)]


def _value(entry: Assignment | None, kind: ValueType[T], findings: Findings) -> T | None:
    if entry is None:
        return None
    try:
        return kind.parse(entry.value, Context())
    except BadValue as problem:
        findings.error(entry.place, entry.name, str(problem))
        return None
