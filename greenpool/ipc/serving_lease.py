"""The time until which this member may serve. Past it, nothing goes to the primary and no commit is acknowledged."""

from greenpool.native.atomic_array import AtomicArray

BYTES = 8
FOR_EVER = 2**63 - 1


class ServingLease:
    def __init__(self, memory: memoryview) -> None:
        self._deadline = AtomicArray(memory)

    def serve_until(self, deadline: int) -> None:
        self._deadline.put(0, deadline)

    def holds(self, now: int) -> bool:
        return now < self._deadline.get(0)

    def holds_now(self) -> bool:
        return self.holds(self._deadline.now())
