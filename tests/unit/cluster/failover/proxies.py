"""A simulated control process. Every decision is the product's; only the I/O around it is imitated.

`execute` stands for cluster/executor.py, `commit` and `adopt` for cluster/context.py, and the two checks for
cluster/monitor/. A task is a generator that yields a number of seconds to sleep, or a Signal to wait for.
"""

from dataclasses import dataclass

from greenpool.cluster.failover import actions, startup
from greenpool.cluster.failover.detach import node_failed
from greenpool.cluster.failover.keeper import SynchronousKeeper
from greenpool.cluster.failover.procedure import Observations, Procedure
from greenpool.cluster.failover.reconciler import Reconciler, take_over
from greenpool.cluster.model import safety, timelines
from greenpool.cluster.model.cluster_state import ClusterState
from greenpool.cluster.model.health import NodeHealth, note_new_state, serving_primary
from greenpool.cluster.model.observation import Poll, Refused, Silent, WalEnd
from greenpool.cluster.model.slots import Slots
from greenpool.errors import UserError
from tests.unit.cluster.failover.servers import RECORD_BYTES

TIMEOUT = 1.0  # for a server that is cut off


class Signal(list):
    """The callbacks that resume the tasks which wait for it."""

    def send(self):
        waiting, self[:] = self[:], []
        for resume in waiting:
            resume()


class Lock:
    def __init__(self):
        self.held, self._free = False, Signal()

    def wait(self):
        while self.held:
            yield self._free

    def acquire(self):
        yield from self.wait()
        self.held = True

    def release(self):
        self.held = False
        self._free.send()


@dataclass
class Command:
    status: int | None = None


