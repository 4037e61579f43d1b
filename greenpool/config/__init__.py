"""The configuration: pgpool.conf or pgbouncer.ini, and the files that they name."""

from greenpool.config.databases import ClusterSpec, DatabaseEntry
from greenpool.config.errors import ConfigError
from greenpool.config.loader import Config, Paths, load, settings_of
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
    "settings_of",
]
