"""Clients that raise counters and read them, and judge every read.

A read is stale if it shows less of a counter than was acknowledged to anyone before the read was sent. It is backward
if it shows less than its session has seen. The clients are threads of one process, so no clocks are compared, and they
call libpq directly, which costs a fraction of what a cursor does.
"""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import psycopg
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from bench.failover import Address, connect
from greenpool.errors import UserError

READS, ON_STANDBYS, STALE, BACKWARD = "reads", "reads on standbys", "stale reads", "backward reads"
WRITES, NOTIFIED, ERRORS = "writes", "commits known by a notification", "errors"
PROTOCOLS = ("simple", "extended", "prepared")
PLAIN, ASYNCHRONOUS, PROCEDURE = STYLES = range(3)  # of a write
PATIENCE = 120

# A table for each way to the primary, so that what a proxy knows of its own writes does not cover for the others.
# Each has a counter for each style.
TABLES = ("by_first", "by_second", "by_none")
COUNTERS = len(TABLES) * len(STYLES)
SCHEMA = "".join(
    f"""
    CREATE TABLE {table} AS SELECT {place * len(STYLES)} + style AS id, 0::bigint AS n
        FROM generate_series(0, {len(STYLES) - 1}) AS style;
    CREATE PROCEDURE raise_{table}(counter int) LANGUAGE plpgsql AS $$
    DECLARE reached bigint;
    BEGIN
        UPDATE {table} SET n = n + 1 WHERE id = counter RETURNING n INTO reached;
        PERFORM pg_notify('raised', counter || ' ' || reached);
        COMMIT;
        PERFORM pg_sleep(0.02);
    END $$;"""
    for place, table in enumerate(TABLES)
)
_READ_ONE = [f"SELECT id, n, inet_server_port() FROM {table}".encode() for table in TABLES]
_QUERIES = [*_READ_ONE * 3, b" UNION ALL ".join(_READ_ONE)]
_WRITE_PAUSE = 0.03  # on average, which makes about 250 commits a second
_READS_A_TRANSACTION = 10
_READS_A_SESSION = 5000


class Judge:
    """What has been acknowledged, and the counts. `primaries` has the ports of all servers that may be the primary."""

    def __init__(self, primary: Address) -> None:
        self.primaries = frozenset([primary.port])
        self.acknowledged = [0] * COUNTERS
        self.notes: list[str] = []  # on the first wrong reads
        self.errors: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def counts(self) -> Counter[str]:
        with self._lock:
            return self._counts.copy()

    def acknowledge(self, counter: int, value: int, kind: str = WRITES) -> None:
        with self._lock:
            self.acknowledged[counter] = max(self.acknowledged[counter], value)
            self._counts[kind] += 1

    def note_error(self, error: psycopg.Error) -> None:
        with self._lock:
            self._counts[ERRORS] += 1
            self.errors[str(error).partition("\n")[0]] += 1

    def check(self, rows: Sequence[Sequence[int]], due: Sequence[int], seen: list[int], reader: str) -> None:
        """`rows` are of a counter, its value and the server's port. `seen` is the session's, and is updated here."""
        port, wrong = rows[0][2], {}
        for counter, value, _ in rows:
            if value < due[counter]:
                wrong[STALE] = f"counter {counter} at {value}, after {due[counter]} was acknowledged"
            if value < seen[counter]:
                wrong[BACKWARD] = f"counter {counter} at {value}, after it had seen {seen[counter]}"
            else:
                seen[counter] = value
        with self._lock:
            self._counts[READS] += 1
            self._counts[ON_STANDBYS] += port not in self.primaries
            for kind, what in wrong.items():
                self._counts[kind] += 1
                if self._counts[kind] <= 5:
                    self.notes.append(f"{time.strftime('%T')} {reader} read from port {port} {what}")


