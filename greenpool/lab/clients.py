"""The lab's clients, and its watch on who holds the address. Times are time.monotonic()."""

import itertools
import socket
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from greenpool.errors import PgError
from greenpool.lab.network import Site, holders
from greenpool.lab.servers.postgres import clean_environment, program
from greenpool.lab.services import DATABASE_PORT, PROXY_PORT
from greenpool.wire import backend, codec, frontend

TABLE = "CREATE TABLE writes (id bigint PRIMARY KEY)"
RECONNECT = "57P01"  # between two transactions, it tells a client to connect again
_numbers = itertools.count(time.time_ns() // 1000)


class LabConnection:
    """A connection from a host of the lab, where everybody is trusted. Raises OSError and PgError."""

    def __init__(self, site: Site, address: str, timeout: float = 30, port: int = PROXY_PORT) -> None:
        self.sock = site.new_socket(address)
        self._reader = self.sock.makefile("rb")
        try:
            self.sock.settimeout(timeout)
            self.sock.connect((address, port))
            self._exchange(frontend.startup({"user": "postgres", "database": "postgres"}))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self.sock.send(frontend.TERMINATE)
        self.close()

    def close(self) -> None:
        self._reader.close()
        self.sock.close()

    def query(self, sql: str) -> str:
        """The first value of the last row."""
        return self._exchange(frontend.query(sql))

    def _exchange(self, request: bytes) -> str:
        self.sock.sendall(request)
        value, error = b"", None
        while len(header := self._reader.read(codec.HEADER.size)) == codec.HEADER.size:
            kind, length = codec.HEADER.unpack(header)
            body = self._reader.read(length - 4)
            if kind == b"D":
                value = backend.read_data_row(body)[0] or b""
            elif kind == b"E":
                error = backend.read_error(body)
                if error.severity == "FATAL":  # a server that closes with our request unread resets the connection
                    break
            elif kind == b"Z" and error is None:
                return value.decode()
            elif kind == b"Z":
                break
        raise error or ConnectionError("the connection was closed")


class Background:
    """Does its `_round` again and again, from the start of a `with` block to its end."""

    pause: float

    def __enter__(self) -> Self:
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._ending.set()
        self._thread.join()

    def _run(self) -> None:
        self._round()
        while not self._ending.wait(self.pause):
            self._round()

    def _round(self) -> None:
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class Attempt:
    id: int
    began: float
    ended: float
    server: str = ""  # the name of the host whose PostgreSQL took the write
    problem: str = ""
    redirected: bool = False  # it was told to reconnect before its transaction had begun


def _describe(error: OSError | PgError) -> str:
    if isinstance(error, PgError):
        return f"error {error.sqlstate}: {error.message}"
    return "no answer" if isinstance(error, TimeoutError) else (error.strerror or str(error)).lower()


def _is_redirection(error: OSError | PgError) -> bool:
    return isinstance(error, PgError) and error.sqlstate == RECONNECT


class Client(Background):
    """Inserts rows, each with a number of its own, and notes what became of every attempt."""

    def __init__(
        self,
        site: Site,
        address: str,
        pause: float = 0.05,
        patience: float = 1.0,
        port: int = PROXY_PORT,
        server_name: str = "current_setting('cluster_name')",
    ) -> None:
        self._site, self._address, self._port, self.pause, self._patience = site, address, port, pause, patience
        self._server_name = server_name
        self._session: LabConnection | None = None  # of a client that stays connected for as long as that works
        self.attempts: list[Attempt] = []  # in the order of their end

    def stop(self) -> None:
        super().stop()
        self._disconnect()

    def _disconnect(self) -> None:
        if session := self._session:
            self._session = None
            session.close()

    def _connect(self) -> LabConnection:
        return LabConnection(self._site, self._address, self._patience, self._port)

    def _insert(self, session: LabConnection, number: int) -> str:
        return session.query(f"INSERT INTO writes VALUES ({number}) RETURNING {self._server_name}")

    def served(self, since: float = 0) -> list[Attempt]:
        """The acknowledged writes of the clients that came after that time."""
        return [attempt for attempt in self.attempts.copy() if attempt.server and attempt.began > since]


class Writer(Client):
    """Starts a new client every `pause`, which logs in, inserts a row and leaves. None waits for another."""

    _clients: Sequence[threading.Thread] = ()

    def stop(self) -> None:
        super().stop()
        for client in self._clients:
            client.join()

    def _round(self) -> None:
        client = threading.Thread(target=self._write, daemon=True)
        self._clients = [*filter(threading.Thread.is_alive, self._clients), client]
        client.start()

    def _write(self) -> None:
        number, began, server, problem, redirected = next(_numbers), time.monotonic(), "", "", False
        try:
            with self._connect() as session:
                server = self._insert(session, number)
        except (OSError, PgError) as error:
            problem, redirected = _describe(error), _is_redirection(error)
        self.attempts.append(Attempt(number, began, time.monotonic(), server, problem, redirected))


class Application(Client):
    """Is inside a transaction most of the time, so that whatever happens meets an open one."""

    _THINKING = 0.2

    def _round(self) -> None:
        number, began, is_open = next(_numbers), time.monotonic(), False
        try:
            session = self._session = self._session or self._connect()
            session.query("BEGIN")
            is_open = True
            server = self._insert(session, number)
            time.sleep(self._THINKING)
            session.query("COMMIT")
        except (OSError, PgError) as error:
            self._disconnect()
            redirected = _is_redirection(error) and not is_open
            self.attempts.append(Attempt(number, began, time.monotonic(), "", _describe(error), redirected))
        else:
            self.attempts.append(Attempt(number, began, time.monotonic(), server))


class Probe(Client):
    """Commits on a host's PostgreSQL from that host itself, past greenpool and every cut.

    It waits for a commit however long that takes, since an acknowledgement that comes late is still one.
    """

    def __init__(self, site: Site) -> None:
        super().__init__(site, "127.0.0.1", port=DATABASE_PORT)

    def stop(self) -> None:
        self._ending.set()
        while self._thread.is_alive():
            if session := self._session:
                with suppress(OSError):
                    session.sock.shutdown(socket.SHUT_RDWR)
            self._thread.join(0.05)
        super().stop()

    def _round(self) -> None:
        number, began = next(_numbers), time.monotonic()
        try:
            session = self._session = self._session or self._connect()
            session.sock.settimeout(None)
            if session.query("SELECT pg_is_in_recovery()") == "f":
                began = time.monotonic()
                server = self._insert(session, number)
                self.attempts.append(Attempt(number, began, time.monotonic(), server))
        except (OSError, PgError) as error:
            if isinstance(error, OSError):  # after an error that ends the session, the next round gets one too
                self._disconnect()
            self.attempts.append(Attempt(number, began, time.monotonic(), "", _describe(error)))


class AddressWatch(Background):
    """Asks every host's kernel whether it has the address, and keeps each change."""

    pause = 0.002

    def __init__(self, sites: Sequence[Site], address: str) -> None:
        self._sites, self._address = sites, address
        self.changes: list[tuple[float, tuple[str, ...]]] = []
        self.looks = 0

    def _round(self) -> None:
        found = tuple(site.name for site in holders(self._sites, self._address))
        self.looks += 1
        if not self.changes or self.changes[-1][1] != found:
            self.changes.append((time.monotonic(), found))

    @property
    def most_holders(self) -> int:
        return max(len(found) for _, found in self.changes)


class Load(Background):
    """pgbench at full speed, started again whenever a fault ends it. With no clients it does nothing."""

    pause = 0.1
    _SECONDS = 5

    def __init__(self, site: Site, address: str, clients: int) -> None:
        place = ["-h", address, "-p", str(PROXY_PORT), "-U", "postgres"]
        options = ["-n", "-S", "-j2", f"-c{clients}", f"-T{self._SECONDS}"]
        self._command = [*site.prefix, program("pgbench"), *place, *options, "postgres"]
        self._clients = clients
        self.rates: list[float] = []  # transactions a second, of each run that no fault disturbed

    def _round(self) -> None:
        if not self._clients:
            return
        environment = clean_environment() | {"PGCONNECT_TIMEOUT": "2"}
        deadline = time.monotonic() + self._SECONDS + 2
        with subprocess.Popen(
            self._command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=environment
        ) as pgbench:
            while pgbench.poll() is None and time.monotonic() < deadline and not self._ending.wait(0.1):
                pass
            pgbench.kill()
            words = pgbench.communicate()[0].split()
        if pgbench.returncode == 0 and "tps" in words:
            self.rates.append(float(words[words.index("tps") + 2]))
