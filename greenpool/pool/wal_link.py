"""A worker's own connection to a node, on which it asks one prepared question about the WAL without blocking."""

from collections.abc import Callable

import gevent

from greenpool.auth.client import Connection
from greenpool.auth.credentials import stored_credentials
from greenpool.auth.node_login import NodeLogin
from greenpool.auth.server import connect
from greenpool.config import Config
from greenpool.errors import PgError
from greenpool.ipc.view import NodeView
from greenpool.pool.pool import SECOND
from greenpool.transport.channel import Actor, Channel, Loop
from greenpool.wire import frontend
from greenpool.wire.backend import read_data_row, read_error, ready_for_query
from greenpool.wire.codec import split_messages

_PARAMETERS = {
    "application_name": "greenpool",
    "search_path": "pg_catalog",
    "default_transaction_isolation": "read committed",
    "plan_cache_mode": "force_generic_plan",
    "jit": "off",
}
_RUN = frontend.execute() + frontend.SYNC
_ASK = frontend.bind(b"", b"question") + _RUN
_READY = ready_for_query()
_SIZES = "SELECT wal_block_size, bytes_per_wal_segment FROM pg_control_init()"
_LOGIN_SECONDS = 5
_RETRY_AFTER, _RETRY_AFTER_REFUSAL = SECOND // 4, 30 * SECOND  # each refusal leaves an error in the server's log
_LASTING = ("0A", "28", "3D", "42")  # classes of error: not supported, bad login, no such database, not permitted


class WalLink:
    def __init__(self, loop: Loop, actor: Actor, now: Callable[[], int], question: str) -> None:
        self._loop, self._actor, self._now, self._question = loop, actor, now, question
        self._channel: Channel | None = None
        self._opening: gevent.Greenlet[..., None] | None = None
        self.opened = 0  # when the connection was made, or began to be
        self.asked = 0  # when the last question was sent
        self.is_asking = False
        self.problem = ""  # why the last attempt failed
        self.retry_at = 0
        self._answer = b""  # the last one that had a row
        self._row: list[bytes | None] | None = None
        self.page_bytes = self.segment_bytes = 0  # of the WAL

    @property
    def is_open(self) -> bool:
        return self._channel is not None

    @property
    def is_opening(self) -> bool:
        return self._opening is not None

    def open(self, config: Config, node: NodeView) -> None:
        """The actor runs when that has succeeded or failed."""
        self.opened, self._opening = self._now(), gevent.spawn(self._log_in, config, node)

    def _log_in(self, config: Config, node: NodeView) -> None:
        login = NodeLogin.for_roles(config.settings, node.id)
        connection = None
        try:
            with gevent.Timeout(_LOGIN_SECONDS, TimeoutError(f"no answer within {_LOGIN_SECONDS} s")):
                credentials = stored_credentials(config, login.user, login.password)
                place = config, node.host, node.port, login.user, login.database, credentials
                done = connect(*place, timeout=None, parameters=_PARAMETERS, address=node.address)
                connection = Connection(done)
                self.page_bytes, self.segment_bytes = (int(value or 0) for value in connection.query(_SIZES)[0])
                connection.query(f"PREPARE question AS {self._question}")
            self._channel, connection = Channel(self._loop, done.stream.sock, done.stream.leftover()), None
            self._channel.actor, self.opened, self._opening = self._actor, self._now(), None
        except (OSError, PgError) as error:
            self._opening = None
            self.fail(error)
        finally:
            if connection is not None:
                connection.close()
        self._loop.schedule(self._actor)

    def ask(self, *arguments: bytes) -> None:
        assert self._channel is not None
        self.asked, self.is_asking = self._now(), True
        self._channel.write(frontend.bind(b"", b"question", arguments) + _RUN if arguments else _ASK)

    def take_answer(self) -> list[bytes | None] | None:
        """The row, once all of the answer has come. A failure closes the link, and sets `problem`.

        An answer that equals the last gives the very same list.
        """
        channel = self._channel
        if channel is None or not (channel.inbox.size or channel.ended):
            return None
        data = channel.inbox.peek(0, channel.inbox.size)
        if channel.ended:
            self.close()  # an idle one is simply opened again. If the node has gone, that fails
            return None
        if not self.is_asking or not data.endswith(_READY):
            return None
        channel.inbox.drop(len(data))
        self.is_asking = False
        if data != self._answer:
            bodies = dict(split_messages(data))
            if b"E" in bodies:
                self.fail(read_error(bodies[b"E"]))
                return None
            self._answer, self._row = data, read_data_row(bodies[b"D"])
        self.problem = ""
        return self._row

    def fail(self, error: Exception) -> None:
        self.close()
        lasting = isinstance(error, PgError) and error.sqlstate[:2] in _LASTING
        self.problem, self.retry_at = str(error), self._now() + (_RETRY_AFTER_REFUSAL if lasting else _RETRY_AFTER)

    def close(self) -> None:
        channel, opening = self._channel, self._opening
        self._channel, self._opening, self.is_asking = None, None, False
        if opening is not None:
            opening.kill(block=False)
        if channel is not None:
            channel.actor = None
            channel.write(frontend.TERMINATE)
            channel.flush()
            channel.close()
