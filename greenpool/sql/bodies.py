"""Guesses at what code does that we cannot parse: a function's body, a DO block, a text too large. They err on yes."""

import re
from dataclasses import dataclass

from greenpool.sql.builtins import NODE_SETTINGS, setting_name
from greenpool.sql.scanner import names_a_time, tokens

MAX_GUESSES = 200

_PART = rb"[a-z_\x80-\xff][\w$\x80-\xff]{0,62}+"
_CUSTOM = rb"%s(?:\.%s){1,4}+" % (_PART, _PART)
_CUSTOM_NAME = re.compile(_CUSTOM, re.I)
_QUOTED_CUSTOM_NAME = re.compile(rb"['$](%s)['$]" % _CUSTOM, re.I)
_SET_CONFIG = re.compile(rb"set_config\"?\s*+\(\s*+(?:e?'++(%s)'++\s*+[,:])?" % _CUSTOM, re.I)
_SET = re.compile(rb'set\s++(?:(?:session|local)\s++)?("?%s"?(?:\s*+\.\s*+"?%s"?){1,4}+)' % (_PART, _PART), re.I)
_CALL = re.compile(rb'(?:"([^"]{1,63})"|(?<![\w$\x80-\xff])(%s))\s*+\(' % _PART, re.I)

# These run over the code's words in lower case, one space apart.
_START = rb"(?:^|;|'|\b(?:begin|atomic|then|else|loop)) ?"
_CHANGES_SETTINGS = re.compile(_START + rb"(?:set (?!constraints )|reset |discard )|\b(?:set_config|pg_settings) ")
_TEMP = rb"(?:or replace )?(?:global |local )?temp(?:orary)? "
_PINS = re.compile(
    rb"\b(?:create|into) %s|\bpg_temp |\bwith hold |pg_(?:try_)?advisory_(?!xact)|%s(?:un)?listen " % (_TEMP, _START)
)
_DDL = re.compile(
    rb"%s(?:create (?!%s)|(?:alter|drop|grant|revoke|refresh|import|reassign|security label) )" % (_START, _TEMP)
)
_SELECT_INTO = re.compile(rb"(?<!insert )(?<!merge )\binto ")
_DYNAMIC = re.compile(rb"\bexecute |%s(?:do|prepare|deallocate|load) " % _START)
_WRITES = re.compile(rb"\b(?:insert|update|delete|merge|truncate|copy) ")
_READS = re.compile(rb"(?<!distinct )\bfrom |\b(?:table|fetch) ")
_NEEDS_PRIMARY = re.compile(
    _START + rb"(?:open|lock|notify|show|declare \S+ (?:\w+ ){0,4}cursor) |\bfor (?:key )?share "
)
_TIME = re.compile(rb"\b(?:current_(?:date|time|timestamp)|localtime|localtimestamp) ")
_FOR_GOOD = re.compile(rb"\b(setseed) |%s(load) " % _START)


@dataclass(frozen=True, slots=True)
class Body:
    settings: frozenset[str]  # the custom settings that it may set
    changes_settings: bool
    may_pin: bool
    pins_for_good: str
    runs_ddl: bool
    dynamic: bool  # runs SQL that it builds, or is not SQL at all: the other fields tell only what shows
    reads: bool
    writes: bool
    needs_primary: bool
    bound_to_transaction: bool


def inspect_body(source: bytes, language: str) -> Body:
    code = _code(source) if language in ("sql", "plpgsql") else None
    dynamic = code is None or bool(_DYNAMIC.search(code))
    if code is None or dynamic:  # then its strings may be code too
        code = (
            (code or b"") + b"; " + b" ".join(re.findall(rb"\w+|[;']", re.sub(rb"[\"$]", b"'", source.lower()))) + b" "
        )
    for_good = _FOR_GOOD.search(code)
    return Body(
        settings=custom_settings(source),
        changes_settings=bool(_CHANGES_SETTINGS.search(code)),
        may_pin=bool(_PINS.search(code)),
        pins_for_good=("setseed" if for_good[1] else "LOAD") if for_good else "",
        runs_ddl=bool(_DDL.search(code) or (language == "sql" and _SELECT_INTO.search(code))),
        dynamic=dynamic,
        reads=bool(_READS.search(code)),
        writes=bool(_WRITES.search(code)),
        needs_primary=bool(_NEEDS_PRIMARY.search(code)) or _reads_node_setting(source),
        bound_to_transaction=bool(_TIME.search(code)) or names_a_time(source),
    )


def _code(source: bytes) -> bytes | None:
    """The words and semicolons, with a mark for each other token, and no comment or string."""
    found = tokens(source)
    if found is None:
        return None
    words = (source[start:end].lower().strip(b'"') if kind in "wq;" else b"?" for kind, start, end in found)
    return b" ".join(words) + b" "


def _reads_node_setting(source: bytes) -> bool:
    lowered = source.lower()
    return any(name.encode() in lowered for name in NODE_SETTINGS - {"all"})


def is_custom_setting(name: bytes) -> bool:
    return bool(_CUSTOM_NAME.fullmatch(name))


def custom_settings(source: bytes) -> frozenset[str]:
    """The names with a dot that the text may set. pg_settings lists no such name, so it has to be known."""
    names = _SET_CONFIG.findall(source)
    if b"" in names:  # a name that is computed, perhaps from a string nearby
        names += _QUOTED_CUSTOM_NAME.findall(source)
    names += [re.sub(rb'[\s"]', b"", name) for name in _SET.findall(source)[:MAX_GUESSES]]
    distinct = [name for name in dict.fromkeys(names) if name][:MAX_GUESSES]
    return frozenset(setting_name(name.decode("utf-8", "surrogateescape")) for name in distinct)


def called_names(source: bytes) -> list[str]:
    """Each name that stands before a parenthesis."""
    names = dict.fromkeys(quoted or bare.lower() for quoted, bare in _CALL.findall(source))
    return [name.decode("utf-8", "surrogateescape") for name in names][:MAX_GUESSES]
