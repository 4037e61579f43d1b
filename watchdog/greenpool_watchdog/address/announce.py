"""Tells the neighbours that the address has moved here. The one module that uses scapy.

scapy only builds the frames. Every field is given, so it never looks anything up; and a raw socket sends in half a
millisecond what its own sendp takes thirty for.
"""

import socket

from scapy.layers.inet6 import ICMPv6ND_NA, ICMPv6NDOptDstLLAddr, IPv6
from scapy.layers.l2 import ARP, Ether

from greenpool_watchdog.address.commands import Address

_EVERYONE = "ff:ff:ff:ff:ff:ff"
_ALL_NODES, _ALL_NODES_MAC = "ff02::1", "33:33:00:00:00:01"
_ETHERNET = 1


def announce(address: Address, device: str) -> None:
    """Raises OSError. Does nothing on a device that has no neighbours to tell, such as a tunnel."""
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        wire.setblocking(False)
        wire.bind((device, 0))
        *_, hardware, mac = wire.getsockname()
        if hardware == _ETHERNET:
            for frame in frames(address, mac.hex(":")):
                wire.send(frame)


def frames(address: Address, mac: str) -> list[bytes]:
    ip = str(address)
    if address.version == 6:
        advertisement = ICMPv6ND_NA(R=0, S=0, O=1, tgt=ip) / ICMPv6NDOptDstLLAddr(lladdr=mac)
        return [bytes(Ether(src=mac, dst=_ALL_NODES_MAC) / IPv6(src=ip, dst=_ALL_NODES, hlim=255) / advertisement)]
    # Some equipment heeds only a gratuitous request, and some only a reply.
    request = ARP(op="who-has", hwsrc=mac, psrc=ip, hwdst="00:00:00:00:00:00", pdst=ip)
    reply = ARP(op="is-at", hwsrc=mac, psrc=ip, hwdst=mac, pdst=ip)
    return [bytes(Ether(src=mac, dst=_EVERYONE) / message) for message in (request, reply)]
