"""The parameter table: one module of rows for each area."""

import re
from typing import Any

from greenpool.config.param import Index, Param, params_of
from greenpool.config.table.auth import LoginsParams, TlsParams
from greenpool.config.table.backends import BackendsParams, NativeReplicationParams
from greenpool.config.table.balancing import BalancingParams, RelationCacheParams
from greenpool.config.table.connections import ConnectionsParams, FilesParams, ProcessesParams
from greenpool.config.table.failover import FailoverParams, HealthCheckParams, RecoveryParams, ReplicationCheckParams
from greenpool.config.table.fleet import EtcdParams, FleetParams, PatroniParams
from greenpool.config.table.logs import LoggingParams, StatisticsParams
from greenpool.config.table.pool import PoolingParams, TimeoutsParams
from greenpool.config.table.query_cache import QueryCacheParams
from greenpool.config.table.watchdog import LifecheckParams, WatchdogParams


class Table(
    BackendsParams,
    ConnectionsParams,
    ProcessesParams,
    PoolingParams,
    TimeoutsParams,
    LoginsParams,
    TlsParams,
    BalancingParams,
    RelationCacheParams,
    ReplicationCheckParams,
    HealthCheckParams,
    FailoverParams,
    RecoveryParams,
    WatchdogParams,
    LifecheckParams,
    EtcdParams,
    PatroniParams,
    FleetParams,
    QueryCacheParams,
    LoggingParams,
    StatisticsParams,
    FilesParams,
    NativeReplicationParams,
):
    """Every area, in the order of the reference."""


AREAS: tuple[type, ...] = Table.__bases__
PARAMS: dict[str, Param[Any]] = {param.name: param for area in AREAS for param in params_of(area)}

_INDEXED = re.compile(r"(.*[^0-9])([0-9]{1,9})")


def split_index(name: str) -> tuple[str, int | None]:
    """backend_port1 gives (backend_port, 1)."""
    found = _INDEXED.fullmatch(name)
    return (found[1], int(found[2])) if found else (name, None)


def find(name: str) -> tuple[Param[Any], int | None] | None:
    """The row that a current, lower-case name belongs to, and the number at its end."""
    if name in PARAMS:
        return PARAMS[name], None
    base, index = split_index(name)
    if base in PARAMS and PARAMS[base].index is not Index.NEVER:
        return PARAMS[base], index
    return None
