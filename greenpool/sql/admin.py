"""Recognises the commands that greenpool answers itself. PostgreSQL's parser does not know most of them."""

import re
from dataclasses import dataclass
from enum import Enum

REPORTS = frozenset(
    (
        *("pool_nodes", "pool_version", "pool_status", "pool_processes", "pool_pools", "pool_health_check_stats"),
        *("pool_backend_stats", "pool_cache", "pool_reads", "pools", "clients", "servers", "stats", "help"),
        *("statements", "listeners", "activity", "classes", "statement_limits"),
    )
)
CONSOLE_REPORTS = frozenset(  # only in the admin database: elsewhere these names are left to PostgreSQL
    (
        *("version", "lists", "config", "databases", "users", "totals", "stats_totals", "stats_averages", "state"),
        *("mem", "sockets", "active_sockets", "dns_hosts", "dns_zones", "peers", "peer_pools"),
    )
)
DRIVER_SETTINGS = {  # drivers set or show these as they connect. The admin database has these values for good
    "application_name": "",
    "client_encoding": "UTF8",
    "datestyle": "ISO",
    "default_transaction_isolation": "read committed",
    "extra_float_digits": "1",
    "intervalstyle": "postgres",
    "standard_conforming_strings": "on",
    "timezone": "GMT",
}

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
    RESET_STATEMENTS = "RESET STATEMENTS"
    BLOCK_STATEMENT = "PGPOOL BLOCK STATEMENT"
    LIMIT_STATEMENT = "PGPOOL LIMIT STATEMENT"
    ALLOW_STATEMENT = "PGPOOL ALLOW STATEMENT"
    INVALID = "invalid"  # meant for greenpool, but written wrongly

    # Only in the admin database
    DISABLE = "DISABLE"
    ENABLE = "ENABLE"
    KILL = "KILL"
    KILL_CLIENT = "KILL_CLIENT"
    WAIT_CLOSE = "WAIT_CLOSE"
    SHUTDOWN = "SHUTDOWN"
    SET_FOR_ALL = "SET"
    SHOW_DRIVER_SETTING = "SHOW of a driver's setting"
    SET_DRIVER_SETTING = "SET of a driver's setting"
    TAKE_OVER = "SUSPEND and SHOW FDS"  # by which one PgBouncer takes another's sockets
    EMPTY = ""


@dataclass(frozen=True, slots=True)
class AdminCommand:
    verb: Verb
    name: str = ""  # a report, a parameter, a database or a statement's id
    value: str | None = None  # a parameter's value (None for DEFAULT), a statement, a timeout, or what is invalid
    options: tuple[tuple[str, str], ...] = ()  # of a limit


def parse_admin(text: str) -> AdminCommand | None:
    """None if the text is for PostgreSQL. Only its first words are read in that case."""
    tokens = _Tokens(text)
    first = tokens.next().lower()
    if first == "show":
        report = _name(tokens.next())
        return tokens.alone(AdminCommand(Verb.SHOW, report), f"SHOW {report.upper()}") if report in REPORTS else None
    if first == "pgpool":
        return _pgpool_command(tokens)
    if first == "reset" and _name(tokens.next()) == "statements":
        return tokens.alone(AdminCommand(Verb.RESET_STATEMENTS), "RESET STATEMENTS")
    if first == "reload":
        return tokens.alone(AdminCommand(Verb.RELOAD), "RELOAD")
    if first in ("pause", "resume", "reconnect"):
        return _database_command(Verb(first.upper()), tokens)
    return None


def parse_console(text: str) -> AdminCommand | None:
    """For the admin database, which also takes the rest of PgBouncer's commands. None if the text is no command."""
    tokens = _Tokens(text)
    match first := tokens.next().lower():
        case "" | ";":
            return AdminCommand(Verb.EMPTY) if tokens.is_spent() else None
        case "show":
            return parse_admin(text) or _console_show(_name(tokens.next()), tokens)
        case "set":
            return _console_set(tokens)
        case "disable" | "enable" | "kill" | "wait_close":
            return _database_command(Verb(first.upper()), tokens)
        case "kill_client":
            number = _unquote(tokens.next())
            if not re.fullmatch("[0-9]{1,19}", number):
                return _invalid("KILL_CLIENT id")
            return tokens.alone(AdminCommand(Verb.KILL_CLIENT, value=number), "KILL_CLIENT id")
        case "shutdown":
            mode, usage = " ".join(tokens.rest()).lower(), "SHUTDOWN [WAIT_FOR_SERVERS | WAIT_FOR_CLIENTS]"
            if mode not in ("", "wait_for_servers", "wait_for_clients"):
                return _invalid(usage)
            return tokens.alone(AdminCommand(Verb.SHUTDOWN, value=mode), usage)
        case "suspend":
            return AdminCommand(Verb.TAKE_OVER)
    return parse_admin(text)


