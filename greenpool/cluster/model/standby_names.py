"""The text of synchronous_standby_names, and how greenpool's own is told from an operator's. No I/O.

Ours begins with a name that no standby has. That mark is copied wherever the setting is, it makes a list of no
standbys possible, and its number makes each setting that we write differ from all earlier ones.
"""

import re
from collections.abc import Iterable

_MARK = "greenpool_managed_"
_OURS = re.compile(rf"ANY 1 \({_MARK}(\d+)(?:, .*)?\)", re.DOTALL)
_COUNT = re.compile(r"\s*(?:any|first)?\s*\d+\s*\(", re.IGNORECASE)
_NAME = re.compile(r'"((?:[^"]|"")*)"|([^\s,()"]+)')
_PLAIN = re.compile(r"[ -~]{1,63}")  # PostgreSQL alters any other application name


def listed(setting: str) -> frozenset[str]:
    """The names in it, without our mark. They are in lower case, since PostgreSQL ignores case even between quotes."""
    count = _COUNT.match(setting)
    found = _NAME.findall(setting, count.end() if count else 0)[is_ours(setting) :]
    return frozenset((plain or quoted.replace('""', '"')).lower() for quoted, plain in found)


def may_confirm(setting: str, name: str) -> bool:
    return not listed(setting).isdisjoint(("*", name.lower()))


def is_ours(setting: str) -> bool:
    return _OURS.fullmatch(setting) is not None


def is_operators(setting: str) -> bool:
    return bool(setting.strip()) and not is_ours(setting)


def render(names: Iterable[str], epoch: int, before: str) -> str:
    """A setting under which each commit waits for one of those standbys, to take the place of `before`."""
    earlier = _OURS.fullmatch(before)
    quoted = ('"' + name.replace('"', '""') + '"' for name in sorted(names))
    return f"ANY 1 ({', '.join([f'{_MARK}{max(epoch, int(earlier[1]) + 1 if earlier else 0)}', *quoted])})"


def can_list(name: str) -> bool:
    """Whether listing that name lists the standby that asks for it, and no other."""
    return _PLAIN.fullmatch(name) is not None and name != "*" and not name.lower().startswith(_MARK)
