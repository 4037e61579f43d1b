"""One holder, one view to write by and one budget, whatever happens to the members and to etcd's leases."""

import pytest

from greenpool.cluster.dcs.etcd.keys import EtcdKeys, MemberStatus, StoredView, Term, decode, encode
from greenpool.errors import UserError
from tests.support.marks import seeds
from tests.support.mutation import FUZZ_SCALE, mutate, seeded
from tests.unit.cluster.dcs.simulation import BUDGET, TIMING, Entry, Snapshot, World


def strike(world):
    rng = world.rng
    victim = rng.choice([each for each in world.holders() if not each.dead] * 2 + world.living())
    fault = rng.choice(["cut", "freeze", "revoke", "restart", "replace", "unfit", "outage", "weather"])
    if fault == "cut":
        victim.cut_until = world.now + rng.uniform(0, 12)
    elif fault == "freeze":
        victim.frozen_until = world.now + rng.uniform(0, 12)
    elif fault == "revoke":  # with the holder cut off, so that it cannot notice
        victim.cut_until = world.now + rng.uniform(0, 6)
        for lease in list(world.store.leases):
            world.store.revoke(lease)
    elif fault == "restart":
        victim.restart()
    elif fault == "replace":
        world.kill(victim)
        world.add(priority=rng.randint(0, 2))
    elif fault == "unfit":
        victim.unfit = "" if victim.unfit else "it is drained"
    elif fault == "outage":
        for instance in world.instances:
            instance.cut_until = world.now + rng.uniform(2, 8)
    else:
        world.loss, world.slowness = rng.choice([0, 0.1, 0.3]), rng.choice([0, 0.05, 0.2])


@pytest.mark.parametrize("seed", seeds(25 * FUZZ_SCALE))
def test_faults_break_no_promise_and_the_fleet_recovers(seed):
    world = World(seed)
    for _ in range(15):
        world.run(world.rng.uniform(0, 6))
        strike(world)
    world.loss = world.slowness = 0
    for instance in world.living():
        instance.unfit = ""
    world.run(40)
    fenced, world.zeal = world.fenced, 1
    world.run(2)
    assert len(world.holders()) == 1 and world.fenced > fenced
    assert all(world.now < instance.serve_until for instance in world.living())
    assert sorted(instance.connections for instance in world.living()) == [6, 7, 7]


def settled():
    world = World(0)
    world.run(5)
    return world, world.holders()[0]


def seconds_until(world, condition):
    began = world.now
    while not condition():
        world.run(0.05)
        assert world.now < began + 60
    return world.now - began


def test_a_dead_leader_is_replaced_after_its_etcd_lease_and_its_promise():
    world, leader = settled()
    world.kill(leader)
    took = seconds_until(world, lambda: set(world.holders()) - {leader})
    assert TIMING.promise < took < TIMING.ttl + TIMING.promise + 2 * TIMING.beat + 0.2


def test_a_leader_that_steps_down_is_replaced_at_once_by_the_highest_priority():
    world, leader = settled()
    world.add(priority=5)
    world.run(3)
    assert world.holders() == [leader], "a newcomer does not unseat it"
    leader.unfit = "it is drained"
    assert seconds_until(world, lambda: world.holders() == [world.instances[-1]]) < TIMING.lease


@pytest.mark.parametrize("erased", [False, True])
def test_to_lose_an_etcd_lease_costs_a_member_that_is_in_touch_nothing(erased):
    world, leader = settled()
    if erased:
        world.store.entries = {"shares": world.store.entries["shares"]}
    for lease in list(world.store.leases):
        world.store.revoke(lease)
    for _ in range(100):
        world.run(0.1)
        assert world.holders() == [leader] and all(world.now < each.serve_until for each in world.instances)


@pytest.mark.parametrize("restored", [False, True])
def test_members_put_the_view_back_into_an_etcd_that_was_emptied_or_restored(restored):
    world, leader = settled()
    backup = {key: entry for key, entry in world.store.entries.items() if restored and not entry.lease}
    world.run(10)
    serial = leader.serving_by.serial
    leader.cut_until = world.now + 20
    world.store.entries, world.store.leases = backup, {}
    for instance in world.instances:
        instance.share.budget = instance.ceiling = instance.connections = 0  # the claims are lost with the keys
    world.run(15)
    assert len(world.holders()) == 1 and EtcdKeys(world.store.snapshot()).view.serial >= serial > 0


def test_a_newcomer_gets_its_share_as_the_others_close_connections():
    world, _ = settled()
    world.add()
    world.run(5)
    assert [instance.connections for instance in world.instances] == [BUDGET // 4] * 4


def test_most_members_must_find_a_node_down_under_the_present_view():
    def agreed(*statuses, majority=True):
        entries = {f"alive/{n}": Entry(encode(status), 1, 1) for n, status in enumerate(statuses)}
        return EtcdKeys(Snapshot(1, {"view": Entry(encode(StoredView(2, "new")), 1, 0), **entries})).agreed_down(
            majority
        )

    down, stale, up = MemberStatus("new", {"0": 1}), MemberStatus("old", {"0": 1}), MemberStatus("new")
    assert (
        agreed(down, down, up)
        == agreed(down, up, up, majority=False)
        == agreed(MemberStatus("new", {"0": 2}), up)
        == [0]
    )
    assert agreed(down, up, up) == agreed(down, stale, up) == agreed(down, up) == []


def test_a_key_of_another_format_or_another_program_is_refused_by_name():
    with pytest.raises(UserError, match=r'"term" under wd_etcd_prefix .* has format 2'):
        decode(Term, "term", b'{"format": 2}')
    assert decode(Term, "term", encode(Term("a", 1.5, 3))[:-1] + b', "later": 1}') == Term("a", 1.5, 3)
    rng = seeded()
    for _ in range(2000 * FUZZ_SCALE):
        data = mutate(rng, encode(MemberStatus("mark", {"0": 1})), [b"null", b"[]", b"1e999", b'"'])
        try:
            EtcdKeys(Snapshot(1, {"alive/a": Entry(data, 1, 1)})).agreed_down(False)
        except UserError as error:
            assert "alive/a" in str(error)
