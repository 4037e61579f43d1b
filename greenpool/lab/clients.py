"""The lab's clients, and its watch on who holds the address. Times are time.monotonic()."""

import itertools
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
from greenpool.lab.services import PROXY_PORT
from greenpool.wire import backend, codec, frontend

TABLE = "CREATE TABLE writes (id bigint PRIMARY KEY)"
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


class Writer(Background):
    """Starts a new client every `pause`, which logs in, inserts a row and leaves. None waits for another."""

    server_name = "current_setting('cluster_name')"

    def __init__(self, site: Site, address: str, pause: float = 0.05, patience: float = 1.0) -> None:
        self._site, self._address, self.pause, self._patience = site, address, pause, patience
        self._clients: list[threading.Thread] = []
        self.attempts: list[Attempt] = []  # in the order of their end

    def stop(self) -> None:
        super().stop()
        for client in self._clients:
            client.join()

    def _round(self) -> None:
        client = threading.Thread(target=self._write, daemon=True)
        self._clients = [*filter(threading.Thread.is_alive, self._clients), client]
        client.start()

    def _write(self) -> None:
        number, began, server, problem = next(_numbers), time.monotonic(), "", ""
        try:
            with LabConnection(self._site, self._address, self._patience) as session:
                server = session.query(f"INSERT INTO writes VALUES ({number}) RETURNING {self.server_name}")
        except PgError as error:
            problem = f"error {error.sqlstate}: {error.message}"
        except TimeoutError:
            problem = "no answer"
        except OSError as error:
            problem = (error.strerror or str(error)).lower()
        self.attempts.append(Attempt(number, began, time.monotonic(), server, problem))

    def served(self, since: float = 0) -> list[Attempt]:
        """The acknowledged writes of the clients that came after that time."""
        return [attempt for attempt in self.attempts.copy() if attempt.server and attempt.began > since]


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
