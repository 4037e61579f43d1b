"""Guesses at the custom settings that a text may set, for when it cannot be parsed."""

import re

from greenpool.sql.builtins import setting_name

MAX_GUESSES = 200

_PART = rb"[a-z_\x80-\xff][\w$\x80-\xff]{0,62}+"
_CUSTOM = rb"%s(?:\.%s){1,4}+" % (_PART, _PART)
_QUOTED_CUSTOM_NAME = re.compile(rb"['$](%s)['$]" % _CUSTOM, re.I)
_SET_CONFIG = re.compile(rb"set_config\"?\s*+\(\s*+(?:e?'++(%s)'++\s*+[,:])?" % _CUSTOM, re.I)
_SET = re.compile(rb'set\s++(?:(?:session|local)\s++)?("?%s"?(?:\s*+\.\s*+"?%s"?){1,4}+)' % (_PART, _PART), re.I)


def custom_settings(source: bytes) -> frozenset[str]:
    """The names with a dot that the text may set. pg_settings lists no such name, so it has to be known."""
    names = _SET_CONFIG.findall(source)
    if b"" in names:  # a name that is computed, perhaps from a string nearby
        names += _QUOTED_CUSTOM_NAME.findall(source)
    names += [re.sub(rb'[\s"]', b"", name) for name in _SET.findall(source)[:MAX_GUESSES]]
    distinct = [name for name in dict.fromkeys(names) if name][:MAX_GUESSES]
    return frozenset(setting_name(name.decode("utf-8", "surrogateescape")) for name in distinct)
