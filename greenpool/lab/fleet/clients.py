"""What the fleet's drill has its clients do and watch, beyond what a pair's do."""

import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from greenpool.errors import PgError
from greenpool.lab.clients import Background, LabConnection, Writer
from greenpool.lab.network import Site
from greenpool.lab.services import DATABASE_PORT, PROXY_PORT
from greenpool.wire import backend, codec, frontend

_SLEEP = "DO $$ BEGIN RAISE NOTICE 'asleep'; PERFORM pg_sleep(10); END $$"
# Patroni gives all its servers one cluster_name.
fleet_writer = partial(Writer, server_name="host(inet_server_addr())")


class ConnectionWatch(Background):
    """Counts greenpool's pooled connections on a server, from the server's own host, which no cut affects."""

    pause = 0.05

    def __init__(self, site: Site, instances: Sequence[Site]) -> None:
        self._site = site
        addresses = ", ".join(f"'{instance.address}'" for instance in instances)
        self._sql = f"SELECT count(*) FROM pg_stat_activity WHERE usename = 'postgres' AND client_addr IN ({addresses})"
        self._session: LabConnection | None = None
        self.most = self.looks = 0

    def stop(self) -> None:
        super().stop()
        if self._session:
            self._session.close()

    def _round(self) -> None:
        try:
            self._session = self._session or LabConnection(self._site, self._site.address, 5, DATABASE_PORT)
            self.most = max(self.most, int(self._session.query(self._sql)))
            self.looks += 1
        except (OSError, PgError):
            if self._session:
                self._session.close()
            self._session = None


class IdleSessions:
    """Sessions with settings and a prepared statement, which do nothing until they are asked whether they live."""

    def __init__(self, site: Site, address: str, count: int) -> None:
        self.sessions = [LabConnection(site, address) for _ in range(count)]
        for number, session in enumerate(self.sessions):
            session.query(f"SET work_mem = '{100 + number}kB'")
            session.query("PREPARE intact AS SELECT current_setting('work_mem') WHERE txid_current() > 0")

    def survivors(self) -> int:
        count = 0
        for number, session in enumerate(self.sessions):
            with suppress(OSError, PgError), session:
                count += session.query("EXECUTE intact") == f"{100 + number}kB"
        return count


def delays(site: Site, writer: str, reader: str, count: int) -> Iterator[float]:
    """From the acknowledgement of a write through one instance to the last read through another that missed it."""
    with LabConnection(site, writer) as here, LabConnection(site, reader) as there:
        here.query("CREATE TABLE IF NOT EXISTS counter AS SELECT 0 AS n")
        for number in range(count):
            time.sleep(0.15 + number * 0.037 % 0.1)  # for the result to be cached, and out of step with every timer
            there.query("SELECT n FROM counter")
            value = here.query("UPDATE counter SET n = n + 1 RETURNING n")
            written = missed = asked = time.monotonic()
            while there.query("SELECT n FROM counter") != value and asked < written + 30:
                missed = asked
                time.sleep(0.002)
                asked = time.monotonic()
            yield missed - written


def cancel_works(site: Site, address: str) -> bool:
    """As with psql's Ctrl-C, the request takes a connection of its own, which a balancer sends where it likes."""
    with suppress(OSError), site.new_socket(address) as sock, sock.makefile("rb") as reader:

        def read_to(kinds: bytes) -> tuple[bytes, bytes]:
            while len(header := reader.read(codec.HEADER.size)) == codec.HEADER.size:
                kind, length = codec.HEADER.unpack(header)
                body = reader.read(length - 4)
                if kind in kinds:
                    return kind, body
            raise ConnectionError

        sock.settimeout(20)
        sock.connect((address, PROXY_PORT))
        sock.sendall(frontend.startup({"user": "postgres", "database": "postgres"}))
        pid, secret = struct.unpack("!I4s", read_to(b"K")[1])
        read_to(b"Z")
        sock.sendall(frontend.query(_SLEEP))
        read_to(b"N")
        with site.new_socket(address) as other:
            other.settimeout(20)
            other.connect((address, PROXY_PORT))
            other.sendall(frontend.cancel_request(pid, secret))
            other.recv(1)
        kind, body = read_to(b"EZ")
        return kind == b"E" and backend.read_error(body).sqlstate == "57014"
    return False
