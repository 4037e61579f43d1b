"""What greenpool knows of acknowledged commits outlasts restarts, new settings and servers that were replaced."""

import re

import pytest

from greenpool.cluster import safety, synchronous
from greenpool.cluster.observation import Picture
from greenpool.cluster.safety import Readings
from tests.cluster.helpers import BUILTIN, await_problem, in_recovery
from tests.cluster.test_builtin import await_synchronous, unfed
from tests.cluster.test_safety_rules import LIMITS, confirmed_by, lost, standby
from tests.support.marks import long


@pytest.mark.parametrize(
    ("record", "promoted"),
    [
        (lost(confirmed_by(2)), False),
        (lost(confirmed_by(1, 2)), False),
        (lost(confirmed_by(1, 2, needed=2)), True),
        (lost(confirmed_by(1)), True),
        (lost(confirmed_by(1, away=frozenset({2}))), True),
        (lost(confirmed_by(1, away=frozenset({2})), None), False),
    ],
)
def test_removing_a_node_changes_no_verdict_on_a_promotion(record, promoted):
    smaller = record.only([0, 1])
    assert smaller.only([0, 1]) == smaller == smaller.from_json(smaller.to_json())
    for each in (record, smaller):
        assert (safety.choose(each, Picture({1: standby()}), LIMITS, Readings()).node == 1) == promoted


def test_a_removed_standby_stops_counting_once_another_has_caught_up():
    record, found = confirmed_by(2).only([0, 1]), synchronous.Confirmers(frozenset({1}), needed=1)
    assert [synchronous.with_confirmers(record, found, count).evidence.outsiders for count in (0, 1)] == [1, 0]


@long
@pytest.mark.parametrize("how", ["moved", "removed"])
def test_a_synchronous_standby_is_waited_for_after_it_has_left_the_configuration(make_cluster, proxy, how):
    cluster = make_cluster(2)
    old, lagging, confirming = cluster.servers
    old.configure(synchronous_standby_names="node2")
    instance = proxy(cluster, **BUILTIN)
    await_synchronous(instance, 2)
    with unfed(old, lagging):
        instance.psql("CREATE TABLE t AS SELECT generate_series(1, 20)")
        old.freeze()
        confirming.kill()
        old.kill()
    await_problem(instance, "synchronous standby, node 2")
    if how == "moved":
        instance.stop()
        instance.configure(backend_hostname2="localhost")
        instance.start()
    else:
        path = instance.directory / "pgpool.conf"
        path.write_text(re.sub(r"(?m)^backend_\w+2\b.*\n", "", path.read_text()))
        assert instance.command("reload").returncode == 0
    await_problem(instance, "not one of greenpool's nodes")
    assert in_recovery(lagging)
