"""Host names are looked up here, again and again, so that no client waits for a resolver."""

import ipaddress
import socket

import gevent

from greenpool.cluster.context import ClusterContext

PERIOD = 2.0
_FIRST_TRIES = 3


def is_name(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return not host.startswith(("/", "@"))
    return False


class Resolver:
    """Keeps one node's address current. While look-ups fail, the last address stays in use."""

    def __init__(self, cluster: ClusterContext, node: int) -> None:
        self._cluster, self._node = cluster, node
        self._backend, self._health = cluster.settings.backends[node], cluster.nodes[node]
        self._lookup: gevent.Greenlet[..., None] | None = None
        self.addresses: list[str] = []

    def run(self) -> None:
        while is_name(self._backend.host):
            self.refresh(None)
            gevent.sleep(PERIOD)

    def refresh(self, patience: float | None) -> None:
        """A look-up that outlasts `patience` goes on in the background."""
        if is_name(self._backend.host):
            if not self._lookup:  # a greenlet is false once it has ended
                self._lookup = self._cluster.spawn(self._look_up)
            self._lookup.join(patience)

    def _look_up(self) -> None:
        for _ in range(_FIRST_TRIES):
            try:
                found = socket.getaddrinfo(self._backend.host, self._backend.port, type=socket.SOCK_STREAM)
            except (OSError, UnicodeError) as error:
                self._complain(error)
                if self._health.address:
                    return
                gevent.sleep(0.2)
            else:
                self._cluster.events.clear(("name", self._node))
                self._take(list(dict.fromkeys(str(entry[4][0]) for entry in found)))
                return

    def _complain(self, error: Exception) -> None:
        text = f'could not look up "{self._backend.host}", the host of node {self._node}: {error}'
        known = self._health.address
        self._cluster.events.warn(("name", self._node), f"{text}; still using {known}" if known else text)

    def _take(self, addresses: list[str]) -> None:
        self.addresses, old = addresses, self._health.address
        if old not in addresses:
            # IPv4 first: "localhost" has both kinds, and more servers listen on that one.
            self.move_to(min(addresses, key=lambda address: ":" in address))

    def move_to(self, address: str) -> None:
        old, self._health.address = self._health.address, address
        moved = old and self._node in self._cluster.nodes
        if moved:
            self._cluster.renew(self._node)
            self._cluster.check_due.set()
        if self._cluster.shared.view.version:
            self._cluster.publish()
        if moved:
            self._cluster.events.tell(f"{self._cluster.name(self._node)} has moved from {old} to {address}")
