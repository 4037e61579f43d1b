import pytest

from greenpool.cluster.model.lag import LagMeter
from greenpool.cluster.model.observation import Observation, Sender


@pytest.mark.parametrize(
    ("looks", "stopped"),
    [
        ([(100, 100, 100), (900, 900, 100), (900, 900, 100)], [False, False, True]),
        ([(900, 900, 100), (900, 900, 100), (900, 900, 101)], [False, True, False]),
        ([(100, 100, 100), (100, 100, 100), (900, 900, 100)], [False] * 3),  # the first write after a quiet time
        ([(900, 100, 100), (900, 100, 100), (900, 100, 100)], [False] * 3),  # it has nothing to replay
    ],
)
def test_replay_has_stopped_if_it_stands_still_with_wal_in_hand(looks, stopped):
    meter, found = LagMeter(), []
    for number, (written, received, replayed) in enumerate(looks):
        standby = Observation(True, position=replayed, received=received, streaming=True)
        found.append(
            meter.measure(10.0 * number, Observation(False, position=written), standby, Sender()).replay_stopped
        )
    assert found == stopped
