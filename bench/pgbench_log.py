"""Reads the log in which pgbench has a line for each transaction."""

import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from bench.results import Sample
from greenpool.errors import UserError

MEAN, MEDIAN, P99 = "mean ms", "median ms", "p99 ms"


class Transaction(NamedTuple):
    ended: float  # Unix time
    seconds: float
    client: int
    script: int = 0


def read_log(folder: Path, output: str) -> list[Transaction]:
    """From the files of all its threads, in the order of their ends. If one failed, the error quotes `output`."""
    transactions = []
    for log in folder.iterdir():
        for client, _, microseconds, script, second, fraction, *_ in map(str.split, log.read_text().splitlines()):
            if not microseconds.isdigit():
                raise UserError(f"a transaction of pgbench failed:\n{output}")
            ended = int(second) + int(fraction) / 1e6
            transactions.append(Transaction(ended, int(microseconds) / 1e6, int(client), int(script)))
    return sorted(transactions)


def latencies(transactions: Iterable[Transaction]) -> Sample:
    """Of at least one transaction."""
    times = sorted(1000 * each.seconds for each in transactions)
    return {MEAN: statistics.fmean(times), MEDIAN: statistics.median(times), P99: times[len(times) * 99 // 100]}
