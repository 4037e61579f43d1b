"""What the tests share: waiting, ports, a raw protocol client (client.py) and the differential harness."""

from pathlib import Path

from greenpool.lab.servers.host import free_port, wait_until

__all__ = ["REPOSITORY", "free_port", "wait_until"]

REPOSITORY = Path(__file__).parents[2]
