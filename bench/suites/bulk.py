"""A gigabyte in one result, and in COPY both ways. The client only moves bytes, so that the proxy's share shows."""

import struct
import time
from collections.abc import Callable

from bench.contenders import Contender
from bench.results import Sample
from bench.rig import Measure, Rig
from greenpool.errors import UserError
from tests.support import messages as m
from tests.support.client import Client, checked

SPEED, CPU, PEAK = "MB per second", "CPU ms per GB", "peak growth MB"
ROW_BYTES = 1000
_ROWS_A_MESSAGE = 8  # as psql fills its messages
_ROWS_A_SEND = 1000
_READY = m.message("Z", b"I")
_SELECT = f"SELECT repeat('x', {ROW_BYTES})::bytea FROM (SELECT generate_series(1, {{}})) AS numbers"


def _drain(client: Client, request: bytes, rows: int) -> None:
    client.send(request)
    buffer, total, tail = bytearray(1 << 18), 0, b""
    while not tail.endswith(_READY) and (size := client.sock.recv_into(buffer)):
        total, tail = total + size, tail[-200:] + buffer[max(size - 200, 0) : size]
    if total < rows * ROW_BYTES or not tail.endswith(b" %d\0%s" % (rows, _READY)):
        raise UserError(f"the answer ended after {total:,} bytes, in {tail[-200:]!r}")


def _result(client: Client, rows: int) -> None:
    _drain(client, m.parse(_SELECT.format(rows)) + m.bind(result_formats=[1]) + m.execute() + m.SYNC, rows)


def _copy_out(client: Client, rows: int) -> None:
    _drain(client, m.query(f"COPY ({_SELECT.format(rows)}) TO STDOUT (FORMAT binary)"), rows)


def _copy_in(client: Client, rows: int) -> None:
    client.begin("COPY sink FROM STDIN (FORMAT binary) WHERE data IS NULL")  # every row is read, and none stored
    checked(client.until("GE"))
    row = struct.pack("!hi", 1, ROW_BYTES) + b"x" * ROW_BYTES
    block = m.copy_data(row * _ROWS_A_MESSAGE) * (_ROWS_A_SEND // _ROWS_A_MESSAGE)
    client.send(m.copy_data(b"PGCOPY\n\xff\r\n\0" + bytes(8)))
    for _ in range(rows // _ROWS_A_SEND):
        client.sock.sendall(block)
    checked(client.exchange(m.copy_data(b"\xff\xff"), m.COPY_DONE))


def _moving(move: Callable[[Client, int], None], rows: int) -> Measure:
    def measure(contender: Contender) -> Sample:
        with Client(contender) as client:
            contender.reset_peaks()
            cpu, peaks, began = contender.cpu_seconds(), contender.peaks_kb(), time.perf_counter()
            move(client, rows)
            seconds, cpu = time.perf_counter() - began, contender.cpu_seconds() - cpu
        growth = max(after - before for before, after in zip(peaks, contender.peaks_kb(), strict=True))
        size = rows * ROW_BYTES
        return {SPEED: size / 1e6 / seconds, CPU: cpu * 1e12 / size, PEAK: growth / 1000}

    return measure


def bulk(rig: Rig) -> None:
    """A result of 1 GB, and as much by COPY out and in."""
    rows, size = (20_000, "20 MB") if rig.quick else (1_000_000, "1 GB")
    rig.primary.psql("CREATE TABLE sink (data bytea)")
    for name, move in (("result", _result), ("COPY out", _copy_out), ("COPY in", _copy_in)):
        results = rig.compare(f"{size} {name}", rig.usual("greenpool", "PgBouncer"), _moving(move, rows))
        rig.target(results, SPEED, "PgBouncer", least=1)
        rig.limit(results, PEAK, most=20)
