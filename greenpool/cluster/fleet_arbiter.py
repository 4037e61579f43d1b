"""Any arbiter, with Patroni's members carried in its records and with news going to the instances of fleet_peers."""

from greenpool.cluster.dcs.base import Arbiter, Host, Json
from greenpool.cluster.patroni.follower import Follower
from greenpool.cluster.peers.mesh import Mesh
from greenpool.config import Config


class FleetArbiter:
    """It stands between the two, so it is the inner arbiter's Host too."""

    _host: Host

    def __init__(self, inner: Arbiter, mesh: Mesh | None, follower: Follower | None) -> None:
        self._inner, self._follower = inner, follower
        self._messenger = mesh or inner

    @property
    def leads(self) -> bool:
        return self._inner.leads

    @property
    def hears_everyone(self) -> bool:
        return self._messenger.hears_everyone

    def start(self, host: Host) -> None:
        self._host = host
        self._inner.start(self)

    def reload(self, config: Config) -> None:
        self._inner.reload(config)

    def stopping(self) -> None:
        self._inner.stopping()

    def stop(self) -> None:
        self._inner.stop()

    def report(self, node: int, down: bool) -> None:
        self._inner.report(node, down)

    def commit(self, record: Json, fence: bool) -> None:
        self._inner.commit(self._follower.enclose(record) if self._follower else record, fence)

    def ask_leader(self, name: str, *args: Json) -> Json:
        return self._inner.ask_leader(name, *args)

    def ask_all(self, name: str, *args: Json) -> list[Json]:
        return self._inner.ask_all(name, *args)

    def tell_others(self, name: str, *args: Json) -> None:
        self._messenger.tell_others(name, *args)

    def describe(self) -> dict[str, Json] | None:
        return self._inner.describe()

    # As a Host

    def adopt(self, record: Json) -> None:
        if self._follower:
            self._follower.adopt(record)
        self._host.adopt(record)

    def took_lead(self) -> None:
        self._host.took_lead()

    def agreed(self, node: int) -> None:
        self._host.agreed(node)

    def answer(self, name: str, args: list[Json]) -> Json:
        return self._host.answer(name, args)
