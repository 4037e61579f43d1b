"""The keys of a database entry, as pgbouncer.ini and pools.conf both spell them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from greenpool.config.databases import DEFAULT_PORT, DatabaseEntry, Host
from greenpool.config.errors import Findings, Place, excerpt, nearest
from greenpool.config.kinds import BadValue, Choice, Context, Integer, ListOf, Seconds, SecretText, Text, ValueType
from greenpool.config.settings import DEFAULT_SOCKET_FOLDER, MAX_NODES
from greenpool.config.table import PARAMS

KEYS: dict[str, ValueType[Any]] = {
    "host": ListOf(),
    "port": ListOf(item=Integer(1, 65535)),
    "dbname": Text(),
    "user": Text(),
    "password": SecretText(),
    "auth_user": Text(),
    "auth_query": Text(),
    "auth_dbname": Text(),
    "connect_query": Text(),
    "load_balance_hosts": Choice("round-robin", "disable"),
    "target_session_attrs": Choice("any", "primary", synonyms={"read-write": "primary"}),
    "client_encoding": Text(),
    "datestyle": Text(),
    "timezone": Text(),
    "application_name": Text(),
    "pool_mode": PARAMS["pool_mode"].kind,
    "pool_size": Integer(),
    "min_pool_size": Integer(),
    "reserve_pool_size": Integer(),
    "max_db_connections": Integer(),
    "max_db_client_connections": Integer(),
    "server_lifetime": Seconds(),
    "query_wait_timeout": Seconds(),
}
_OLD_NAMES = {"reserve_pool": "reserve_pool_size"}


class Pair(NamedTuple):
    key: str
    text: str
    place: Place


def build_entry(name: str, pairs: Iterable[Pair], findings: Findings, **defaults: Any) -> DatabaseEntry:
    """`defaults` stand for keys that are not given, such as host=("/tmp",). Of a repeated key the last one holds."""
    values, places = dict(defaults), {}
    for pair in pairs:
        key = _OLD_NAMES.get(pair.key.lower(), pair.key.lower())
        try:
            value = _parse(key, pair, findings)
        except BadValue as problem:
            findings.error(pair.place, name, str(problem))
            continue
        if value not in ("", ()):
            values[key], places[key] = value, pair.place
    names, ports = values.pop("host", ()), values.pop("port", ())
    try:
        hosts = _hosts(names, tuple(map(int, ports)))
    except BadValue as problem:
        findings.error(places.get("host") or places["port"], name, str(problem))
        hosts = ()
    if "password" in places and "user" not in values:
        findings.warn(places["password"], name, "password has no effect without user")
    return DatabaseEntry(name, hosts, **values)


def _parse(key: str, pair: Pair, findings: Findings) -> Any:
    if key not in KEYS:
        # The key is shown only if it is a misspelling, since it may be the rest of a password that lacks its quotes.
        if near := nearest(key, KEYS, cutoff=0.75):
            raise BadValue(f"unknown key {excerpt(pair.key)}; did you mean {near}?")
        raise BadValue(f"has an unknown key, or a value that lacks its quotes; allowed: {', '.join(KEYS)}")
    if "\0" in pair.text:
        raise BadValue(f"{key} has a zero byte")
    try:
        return KEYS[key].parse(pair.text, Context(warn=lambda text: findings.warn(pair.place, key, text)))
    except BadValue as problem:
        raise BadValue(f"{key}: {problem}") from None


def _hosts(names: tuple[str, ...], ports: tuple[int, ...]) -> tuple[Host, ...]:
    """As in libpq, there is one port for all hosts, or one for each."""
    if not names and not ports:
        return ()
    names = names or (DEFAULT_SOCKET_FOLDER,)
    if len(names) > MAX_NODES:
        raise BadValue(f"has {len(names)} hosts, and at most {MAX_NODES} are allowed")
    if len(ports) > 1 and len(ports) != len(names):
        raise BadValue(f"has {len(ports)} ports for {len(names)} host(s); give one port for all, or one for each")
    return tuple(map(Host, names, ports if len(ports) > 1 else (ports or (DEFAULT_PORT,)) * len(names)))
