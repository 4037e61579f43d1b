"""A set of session settings, interned, so that "does this connection match?" is one comparison of pointers."""

from collections.abc import Mapping
from weakref import WeakValueDictionary

from greenpool.ipc.plain import record

IDENTITY = ("session_authorization", "role")  # in the order in which they are set


class SessionSettings:
    """Values are bytes in the database's encoding. Names are in lower case."""

    __slots__ = ("__weakref__", "values")

    def __init__(self, values: Mapping[str, bytes]) -> None:
        self.values = values

    def text(self, name: str, default: str = "") -> str:
        value = self.values.get(name)
        return default if value is None else value.decode("utf-8", "surrogateescape")


_interned: WeakValueDictionary[int, SessionSettings] = WeakValueDictionary()


def intern_settings(values: Mapping[str, bytes]) -> SessionSettings:
    key = sum(map(hash, values.items()))  # a session with many settings gets here at each SET, so nothing is built
    session_settings = _interned.get(key)
    while session_settings is not None and session_settings.values != values:
        key += 1
        session_settings = _interned.get(key)
    if session_settings is None:
        session_settings = _interned[key] = SessionSettings(dict(values))
    return session_settings


record("session_settings", ["values"], intern_settings)(SessionSettings)
DEFAULTS = intern_settings({})
