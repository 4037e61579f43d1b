"""`greenpool top`, on a terminal and off it."""

import fcntl
import json
import os
import pty
import select
import signal
import struct
import subprocess
import termios
from contextlib import suppress

import pytest

from tests.support import wait_until
from tests.support.marks import long
from tests.support.observe import waiting_clients

HOSTILE = "\x1b]0;owned\x07\x9b31m\u202e\r\n"
SETTINGS = {"pool_mode": "transaction", "load_balance_mode": False, "default_pool_size": 1}


class Terminal:
    def __init__(self, instance, *options, term="vt100"):
        self._ours, theirs = pty.openpty()
        self._set_size(30, 160)
        self.modes = termios.tcgetattr(self._ours)
        environment = {**os.environ, "TERM": term, "LC_ALL": "C.UTF-8"}
        environment = {name: value for name, value in environment.items() if name not in ("LINES", "COLUMNS")}
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        self.process = subprocess.Popen(instance.command_line("top", *options), env=environment, **streams)
        os.close(theirs)
        self.output = b""

    def _set_size(self, rows, columns):
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def resize(self, rows, columns):
        self._set_size(rows, columns)
        self.process.send_signal(signal.SIGWINCH)

    def _read(self):
        with suppress(OSError):  # it has ended
            while select.select([self._ours], [], [], 0)[0] and (data := os.read(self._ours, 1 << 16)):
                self.output += data
        return self.output

    def shows(self, text, keys=b""):
        """curses sends only what has changed, so a change of size makes it draw everything."""
        start = len(self.output)
        os.write(self._ours, keys)

        def has_appeared():
            if self.output and self.process.poll() is None:
                self.resize(30, 160 + len(self.output) % 7)
            return text.encode() in self._read()[start:]

        wait_until(has_appeared, f"{text!r} on the screen")

    def end(self, keys=b""):
        os.write(self._ours, keys)
        wait_until(lambda: self._read() is not None and self.process.poll() is not None, "top to end")
        self._read()
        assert termios.tcgetattr(self._ours) == self.modes
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)


@pytest.fixture
def terminal(stack):
    def make(*arguments, **options):
        stack.callback((made := Terminal(*arguments, **options)).close)
        return made

    return make


@pytest.fixture
def stuck(shared_proxy, connect, database):
    """An instance whose only connection is held by one client, while another waits."""
    instance = shared_proxy(**SETTINGS)
    admin = connect(instance, "pgbouncer")
    admin.query("RESET STATEMENTS")
    holder, waiter = (connect(instance, database, application_name=name) for name in ("reports", "web"))
    holder.query("BEGIN")
    holder.query(f"SELECT pg_sleep(0.05), 'secret' AS \"表{HOSTILE}\"")
    waiter.begin("VALUES (1)")
    wait_until(lambda: waiting_clients(admin), "the client to wait")
    return instance


def test_it_prints_once_when_the_output_is_not_a_terminal(stuck):
    heading, clients, statements, classes = stuck.command("top").stdout.split("\n\n")
    assert "1 idle in transaction, 1 waiting" in heading
    holder, waiter = clients.splitlines()[2:]
    assert all(word in holder for word in ("reports", "idle in transaction", "SELECT pg_sleep(?)"))
    assert all(word in waiter for word in ("web", "pool", holder.split()[0], "VALUES (?)"))
    assert 'SELECT pg_sleep(?), ? AS "表?]0;owned??31m???"' in statements
    default = dict(zip(*(line.split() for line in classes.splitlines()[1:]), strict=True))
    assert (default["CLASS"], default["WAITING"], default["CONNECTIONS"]) == ("default", "1", "1")

    snapshot = json.loads(stuck.command("top", "--json", "--sort", "ROWS", "--limit", "1").stdout)
    assert [(row["application"], row["calls"], row["rows"]) for row in snapshot["statements"]] == [("reports", 1, 1)]
    assert "from 0.1 to 3600" in stuck.command("top", "--interval", "nan").stderr


def test_the_screen_follows_keys_and_sizes_and_takes_no_orders_from_clients(stuck, terminal, connect):
    screen = terminal(stuck, "--interval", "0.1")
    screen.shows("owned")
    screen.shows("Statements by calls", keys=b"s")
    screen.shows("STANDBY", keys=b"2\x1bOC\x1bOB")
    screen.resize(2, 5)
    connect(stuck, application_name="newcomer").query("SELECT 1")
    screen.shows("newcomer", keys=b"0")
    screen.shows("Paused", keys=b" ")
    assert screen.end(b"q") == 0
    assert not [part for part in ("\x1b]", "\x07", "\x9b", "\u202e", "secret") if part.encode() in screen.output]


@pytest.mark.parametrize("term", ["no-such-terminal", pytest.param("dumb", marks=long)])
def test_a_terminal_that_cannot_be_used_is_named(shared_proxy, terminal, term):
    screen = terminal(shared_proxy(**SETTINGS), term=term)
    assert screen.end() == 1
    assert b"set TERM, or use --once" in screen.output


@long
def test_the_screen_outlasts_a_restart(proxy, terminal, connect):
    instance = proxy(worker_processes=1)
    screen = terminal(instance, "--interval", "0.1")
    screen.shows("Busy clients")
    instance.stop()
    screen.shows("These figures are old")
    connect(instance.start(), application_name="newcomer").query("SELECT 1")
    screen.shows("newcomer")
    screen.process.send_signal(signal.SIGINT)
    assert screen.end() == 130
