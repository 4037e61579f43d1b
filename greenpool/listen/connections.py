"""Where a listening connection comes from, and its place in the budget.

Like a pinned client's, it counts against every limit but the pool's size.
"""

from collections.abc import Iterable
from typing import NamedTuple

from greenpool.auth.credentials import Credentials
from greenpool.errors import PgError
from greenpool.ipc.budget import BY_POOL, UNLIMITED, Account
from greenpool.ipc.plain import record
from greenpool.listen.link import Gap, ListeningLink
from greenpool.pool.borrower import Borrower
from greenpool.pool.connect import NodeDown, PoolKey
from greenpool.pool.limits import TOO_MANY_CONNECTIONS, limit_of_node
from greenpool.pool.pool import Pool
from greenpool.pool.pools import Pools
from greenpool.pool.server import Server
from greenpool.pool.session_settings import DEFAULTS

_WAIT_SECONDS = 2.0  # for a connection of a pool, when no further one may be opened
_MOST_LOGINS = 8


@record("listener_login")
class ListenerLogin(NamedTuple):
    """What it takes to connect as one of the listeners."""

    pool: PoolKey  # on any node
    credentials: Credentials


def distinct(logins: Iterable[ListenerLogin]) -> list[ListenerLogin]:
    """One for each of the first few pools."""
    found: dict[PoolKey, ListenerLogin] = {}
    for login in logins:
        found.setdefault(login.pool, login)
        if len(found) == _MOST_LOGINS:
            break
    return list(found.values())


def _account(pool: Pool) -> Account:
    """A node's listening connections have a quota of their own, by which they are counted."""
    return pool.account.with_pool_limit(pool.account.node + 1, UNLIMITED)


def has_room(pool: Pool, server: Server | None = None) -> bool:
    """Whether the listening connections would stay under half of each limit, so that statements can still run.

    The connection that is to listen, if there is one yet, knows the CONNECTION LIMIT of its role and its database.
    """
    account, context = pool.account, pool.context
    on_node = pool.budget.count(_account(pool), BY_POOL, False) + 1
    in_database = min(on_node, len(context.shared.workers.live()))
    node_limit = limit_of_node(context.config.settings, pool.budget, account.node)
    granted = () if server is None else (server.login.role_limit, server.login.database_limit)
    fits_node = _is_under_half(on_node, node_limit, pool.budget.ceiling(), account.user_limit)
    return fits_node and _is_under_half(in_database, account.database_limit, *granted)


def _is_under_half(count: int, *limits: int | None) -> bool:
    return all(limit is None or limit <= 0 or 2 * count < limit for limit in limits)


def take_over(server: Server) -> ListeningLink:
    """Of a connection that the caller holds."""
    server.pool.detach(server, _account(server.pool).quota)
    return ListeningLink(server)


def open_link(pools: Pools, node: int, logins: Iterable[ListenerLogin]) -> ListeningLink:
    """As the first of these whom the server still lets in. Raises Gap if there is none."""
    trouble = "nobody listens"
    for key, credentials in distinct(logins):
        pool = pools.get(key._replace(node=node))
        try:
            link = _connect(pool, credentials)
        except (NodeDown, PgError) as error:
            trouble = str(error)
            continue
        if _is_under_half(1, link.server.login.role_limit):
            return link
        link.close()
        trouble = f'the CONNECTION LIMIT of the role "{key.target.user}" leaves no room for one'
    raise Gap(f"no listening connection to node {node} could be opened: {trouble}")


def _connect(pool: Pool, credentials: Credentials) -> ListeningLink:
    if (slot := pool.budget.take(pool.worker, _account(pool))) >= 0:
        try:
            return ListeningLink(pool.open(slot, credentials))
        except PgError as error:
            if error.sqlstate != TOO_MANY_CONNECTIONS:
                raise
    borrower = Borrower(credentials, DEFAULTS)
    if (server := pool.take(borrower)) is None:
        pool.enqueue(borrower)
        borrower.result.wait(_WAIT_SECONDS)
        if not borrower.result.ready():
            borrower.give_up(pool)
        server = borrower.result.get() if borrower.result.ready() else None
    if server is None:
        raise NodeDown("all the connections that the limits allow are in use")
    return take_over(server)
