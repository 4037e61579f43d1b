"""The lines of [databases] and [users]."""

from typing import Any

from greenpool.config.database_keys import KEYS, Pair, build_entry
from greenpool.config.databases import ANY
from greenpool.config.errors import excerpt, nearest
from greenpool.config.kinds import BadValue, Context
from greenpool.config.pgbouncer.keys import INI_KEYS
from greenpool.config.pgbouncer.pairs import read_pairs
from greenpool.config.pgbouncer.syntax import IniLine
from greenpool.config.pools import OPTIONS
from greenpool.config.reader import Reading, Understood
from greenpool.config.table import PARAMS

_MAX_NAME_BYTES = 63
_NOT_SET = "-1"  # PgBouncer's way to leave a limit to the more general value
_PART_NAMES = ("host", "port", "dbname", "user", "password")


def read_databases(lines: list[IniLine], reading: Reading) -> None:
    """An entry without a host leads to the Unix socket, unless the file declares nodes of greenpool's own."""
    settings, findings = reading.settings, reading.findings
    has_nodes = bool(settings.backends or settings.patroni_urls)
    for line in _last_of_each(lines):
        if line.name == "pgbouncer":
            findings.error(line.place, line.name, "this name is the console's; give the entry another, with dbname=")
            continue
        if (pairs := _pairs(line, reading)) is None:
            continue
        given = {pair.key for pair in pairs if pair.text}
        defaults = {} if has_nodes and "port" not in given else {"host": settings.unix_socket_directories[:1]}
        if defaults and "host" not in given and not settings.unix_socket_directories:
            findings.error(line.place, line.name, "needs host=, since unix_socket_dir is empty")
        before = len(findings)
        entry = reading.databases[line.name] = build_entry(line.name, pairs, findings, **defaults)
        if len(findings) == before:  # or one of the keys may be the rest of a password
            reading.understood[line.place] = Understood(line.name, _describe(pairs))
        if settings.auth_type == "any" and not entry.user:
            findings.warn(line.place, line.name, "auth_type is any, so nobody can use this entry until it has user=")
        if entry.password and entry.password[0] == entry.password[-1] == '"':
            findings.warn(line.place, line.name, "as in PgBouncer, the double quotes are part of the password")


def read_users(lines: list[IniLine], reading: Reading) -> None:
    for line in _last_of_each(lines):
        if line.name == ANY:
            reading.findings.no_effect(line.place, line.name, "[users] has no fallback; set these in [pgbouncer]")
        elif (pairs := _pairs(line, reading)) is not None:
            try:
                reading.pools[ANY, line.name] = dict(_user_option(pair, reading) for pair in pairs)
                reading.understood[line.place] = Understood(line.name, _describe(pairs))
            except BadValue as problem:
                reading.findings.error(line.place, line.name, str(problem))


def _last_of_each(lines: list[IniLine]) -> list[IniLine]:
    return list({line.name: line for line in lines}.values())


def _pairs(line: IniLine, reading: Reading) -> list[Pair] | None:
    if len(line.name.encode(errors="surrogateescape")) > _MAX_NAME_BYTES:
        reading.findings.error(line.place, "", f"a name has at most {_MAX_NAME_BYTES} bytes")
        return None
    try:
        pairs = [Pair(key, text, line.place) for key, text in read_pairs(line.value)]
    except BadValue as problem:
        text = str(problem)
        if line.name.lower() in _PART_NAMES:
            text = "an entry must be on one line, as in: name = host=... port=..."
        elif line.name.lower() in INI_KEYS:
            text = f"belongs in the section [pgbouncer], and this line is in [{line.section}]"
        reading.findings.error(line.place, line.name, text)
        return None
    return [pair for pair in pairs if pair.text != _NOT_SET or pair.key == "password"]


def _user_option(pair: Pair, reading: Reading) -> tuple[str, Any]:
    if pair.key not in OPTIONS:
        if near := nearest(pair.key, OPTIONS, cutoff=0.75):
            raise BadValue(f"unknown key {excerpt(pair.key)}; did you mean {near}?")
        raise BadValue(f"has an unknown key; passwords belong in auth_file. Allowed: {', '.join(OPTIONS)}")
    context = Context(warn=lambda text: reading.findings.warn(pair.place, pair.key, text))
    try:
        return pair.key, (KEYS.get(pair.key) or PARAMS[OPTIONS[pair.key]].kind).parse(pair.text, context)
    except BadValue as problem:
        raise BadValue(f"{pair.key}: {problem}") from None


def _describe(pairs: list[Pair]) -> str:
    texts = ((pair.key, "*****" if pair.key == "password" else excerpt(pair.text)[1:-1]) for pair in pairs)
    return " ".join(f"{key}='{text}'" if " " in text else f"{key}={text}" for key, text in texts)
