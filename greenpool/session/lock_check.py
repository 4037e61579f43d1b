"""Asks a node about its locks with a client's credentials, where it does not let greenpool's own role in."""

import gevent
import gevent.lock

from greenpool.auth.client import Connection, Row
from greenpool.auth.credentials import credentials_for
from greenpool.auth.server import connect
from greenpool.errors import PgError, UserError
from greenpool.session.session import Clients, Session
from greenpool.sql import locks

_SECONDS = 2.0


class ClientLockCheck:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._turn = gevent.lock.Semaphore()  # no limit counts the connection, so there is one at a time

    def ask(self, client_id: int, node: int, pids: list[int]) -> list[Row]:
        """Raises UserError, with the reason."""
        session = next((each for each in self._clients.sessions.values() if each.identity.pid == client_id), None)
        try:
            with gevent.Timeout(_SECONDS, UserError(f"it did not answer within {_SECONDS:g} s")), self._turn:
                return _ask(session, node, pids) if session else []
        except OSError as error:
            raise UserError(f"it does not answer: {error.strerror or error}") from None
        except PgError as error:
            raise UserError(f"it refuses both sr_check_user and a client's role: {error.message}") from None


def _ask(session: Session, node_id: int, pids: list[int]) -> list[Row]:
    config, target, node = session.cluster.pools.config, session.identity.target, session.cluster.view.node(node_id)
    if node is None or session.server is None:  # its statement has ended meanwhile
        return []
    if session.server.login.has_triggers:
        raise UserError("it refuses sr_check_user, and a login with a client's role would fire a login trigger")
    credentials = credentials_for(config, target.alias, target.user, session.relay.credentials)
    place = config, node.host, node.port, target.user, target.dbname, credentials
    with Connection(connect(*place, timeout=None, parameters=locks.PARAMETERS, address=node.address)) as connection:
        return connection.query(locks.BACKENDS, locks.as_array(pids))
