"""From the lines of pgbouncer.ini to Settings and entries, with all that there is to say about them."""

from pathlib import Path
from typing import Any

from greenpool.config.errors import Place, nearest
from greenpool.config.kinds import BadValue, Context, ListOf, Text
from greenpool.config.patterns import PatternList
from greenpool.config.pgbouncer.entries import read_databases, read_users
from greenpool.config.pgbouncer.keys import INI_KEYS, ONE_INSTANCE, IniKey, shown_value
from greenpool.config.pgbouncer.syntax import IniLine, bare_value, read_ini_lines
from greenpool.config.reader import MAX_SUGGESTIONS, Reading, Understood, settle
from greenpool.config.settings import DEFAULT_SOCKET_FOLDER, Key
from greenpool.config.syntax import Assignment
from greenpool.config.table import PARAMS, find

# What makes greenpool behave as PgBouncer does, where PgBouncer has no key for it.
_AS_PGBOUNCER: dict[str, Any] = {
    "session_mode_limits": "pgbouncer",
    "signals": "pgbouncer",
    "pause_timeout": 0.0,
    "pool_passwd": None,
    "pools_file": None,
}
_NO_PCP = {"pcp_listen_addresses": (), "pcp_socket_dir": ()}  # several PgBouncers on a host would want the same port


def read_ini(path: Path) -> Reading:
    """Raises ConfigError only if the file cannot be read at all. A bad value leaves its default and a finding."""
    reading = Reading(path, folder=Path())  # as in PgBouncer, relative names start at the current folder
    lines = read_ini_lines(path, reading.findings)
    reading.written = [Assignment(line.name, line.value, line.place) for line in lines if line.name]
    if not any(line.section == "pgbouncer" for line in lines):
        reading.findings.error(Place(path), "", "has no [pgbouncer] section; add one, with auth_file or auth_user")
    general = _in_force([line for line in lines if line.section == "pgbouncer"], reading)
    own = [line for line in general if line.name.lower() not in INI_KEYS] + _of("greenpool", lines)
    assignments = [assignment for line in own if (assignment := _own_parameter(line, reading))]
    values = _defaults(pcp=any(assignment.name.startswith("pcp_") for assignment in assignments))
    keys = {line.name.lower(): line for line in general if line.name.lower() in INI_KEYS}
    texts = {name: text for name, line in keys.items() if (text := _apply(line, values, reading)) is not None}
    _check_server_tls(values, reading)
    settle(reading, assignments, values)
    reading.settings = reading.settings.replace(ini=texts)
    _choose_pid_file(reading)
    for name in texts:
        _describe(INI_KEYS[name], keys[name].place, reading)
    _check_logins(reading)
    read_databases(_of("databases", lines), reading)
    read_users(_of("users", lines), reading)
    for line in _of("peers", lines):
        reading.findings.no_effect(line.place, f"peer {line.name}", ONE_INSTANCE)
    return reading


def _of(section: str, lines: list[IniLine]) -> list[IniLine]:
    return [line for line in lines if line.section == section and line.name]


def _in_force(lines: list[IniLine], reading: Reading) -> list[IniLine]:
    """Each [pgbouncer] heading takes PgBouncer back to its defaults, so a site has been running without those lines."""
    kept: list[IniLine] = []
    undone: dict[str, tuple[IniLine, Place]] = {}
    for line in lines:
        if line.name:
            kept.append(line)
            undone.pop(line.name.lower(), None)
            continue
        undone |= {earlier.name.lower(): (earlier, line.place) for earlier in kept if _has_default(earlier)}
        kept = [earlier for earlier in kept if not _has_default(earlier)]
    for earlier, heading in undone.values():
        why = f"as in PgBouncer, the second [pgbouncer] at {heading} restores the defaults. Remove that heading"
        reading.findings.no_effect(earlier.place, earlier.name, why)
    return kept


def _has_default(line: IniLine) -> bool:
    key = INI_KEYS.get(line.name.lower())
    return key is not None and key.default is not None


def _defaults(*, pcp: bool) -> dict[Key, Any]:
    values = _AS_PGBOUNCER | ({} if pcp else _NO_PCP)
    for key in INI_KEYS.values():
        values |= key.read(key.default or "", Context())
    return {(name, None): value for name, value in values.items()}


