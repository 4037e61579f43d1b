"""The durations of requests and transactions."""

from greenpool.ipc.counters import DATABASE_COUNTERS
from greenpool.native.atomic_array import AtomicArray
from greenpool.relay.parts.timer import RequestTimer


def test_a_transaction_counts_the_time_between_its_requests():
    stats = AtomicArray(bytearray(8 * len(DATABASE_COUNTERS)))
    timer = RequestTimer(stats, 0)
    timer.begin(100, True)
    timer.end(110, False)
    timer.begin(150, False)
    timer.end(170, True)
    counted = {name: stats.get(index) for index, name in enumerate(DATABASE_COUNTERS) if stats.get(index)}
    assert counted == {"query_count": 2, "query_time": 30, "latency_0": 2, "xact_count": 1, "xact_time": 70}
