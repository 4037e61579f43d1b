"""What can happen to a simulated cluster, as the words of a script, and random schedules made of them."""

import random
from dataclasses import replace

from greenpool.cluster.failover import actions, forecast, requests
from greenpool.cluster.failover.detach import attach
from greenpool.cluster.failover.switchover import switch_over
from greenpool.cluster.model import auto_rejoin, timelines
from tests.unit.cluster.failover.simulation import World


class Script:
    """Each public method is a word. A node is a number, or `primary` for the one that clients were last sent to."""

    def __init__(self, world):
        self.world = world

    def play(self, text):
        for step in text.split(";"):
            self.world.trace(f"--- {step.strip()}")
            self.world.stream()
            word, *args = step.split()
            getattr(self, word)(*args)
        return self.world

    def _server(self, node):
        return self.world.primary if node == "primary" else self.world.servers[int(node)]

    def run(self, seconds):
        self.world.run(float(seconds))

    def on(self, action, *step):
        """Soon after the next such action. In the step, `it` is that action's node."""

        def happen(done):
            self.play(" ".join(str(getattr(done, "node", "primary")) if word == "it" else word for word in step))

        self.world.triggers.append((getattr(actions, action), happen))

    # Servers and the network

    def crash(self, node):
        self._server(node).crash()

    def crash_in_commit(self, node):
        """With a commit record that no standby has, which a rejoin must discard."""
        self._server(node).write()
        self.crash(node)

    def crash_after(self, node, seconds):
        self.world.after(float(seconds), lambda: self.play(f"crash {node}"))

    def start(self, node, replay_seconds=0):
        self._server(node).start(float(replay_seconds))

    def bounce(self, node, seconds, replay_seconds=0):
        server = self._server(node)
        server.crash()
        self.world.after(float(seconds), lambda: self.play(f"start {server.id} {replay_seconds}"))

    def cut(self, node):
        self._server(node).cut = True

    def hide(self, node):
        self._server(node).hidden = True

    def refuse(self, node):
        self._server(node).refuses = True

    def block(self, node):
        self._server(node).broken = True

    def lag(self, node, seconds):
        self._server(node).lag = float(seconds)

    def delay_replay(self, node, seconds):
        self._server(node).replay_lag = float(seconds)

    def mend(self):
        for server in self.world.servers:
            server.cut = server.hidden = server.broken = False
            server.lag = server.replay_lag = 0.0

    def direct_clients(self):
        self.world.direct_clients = True

    def late_changes(self, share):
        self.world.late_changes = float(share)

    # Proxies

    def kill_leader(self, down_for):
        if leader := self.world.leader:
            leader.crash()
            self.world.after(self.world.random.uniform(0.5, 2), self.world.elect)
            self.world.after(float(down_for), leader.start)

    def kill_proxies(self, down_for):
        for proxy in self.world.proxies:
            proxy.crash()
            self.world.after(float(down_for), proxy.start)

    def power_cut(self):
        self.kill_proxies(self.world.random.uniform(0.5, 4))
        for server in self.world.servers:
            self.bounce(server.id, self.world.random.uniform(0, 12), self.world.random.choice([0, 3]))

    # The operator, who never accepts a loss

    def _on_leader(self, task):
        if leader := self.world.leader:
            leader.spawn(task(leader))

    def pause(self):
        self._on_leader(lambda leader: leader.commit(lambda state: replace(state, paused=frozenset([None])), True))

    def resume(self):
        self._on_leader(lambda leader: leader.commit(lambda state: replace(state, paused=frozenset())))

    def switchover(self, node=None):
        self._on_leader(lambda leader: leader.run(switch_over, node and int(node)))

    def _request(self, name, node):
        """As cluster/operations/ does, for a standby or the serving primary."""
        node = self._server(node).id

        def task(leader):
            poll = yield from leader.poll(
                [n for n in leader.state.attached if leader.health[n].reachable], leader.health
            )
            state = leader.state
            foreseen = getattr(forecast, name)(
                node, forecast.Situation(leader.settings, state, poll, leader.last_position)
            )
            busy = state.pending and (state.pending.planned or state.pending.started)
            if foreseen.loss:
                leader.problem = f"nothing was done: {foreseen.loss}"
            elif name == "detach":
                # Detaching a primary with no successor, or a node in mid-promotion, leaves the rest to the operator.
                if node in state.attached and not busy and (node != state.primary or foreseen.successor is not None):
                    yield from leader.run(requests.detach_node, node, foreseen.successor, False)
            elif node not in poll.standbys() or timelines.objection_to(node, state, poll):
                return
            elif foreseen.successor != node:
                yield from leader.run(attach, node, "is attached by an operator")
            elif not busy and leader.settings.failover_method == "builtin":
                yield from leader.run(requests.promote_standby, node, True)

        self._on_leader(task)

    def attach(self, node):
        self._request("attach", node)

    def detach(self, node):
        self._request("detach", node)

    def promote(self, node):
        self._request("promote", node)

    def promote_by_hand(self, node):
        self.world.promote_by_hand(self._server(node))

    def rejoin(self, unattended=False):
        """Make a standby of each running server that cannot stream from the primary, and that auto_rejoin may."""
        leader = self.world.leader
        if leader and (primary := leader.target()) and not leader.state.pending:
            for server in self.world.servers:
                astray = server is not primary and server.answers and not server.broken and server.source is not primary
                if astray and not (unattended and _objection_to_rejoining(server, primary, leader.state)):
                    server.rebuild_from(primary)


