"""The values of all parameters, typed and unchangeable."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from greenpool.config.kinds import Context
from greenpool.config.param import Index
from greenpool.config.table import PARAMS, Table, find

MAX_NODES = 128
DEFAULT_SOCKET_FOLDER = "/tmp"

Key = tuple[str, int | None]  # a parameter's name, and the number at its end


@dataclass(frozen=True, slots=True)
class Backend:
    id: int
    host: str  # a socket folder if it begins with "/"
    port: int
    weight: float = 0.0
    data_directory: str = ""
    application_name: str = ""
    allow_failover: bool = True
    always_primary: bool = False


@dataclass(frozen=True, slots=True)
class Member:
    """A proxy, or a witness, in a watchdog cluster."""

    id: int
    host: str
    wd_port: int
    pgpool_port: int = 0
    witness: bool = False
    heartbeat_hosts: tuple[str, ...] = ()
    heartbeat_port: int = 0
    heartbeat_devices: tuple[str, ...] = ()


class Settings(Table):
    """An attribute for each parameter. `Settings()` has the defaults."""

    backends: dict[int, Backend]
    members: dict[int, Member]
    node_id: int | None  # which of the members this proxy is
    numbered: dict[tuple[str, int], Any]  # the values of names that end in a number
    ini: Mapping[str, str] | None  # the text of each key that a pgbouncer.ini sets; None for a pgpool.conf

    def __init__(
        self, values: Mapping[Key, Any] | None = None, folder: Path = Path("/"), node_id: int | None = None
    ) -> None:
        values = values or {}
        numbered = {(name, index): value for (name, index), value in values.items() if index is not None}
        vars(self).update(_defaults(folder), numbered=numbered, node_id=node_id, ini=None)
        vars(self).update({name: value for (name, index), value in values.items() if index is None})
        if self.relcache_query_target == "load_balance_node" and ("read_your_writes", None) not in values:
            vars(self).update(read_your_writes="all")  # the primary is too far away to be asked about each read
        vars(self).update(backends=self._backends(), members=self._members())

    def for_node(self, name: str, node_id: int) -> Any:
        """The value of a parameter for one node: its own if it has one, or else the general one."""
        return self.numbered.get((name, node_id), getattr(self, name))

    def replace(self, **values: Any) -> "Settings":
        """A copy with some values changed. They are taken as they are, so they must be of the parameters' types."""
        copy = object.__new__(Settings)
        vars(copy).update(vars(self), numbered=dict(self.numbered))
        for name, value in values.items():
            if name in vars(self):
                vars(copy)[name] = value
                continue
            param, index = find(name) or (None, None)
            if param is None or index is None:
                raise TypeError(f"there is no parameter {name}")
            copy.numbered[param.name, index] = value
            if param.name.startswith("backend_"):
                vars(copy)["backends"] = copy._backends()
            elif param.index is Index.REQUIRED:
                vars(copy)["members"] = copy._members()
        return copy

    def _having(self, name: str) -> list[int]:
        return sorted(index for (other, index), value in self.numbered.items() if other == name and value)

    def _backends(self) -> dict[int, Backend]:
        return {
            node: Backend(
                id=node,
                host=self.for_node("backend_hostname", node).strip() or DEFAULT_SOCKET_FOLDER,
                port=self.for_node("backend_port", node),
                weight=self.for_node("backend_weight", node),
                data_directory=self.for_node("backend_data_directory", node),
                application_name=self.for_node("backend_application_name", node),
                allow_failover="DISALLOW_TO_FAILOVER" not in self.for_node("backend_flag", node),
                always_primary="ALWAYS_PRIMARY" in self.for_node("backend_flag", node),
            )
            for node in self._having("backend_port")
        }

    def _members(self) -> dict[int, Member]:
        return {
            member: Member(
                id=member,
                host=self.for_node("hostname", member).strip() or "localhost",
                wd_port=self.for_node("wd_port", member),
                pgpool_port=self.for_node("pgpool_port", member),
                witness=self.for_node("wd_witness", member),
                heartbeat_hosts=self.for_node("heartbeat_hostname", member),
                heartbeat_port=self.for_node("heartbeat_port", member),
                heartbeat_devices=self.for_node("heartbeat_device", member),
            )
            for member in self._having("wd_port")
        }

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"settings cannot be changed; use replace({name}=...)")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Settings) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"<Settings of port {self.port}>"  # the values include passwords


def forget_defaults() -> None:
    _defaults.cache_clear()


@cache
def _defaults(folder: Path) -> dict[str, Any]:
    return {name: param.default_value(Context(folder)) for name, param in PARAMS.items()}
