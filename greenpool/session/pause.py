"""A worker's part in PAUSE: closing its server connections, and naming the clients that keep one open."""

from greenpool.pool.pool import SECOND
from greenpool.session import routes
from greenpool.session.context import WorkerContext
from greenpool.session.state import IDLE, State

_NAMED = 10  # clients, by each worker


def follow(host: WorkerContext) -> None:
    """Take up the pauses that the control process has published."""
    pools, paused = host.pools, host.shared.paused()
    if paused != pools.paused:
        pools.set_paused(paused)
        host.reroute()  # wakes those that wait with no pool to queue at
    for session in _holders(host, None):
        if session.keeps:
            routes.let_go_of_stale(session)


def holders(host: WorkerContext, database: str | None) -> tuple[int, list[str]]:
    """How many connections to that database are still open, and who has had one longest."""
    follow(host)
    count = sum(len(pool.servers) + len(pool.opening) + pool.closing for pool in host.pools.of(database))
    sessions = sorted(_holders(host, database), key=lambda session: session.transaction_began)
    return count, [_describe(session) for session in sessions[:_NAMED]]


def _holders(host: WorkerContext, database: str | None) -> set[State]:
    clients = (server.client for pool in host.pools.of(database) for server in pool.servers)
    return {client for client in clients if isinstance(client, State) and not client.closed}


def _describe(session: State) -> str:
    identity = session.identity
    age = f"{(session.host.clock.now() - session.transaction_began) / SECOND:.0f} s"
    if not session.at_rest():
        idle = session.status != IDLE and not (session.owes() or session.parked)
        doing = f"idle in a transaction that began {age} ago" if idle else f"busy in a transaction that began {age} ago"
    else:
        doing = f"pinned by {session.pin or session.pin_for_good or 'its session state'}"
    facts = [f'user "{identity.user}"', f'database "{identity.database}"', f"from {identity.peer}"]
    if session.application:
        facts.append(f'application "{session.application}"')
    if session.server is not None:
        facts.append(f"backend {session.server.login.pid} on node {session.server.pool.node}")
    return f"client {identity.pid} ({', '.join(facts)}), {doing}"