def _database_command(verb: Verb, tokens: "_Tokens") -> AdminCommand:
    words, timeout, needs_name = tokens.rest(), None, verb in (Verb.DISABLE, Verb.ENABLE)
    usage = f"{verb.value} {'database' if needs_name else '[database]'}"
    if verb is Verb.PAUSE:
        usage += " [TIMEOUT seconds]"
        if len(words) > 1 and words[-2].lower() == "timeout" and _is_word(words[-1]):
            words, timeout = words[:-2], _unquote(words[-1])
    if not needs_name <= len(words) <= 1 or not all(_is_word(word) and _unquote(word) for word in words):
        return _invalid(usage)
    return tokens.alone(AdminCommand(verb, "".join(map(_unquote, words)), timeout), usage)


def _console_show(name: str, tokens: "_Tokens") -> AdminCommand | None:
    if name in CONSOLE_REPORTS or name in DRIVER_SETTINGS:
        verb = Verb.SHOW if name in CONSOLE_REPORTS else Verb.SHOW_DRIVER_SETTING
        return tokens.alone(AdminCommand(verb, name), f"SHOW {name.upper()}")
    return AdminCommand(Verb.TAKE_OVER) if name == "fds" else None


def _console_set(tokens: "_Tokens") -> AdminCommand:
    words, usage = tokens.rest(), "SET name {TO | =} {value | 'value'}"
    for_driver = words[1:] if words and words[0].lower() == "session" else words
    name = _name(for_driver[0]) if len(for_driver) > 1 else ""
    name = {"time": "timezone", "names": "client_encoding"}.get(name, name)
    if name in DRIVER_SETTINGS:
        return tokens.alone(AdminCommand(Verb.SET_DRIVER_SETTING, name), usage)
    if len(words) != 3 or words[1].lower() not in ("to", "=") or not (_is_word(words[0]) and _is_word(words[2])):
        return _invalid(usage)
    return tokens.alone(AdminCommand(Verb.SET_FOR_ALL, _name(words[0]), _unquote(words[2])), usage)


def _pgpool_command(tokens: "_Tokens") -> AdminCommand:
    second = tokens.next().lower()
    if second == "explain":
        statement = tokens.text[tokens.at :].strip()  # with its comments, which may be hints
        return AdminCommand(Verb.EXPLAIN, value=statement) if tokens.rest() else _invalid("PGPOOL EXPLAIN statement")
    if second in ("block", "limit", "allow"):
        return _statement_command(Verb(f"PGPOOL {second.upper()} STATEMENT"), tokens)
    words = tokens.rest()
    if second in ("show", "reset"):
        usage = f"PGPOOL {second.upper()} {{name | ALL}}"
        if len(words) != 1 or not _is_word(words[0]):
            return _invalid(usage)
        return tokens.alone(AdminCommand(Verb(f"PGPOOL {second.upper()}"), _name(words[0])), usage)
    if second != "set":
        return _invalid("PGPOOL {SHOW | SET | RESET | EXPLAIN | BLOCK | LIMIT | ALLOW} ...")
    usage = "PGPOOL SET name {TO | =} {value | 'value' | DEFAULT}"
    if len(words) != 3 or not (_is_word(words[0]) and _is_word(words[2])):
        return _invalid(usage)
    name, operator, value = _name(words[0]), words[1].lower(), _unquote(words[2])
    if (name, operator) == ("cache", "delete"):
        return tokens.alone(AdminCommand(Verb.DELETE_CACHED, value=value), "PGPOOL SET CACHE DELETE 'query'")
    if operator not in ("to", "="):
        return _invalid(usage)
    return tokens.alone(AdminCommand(Verb.SET, name, None if words[2].lower() == "default" else value), usage)


def _statement_command(verb: Verb, tokens: "_Tokens") -> AdminCommand:
    limits = verb is Verb.LIMIT_STATEMENT
    usage = verb.value + (" {'id' | ALL}" if verb is Verb.ALLOW_STATEMENT else " 'id'")
    usage += " {RATE per_second | CONCURRENCY count} ..." * limits
    keyword, words = tokens.next().lower(), tokens.rest()
    options = dict(zip(map(str.lower, words[1::2]), map(_unquote, words[2::2]), strict=False))
    well_formed = len(words) == 1 + 2 * len(options) and options.keys() <= {"rate", "concurrency"}
    if keyword != "statement" or not well_formed or bool(options) != limits or not all(map(_is_word, words)):
        return _invalid(usage)
    return tokens.alone(AdminCommand(verb, _unquote(words[0]).lower(), options=tuple(options.items())), usage)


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
        if not self.is_spent():
            return AdminCommand(Verb.INVALID, value=f"{command.verb.value} must be the only statement in its query")
        return command

    def is_spent(self) -> bool:
        """Whether only semicolons are left."""
        while (token := self.next()) == ";":
            pass
        return not token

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
