"""Tells the clients that came through the virtual IP from the others, while that address is being moved."""

import _socket
from ipaddress import ip_address

from greenpool.transport.channel import Channel


class AddressHold:
    def __init__(self) -> None:
        self.address = ""  # while it is being moved
        self.holding = False  # its clients may begin no transaction
        self._known: dict[Channel, bool] = {}

    def begin(self, address: str, holding: bool) -> None:
        self.address, self.holding = address, holding

    def end(self) -> None:
        self.address, self.holding = "", False
        self._known.clear()

    def holds(self, client: Channel) -> bool:
        return self.holding and self.concerns(client)

    def concerns(self, client: Channel) -> bool:
        if client not in self._known:
            self._known[client] = self.leads_to(client.fd)
        return self._known[client]

    def leads_to(self, fd: int) -> bool:
        """Whether the client of this socket connected to the address."""
        if fd < 0:
            return False
        sock = _socket.socket(fileno=fd)
        try:
            name = sock.getsockname()
        finally:
            sock.detach()
        return isinstance(name, tuple) and ip_address(name[0].partition("%")[0]) == ip_address(self.address)