class Proxy:
    def __init__(self, world, number):
        self.world, self.id, self.settings = world, number, world.settings
        self.saved = None  # the state in its work_dir
        self.run_id = None  # None while it is down
        self.serving = False

    @property
    def leads(self):
        return self.world.leader is self

    @property
    def paused(self):
        return None in self.state.paused

    def target(self):
        """The writable primary that its clients' writes would reach now."""
        node = serving_primary(self.settings, self.state, self.health) if self.serving else None
        if node is None or self.state.held or not self.health[node].reachable:
            return None
        server = self.world.servers[node]
        return server if server.answers and server.is_primary and not server.read_only else None

    def spawn(self, task):
        run_id, world = self.run_id, self.world

        def resume():
            if self.run_id is not run_id:
                return
            try:
                wait = next(task)
            except StopIteration:
                return
            except UserError as error:
                world.trace(f"proxy {self.id}: {error}")
                return
            if isinstance(wait, Signal):
                wait.append(lambda: world.after(0, resume))
            else:
                world.after(wait, resume)

        world.after(0, resume)

    def crash(self):
        self.run_id, self.serving = None, False
        if self.leads:
            self.world.leader = None

    def start(self):
        if self.run_id is None:
            self.run_id = object()
            self.state, self.health = ClusterState(), {node: NodeHealth() for node in self.settings.backends}
            self.last_position = self.command = None
            self.primary_lock, self.commit_lock, self.check_due = Lock(), Lock(), Signal()
            self.problem, self.check_now = "", False
            self.spawn(self._boot())

    def _boot(self):
        down = self.saved and self.health.keys() - self.saved.attached
        state = startup.recall(self.settings, self.saved, down)
        poll = yield from self.poll(self.health)
        self.state, self.problem = startup.settle(self.settings, state, poll)
        for node in poll.errors:
            self.health[node].reachable = False
        self._note(poll)
        self.saved = self.state
        self.world.joined(self)
        self.serving = True
        self.spawn(self._check_health())
        self.spawn(self._check_replication())
        if self.settings.synchronous_mode != "off":
            self.spawn(self._keep_synchrony())

    def lead(self):
        if len(self.world.proxies) > 1:
            yield from self.commit(lambda state: state, always=True)
        if self.state.pending:
            yield from self.run(take_over)

    # The state

    def commit(self, edit, fence=False, always=False):
        lock = self.commit_lock
        yield from lock.acquire()
        try:
            old = self.state
            new = edit(old)
            for state, wait in old.commits_to(new, fence, always) if new != old or always else ():
                yield self.world.store(self, state, wait)
            return old
        finally:
            lock.release()

    def adopt(self, state):
        old = self.state
        self.saved = self.state = new = safety.as_witnessed(old, state, self.last_position)
        if new == old or not new.decides_as(old):
            if note_new_state(self.health, old, new):
                self.last_position, self.problem = None, ""
            self.wake()

    # The checks

    def wake(self):
        self.check_now = True
        self.check_due.send()

    def poll(self, nodes, others=()):
        """Each node answers at a moment of its own."""
        world, seen, errors, hung = self.world, {}, {}, False
        asked = sorted({*nodes, *others})
        world.random.shuffle(asked)
        pause_before = world.random.choice(asked) if asked else None
        for node in asked:
            if node == pause_before:
                yield world.random.uniform(0.002, 0.03)
            world.stream()
            server = world.servers[node]
            if server.answers and server.refuses:
                errors[node] = Refused("refuses the login", "28P01")
            elif server.answers:
                seen[node] = server.observe()
            elif node in nodes or not (server.cut or server.hidden):
                errors[node] = Silent("does not answer")
                hung = hung or server.cut or server.hidden
        if hung:
            yield TIMEOUT
        return Poll(seen, errors)

    def _note(self, poll):
        primary = poll.seen.get(self.state.primary)
        if primary and timelines.is_current_primary(primary, self.state):
            self.last_position = primary.position
        for node in poll.errors:
            self.health[node].seen = None
        for node in poll.seen:
            self.health[node].note_answer(node, poll, self.state, self.settings)

    def _check_replication(self):
        reconciler = Reconciler()
        while True:
            state, self.check_now = self.state, False
            poll = yield from self.poll([node for node in state.attached if self.health[node].reachable], self.health)
            if not self.state.decides_as(state):
                continue
            self._note(poll)
            if self.leads:
                yield from self.run(reconciler.reconcile, poll, poll)
            if not self.check_now:
                self.check_due = Signal()
                self.world.after(1.0, self.check_due.send)
                yield self.check_due

    def _keep_synchrony(self):
        keeper = SynchronousKeeper()
        while True:
            yield (yield from self.run(keeper.turn))

    def _check_health(self):
        failures = dict.fromkeys(self.health, 0)
        while True:
            yield self.world.random.uniform(0.3, 1.0)
            for node in sorted(self.state.attached):
                health, server = self.health[node], self.world.servers[node]
                failures[node] = 0 if server.answers or self.paused else failures[node] + 1
                if not server.answers:
                    health.reachable, health.compared, health.seen = False, False, None
                    if failures[node] > self.world.retries and self.leads:
                        self.spawn(self.run(node_failed, node))
                elif not health.reachable:  # it may have restarted in another role
                    self._note(Poll({node: server.observe()}))
                    health.reachable = True

    # The executor

    def run(self, steps, *args):
        world, procedure, result, lock = self.world, Procedure(steps, *args), None, None
        try:
            while True:
                flags = self.leads, self.paused, self.commit_lock.held, self.primary_lock.held
                observed = Observations(self.settings, self.health, self.last_position, *flags, self.command, result)
                action = procedure.next_action(self.state, observed, world.now)
                assert action.reason, action
                if isinstance(action, actions.Finish):
                    return action.result
                if isinstance(action, actions.ClearWarning | actions.WarnOfAlterSystem):
                    result = None
                    continue
                world.acted(self, action)
                if isinstance(action, actions.LockPrimary):
                    yield from self.primary_lock.acquire()
                    lock, result = self.primary_lock, None
                    yield from self.commit_lock.wait()
                    continue
                try:
                    result = yield from self.execute(action)
                except UserError as error:
                    result = error
        finally:
            if lock is not None:
                lock.release()

    def _reach(self, node):
        server = self.world.servers[node]
        yield TIMEOUT if server.cut or server.hidden else self.world.random.uniform(0.002, 0.03)
        if not server.answers:
            raise Silent("does not answer")
        if server.refuses:
            raise Refused("refuses the login", "28P01")
        self.world.stream()
        return server

    def _repoint(self, node, standbys):
        yield self.world.random.uniform(0.005, 0.05)
        self.world.stream()
        turned = set()
        for server in (self.world.servers[standby] for standby in standbys):
            if server.answers and not server.is_primary:
                server.upstream = node
                turned.add(server.id)
        held = len(self.world.servers[node].wal) if self.world.servers[node].answers else 0
        return {standby for standby in turned if len(self.world.servers[standby].wal) <= held}

    def _set_synchronous(self, action):
        """Now and then the change is made long after we have given it up, as by a member that was frozen."""
        server = yield from self._reach(action.node)

        def change():
            if known := server.up and self.world.is_unchanged(server, action.expected):
                server.configure(action.setting)
            return known

        if server.is_primary and self.world.random.random() < self.world.late_changes:
            self.world.after(self.world.random.uniform(0.5, 8), change)
            raise Silent("does not answer")
        if not change():
            raise Refused("has had its synchronous_standby_names changed meanwhile")

    def execute(self, action):
        world = self.world
        match action:
            case actions.StartProcedure(_, steps, args):
                self.spawn(self.run(steps, *args))
            case actions.Wait(_, seconds):
                yield seconds
            case actions.Commit(_, edit, fence, always):
                return (yield from self.commit(edit, fence, always))
            case actions.WatchPrimary(_, position):
                self.last_position = self.last_position or position
            case actions.ReportNoPrimary(problem):
                self.problem = problem
            case actions.Log() | actions.SettlePrimary() | actions.EndConsumers():
                pass
            case actions.SealListeners() | actions.ResumeListeners():
                pass
            case actions.PollNodes(_, nodes, others):
                return (yield from self.poll(nodes, others))
            case actions.ScheduleCheck(_, seconds):
                world.after(seconds, self.check_due.send)
            case actions.ReadWalEnd(_, node):
                end = len((yield from self._reach(node)).wal) * RECORD_BYTES
                return WalEnd(end, end)
            case actions.SendWal(_, node) | actions.RequirePrivileges(_, node) | actions.RequireAlterSystem(_, node):
                yield from self._reach(node)
            case actions.AwaitReplay(_, node, position, deadline):
                while True:
                    server = yield from self._reach(node)
                    behind = position if server.is_primary else max(position - server.replayed * RECORD_BYTES, 0)
                    if not behind or world.now >= deadline:
                        return behind
                    yield 0.2
            case actions.AwaitTransactions(_, deadline):
                while (count := world.open_transactions()) and world.now < deadline:
                    yield 0.2
                return count
            case actions.Promote(_, node):
                pending = world.stored.pending
                if not (pending and pending.started and pending.candidate == node):
                    world.fail("unrecorded promotion", f"node {node} is promoted while the stored state has {pending}")
                (yield from self._reach(node)).promote()
                deadline = world.now + 3
                while not (yield from self._reach(node)).is_primary and world.now < deadline:
                    yield 0.1
                return world.servers[node].is_primary
            case actions.Repoint(_, node, standbys, False):
                self.spawn(self._repoint(node, standbys))
            case actions.Repoint(_, node, standbys) | actions.GatherStandbys(_, node, standbys):
                return (yield from self._repoint(node, standbys))
            case actions.ReadSynchrony(_, node):
                return (yield from self._reach(node)).synchrony()
            case actions.ReadSlots(_, node):
                return Slots(not (yield from self._reach(node)).is_primary)
            case actions.SetSynchronous():
                yield from self._set_synchronous(action)
            case actions.SetReadOnly(_, node) | actions.ResetReadOnly(_, node):
                (yield from self._reach(node)).read_only = isinstance(action, actions.SetReadOnly)
            case actions.RunCommand(_, node, "fence_command"):
                yield world.random.uniform(0.1, 1.0)
                if world.servers[node].cut:
                    return 1
                world.servers[node].crash()
                return 0
            case actions.RunCommand(_, _, "failover_command", new, promotes=True):
                self.command = world.run_failover_command(Command(), new)
            case actions.RunCommand(_, _, "failover_command"):
                pass  # for a standby
            case actions.KillCommand():
                self.command.status = -9 if self.command.status is None else self.command.status
            case actions.ForgetCommand():
                self.command = None
            case _:
                raise NotImplementedError(action)
        return None
