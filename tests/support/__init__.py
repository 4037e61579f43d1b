"""What the tests share: waiting, ports, a raw protocol client (client.py) and the differential harness."""

from greenpool.lab.servers.host import free_port, wait_until

__all__ = ["free_port", "wait_until"]
