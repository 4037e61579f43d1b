"""Reads the configuration as a start, a reload and a restart all must: with its TLS files read and tried."""

import os
import signal
from dataclasses import replace

from greenpool.config import Config, Paths, load
from greenpool.config.certificates import backend_ssl_mode, read_certificates
from greenpool.errors import UserError
from greenpool.runtime.fork import fork

_CHECK_SECONDS = 30


def load_checked(paths: Paths, previous: Config | None = None) -> Config:
    config = load(paths, previous)
    config = replace(config, certificates=read_certificates(config.settings))
    if config.settings.ssl or backend_ssl_mode(config.settings) != "disable":
        _validate_tls(config)
    return config


def _validate_tls(config: Config) -> None:
    """Raise UserError if the TLS files are unusable. In a child: ssl must not be imported before gevent patches."""
    reader, writer = os.pipe()

    def check() -> int:
        from greenpool.auth.tls import validate

        signal.alarm(_CHECK_SECONDS)
        try:
            validate(config)
        except UserError as error:
            os.write(writer, str(error).encode(errors="replace"))
            return 1
        return 0

    with open(reader, errors="replace") as output:
        try:
            pid = fork(check)
        finally:
            os.close(writer)
        problem = output.read()
    if os.waitpid(pid, 0)[1]:
        raise UserError(problem or "could not check the TLS files: the check itself failed or took too long")