def _objection_to_rejoining(server, primary, state):
    commits = sum(record.commit and not primary.holds(record, index) for index, record in enumerate(server.wal))
    rules = auto_rejoin.CommitRules(bool(server.setting), server.read_only)
    return auto_rejoin.objection_to_discarding(commits, False, server.id in state.rewindable, rules)


def play(script, seed, setup):
    return Script(World(seed, **setup)).play(f"run 3; {script}")


def random_world(seed):
    rng = random.Random(seed)
    nodes = rng.choice([2, 3, 3, 4])
    everyone = ", ".join(f"n{node}" for node in range(nodes))
    setup = {
        "nodes": nodes,
        "proxies": rng.choice([1, 2]),
        "standby_names": rng.choice(
            ["", "", "", f"ANY 1 ({everyone})", "n0, n1", f"ANY {min(nodes - 1, 2)} ({everyone})"]
        ),
        "retries": rng.choice([0, 0, 2]),
        "max_lag": rng.choice([0, 4, 4, 16]),
        "method": rng.choice(["builtin"] * 6 + ["command"]),
        "fence_command": rng.choice(["", "", "", "fence %d"]),
        "mode": rng.choice(["off", "off", "on"]),
    }
    if seed % 2:
        setup |= {"standby_names": "", "method": "builtin", "mode": rng.choice(["on", "on", "on", "strict"])}
        setup |= {"nodes": rng.choice([2, 2, 3, 4])}
    return World(seed, **setup)


