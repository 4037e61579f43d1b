"""A worker's part in PAUSE: closing its server connections, and naming the clients that keep one open."""

from greenpool.pool.pool import SECOND
from greenpool.session.context import WorkerContext
from greenpool.session.session import Session, session_of

_NAMED = 10  # clients, by each worker


def follow(context: WorkerContext) -> None:
    """Take up the pauses that the control process has published."""
    paused = context.shared.paused()
    for cluster in context.clusters:
        if paused != cluster.pools.paused:
            cluster.pools.set_paused(paused)
            cluster.reroute()  # wakes those that wait with no pool to queue at
    for session in _holders(context, None):
        if session.slot.session_mode:
            session.release_stale_servers()


def holders(context: WorkerContext, database: str | None) -> tuple[int, list[str]]:
    """How many connections to that database are still open, and who has had one longest."""
    follow(context)
    context.feeds.seal_for_pause()
    pools = context.pools_of(database)
    count = sum(len(pool.servers) + len(pool.opening) + pool.closing for pool in pools)
    sessions = sorted(_holders(context, database), key=lambda session: session.timer.transaction_began)
    return count, [describe(session) for session in sessions[:_NAMED]]


def _holders(context: WorkerContext, database: str | None) -> set[Session]:
    clients = (server.client for pool in context.pools_of(database) for server in pool.servers)
    return set(filter(None, map(session_of, clients)))


def describe(session: Session) -> str:
    identity = session.identity
    age = f"{(session.context.clock.now() - session.timer.transaction_began) / SECOND:.0f} s"
    if not session.at_rest():
        idle = session.in_transaction and not (session.pipeline.owed or session.relay.parked)
        doing = f"idle in a transaction that began {age} ago" if idle else f"busy in a transaction that began {age} ago"
    else:
        doing = f"pinned by {session.slot.pin_reason or session.slot.lasting_pin or 'its session state'}"
    facts = [f'user "{identity.user}"', f'database "{identity.database}"', f"from {identity.peer}"]
    if session.application:
        facts.append(f'application "{session.application}"')
    if session.server is not None:
        facts.append(f"backend {session.server.login.pid} on node {session.server.pool.node}")
    return f"client {identity.pid} ({', '.join(facts)}), {doing}"
