"""Who is connected, over all workers."""

from collections import Counter
from dataclasses import dataclass, field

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


@dataclass(slots=True)
class Headcount:
    """Much cheaper to take than a census. The keys are a database and a user."""

    clients: Counter[tuple[str, str]] = field(default_factory=Counter)
    servers: Counter[tuple[str, str]] = field(default_factory=Counter)
    pools: set[tuple[str, str]] = field(default_factory=set)
    logging_in: int = 0


def take_headcount(bus: Bus) -> Headcount:
    count = Headcount()
    for clients, servers, logging_in in bus.gather("headcount"):
        for (database, user, pool_user), number in clients.items():
            count.clients[database, user] += number
            count.pools.add((database, pool_user))
        count.servers.update(servers)
        count.pools.update(servers)
        count.logging_in += logging_in
    return count


def take_census(bus: Bus, shared: Shared) -> Census:
    return Census(shared.workers.loads(), all_clients(bus), all_servers(bus))


def all_clients(bus: Bus) -> list[ClientReport]:
    return sorted((client for part in bus.gather("clients") for client in part), key=lambda c: (c.connected, c.id))


def all_servers(bus: Bus) -> list[ServerReport]:
    return sorted((server for part in bus.gather("servers") for server in part), key=lambda s: (s.connected, s.id))
