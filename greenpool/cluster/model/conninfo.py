"""libpq's connection strings, and values in PostgreSQL's configuration files. No I/O."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl, unquote

from greenpool.errors import UserError

# What a switchover sets default_transaction_read_only to: spelt so that it can be told from an operator's setting.
READ_ONLY_MARK = "YES"

_PAIR = re.compile(r"\s*(\w+)\s*=\s*(?:'((?:\\.|[^\\'])*)'|((?!')(?:\\.|[^\s\\])*))\s*", re.DOTALL)
_URI = re.compile(r"postgres(?:ql)?://(?:([^:/@]*)(?::([^/@]*))?@)?([^/?]*)(?:/([^?]*))?(?:\?(.*))?", re.DOTALL)
_HOST_AND_PORT = re.compile(r"\[?(.*?)\]?(?::(\d*))?")


def parse(text: str) -> dict[str, str]:
    """Either form. An error does not quote the text, which may hold a password."""
    if uri := _URI.fullmatch(text):
        return _parse_uri(*(part or "" for part in uri.groups()))
    options, at, text = {}, 0, text.strip()
    while at < len(text):
        pair = _PAIR.match(text, at)
        if pair is None:
            raise UserError(f"a connection string has no name=value at its character {at + 1}")
        options[pair[1]], at = re.sub(r"\\(.)", r"\1", pair[2] or pair[3] or "", flags=re.DOTALL), pair.end()
    return options


def _parse_uri(user: str, password: str, places: str, database: str, query: str) -> dict[str, str]:
    found = [match for place in places.split(",") if (match := _HOST_AND_PORT.fullmatch(place))]
    hosts, ports = (",".join(match[group] or "" for match in found) for group in (1, 2))
    parts = {"user": user, "password": password, "host": hosts, "port": ports, "dbname": database}
    named = {name: unquote(value) for name, value in parts.items() if value.strip(",")}
    return named | dict(parse_qsl(query.replace("+", "%2B")))


def render(options: Mapping[str, str]) -> str:
    def quoted(value: str) -> str:
        return value if re.fullmatch(r"[\w./:-]+", value) else "'" + re.sub(r"(['\\])", r"\\\1", value) + "'"

    return " ".join(f"{name}={quoted(value)}" for name, value in options.items())


def redirect(options: Mapping[str, str], host: str, port: int | str) -> dict[str, str]:
    """The same user, password and other options, for another server."""
    return {name: value for name, value in options.items() if name != "hostaddr"} | {"host": host, "port": str(port)}


def literal(text: str) -> str:
    """As a configuration file takes it; with an E before it, as SQL does."""
    return "'" + text.replace("\\", "\\\\").replace("'", "''").replace("\n", "\\n") + "'"
