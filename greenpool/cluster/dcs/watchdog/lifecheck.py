"""wd_lifecheck_method = query. It runs here because the watchdog cannot log in to PostgreSQL."""

import logging
from collections import Counter
from collections.abc import Callable

import gevent

from greenpool.auth.client import Connection
from greenpool.auth.credentials import stored_credentials
from greenpool.auth.server import connect
from greenpool.config import Config, Member
from greenpool.errors import PgError

log = logging.getLogger(__name__)

_MIN_TIMEOUT = 3
_BUSY = "53300"  # too many clients: an answer, from a proxy that is very much alive


class QueryLifecheck:
    def __init__(self, config: Config, set_liveness: Callable[[int, bool], None]) -> None:
        self.config = config
        self._set_liveness = set_liveness
        self._failures: Counter[int] = Counter()
        self._own_problem = ""

    def run(self) -> None:
        while True:
            gevent.sleep(max(1, self.config.settings.wd_interval))
            self.check()

    def check(self) -> None:
        settings = self.config.settings
        asked = {m.id: gevent.spawn(self._ask, m) for m in settings.members.values() if not m.witness}
        problems: dict[int | None, str] = {member: greenlet.get() for member, greenlet in asked.items()}
        # When the database or the login is at fault, every proxy fails. Calling them all dead would leave no quorum
        # for the very failover that is needed, so a failure counts only while our own proxy passes.
        own_problem = problems[settings.node_id]
        if own_problem and own_problem != self._own_problem:
            log.warning("wd_lifecheck_query fails on this member itself, so it judges no other: %s", own_problem)
        self._own_problem = own_problem
        for member in asked.keys() - {settings.node_id}:
            self._tally(member, "" if own_problem else problems[member])

    def _tally(self, member: int, problem: str) -> None:
        limit = max(1, self.config.settings.wd_life_point)
        self._failures[member] = self._failures[member] + 1 if problem else 0
        if self._failures[member] == limit:
            log.warning("watchdog member %d failed wd_lifecheck_query %d times: %s", member, limit, problem)
        self._set_liveness(member, self._failures[member] >= limit)

    def _ask(self, member: Member) -> str:
        """What went wrong; empty if nothing did."""
        config, settings = self.config, self.config.settings
        user, timeout = settings.wd_lifecheck_user, max(_MIN_TIMEOUT, settings.wd_interval)
        try:
            with gevent.Timeout(timeout, TimeoutError(f"no answer within {timeout} s")):
                credentials = stored_credentials(config, user, settings.wd_lifecheck_password)
                database = settings.wd_lifecheck_dbname
                login = connect(config, member.host, member.pgpool_port, user, database, credentials, timeout=None)
                with Connection(login) as connection:
                    connection.query(settings.wd_lifecheck_query)
        except PgError as error:
            return "" if error.sqlstate == _BUSY else error.message
        except OSError as error:
            return str(error)
        return ""
