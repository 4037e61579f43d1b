"""Sockets: framing, tuning and who is at the other end."""

from greenpool.net.peer import Peer
from greenpool.net.sockets import tune

__all__ = ["Peer", "tune"]
