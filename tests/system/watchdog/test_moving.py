"""Moving the virtual IP on purpose: by the command, by draining, and by a smart stop."""

import itertools
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest

from greenpool.errors import PgError
from greenpool.lab.clients import Background, LabConnection
from greenpool.lab.servers.host import wait_until
from tests.support.marks import long

_numbers = itertools.count(1)


class Ledger(Background):
    """A client that runs transactions one after another, and connects again when it is told to."""

    pause = 0.01

    def __init__(self, ha, address):
        self._connect, self._session = lambda: LabConnection(ha.client, address, 20), None
        self.committed, self.reconnects, self.problems = [], 0, []

    def _round(self):
        number, step = next(_numbers), "the login"
        try:
            self._session = self._session or self._connect()
            for step in ("BEGIN", f"INSERT INTO writes VALUES ({number})", "SELECT pg_sleep(0.02)", "COMMIT"):
                self._session.query(step)
            self.committed.append(number)
        except (OSError, PgError) as error:
            if step == "BEGIN" and getattr(error, "sqlstate", "") == "57P01":
                self.reconnects += 1
            else:
                self.problems.append(f"{step}: {error!r}")
            self._close()

    def stop(self):
        super().stop()
        self._close()

    def _close(self):
        if self._session:
            self._session.close()
        self._session = None


class Visitor(Ledger):
    """It connects anew for each transaction."""

    def _round(self):
        super()._round()
        self._close()


@contextmanager
def load(ha, own):
    """Yields a function that waits until every client has committed again. Afterwards the books must agree."""
    with ExitStack() as stack:
        moved = [stack.enter_context(kind(ha, ha.address)) for kind in (Ledger, Ledger, Ledger, Visitor)]
        direct = stack.enter_context(Ledger(ha, own.address))
        clients = [*moved, direct]

        def await_progress():
            goals = [len(client.committed) + 2 for client in clients]
            wait_until(
                lambda: all(len(it.committed) >= goal or it.problems for it, goal in zip(clients, goals, strict=True))
            )

        await_progress()
        yield await_progress
        await_progress()
    assert [problem for client in clients for problem in client.problems] == []
    assert direct.reconnects == 0 and all(client.reconnects for client in moved[:3])
    committed = sorted(number for client in clients for number in client.committed)
    assert ha.on_primary("SELECT id FROM writes WHERE id > 0 ORDER BY id").split() == list(map(str, committed))


def succeeds(proxy, *words):
    done = proxy.command(*words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def fails(proxy, *words):
    done = proxy.command(*words)
    assert done.returncode == 1 and "internal error" not in done.stderr, done.stdout + done.stderr
    return done.stderr


def test_the_command_and_a_drain_fail_no_transaction(ha):
    a, b, _ = ha.members
    with load(ha, own=a) as await_progress:
        assert f"has the virtual IP {ha.address}" in succeeds(ha.proxies[b], "move-vip")
        assert ha.holders() == [b]
        await_progress()
        assert "has the virtual IP" in succeeds(ha.proxies[b], "drain")
        assert ha.holders() == [a]


@long
def test_a_smart_stop_moves_the_address_first(ha):
    a, b, _ = ha.members
    with load(ha, own=b), LabConnection(ha.client, ha.address) as slow, ThreadPoolExecutor() as pool:
        slow.query("BEGIN; INSERT INTO writes VALUES (-1)")
        stopped = pool.submit(ha.proxies[a].stop)
        wait_until(lambda: "smart stop" in ha.proxies[a].log())
        slow.query("SELECT pg_sleep(5); COMMIT")  # for longer than the others take to find a member dead
        stopped.result()
        assert ha.holders() == [b]
    assert ha.on_primary("SELECT count(*) FROM writes WHERE id = -1") == "1"


@long
def test_an_open_transaction_makes_it_give_up_unless_it_is_forced(ha):
    a, b, _ = ha.members
    with LabConnection(ha.client, ha.address) as idle, LabConnection(ha.client, ha.address) as stubborn:
        stubborn.query("BEGIN; INSERT INTO writes VALUES (1)")
        for command in ("move-vip", "drain"):
            assert "idle in a transaction" in fails(ha.proxies[a], command, "--timeout", "0.2")
        assert (ha.holders(), ha.proxies[a].status()["drained"]) == ([a], False)
        assert idle.query("SELECT 1") == stubborn.query("SELECT 1") == "1"

        assert "already" in succeeds(ha.proxies[b], "move-vip", str(ha.proxies[a].status()["watchdog"]["LeaderID"]))
        assert "member" in fails(ha.proxies[b], "move-vip", "7")
        assert "0 or more" in fails(ha.proxies[b], "move-vip", "--timeout", "nan")

        outcome = json.loads(succeeds(ha.proxies[b], "move-vip", "--timeout", "0", "--force", "--json"))
        assert (outcome["cut"], ha.holders()) == (1, [b])
        for session in (idle, stubborn):
            with pytest.raises(PgError) as ended:
                session.query("COMMIT")
            assert ended.value.sqlstate == "57P01"
    assert ha.on_primary("SELECT count(*) FROM writes") == "0"


@long
@pytest.mark.parametrize("end", ["timeout", "death"])
def test_held_clients_go_on_if_the_move_does_not(ha, end):
    a = ha.members[0]
    proxy = ha.proxies[a]
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        first, second, held = (stack.enter_context(LabConnection(ha.client, ha.address)) for _ in range(3))
        first.query("BEGIN")
        move = pool.submit(proxy.call, "move_vip", None, 3, False)
        wait_until(lambda: "moving the virtual IP" in proxy.log())
        second.query("BEGIN")
        first.query("COMMIT")

        def is_shut():
            with suppress(TimeoutError), LabConnection(ha.client, ha.address, 0.3):
                return False
            return True

        wait_until(is_shut, "new connections to wait")
        if end == "death":
            os.kill(proxy.child("greenpool-ctl")[0], signal.SIGKILL)
        assert held.query("SELECT 1") == "1"
        assert move.exception() is not None
        assert second.query("SELECT 2; COMMIT") == "2"
        wait_until(lambda: not is_shut(), "new connections to be taken")