def random_fault(world):
    rng = world.random
    node, seconds = rng.randrange(len(world.servers)), round(rng.uniform(0.1, 6), 2)
    other = rng.randrange(len(world.servers))
    victim = rng.choice(["primary", node])
    action = rng.choice(["Promote", "Promote", "GatherStandbys", "Commit", "SetReadOnly", "AwaitReplay", "RunCommand"])
    blow = rng.choice(
        [f"kill_leader {seconds}", f"kill_leader {seconds}", "crash it", f"bounce it {seconds}", "cut it"]
    )
    block_all = "; ".join(f"block {server.id}" for server in world.servers)
    if world.managed and rng.random() < 0.4:
        return rng.choice(
            [
                f"bounce {node} {seconds}; run {seconds + rng.uniform(0, 3):.2f}; crash primary; run 2",
                f"cut {node}; run {seconds}; mend; run {seconds / 2}; {rng.choice(['crash', 'hide'])} primary",
                f"{block_all}; on SetSynchronous {rng.choice([blow, 'power_cut'])}; run 4; mend; run {seconds}",
                f"late_changes 0.5; {block_all}; run 4; mend; run {seconds + 2}; {block_all}; run 1; crash primary",
                f"crash {node}; run 3; start {node}; on SetSynchronous lag {node} 4; run {seconds}; crash primary",
                f"direct_clients; bounce {node} 4; run 4; on SetSynchronous kill_proxies 8; run 4; block {other}",
                f"direct_clients; hide primary; hide {node}; run {seconds + 2}",
                f"crash {node}; run {seconds}; power_cut",
            ]
        )
    return rng.choice(
        [
            f"{block_all}; run {seconds + 2}; crash primary; run 2",
            f"lag {node} {seconds}; run 3; crash primary; bounce {other} {seconds / 3} 3; run 2",
            f"direct_clients; kill_proxies {seconds + 1}; {block_all}; run {seconds}; crash primary; run 3",
            f"block {node}; run {seconds}; promote {node}",
            f"promote {node}; run 1",
            "crash primary",
            f"crash {victim}",
            f"bounce {victim} {seconds} {rng.choice([0, 3])}",
            f"crash primary; bounce {node} {seconds / 3} 3",
            f"start {node} {rng.choice([0, 3])}",
            f"cut {victim}",
            f"hide {victim}",
            f"block {node}",
            f"lag {node} {seconds}",
            f"delay_replay {node} {seconds}",
            "mend",
            "mend; rejoin",
            "rejoin",
            "direct_clients",
            f"kill_leader {seconds}",
            f"kill_proxies {seconds}",
            "power_cut",
            f"on {action} {blow}; crash primary",
            f"on {action} {blow}; switchover",
            f"lag {node} {seconds / 3}; run 1; switchover {node}; run 2",
            f"delay_replay {node} 2; on Promote bounce it 0; crash primary; run 2",
            f"pause; bounce primary {seconds}; run {seconds + 1}; resume",
            f"{rng.choice(['attach', 'detach', 'promote'])} {victim}",
        ]
    )


def play_schedule(seed):
    """Faults at random, and then two tests of whether a primary comes back when it safely can.

    Once everything has been started and mended, clients must get a primary with no operator. Once the other nodes
    are its standbys again, its crash must end in a failover. A script's failover is promised neither.
    Under synchronous_mode, commits must also go on soon after the loss of a standby, and after that failover. The old
    primary must then become a synchronous standby by the rules of auto_rejoin.
    """
    world = random_world(seed)
    script = Script(world)
    script.run(2)
    for _ in range(world.random.randint(2, 7)):
        script.play(f"{random_fault(world)}; run {world.random.choice([0.02, 0.2, 1, 2.5, 5])}")
    if world.settings.failover_method != "builtin":
        return script.play("run 10")
    world.triggers.clear()
    world.late_changes = 0
    script.run(0.3)
    script.play("; ".join(["mend", *(f"start {server.id}" for server in world.servers)]))

    def served():
        if world.leader and world.leader.paused and not world.leader.commit_lock.held:
            script.resume()
        for server in world.servers:  # one that fence_command has stopped
            server.start()
        return all(proxy.target() and not proxy.paused for proxy in world.proxies)

    def require(seconds, kind, condition):
        if not world.run(seconds, until=condition):
            world.fail(kind, f"{world.leader.problem}\n{world.stored}")

    def whole(unattended=False):
        if served():
            script.rejoin(unattended)
        calm = served() and not world.stored.pending and not (world.leader and world.leader.primary_lock.held)
        protected = not world.managed or len(world.stored.synchronous) == len(world.servers) - 1
        return calm and protected and len(world.stored.attached) == len(world.servers)

    def commits():
        return any(each.proxy and each.record.time > since for each in world.acknowledged[-1:])

    require(30, "no primary", served)
    require(30, "nodes stay out", whole)
    may_commit = world.managed and (world.settings.synchronous_mode == "on" or len(world.servers) > 2)
    if may_commit:
        script.play(f"run 3; cut {min(world.stored.synchronous)}")
        since = world.now
        require(5, "commits stall", commits)
        script.play("run 1; mend")
        require(30, "nodes stay out", whole)
    script.play("run 3; crash_in_commit primary" if world.managed else "run 3; crash primary")
    require(10, "no failover", lambda: all(proxy.target() for proxy in world.proxies))
    if may_commit:
        since = world.now
        require(2 if world.settings.synchronous_mode == "on" else 10, "commits stall", commits)
    if world.managed:
        require(30, "no healing", lambda: whole(unattended=True))
    return world
