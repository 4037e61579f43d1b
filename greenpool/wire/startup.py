"""The first packet of a connection, read as PostgreSQL reads it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from greenpool.errors import PgError
from greenpool.wire.codec import decode, violation

MAX_STARTUP_BYTES = 10_000  # PostgreSQL's own limit, not counting the length word
MAX_NAME_BYTES = 63

_NOT_SETTINGS = frozenset({"user", "database", "options", "replication"})
_WORD = re.compile(r"(?:\\.?|[^\\ \t\n\r\f\v])+", re.DOTALL)
_ESCAPE = re.compile(r"\\(.?)", re.DOTALL)
_ASCII_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")

# The switches of the postgres command that a session may use, as the settings that they stand for.
_SWITCHES_WITH_VALUE = {"S": "work_mem", "W": "post_auth_delay"}
_SWITCHES = {
    "e": ("datestyle", "euro"),
    "s": ("log_statement_stats", "true"),
    "fb": ("enable_bitmapscan", "false"),
    "fh": ("enable_hashjoin", "false"),
    "fi": ("enable_indexscan", "false"),
    "fm": ("enable_mergejoin", "false"),
    "fn": ("enable_nestloop", "false"),
    "fo": ("enable_indexonlyscan", "false"),
    "fs": ("enable_seqscan", "false"),
    "ft": ("enable_tidscan", "false"),
}


@dataclass(frozen=True, slots=True)
class CancelRequest:
    pid: int
    secret: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class Startup:
    user: str
    database: str
    replication: str | None = None  # "true" (physical) or "database" (logical), however it was spelled
    parameters: dict[str, str] = field(default_factory=dict)  # as sent, less protocol extensions
    settings: dict[str, str] = field(default_factory=dict)  # lower-cased names, with `options` folded in
    extensions: tuple[str, ...] = ()  # the _pq_.* names asked for; we know none


def read_cancel(body: bytes) -> CancelRequest:
    """The body follows the request's code. Protocol 3.2 allows secrets of up to 256 bytes."""
    if not 8 <= len(body) <= 260:
        raise violation("invalid length of cancel request packet")
    return CancelRequest(int.from_bytes(body[:4], "big"), body[4:])


def read_startup(body: bytes) -> Startup:
    """The body follows the protocol version."""
    words = decode(body).split("\0")
    names, values = words[:-2:2], words[1:-2:2]
    if len(words) % 2 or words[-2:] != ["", ""] or "" in names:
        raise violation("invalid startup packet layout: expected terminator as last byte")
    parameters = dict(zip(names, values, strict=True))
    extensions = tuple(name for name in parameters if name.startswith("_pq_.")) if b"_pq_." in body else ()
    for name in extensions:
        del parameters[name]
    user = _truncate(parameters.get("user", ""))
    if not user:
        raise PgError("28000", "no PostgreSQL user name specified in startup packet", severity="FATAL")
    database = _truncate(parameters.get("database", "")) or user
    settings = dict(_read_options(parameters["options"])) if "options" in parameters else {}
    for name, value in parameters.items():
        if name not in _NOT_SETTINGS:
            settings[_lower(name)] = value
    return Startup(user, database, _replication(parameters.get("replication")), parameters, settings, extensions)


def _truncate(name: str) -> str:
    """The server cuts long names, so rules and pools must see the name that it will see."""
    return decode(name.encode("utf-8", "surrogateescape")[:MAX_NAME_BYTES])


def _lower(name: str) -> str:
    return name.lower() if name.isascii() else name.translate(_ASCII_LOWER)


def _replication(value: str | None) -> str | None:
    if value is None or value == "database":
        return value
    word = _lower(value)
    if word in ("on", "1") or (word and ("true".startswith(word) or "yes".startswith(word))):
        return "true"
    if word in ("of", "off", "0") or (word and ("false".startswith(word) or "no".startswith(word))):
        return None
    hint = 'Valid values are: "false", 0, "true", 1, "database".'
    raise PgError("22023", f'invalid value for parameter "replication": "{value}"', hint=hint, severity="FATAL")


def _read_options(options: str) -> Iterator[tuple[str, str]]:
    words = (_ESCAPE.sub(r"\1", word) for word in _WORD.findall(options))
    for word in words:
        switch, attached = word[1:2], word[2:]
        if word == "--":
            if (rest := next(words, None)) is not None:
                raise _bad_argument(rest)
        elif word[:1] != "-":
            raise _bad_argument(word)
        elif word[1:] in _SWITCHES:
            yield _SWITCHES[word[1:]]
        elif switch not in ("c", "-", *_SWITCHES_WITH_VALUE) or not (argument := attached or next(words, "")):
            raise _bad_argument(word)
        elif switch in _SWITCHES_WITH_VALUE:
            yield _SWITCHES_WITH_VALUE[switch], argument
        else:
            name, equals, value = argument.partition("=")
            if not equals:
                raise PgError("42601", f"{'-c ' if switch == 'c' else '--'}{name} requires a value", severity="FATAL")
            yield _lower(name.replace("-", "_")), value


def _bad_argument(word: str) -> PgError:
    hint = "Write settings as -c name=value."
    return PgError("42601", f"invalid command-line argument for server process: {word}", hint=hint, severity="FATAL")