class Client:
    """One session at a time, which is opened when it is needed."""

    def __init__(self, judge: Judge, address: Address, protocol: str = "simple", setup: bytes = b"") -> None:
        self.judge, self.address, self._protocol, self._setup = judge, address, protocol, setup
        self._name = f"a session at port {address.port} in the {protocol} protocol"
        self._session: psycopg.Connection[Any] | None = None
        self._prepared: dict[bytes, bytes] = {}
        self._seen: list[int] = []

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._session = None

    def run(self, sql: bytes) -> PGresult:
        link = self.open().pgconn
        try:
            if self._protocol == "simple":
                return _checked(link.exec_(sql))
            if self._protocol == "extended":
                return _checked(link.exec_params(sql, None))
            if sql not in self._prepared:
                _checked(link.prepare(name := b"s%d" % len(self._prepared), sql))
                self._prepared[sql] = name
            return _checked(link.exec_prepared(self._prepared[sql], None))
        except psycopg.Error:
            if link.transaction_status == TransactionStatus.INERROR:
                link.exec_(b"ROLLBACK")
            if link.transaction_status != TransactionStatus.IDLE:
                self.close()
            raise

    def open(self) -> psycopg.Connection[Any]:
        if self._session is None or self._session.closed:
            session = connect(self.address)
            if self._setup:
                session.execute(self._setup)
            self._session, self._prepared, self._seen = session, {}, [0] * COUNTERS
        return self._session

    def read(self, sql: bytes) -> None:
        self.open()
        due = self.judge.acknowledged.copy()
        result = self.run(sql)
        if not result.ntuples or result.ntuples % len(STYLES):
            raise UserError(f"{self._name} got {result.ntuples} rows for {sql.decode()}")
        cell = result.get_value
        rows = [(int(cell(row, 0)), int(cell(row, 1)), int(cell(row, 2))) for row in range(result.ntuples)]
        self.judge.check(rows, due, self._seen, self._name)

    def write(self, counter: int) -> None:
        table = TABLES[counter // len(STYLES)]
        result = self.run(f"UPDATE {table} SET n = n + 1 WHERE id = {counter} RETURNING n".encode())
        self.judge.acknowledge(counter, int(result.get_value(0, 0)))


def _checked(result: PGresult) -> PGresult:
    if result.status not in (ExecStatus.TUPLES_OK, ExecStatus.COMMAND_OK):
        raise psycopg.OperationalError(result.error_message.decode(errors="replace"))
    return result


class Crowd:
    """Threads that each repeat a step. An error of the database is counted; any other ends the run."""

    def __init__(self, judge: Judge) -> None:
        self.judge, self._stop = judge, threading.Event()
        self._threads: list[threading.Thread] = []
        self._failure: Exception | None = None

    def add(self, steps: Callable[[], Iterator[None]]) -> None:
        """`steps` yields after each, and is called again when it ends or fails."""
        self._threads.append(threading.Thread(target=self._repeat, args=(steps,), daemon=True))

    def _repeat(self, steps: Callable[[], Iterator[None]]) -> None:
        while not self._stop.is_set():
            try:
                with closing(steps()) as each:
                    for _ in each:
                        if self._stop.is_set():
                            return
            except psycopg.Error as error:
                self.judge.note_error(error)
                self._stop.wait(0.05)
            except Exception as error:
                self._failure = error
                return

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    @contextmanager
    def running(self) -> Iterator[None]:
        for thread in self._threads:
            thread.start()
        try:
            yield
        finally:
            self._stop.set()
            deadline = time.monotonic() + PATIENCE
            for thread in self._threads:
                thread.join(deadline - time.monotonic())
        self.raise_failure()
        if hung := sum(thread.is_alive() for thread in self._threads):
            raise UserError(f"{hung} clients had no answer for {PATIENCE} s")


class Checker(Crowd):
    """Readers in every protocol at two proxies, and a writer in every style at each proxy and at the primary.

    Whoever learns of a commit also reads at once, since that is when a standby is most likely to lack it.
    """

    def __init__(self, primary: Address, proxies: Sequence[Address]) -> None:
        super().__init__(Judge(primary))
        self.primary, self._proxies = primary, proxies
        self.styles: Sequence[int] = STYLES  # the writers of the others rest
        for proxy in proxies:
            for protocol in PROTOCOLS:
                self.add(partial(self._read, proxy, protocol, transactions=False))
                self.add(partial(self._read, proxy, protocol, transactions=True))
        for counter in range(COUNTERS):
            self.add(partial(self._write, counter))
        self.add(self._listen)

    def _read(self, proxy: Address, protocol: str, transactions: bool) -> Iterator[None]:
        with closing(Client(self.judge, proxy, protocol)) as client:
            for _ in range(_READS_A_SESSION // _READS_A_TRANSACTION):
                try:
                    if transactions:
                        client.run(b"BEGIN")
                    for sql in random.choices(_QUERIES, k=_READS_A_TRANSACTION):
                        client.read(sql)
                    if transactions:
                        client.run(b"COMMIT")
                except psycopg.Error as error:  # the session goes on if it can, since it may now be on another server
                    self.judge.note_error(error)
                    time.sleep(0.05)
                yield

    @contextmanager
    def _readers(self) -> Iterator[list[Client]]:
        first, second = (Client(self.judge, proxy, random.choice(PROTOCOLS)) for proxy in self._proxies)
        with closing(first), closing(second):
            yield [first, second]

    def _write(self, counter: int) -> Iterator[None]:
        way, style = divmod(counter, len(STYLES))
        direct = way == len(self._proxies)
        setup = b"SET synchronous_commit = off" if style == ASYNCHRONOUS else b""
        address = self.primary if direct else self._proxies[way]
        with closing(Client(self.judge, address, setup=setup)) as writer, self._readers() as readers:
            while not direct or address is self.primary:
                time.sleep(random.expovariate(1 / _WRITE_PAUSE))
                if style in self.styles:
                    if style == PROCEDURE:
                        writer.run(f"CALL raise_{TABLES[way]}({counter})".encode())
                    else:
                        writer.write(counter)
                        random.choice(readers if direct else [*readers, writer]).read(_READ_ONE[way])
                yield

    def _listen(self) -> Iterator[None]:
        primary = self.primary
        with connect(primary) as listener, self._readers() as readers:
            listener.execute("LISTEN raised")
            while primary is self.primary:
                for notice in list(listener.notifies(timeout=0.1, stop_after=1)):
                    counter, value = map(int, notice.payload.split())
                    self.judge.acknowledge(counter, value, NOTIFIED)
                    random.choice(readers).read(_READ_ONE[counter // len(STYLES)])
                yield
