"""One sample for the charts, from the growth of the counters. No I/O."""

from collections import Counter

from greenpool.ipc.counters import LATENCY_BOUNDS

Sample = dict[str, float | None]


def durations(growth: Counter[str]) -> Sample:
    """In milliseconds. Where nothing has ended there is no figure: 0 would look best just when all is stuck."""
    return {
        "query_ms": _mean(growth["query_time"], growth["query_count"]),
        "query_p99_ms": _percentile(growth, 0.99),
        "transaction_ms": _mean(growth["xact_time"], growth["xact_count"]),
        "wait_ms": _mean(growth["wait_time"], growth["server_assignment_count"]),
    }


def _mean(nanoseconds: int, count: int) -> float | None:
    return nanoseconds / 1e6 / count if count else None


def _percentile(growth: Counter[str], share: float) -> float | None:
    """It is interpolated within a bucket. Past the last bound, the time that the rest have taken gives an estimate."""
    counts = [growth[f"latency_{bucket}"] for bucket in range(len(LATENCY_BOUNDS) + 1)]
    if not (rank := share * sum(counts)):
        return None
    lower = 0
    for count, upper in zip(counts, LATENCY_BOUNDS, strict=False):
        if rank <= count:
            return (lower + (upper - lower) * rank / count) / 1e6
        rank, lower = rank - count, upper
    quicker = sum(count * upper for count, upper in zip(counts, LATENCY_BOUNDS, strict=False))
    return max(lower, (growth["query_time"] - quicker) / counts[-1]) / 1e6
