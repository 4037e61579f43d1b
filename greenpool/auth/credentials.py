"""What we hold that can answer a server, and where it is stored."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from greenpool.auth.keys import ScramKeys
from greenpool.config import Config
from greenpool.config.passwords import Passwords, Secret, Stamp, file_stamp, read_passwords
from greenpool.errors import UserError
from greenpool.ipc.plain import record

log = logging.getLogger(__name__)


@record("credentials")
@dataclass(frozen=True, slots=True)
class Credentials:
    """Credentials() answers nothing."""

    password: bytes | None = field(default=None, repr=False)
    md5: bytes | None = field(default=None, repr=False)
    scram: ScramKeys | None = field(default=None, repr=False)
    checked: bool = False  # the client proved who it is
    must_verify: bool = False  # only a server can judge the password: log in to one before letting the client in
    problem: str = ""  # why a stored secret is of no use; for the log, not for clients

    @classmethod
    def of(cls, secret: Secret | None, *, checked: bool = True) -> "Credentials":
        if secret is None:
            return cls(checked=checked)
        return cls(secret.password, secret.md5, checked=checked, problem=secret.problem)


@dataclass(slots=True)
class _Latest:
    loaded: Passwords  # with the configuration
    current: Passwords
    stamp: Stamp


_latest: dict[Path, _Latest] = {}


def current_passwords(config: Config) -> Passwords:
    """pool_passwd as it is now: an entry added to it works without a reload. Costs one stat."""
    loaded = config.passwords
    if loaded.path is None:
        return loaded
    latest = _latest.get(loaded.path)
    if latest is None or latest.loaded is not loaded:
        latest = _latest[loaded.path] = _Latest(loaded, loaded, loaded.stamp)
    stamp = file_stamp(loaded.path)
    if stamp != latest.stamp:
        latest.stamp = stamp
        try:
            latest.current = read_passwords(loaded.path, loaded.key_path, userlist=loaded.userlist)
        except UserError as error:
            log.warning("%s; the passwords read earlier stay in use", error)
        else:
            for warning in latest.current.warnings:
                log.warning("%s", warning)
    return latest.current


def stored_credentials(config: Config, user: str, password: str = "") -> Credentials:
    """For our own logins, such as sr_check_user's: the *_password value if there is one, else pool_passwd's entry."""
    passwords = current_passwords(config)
    return Credentials.of(passwords.decode(password) if password else passwords.entries.get(user))


def credentials_for(config: Config, database: str, user: str, clients: Credentials) -> Credentials:
    """What a client's server connection logs in with: its own credentials, or those of its entry's role."""
    entry = config.entry(database)
    if entry is None or entry.user != user or not clients.checked:
        return clients
    stored = stored_credentials(config, user, entry.stored_password(config.settings.ini is not None))
    return stored if stored.password or stored.md5 else clients
