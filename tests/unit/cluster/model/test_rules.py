"""The decisions that need no server."""

import pytest
from psycopg.conninfo import conninfo_to_dict

from greenpool.cluster.model import conninfo
from greenpool.cluster.model.cluster_state import ClusterState, Promotion
from greenpool.cluster.model.observation import Observation, Poll
from greenpool.cluster.model.timelines import Demands, choose_primary, choose_successor
from greenpool.cluster.nodes.queries import confirmations
from greenpool.sql.wal import end_of_wal

ALL = frozenset({0, 1, 2})


def primary(timeline, system="a"):
    return Observation(False, system, timeline, position=100)


def standby(timeline, held=100, system="a"):
    return Observation(True, system, timeline, position=10, received=held)


@pytest.mark.parametrize(
    "text",
    [
        "",
        " host = a  port=5 ",
        r"password='it\'s a \\ word' user=a\ b sslcert=''",
        "postgresql://ann:p%40ss@db:5/shop?sslmode=require&options=-c%20a%3Db+c",
        "postgres://[::1]:5,other:6",
        "postgresql:///shop?host=%2Ftmp",
    ],
)
def test_connection_strings_are_read_and_written_as_libpq_does(text):
    options = conninfo.parse(text)
    assert options == conninfo_to_dict(text) == conninfo_to_dict(conninfo.render(options))


@pytest.mark.parametrize(("names", "count"), [("", 0), ("a, b", 1), ("2 (a, b)", 2), ("any 3(*)", 3), ('"2"', 1)])
def test_confirmations(names, count):
    assert confirmations(names) == count


def test_the_end_of_wal_is_never_past_a_header():
    segment = 1 << 24
    ends = [end_of_wal(insert, 8192, segment) for insert in (segment + 40, 8192 + 24, 8192 + 40)]
    assert ends == [segment, 8192, 8192 + 40]


@pytest.mark.parametrize(
    ("state", "nodes", "chosen"),
    [
        (ClusterState(), [primary(1), primary(2)], 1),
        (ClusterState(primary=0), [primary(1), standby(2)], None),
        (ClusterState(system_id="a", timeline=2), [primary(1), standby(1)], None),
        (ClusterState(primary=1), [primary(1), primary(1)], 1),
        (ClusterState(), [primary(9, "b"), primary(1), standby(1)], 1),
        (ClusterState(system_id="a", timeline=2, fenced=frozenset({0})), [primary(2), primary(2)], 1),
    ],
)
def test_which_node_is_the_primary(state, nodes, chosen):
    assert choose_primary(state, Poll(dict(enumerate(nodes))), ALL).node == chosen


@pytest.mark.parametrize(
    ("nodes", "demands", "chosen"),
    [
        ({1: standby(2), 2: standby(2, 101)}, Demands(), 2),
        ({1: standby(2), 2: standby(1, 900), 3: standby(2, 900)}, Demands(), 1),
        ({1: standby(3), 2: standby(2, system="b")}, Demands(), None),
        ({1: standby(2)}, Demands(position=150, max_lag=50), 1),
        ({1: standby(2)}, Demands(position=151, max_lag=50), None),
        ({1: standby(2)}, Demands(synchronous=frozenset({1, 2}), confirmations=1), None),
        ({1: standby(2)}, Demands(synchronous=frozenset({1, 2}), confirmations=2), 1),
    ],
)
def test_which_standby_succeeds(nodes, demands, chosen):
    state = ClusterState(attached=ALL, system_id="a", timeline=2, pending=Promotion(0))
    assert choose_successor(state, Poll(nodes), demands).node == chosen
