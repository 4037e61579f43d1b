"""Reads the configuration as a start, a reload and a restart all must: with its TLS files read and tried."""

from dataclasses import replace

from greenpool.config import Config, ConfigError, Paths, load
from greenpool.config.certificates import read_certificates
from greenpool.runtime.supervisor.fork import validate_tls


def load_checked(paths: Paths, previous: Config | None = None) -> Config:
    config = load(paths, previous)
    if previous and previous.settings.backends and not (config.settings.backends or config.settings.patroni_urls):
        # As when an editor or a full disk has left the file empty.
        raise ConfigError(f"{paths.config}: names no PostgreSQL server, so a reload would cut every client off")
    config = replace(config, certificates=read_certificates(config.settings))
    validate_tls(config)
    return config
