"""The configuration: pgpool.conf, pools.conf, pool_hba.conf and pool_passwd."""

from greenpool.config.databases import ClusterSpec, DatabaseEntry
from greenpool.config.errors import ConfigError
from greenpool.config.loader import Config, Paths, load, pid_file
from greenpool.config.patterns import Patterns, Redirect
from greenpool.config.pools import PoolOptions
from greenpool.config.settings import Backend, Member, Settings

__all__ = [
    "Backend",
    "ClusterSpec",
    "Config",
    "ConfigError",
    "DatabaseEntry",
    "Member",
    "Paths",
    "Patterns",
    "PoolOptions",
    "Redirect",
    "Settings",
    "load",
    "pid_file",
]
