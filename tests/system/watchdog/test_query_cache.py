"""Watchdog members, each with results in its own shared memory."""

from greenpool.lab.servers.host import wait_until
from tests.integration.querycache.helpers import CACHE, READ, TABLE, Watch


def test_writes_reach_the_other_members_and_a_new_leader_starts_empty(trio, cluster, make_database, connect, stack):
    database = make_database(TABLE + "CREATE TABLE quiet AS SELECT 0 AS v")
    leader, *others = trio(cluster, **CACHE)
    writer = connect(leader, database)
    readers = [(connect(other, database), stack.enter_context(Watch(other))) for other in others]

    def reaches_just_its_table():
        for reader, watch in readers:
            watch.cached(reader, READ)
            watch.cached(reader, "TABLE quiet")
        value = writer.value("UPDATE t SET v = v + 1 RETURNING v")
        wait_until(lambda: all(reader.value(READ) == value for reader, _ in readers), "the write to be heard of")
        return all(watch.hits(reader, "TABLE quiet") for reader, watch in readers)

    wait_until(reaches_just_its_table)  # members that have just met empty their caches
    connect(cluster.primary, database).query("UPDATE quiet SET v = 1")
    leader.stop()
    heir = wait_until(lambda: next((other for other in others if "elected leader" in other.log()), None))
    wait_until(lambda: connect(heir, database).value("TABLE quiet") == "1", "the new leader's cache to be emptied")
