"""The soak's clients. Each checks its answers, and connects again when its session is lost."""

import itertools
import math
import random
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import psycopg

from bench.failover import Ledger, connect
from greenpool.lab.servers.instance import Instance

SCHEMA = """
    CREATE TABLE ledger (number bigint);
    CREATE INDEX ON ledger (number);  -- not unique, so that a double would get in
    CREATE TABLE squares AS SELECT n, n * n AS square, repeat('x', 200) AS filler FROM generate_series(1, 2000) AS n;
    CREATE INDEX ON squares (n);
"""
Session = psycopg.Connection[Any]
Step = Callable[["Traffic", Session], None]


class Traffic:
    def __init__(self, proxy: Instance) -> None:
        self.proxy, self.book, self.numbers = proxy, Ledger(), itertools.count()
        self.calm_since = 0.0  # an error is expected only in a step that began earlier
        self.killed = 0.0  # when a worker last was. A client that was resting learns of it only at its next step
        self.steps: Counter[str] = Counter()
        self.expected_errors: list[str] = []
        self.wrong: list[str] = []
        self._longest = 0.0
        self._busy_since: dict[int, float] = {}
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._run, args=client, daemon=True) for client in CLIENTS]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self, patience: float) -> None:
        self._stop.set()
        deadline = time.monotonic() + patience
        for thread in self._threads:
            thread.join(deadline - time.monotonic())

    def expect_errors(self, on: bool) -> None:
        self.calm_since = math.inf if on else time.monotonic() + 1

    def longest_step(self) -> float:
        """In seconds, counting those that have not ended."""
        return max([self._longest, *(time.monotonic() - began for began in list(self._busy_since.values()))])

    def check(self, what: str, answer: object, right: object) -> None:
        if answer != right:
            self.wrong.append(f"{what}: {answer!r}, not {right!r}")

    def _run(self, step: Step, pause: float, steps_a_session: int) -> None:
        me, session, left, last_step = threading.get_ident(), None, 0, 0.0
        while not self._stop.wait(pause):
            began = self._busy_since[me] = time.monotonic()
            try:
                if session is None or session.closed:
                    session, left = connect(self.proxy), steps_a_session
                step(self, session)
                self.steps[step.__name__] += 1
                left -= 1
            except Exception as error:
                cut_off = left > 0 and last_step < self.killed and session is not None and session.broken
                expected = isinstance(error, psycopg.Error) and (began < self.calm_since or cut_off)
                note = f"{time.strftime('%T')} {step.__name__}: {error!r}"
                (self.expected_errors if expected else self.book.surprises).append(note)
                left = 0
            last_step = began
            if session is not None and not left:
                session.close()
            self._longest = max(self._longest, time.monotonic() - self._busy_since.pop(me))
        if session is not None:
            session.close()


def write(traffic: Traffic, session: Session) -> None:
    number = next(traffic.numbers)
    try:
        with session.transaction() if number % 2 else ExitStack():
            session.execute("INSERT INTO ledger VALUES (%s)", [number], prepare=number % 4 < 2)
    except psycopg.Error as error:
        (traffic.book.refused if error.sqlstate == "40001" else traffic.book.unknown).add(number)
        raise
    traffic.book.acknowledged.add(number)
    found = session.execute("SELECT count(*) FROM ledger WHERE number = %s", [number]).fetchone()
    traffic.check("a read of one's own write", found, (1,))


def read(traffic: Traffic, session: Session) -> None:
    n = random.randint(1, 2000)
    traffic.check("a read", session.execute("SELECT square FROM squares WHERE n = %s", [n]).fetchone(), (n * n,))


def setting(traffic: Traffic, session: Session) -> None:
    size = f"{random.randint(65, 1000)}kB"
    session.execute(f"SET work_mem = '{size}'")
    traffic.check("a setting", session.execute("SELECT current_setting('work_mem')").fetchone(), (size,))


def pipeline(traffic: Traffic, session: Session) -> None:
    with session.pipeline():
        cursors = [session.execute("SELECT square FROM squares WHERE n = %s", [n]) for n in range(1, 11)]
    traffic.check("a pipeline", [cursor.fetchone() for cursor in cursors], [(n * n,) for n in range(1, 11)])


def large_result(traffic: Traffic, session: Session) -> None:
    traffic.check("rows of a large result", session.execute("SELECT * FROM squares").rowcount, 2000)


def pinned_copy(traffic: Traffic, session: Session) -> None:
    session.execute("CREATE TEMP TABLE scratch (n int)")
    with session.cursor().copy("COPY scratch FROM STDIN") as copy:
        copy.write("1\n" * 5000)
    traffic.check("a temp table", session.execute("SELECT sum(n) FROM scratch").fetchone(), (5000,))
    session.execute("DROP TABLE scratch")


def vanish(_traffic: Traffic, session: Session) -> None:
    """In the middle of a write, which must then never be stored."""
    session.execute("BEGIN")
    session.execute("INSERT INTO ledger VALUES (-1)")
    with socket.fromfd(session.fileno(), socket.AF_INET, socket.SOCK_STREAM) as link:
        link.shutdown(socket.SHUT_RDWR)


# What a client does, its pause before each step in seconds, and the steps after which it connects anew.
CLIENTS: tuple[tuple[Step, float, int], ...] = (
    *[(write, 0.01, 5000)] * 4,
    *[(read, 0.005, 20_000)] * 6,
    *[(read, 0.02, 1)] * 2,
    *[(setting, 0.02, 1000)] * 2,
    (pipeline, 0.05, 1000),
    (large_result, 0.2, 100),
    (pinned_copy, 2, 10),
    (vanish, 0.5, 1),
)
