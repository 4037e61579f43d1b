"""Reads the configuration as a start, a reload and a restart all must: with its TLS files read and tried."""

from dataclasses import replace

from greenpool.config import Config, Paths, load
from greenpool.config.certificates import read_certificates
from greenpool.runtime.fork import validate_tls


def load_checked(paths: Paths, previous: Config | None = None) -> Config:
    config = load(paths, previous)
    config = replace(config, certificates=read_certificates(config.settings))
    validate_tls(config)
    return config
