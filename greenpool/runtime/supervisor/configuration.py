"""Reads the configuration as a start, a reload and a restart all must: with its TLS files read and tried."""

import hashlib
import pickle
from dataclasses import replace
from pathlib import Path

import greenpool.config
from greenpool import __version__
from greenpool.config import Config, ConfigError, Paths, load
from greenpool.config.certificates import read_certificates
from greenpool.config.errors import excerpt
from greenpool.config.kinds import BadValue
from greenpool.config.loader import with_settings
from greenpool.config.param import params_of
from greenpool.config.pgbouncer.keys import INI_KEYS, changes_for, in_ini_terms
from greenpool.config.table.balancing import BalancingParams
from greenpool.config.table.pool import PoolingParams, TimeoutsParams
from greenpool.errors import UserError
from greenpool.ipc import plain
from greenpool.runtime.supervisor.fork import validate_tls

_SETTABLE = {param.name for area in (PoolingParams, TimeoutsParams, BalancingParams) for param in params_of(area)}
_SETTABLE.remove("pools_file")


def load_checked(paths: Paths, previous: Config | None = None) -> Config:
    config = load(paths, previous)
    if previous and _names_servers(previous) and not _names_servers(config):
        # As when an editor or a full disk has left the file empty.
        raise ConfigError(f"{paths.config}: names no PostgreSQL server, so a reload would cut every client off")
    return _with_certificates(config)


def with_parameter(config: Config, name: str, text: str) -> Config:
    """For the console's SET. Shell commands, and what the watchdog reads for itself, stay with the files."""
    try:
        changes = changes_for(config.settings, name, text)
    except BadValue as problem:
        raise ConfigError(f"cannot set {excerpt(name)}: {problem}") from None
    if name not in INI_KEYS and name not in _SETTABLE:
        raise ConfigError(f"{name} can be changed only in the configuration file")
    return _with_certificates(with_settings(config, config.settings.replace(**changes)))


def _with_certificates(config: Config) -> Config:
    try:
        config = replace(config, certificates=read_certificates(config.settings))
        validate_tls(config)
    except UserError as error:
        raise ConfigError(in_ini_terms(str(error), config.settings)) from None
    return config


def _names_servers(config: Config) -> bool:
    return bool(config.settings.backends or config.settings.patroni_urls or config.clusters)


def _source_digest() -> str:
    files = sorted(Path(greenpool.config.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join([__version__.encode(), *(path.read_bytes() for path in files)])).hexdigest()


# A Config is too rich to be plain data. So it goes only to processes that have the very same code for it.
CONFIG_CODE = _source_digest()
plain.record("config", ["pickled"], lambda pickled: pickle.loads(pickled))(Config)
