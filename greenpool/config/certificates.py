"""The contents of the TLS files, read once for each start or reload.

A worker that is started later then gets the pair that was found good, even if the files are being replaced, and
ssl_passphrase_command runs once instead of once in every process.
"""

import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field

from greenpool.config.errors import ConfigError
from greenpool.config.settings import Settings

_TOWARDS_CLIENTS = ("ssl_cert", "ssl_key", "ssl_ca_cert", "ssl_crl_file", "ssl_dh_params_file")
_TOWARDS_SERVERS = ("ssl_ca_cert", "backend_ssl_ca_cert", "backend_ssl_crl_file", "backend_ssl_cert", "backend_ssl_key")
_PROMPT = "Enter PEM pass phrase:"
_PASSPHRASE_SECONDS = 90  # it may be asking a person
_MAX_FILE_BYTES = 64 << 20


@dataclass(frozen=True, slots=True, repr=False)
class Certificates:
    files: Mapping[str, bytes] = field(default_factory=dict)  # by parameter
    passphrase: bytes = b""


def backend_ssl_mode(settings: Settings) -> str:
    if settings.backend_ssl_mode == "auto":
        return "prefer" if settings.ssl else "disable"
    return settings.backend_ssl_mode


def read_certificates(settings: Settings) -> Certificates:
    names = [*(_TOWARDS_CLIENTS if settings.ssl else ())]
    names += _TOWARDS_SERVERS if backend_ssl_mode(settings) != "disable" else ()
    files = {name: _read(settings, name) for name in names if getattr(settings, name)}
    locked = [name for name in ("ssl_key", "backend_ssl_key") if b"ENCRYPTED" in files.get(name, b"")]
    if locked and not settings.ssl_passphrase_command:
        raise ConfigError(f"{locked[0]}: the key is encrypted; set ssl_passphrase_command to print its passphrase")
    return Certificates(files, _passphrase(settings.ssl_passphrase_command) if locked else b"")


def _read(settings: Settings, name: str) -> bytes:
    path = getattr(settings, name)
    try:
        with open(path, "rb") as file:
            return file.read(_MAX_FILE_BYTES)
    except OSError as error:
        raise ConfigError(f"{name}: cannot read {path}: {error.strerror}") from None


def _passphrase(template: str) -> bytes:
    command = "%".join(part.replace("%p", _PROMPT) for part in template.split("%%"))
    try:
        done = subprocess.run(command, shell=True, stdout=subprocess.PIPE, timeout=_PASSPHRASE_SECONDS)
    except subprocess.TimeoutExpired:
        raise ConfigError(f"ssl_passphrase_command did not finish within {_PASSPHRASE_SECONDS} s") from None
    if done.returncode:
        raise ConfigError(f"ssl_passphrase_command exited with status {done.returncode}")
    return done.stdout.partition(b"\n")[0].rstrip(b"\r")
