"""Who may log in: the rules that the settings call for, their user name maps, and the passwords."""

from pathlib import Path

from greenpool.config.errors import ConfigError
from greenpool.config.hba import HbaRule, read_hba, read_rule
from greenpool.config.hba_tokens import BadLine
from greenpool.config.ident import UserMaps, read_ident
from greenpool.config.passwords import Passwords, read_passwords
from greenpool.config.settings import Settings

_EVERY_CLIENT = ["local all,replication all", "host all,replication all all"]
_METHODS = {"any": "trust", "plain": "password", "pam": "pam pamservice=pgbouncer"}


def hba_path(settings: Settings, usual: Path) -> Path:
    return settings.auth_hba_file or usual


def read_rules(settings: Settings, usual: Path) -> tuple[HbaRule, ...]:
    """None at all means that each client is asked for what the server would ask."""
    kind = settings.auth_type
    if kind == "hba" or (kind == "server" and settings.enable_pool_hba):
        return read_hba(hba_path(settings, usual))
    if kind == "server":
        return ()
    method = f"ldap {settings.auth_ldap_options}" if kind == "ldap" else _METHODS.get(kind, kind)
    starts = ["hostssl all,replication all all"] if kind == "cert" else _EVERY_CLIENT
    try:
        return tuple(rule for start in starts if (rule := read_rule(0, f"{start} {method}", usual.parent)))
    except BadLine as problem:
        raise ConfigError(f"{'auth_ldap_options' if kind == 'ldap' else 'auth_type'}: {problem}") from None


def read_maps(settings: Settings, rules: tuple[HbaRule, ...], usual: Path) -> UserMaps:
    """The ident file is read only if a rule names a map."""
    mapped, hba = [rule for rule in rules if rule.map], hba_path(settings, usual)
    if not mapped:
        return {}
    if settings.auth_ident_file is None:
        raise ConfigError(f"{hba}:{mapped[0].line}: map= needs auth_ident_file, the file that holds the maps")
    return read_ident(settings.auth_ident_file)


def review_maps(settings: Settings, rules: tuple[HbaRule, ...], maps: UserMaps, usual: Path) -> list[str]:
    hba, ident = hba_path(settings, usual), settings.auth_ident_file
    warnings = [
        f'{hba}:{rule.line}: {ident} has no map "{rule.map}", so this line lets nobody in'
        for rule in rules
        if rule.map and rule.map not in maps
    ]
    if not settings.auth_user:
        lines = (line for lines in maps.values() for line in lines if line.users.groups)
        warnings += [
            f"{ident}:{it.line}: +role matches nobody unless auth_user is set to look roles up" for it in lines
        ]
    return warnings


def read_secrets(settings: Settings, key: Path) -> Passwords:
    return read_passwords(settings.auth_file or settings.pool_passwd, key, userlist=settings.auth_file is not None)
