"""Recognises the commands that greenpool answers itself. PostgreSQL's parser does not know most of them."""

import re
from dataclasses import dataclass
from enum import Enum

REPORTS = frozenset(
    (
        *("pool_nodes", "pool_version", "pool_status", "pool_processes", "pool_pools", "pool_health_check_stats"),
        *("pool_backend_stats", "pool_cache", "pool_reads", "pools", "clients", "servers", "stats", "help"),
    )
)

_SPACE = re.compile(r"(?:[ \t\n\r\f\v]+|--[^\n\r]*)*")
_COMMENT_MARK = re.compile(r"/\*|\*/")
_TOKEN = re.compile(r"""'[^']*(?:''[^']*)*'|"[^"]*(?:""[^"]*)*"|(?:[\w$.+]+|-(?!-))+|.""", re.DOTALL)
_MAX_TOKENS = 6  # more than the longest command has


class Verb(Enum):
    SHOW = "SHOW"
    SHOW_PARAMETER = "PGPOOL SHOW"
    SET = "PGPOOL SET"
    RESET = "PGPOOL RESET"
    DELETE_CACHED = "PGPOOL SET CACHE DELETE"
    EXPLAIN = "PGPOOL EXPLAIN"
    PAUSE = "PAUSE"
    RESUME = "RESUME"
    RELOAD = "RELOAD"
    RECONNECT = "RECONNECT"
    INVALID = "invalid"  # meant for greenpool, but written wrongly


@dataclass(frozen=True, slots=True)
class AdminCommand:
    verb: Verb
    name: str = ""  # a report, a parameter or a database
    value: str | None = None  # a parameter's value (None for DEFAULT), a statement, a timeout, or what is invalid


def parse_admin(text: str) -> AdminCommand | None:
    """None if the text is for PostgreSQL. Only its first words are read in that case."""
    tokens = _Tokens(text)
    first = tokens.next().lower()
    if first == "show":
        report = _name(tokens.next())
        return tokens.alone(AdminCommand(Verb.SHOW, report), f"SHOW {report.upper()}") if report in REPORTS else None
    if first == "pgpool":
        return _pgpool_command(tokens)
    if first == "reload":
        return tokens.alone(AdminCommand(Verb.RELOAD), "RELOAD")
    if first in ("pause", "resume", "reconnect"):
        words, usage, timeout = tokens.rest(), f"{first.upper()} [database]", None
        if first == "pause":
            usage += " [TIMEOUT seconds]"
            if len(words) > 1 and words[-2].lower() == "timeout" and _is_word(words[-1]):
                words, timeout = words[:-2], _unquote(words[-1])
        if len(words) > 1 or not all(_is_word(word) and _unquote(word) for word in words):
            return _invalid(usage)
        return tokens.alone(AdminCommand(Verb(first.upper()), "".join(map(_unquote, words)), timeout), usage)
    return None


def _pgpool_command(tokens: "_Tokens") -> AdminCommand:
    second = tokens.next().lower()
    if second == "explain":
        statement = tokens.text[tokens.at :].strip()  # with its comments, which may be hints
        return AdminCommand(Verb.EXPLAIN, value=statement) if tokens.rest() else _invalid("PGPOOL EXPLAIN statement")
    words = tokens.rest()
    if second in ("show", "reset"):
        usage = f"PGPOOL {second.upper()} {{name | ALL}}"
        if len(words) != 1 or not _is_word(words[0]):
            return _invalid(usage)
        return tokens.alone(AdminCommand(Verb(f"PGPOOL {second.upper()}"), _name(words[0])), usage)
    if second != "set":
        return _invalid("PGPOOL {SHOW | SET | RESET | EXPLAIN} ...")
    usage = "PGPOOL SET name {TO | =} {value | 'value' | DEFAULT}"
    if len(words) != 3 or not (_is_word(words[0]) and _is_word(words[2])):
        return _invalid(usage)
    name, operator, value = _name(words[0]), words[1].lower(), _unquote(words[2])
    if (name, operator) == ("cache", "delete"):
        return tokens.alone(AdminCommand(Verb.DELETE_CACHED, value=value), "PGPOOL SET CACHE DELETE 'query'")
    if operator not in ("to", "="):
        return _invalid(usage)
    return tokens.alone(AdminCommand(Verb.SET, name, None if words[2].lower() == "default" else value), usage)


def _invalid(usage: str) -> AdminCommand:
    return AdminCommand(Verb.INVALID, value=f"syntax error; expected {usage}")


def _is_word(token: str) -> bool:
    return len(token) > 1 or token.isalnum() or token == "_"


def _unquote(token: str) -> str:
    quote = token[:1]
    return token[1:-1].replace(quote * 2, quote) if len(token) > 1 and quote in "'\"" else token


def _name(token: str) -> str:
    return (_unquote(token) if token.startswith('"') else token).lower()


class _Tokens:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0

    def next(self) -> str:
        """The next token, or "" at the end."""
        self._skip_space()
        found = _TOKEN.match(self.text, self.at)
        if found is None:
            return ""
        self.at = found.end()
        return found[0]

    def rest(self) -> list[str]:
        """The tokens up to the statement's end."""
        words: list[str] = []
        while len(words) < _MAX_TOKENS:
            before = self.at
            if (token := self.next()) in ("", ";"):
                self.at = before
                break
            words.append(token)
        return words

    def alone(self, command: AdminCommand, usage: str) -> AdminCommand:
        """The command, if nothing follows it. Pgpool-II would drop a following statement without a word."""
        if self.rest():
            return _invalid(usage)
        while (token := self.next()) == ";":
            pass
        if token:
            return AdminCommand(Verb.INVALID, value=f"{command.verb.value} must be the only statement in its query")
        return command

    def _skip_space(self) -> None:
        while True:
            space = _SPACE.match(self.text, self.at)
            self.at = space.end() if space else self.at
            if not (self.text.startswith("/*", self.at) and self._skip_comment()):
                return

    def _skip_comment(self) -> bool:
        depth = 0
        for mark in _COMMENT_MARK.finditer(self.text, self.at):
            depth += 1 if mark[0] == "/*" else -1
            if depth == 0:
                self.at = mark.end()
                return True
        return False
