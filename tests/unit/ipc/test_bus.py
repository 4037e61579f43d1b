"""Several buses on one hub, over the same sockets that join real processes."""

import os
import socket

import gevent
import gevent.event
import gevent.queue
import pytest

from greenpool.errors import PgError, UserError
from greenpool.ipc import inbox
from greenpool.ipc.bus import CONTROL, SUPERVISOR, Bus, BusError


@pytest.fixture
def live():
    return [0, 1]


@pytest.fixture
def buses(live):
    inboxes = inbox.create_inboxes(3)
    made = {address: Bus(inboxes, address, lambda: list(live)) for address in (SUPERVISOR, CONTROL, 0, 1)}
    made[CONTROL].start()
    yield made
    for bus in made.values():
        if bus._watcher:
            bus._watcher.close()
    for box in inboxes.values():
        box.empty()
        box.reader.close()
        box.writer.close()


def serve(bus, **handlers):
    for name, handler in handlers.items():
        bus.handle(name, handler)
    bus.start()


@pytest.mark.parametrize("size", [0, 16 * 1024 - 40, 16 * 1024, 5_000_000])
def test_a_call_of_any_size_gets_its_answer(buses, size):
    serve(buses[0], echo=lambda *args: args)
    assert buses[CONTROL].call(0, "echo", b"x" * size, 7) == (b"x" * size, 7)


@pytest.mark.parametrize("error", [UserError("no such node"), PgError("53300", "full", hint="wait")])
def test_the_handlers_error_is_raised_in_the_caller(buses, error):
    def fail():
        raise error

    serve(buses[0], fail=fail)
    with pytest.raises(type(error)) as raised:
        buses[CONTROL].call(0, "fail")
    assert raised.value.args == error.args


def test_a_broken_or_missing_handler_fails_the_call_and_nothing_else(buses):
    serve(buses[0], divide=lambda n: 1 / n)
    with pytest.raises(BusError, match="ZeroDivisionError"):
        buses[CONTROL].call(0, "divide", 0)
    with pytest.raises(BusError, match='does not take the message "other"'):
        buses[CONTROL].call(0, "other")
    assert buses[CONTROL].call(0, "divide", 2) == 0.5


def test_silence_and_absence_are_errors(buses):
    with pytest.raises(BusError, match="worker 0 did not answer"):
        buses[CONTROL].call(0, "echo", timeout=0.01)
    with pytest.raises(BusError, match="worker 2 is not running"):
        buses[CONTROL].call(2, "echo")


def test_a_full_inbox_neither_blocks_the_sender_nor_changes_the_order(buses):
    seen = gevent.queue.Queue()
    ours, theirs = socket.socketpair()
    switched = gevent.spawn(lambda: None)
    for number in range(5000):
        buses[1].cast(0, "note", number, b"x" * 500)
    buses[1].cast(0, "socket", "y" * 100_000, fds=[theirs.fileno()])
    theirs.close()
    assert not switched.ready()

    serve(buses[0], note=lambda number, _: seen.put(number), socket=lambda _, fds: seen.put(fds))
    assert [seen.get(timeout=30) for _ in range(5000)] == list(range(5000))
    (passed,) = seen.get(timeout=30)
    os.write(passed, b"hello")
    os.close(passed)
    with ours:
        assert (ours.recv(9), ours.recv(9)) == (b"hello", b"")


def test_the_backlog_for_a_stuck_process_is_bounded(buses, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_BACKLOG", 10)
    with pytest.raises(BusError, match="stopped reading"):
        for _ in range(10_000):
            buses[1].cast(0, "note", b"x" * 8000)


def test_a_descriptor_that_nobody_takes_is_closed(buses):
    ours, theirs = socket.socketpair()
    serve(buses[0], ping=lambda: None)
    buses[CONTROL].cast(0, "unknown", fds=[theirs.fileno()])
    theirs.close()
    buses[CONTROL].call(0, "ping")
    with ours:
        assert ours.recv(1, socket.MSG_DONTWAIT) == b""


def test_gather_leaves_out_a_worker_that_ends(buses, live):
    def end():
        live.remove(1)
        buses[SUPERVISOR].cast(CONTROL, "ended", 1)
        gevent.event.Event().wait()

    serve(buses[0], count=lambda: 3)
    serve(buses[1], count=lambda: 4)
    assert buses[CONTROL].gather("count") == [3, 4]
    buses[1].handle("count", end)
    assert buses[CONTROL].gather("count", timeout=None) == [3]


def test_gather_does_not_pass_over_a_live_worker_that_is_silent(buses):
    serve(buses[0], count=lambda: 3)
    with pytest.raises(BusError, match="did not answer"):
        buses[CONTROL].gather("count", timeout=0.05)
