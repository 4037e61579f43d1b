"""Random schedules of faults for the simulation."""

import math

from tests.unit.watchdog.simulation import FENCED_PAIR, TIMING, World

LAYOUTS = [
    {"members": 3},
    {"members": 3, "witnesses": frozenset({2})},
    {"members": 2},
    {"members": 4},
    {"members": 5, "witnesses": frozenset({4})},
]


def inject(world):
    """One fault or repair. The leader is picked more often than the rest, since its faults matter most."""
    random = world.random
    leaders = world.leaders()
    host = world.hosts[leaders[0]] if leaders and random.random() < 0.5 else random.choice(world.hosts)
    other = random.choice(world.hosts)

    def bounce(end):
        end()
        world.after(random.choice([0.05, 0.5, 2, 8]), lambda: host.machine or host.start())

    def pause():
        host.freeze()
        world.after(random.choice([1, 3, 4.3, 4.6, 9]), host.thaw)

    def lose_host_and_primary():
        world.isolate(host.id)
        world.fail_primary()

    faults = {
        "kill": lambda: bounce(host.kill),
        "reboot": lambda: bounce(host.reboot),
        "stop": lambda: bounce(host.stop),
        "freeze": pause,
        "isolate": lambda: world.isolate(host.id),
        "isolate with the primary": lose_host_and_primary,
        "cut": lambda: world.cut(host.id, other.id),
        "cut one way": lambda: world.cuts.add(random.choice([(host.id, other.id), (other.id, host.id)])),
        "deafen": lambda: world.cuts.update((peer.id, host.id) for peer in world.hosts),
        "mute": lambda: world.cuts.update((host.id, peer.id) for peer in world.hosts),
        "loss": lambda: setattr(world, "loss", random.choice([0.1, 0.3, 0.6])),
        "delay": lambda: setattr(world, "delay", random.choice([0.05, 0.4, 2.0])),
        "proxy": lambda: setattr(host, "proxy_works", not host.proxy_works),
        "hand over": lambda: host.hand_over(random.choice([None, other.id])),
        "primary fails": world.fail_primary,
        "primary hidden": lambda: world.fail_primary(host.id),
    }
    if host.rules.fence_timeout:
        faults |= fence_faults(world, host)
    name = random.choice([*faults, "heal", "heal", "heal", "heal", "heal"])
    world.trace(f"-- {name} ({host.id}, {other.id})")
    faults.get(name, world.heal)()


def fence_faults(world, host):
    random = world.random

    def power_cut():
        for each in world.hosts:
            each.reboot()
            world.after(random.choice([0.1, 2, 9]), lambda each=each: each.machine or each.start())

    def commit():
        """A change that leaves the primary as it is."""
        for each in world.hosts:
            each.run(lambda each=each: each.machine.governs and each.recommit())

    return {
        "power cut of both": power_cut,
        "power off": host.reboot,
        "boot": lambda: [each.machine or each.start() for each in world.hosts],
        "fence's speed": lambda: setattr(host, "fence_takes", random.choice([0, 0.5, 1.9, 2.4, 3, 6, math.inf])),
        "fence fails or is mended": lambda: setattr(host, "fence_works", not host.fence_works),
        "boot's speed": lambda: setattr(world, "boot_takes", random.choice([0.01, 0.5, 6, None])),
        "commit": commit,
    }


def repair(world):
    world.trace("-- everything is repaired")
    world.heal()
    world.boot_takes = 1
    for host in world.hosts:
        host.thaw()
        host.proxy_works = True
        host.unreachable.clear()
        host.fence_takes, host.fence_works = 0.5, True
    world.run(1)  # for those that were stopping
    for host in world.hosts:
        if host.id in world.listed.members:
            host.edit(world.listed)
        if not host.machine:
            host.start()


def play(seed, timing=TIMING, checks=None, prepare=lambda world: None, layout=None, operate=lambda world: None):
    """About a minute of faults, then a repair, after which everything must work again."""
    world = World(seed, timing=timing, **(layout or LAYOUTS[seed % len(LAYOUTS)]))
    world.checks = checks or world.checks
    world.replays = 0.02
    prepare(world)
    world.start().run(2)
    for _ in range(16):
        operate(world)
        inject(world)
        world.run(world.random.choice([0.01, 0.3, 2, 5, 7]))
    repair(world)
    world.run(20)
    if not world.has_changed_list():  # the member that is to go may be the leader
        for host in world.hosts:
            if host.id not in world.listed.members:
                host.stop()
        world.run(20)
    if not world.has_changed_list() or not world.is_healthy():
        world.violated("recovery", f"holders {world.holders()}, writers {world.writers()}")
    return world


def change_members(world):
    """The operator's next move. Files are edited one by one, and some take effect only when their member restarts."""
    random, listed = world.random, world.listed
    members = set(listed.members)
    if world.has_changed_list():
        if len(members) == 2 or (len(members) < 5 and random.random() < 0.4):
            new = min(set(range(5)) - members)
            world.relist(members | {new}, listed.witnesses | ({new} if random.random() < 0.5 else set()))
            world.hosts[new].start()
        else:
            gone = random.choice([member for member in listed.members if members - listed.witnesses - {member}])
            world.relist(members - {gone}, listed.witnesses - {gone})
    for member in world.listed.members:
        if random.random() < 0.8:
            world.hosts[member].edit(world.listed, reload=random.random() < 0.9)
    world.run(random.choice([0.001, 0.002, 0.004, 0.3, 1]))  # so that the next fault may strike in the middle


def play_changing_members(seed):
    """A member that was removed runs on, with the list that it had."""

    def prepare(world):
        world.boot_takes = 0.5

    return play(seed, prepare=prepare, layout=FENCED_PAIR if seed % 4 else {"members": 3}, operate=change_members)


def play_fenced_pair(seed):
    def prepare(world):
        world.boot_takes = world.random.choice([0.01, 0.5, 6])
        for host in world.hosts:
            host.fence_takes = world.random.choice([0, 0.5, 0.5, 1.9, 3, math.inf])
            host.fence_works = world.random.random() < 0.8

    return play(seed, prepare=prepare, layout=FENCED_PAIR)
