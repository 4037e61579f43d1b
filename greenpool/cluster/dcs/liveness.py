"""Whether this proxy can serve. One that cannot must not lead."""

import gevent

from greenpool.ipc.bus import Bus, BusError
from greenpool.ipc.memory import Shared


def a_worker_answers(shared: Shared, bus: Bus, timeout: float) -> bool:
    def answers(worker: int) -> bool:
        try:
            bus.call(worker, "ping", timeout=timeout)
        except BusError:
            return False
        return True

    asked = [gevent.spawn(answers, load.index) for load in shared.workers.loads() if not load.retiring]
    try:
        with gevent.iwait(asked) as finished:
            return any(greenlet.value for greenlet in finished)
    finally:
        gevent.killall(asked, block=False)
