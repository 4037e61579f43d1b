"""The clock that leases are counted on."""

import time


def now() -> float:
    """Seconds since boot. Unlike CLOCK_MONOTONIC it runs on while the host is suspended, as the others' clocks do."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)
