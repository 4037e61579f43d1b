"""pymemcache, as greenpool uses it."""

from typing import Any

import gevent.socket
from pymemcache.client.base import Client
from pymemcache.exceptions import MemcacheError

from greenpool.config import Settings

TIMEOUT = 0.5
FAILURES = (OSError, MemcacheError, ValueError, KeyError)  # the last two when the peer is not memcached


def address_of(settings: Settings) -> tuple[str, int] | str:
    host = settings.memqcache_memcached_host
    return host if host.startswith("/") else (host, settings.memqcache_memcached_port)


def connect(settings: Settings) -> Any:
    """It connects at the first call, and again after any that fails."""
    return Client(
        address_of(settings),
        connect_timeout=TIMEOUT,
        timeout=TIMEOUT,
        no_delay=not isinstance(address_of(settings), str),
        socket_module=gevent.socket,
        default_noreply=False,
    )


def open_socket(settings: Settings) -> Any:
    """A connection on which memcached has answered, for the caller to keep."""
    client = connect(settings)
    try:
        client.version()
        sock, client.sock = client.sock, None
        return sock
    finally:
        client.close()


def reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or "it closed the connection"
