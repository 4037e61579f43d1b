"""Each cluster's own part of shared memory."""

from greenpool.config.databases import MAX_CLUSTERS
from greenpool.ipc.memory import Shared
from greenpool.ipc.view import ClusterView


def test_clusters_share_the_times_of_writes_and_nothing_about_nodes():
    shared = Shared()
    shared.make_room(["a", "b"])
    a, b = shared.for_cluster("a"), shared.for_cluster("b")
    a.view.publish(ClusterView(primary=1))
    a.write_times.set_fresh(1, 99)
    a.write_times.stamp_tables(3, {7}, 42)
    shared.workers.started(3, 1)
    a.counters.node_row(3, 1).tally(0, 5)
    shared.workers.ended(3)

    def known(each):
        return each.view.read().primary, each.write_times.proven(1), each.counters.node_statements(1)

    assert known(Shared(shared.fd).for_cluster("a")) == (1, 99, 5)
    assert known(b) == known(shared) == (None, 0, 0)
    assert b.write_times.written(3, (7,)) == 42


def test_an_area_is_used_again_only_long_after_its_cluster_has_left():
    shared = Shared()
    shared.make_room(["stays", "leaves"])
    stays, leaves = shared.for_cluster("stays"), shared.for_cluster("leaves")
    leaves.view.publish(ClusterView(primary=1))
    leaves.write_times.set_fresh(1, 99)
    for reload in range(3):
        assert shared.for_cluster("leaves") is leaves
        names = ["stays", *(f"{reload}.{number}" for number in range(MAX_CLUSTERS - 1))]
        shared.make_room(names)
    assert shared.for_cluster("stays") is stays
    assert (leaves.view.read().primary, leaves.write_times.proven(1)) == (None, 0)
