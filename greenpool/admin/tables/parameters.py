"""The configuration as tables: SHOW POOL_STATUS, SHOW CONFIG and PGPOOL SHOW."""

from collections.abc import Iterable
from typing import Any

from greenpool.admin.tables.cells import NullableRow, Row, local_time, row
from greenpool.admin.tables.nodes import all_nodes, delay_text, weight_share
from greenpool.config import Config, Settings
from greenpool.config.param import Index, Param
from greenpool.config.pgbouncer.keys import shown_keys
from greenpool.config.table import PARAMS
from greenpool.ipc.inflight_writes import HITS, MISSES
from greenpool.ipc.memory import Shared
from greenpool.ipc.view import NodeView

ITEMS = ("item", "value", "description")
CONFIG = ("key", "value", "default", "changeable")
GROUPS = ("backend", "health_check", "watchdog", "heartbeat")
MASK = "*****"

_FIRST = ("backend_clustering_mode", "listen_addresses", "port")
_STATUS_NAMES = {"memqcache_oiddir": "memqcache_cache_oiddir"}


def pool_status(settings: Settings, shared: Shared, admin: bool = True) -> list[Row]:
    """Plain numbers for scripts, without the passwords."""
    general = [PARAMS[name] for name in dict.fromkeys((*_FIRST, *PARAMS)) if PARAMS[name].index is not Index.REQUIRED]
    items: list[tuple[Param[Any], int | None]] = [(param, None) for param in general]
    items += _numbered(settings, "watchdog") + _numbered(settings, "heartbeat")
    items += [item for item in _numbered(settings, "health_check") if (item[0].name, item[1]) in settings.numbered]
    rows = [
        row(_STATUS_NAMES.get(param.name) or _name(param, index), _plain(settings, param, index, admin), param.doc)
        for param, index in items
        if not param.secret
    ]
    rows.append(row("memqcache_stats_start_time", local_time(shared.made), "Since when the next two count."))
    rows.append(
        row("memqcache_no_cache_hits", shared.inflight_writes.total(MISSES), "Reads that the query cache lacked.")
    )
    rows.append(row("memqcache_cache_hits", shared.inflight_writes.total(HITS), "Reads that it answered."))
    return rows + [cells for node in all_nodes(shared.view.read()) for cells in _node_status(settings, node)]


def pgbouncer_keys(config: Config) -> list[NullableRow]:
    keys = shown_keys(config.settings, config.paths.config)
    return [(key, value, default, "yes" if changeable else "no") for key, value, default, changeable in keys]


def shown_value(settings: Settings, param: Param[Any], index: int | None, admin: bool) -> str:
    """As PGPOOL SHOW has it: with units, except for the health check's values, which Pgpool-II prints bare."""
    if param.index is Index.OPTIONAL or _is_hidden(param, admin):
        return _plain(settings, param, index, admin)
    return param.kind.show(_value(settings, param, index))


def shown_rows(settings: Settings, items: Iterable[tuple[Param[Any], int | None]], admin: bool) -> list[Row]:
    return [row(_name(param, index), shown_value(settings, param, index, admin), param.doc) for param, index in items]


def each_index(settings: Settings, param: Param[Any]) -> list[tuple[Param[Any], int | None]]:
    return [item for item in group(settings, _group_of(param)) if item[0] is param]


def group(settings: Settings, name: str) -> list[tuple[Param[Any], int | None]]:
    general = [param for param in PARAMS.values() if param.index is Index.OPTIONAL and _group_of(param) == name]
    return [*((param, None) for param in general), *_numbered(settings, name)]


def everything(settings: Settings) -> list[tuple[Param[Any], int | None]]:
    grouped = [item for name in GROUPS for item in group(settings, name)]
    return grouped + [(param, None) for param in PARAMS.values() if param.index is Index.NEVER]


def _numbered(settings: Settings, name: str) -> list[tuple[Param[Any], int | None]]:
    params = [param for param in PARAMS.values() if _group_of(param) == name]
    ids = settings.backends if name in ("backend", "health_check") else settings.members
    return [(param, index) for index in ids for param in params]


def _group_of(param: Param[Any]) -> str:
    if param.index is not Index.REQUIRED:
        return "health_check" if param.index is Index.OPTIONAL else ""
    prefix = param.name.partition("_")[0]
    return prefix if prefix in GROUPS else "watchdog"


def _node_status(settings: Settings, node: NodeView) -> list[Row]:
    def configured(name: str) -> Row:
        return row(f"{name}{node.id}", _plain(settings, PARAMS[name], node.id, True), PARAMS[name].doc)

    return [
        row(f"backend_hostname{node.id}", node.host, PARAMS["backend_hostname"].doc),
        configured("backend_port"),
        row(f"backend_weight{node.id}", f"{weight_share(settings, node.id):.6f}", "Node N's share of the reads."),
        configured("backend_data_directory"),
        row(f"backend_status{node.id}", node.status, "Whether node N is in use."),
        row(f"standby_delay{node.id}", delay_text(node), "How far node N is behind the primary."),
        configured("backend_flag"),
        configured("backend_application_name"),
    ]


def _name(param: Param[Any], index: int | None) -> str:
    return param.name if index is None else f"{param.name}{index}"


def _value(settings: Settings, param: Param[Any], index: int | None) -> Any:
    return getattr(settings, param.name) if index is None else settings.for_node(param.name, index)


def _plain(settings: Settings, param: Param[Any], index: int | None, admin: bool) -> str:
    value = _value(settings, param, index)
    return MASK if param.secret or (value and _is_hidden(param, admin)) else param.kind.plain(value)


def _is_hidden(param: Param[Any], admin: bool) -> bool:
    """People put passwords into shell commands, and the passphrase's command is often just `echo`."""
    if param.secret or param.name == "ssl_passphrase_command":
        return True
    return not admin and (param.name.endswith(("_command", "_cmd")) or param.name == "pool_passwd")
