"""Who is connected, over all workers."""

from dataclasses import dataclass

from greenpool.ipc.bus import Bus
from greenpool.ipc.memory import Shared
from greenpool.ipc.reports import ClientReport, ServerReport
from greenpool.ipc.workers import WorkerLoad


@dataclass(frozen=True, slots=True)
class Census:
    """Workers answer one by one, so a client may name a server that has gone, and the other way round."""

    workers: list[WorkerLoad]
    clients: list[ClientReport]
    servers: list[ServerReport]


def take_census(bus: Bus, shared: Shared) -> Census:
    return Census(shared.workers.loads(), all_clients(bus), all_servers(bus))


def all_clients(bus: Bus) -> list[ClientReport]:
    return sorted((client for part in bus.gather("clients") for client in part), key=lambda c: (c.connected, c.id))


def all_servers(bus: Bus) -> list[ServerReport]:
    return sorted((server for part in bus.gather("servers") for server in part), key=lambda s: (s.connected, s.id))