def _own_parameter(line: IniLine, reading: Reading) -> Assignment | None:
    """A misspelt key is an error, as it is to PgBouncer: it may have been meant as a safeguard."""
    name = line.name.lower()
    if (found := find(name)) is None:
        reading.findings.error(line.place, line.name, _unknown(line, reading))
        return None
    kind = found[0].kind
    free_text = type(kind) is Text or found[0].secret or isinstance(kind, PatternList)
    free_text |= isinstance(kind, ListOf) and kind.separator == ";"
    return Assignment(name, bare_value(line.value, comments=not free_text), line.place)


def _unknown(line: IniLine, reading: Reading) -> str:
    if line.name.lower() in INI_KEYS:
        return "belongs in the section [pgbouncer], and this line is in [greenpool]"
    if any(part in line.value for part in ("host=", "dbname=")):
        return f"a database belongs in the section [databases], and this line is in [{line.section}]"
    names = [*INI_KEYS, *PARAMS] if len(reading.findings) < MAX_SUGGESTIONS else []
    near = nearest(line.name.lower(), names, cutoff=0.7)
    return "unknown key; " + (f"did you mean {near}?" if near else "remove the line")


def _apply(line: IniLine, values: dict[Key, Any], reading: Reading) -> str | None:
    """Returns the value's text, if that is good."""
    key, findings = INI_KEYS[line.name.lower()], reading.findings
    text = bare_value(line.value, comments=not key.verbatim)
    try:
        meant = key.read(text, Context(reading.folder, lambda remark: findings.warn(line.place, line.name, remark)))
    except BadValue as problem:
        findings.error(line.place, line.name, str(problem))
        return None
    for name, value in meant.items():
        values[name, None], reading.places[name, None] = value, line.place
    if key.unused:
        findings.no_effect(line.place, line.name, key.unused)
    return text


def _check_server_tls(values: dict[Key, Any], reading: Reading) -> None:
    """greenpool would check a server against any authority that is set, and PgBouncer does not."""
    mode, authority = values["backend_ssl_mode", None], ("backend_ssl_ca_cert", None)
    if not mode.startswith("verify") and values[authority]:
        values[authority] = None
        why = "servers' certificates are checked only if server_tls_sslmode is verify-ca or verify-full"
        reading.findings.no_effect(reading.places.pop(authority), "server_tls_ca_file", why)
    elif mode.startswith("verify") and not values[authority] and (mode == "verify-ca" or values["ssl_ca_cert", None]):
        text = f"{mode} needs server_tls_ca_file; for public authorities, name /etc/ssl/certs/ca-certificates.crt"
        reading.findings.error(reading.place_of("backend_ssl_mode"), "server_tls_sslmode", text)


def _choose_pid_file(reading: Reading) -> None:
    """PgBouncer can do without one, but greenpool's commands find the server by it."""
    settings = reading.settings
    if not vars(settings)["pid_file_name"]:
        folders = [folder for folder in settings.unix_socket_directories if not folder.startswith("@")]
        path = Path(folders[0] if folders else DEFAULT_SOCKET_FOLDER, f"greenpool.{settings.port}.pid")
        reading.settings = settings.replace(pid_file_name=path)


def _describe(key: IniKey, place: Place, reading: Reading) -> None:
    if all(reading.places.get((name, None)) == place for name in key.params):
        mode = f"0{reading.settings.unix_socket_permissions:03o}" if key.name == "unix_socket_mode" else ""
        reading.understood[place] = Understood(key.name, mode or shown_value(key, reading.settings) or "", key.differs)


def _check_logins(reading: Reading) -> None:
    settings, findings = reading.settings, reading.findings
    if settings.auth_type == "hba" and settings.auth_hba_file is None:
        findings.error(reading.place_of("auth_type"), "auth_type", "hba needs auth_hba_file, the file with the rules")
    if settings.auth_type == "cert" and not (settings.ssl and settings.ssl_ca_cert):
        text = "cert needs client_tls_sslmode = verify-full and client_tls_ca_file"
        findings.error(reading.place_of("auth_type"), "auth_type", text)
    for name, needs in (("auth_hba_file", "hba"), ("auth_ident_file", "hba"), ("auth_ldap_options", "ldap")):
        if getattr(settings, name) and settings.auth_type != needs:
            findings.no_effect(reading.place_of(name), name, f"auth_type is not {needs}")
