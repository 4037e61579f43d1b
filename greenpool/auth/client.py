"""A small PostgreSQL client for our own checks and tools. The caller sets the deadline (gevent.Timeout)."""

from contextlib import suppress
from typing import Self

from greenpool.auth.server import Authenticated
from greenpool.errors import PgError
from greenpool.net.stream import Disconnected
from greenpool.wire import backend, frontend
from greenpool.wire.codec import decode

MAX_MESSAGE_BYTES = 64 << 20

Row = tuple[str | None, ...]


class Connection:
    def __init__(self, login: Authenticated) -> None:
        self.login = login
        self.columns: list[str] = []  # of the latest result
        self.closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def query(self, sql: str, *params: str | bytes | int | None) -> list[Row]:
        """The rows of the last result, as text. Raises the server's PgError, or OSError if the connection is lost.

        Without parameters, the text may hold several statements. An interrupted query closes the connection.
        """
        if self.closed:
            raise Disconnected("the connection is closed")
        request = _extended(sql, params) if params else frontend.query(sql)
        try:
            self.login.stream.send(request)
            rows, error = self._results()
        except BaseException:
            self.closed = True
            self.login.stream.close()
            raise
        if error:
            raise error
        return rows

    def _results(self) -> tuple[list[Row], PgError | None]:
        rows: list[Row] = []
        error = None
        while True:
            kind, body = self.login.stream.read_message(MAX_MESSAGE_BYTES)
            if kind == b"D":
                rows.append(tuple(None if value is None else decode(value) for value in backend.read_data_row(body)))
            elif kind == b"T":
                rows, self.columns = [], [name for name, _ in backend.read_row_description(body)]
            elif kind == b"S":
                self.login.reported.update([backend.read_parameter_status(body)])
            elif kind == b"E":
                error = backend.read_error(body)
                if error.severity in ("FATAL", "PANIC"):
                    raise error
            elif kind == b"Z":
                return rows, error

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            try:
                with suppress(OSError):
                    self.login.stream.send(frontend.TERMINATE)
            finally:
                self.login.stream.close()


def _extended(sql: str, params: tuple[str | bytes | int | None, ...]) -> bytes:
    values = [str(value) if isinstance(value, int) else value for value in params]
    steps = (frontend.parse("", sql), frontend.bind("", "", values), frontend.describe("P"), frontend.execute())
    return b"".join(steps) + frontend.SYNC
