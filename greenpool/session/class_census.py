"""Counts one worker's clients and connections by class, for SHOW CLASSES."""

from collections import Counter

from greenpool.session.session import Clients, session_of


def take(clients: Clients, overloaded: set[str]) -> dict[str, dict[str, int]]:
    """For each of SHOW CLASSES's present figures, the classes' counts. The totals are brought up to date too."""
    context = clients.context
    waiting, connections = Counter(context.classes.delayed), Counter[str]()
    for pool in context.active_pools():
        pool.shares.report(context.clock.now())
        for share in pool.waiters.shares:
            waiting[share.group.service_class.name] += share.count
        holders = filter(None, (session_of(server.client) for server in pool.servers))
        connections.update(session.relay.group.service_class.name for session in holders)
    sessions = Counter(each.relay.group.service_class.name for each in clients.sessions.values() if not each.is_console)
    counts = {"clients": sessions, "waiting": waiting, "connections": connections, "overloaded": Counter(overloaded)}
    return {figure: dict(by_class) for figure, by_class in counts.items()}
