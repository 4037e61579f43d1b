"""Broken packets and half-open connections harm only their senders."""

import os
import re
import socket
import struct
from contextlib import suppress
from pathlib import Path

from greenpool.wire import frontend
from tests.support import wait_until
from tests.support.client import END, Client
from tests.support.marks import long
from tests.support.modes import session_mode_when_long
from tests.support.mutation import FUZZ_SCALE, mutate, seeded
from tests.support.pki import TLS, TLS_FILES

HELLO = frontend.startup({"user": "postgres", "database": "postgres", "options": "-c work_mem=5MB"})
SAM = frontend.startup({"user": "sam", "database": "postgres"})
FIRST = frontend.sasl_initial_response("SCRAM-SHA-256", b"n,,n=,r=nonce")
FINAL = frontend.sasl_response(b"c=biws,r=nonce,p=" + b"A" * 43 + b"=")
CLIENT_HELLO = b"\x16\x03\x01\x00\x2f\x01\x00\x00\x2b\x03\x03" + bytes(33) + b"\x00\x02\xc0\x2b\x01\x00\x00\x00"
# What is sent whole, and what is then sent broken.
BEFORE_LOGIN = [
    (b"", HELLO),
    (b"", frontend.cancel_request(1, b"abcd")),
    (b"", frontend.SSL_REQUEST + CLIENT_HELLO),
    (b"", CLIENT_HELLO),
    (SAM, FIRST + FINAL),
    (SAM + FIRST, FINAL),
    (frontend.startup({"user": "pat", "database": "postgres"}), frontend.password("guess")),
]
AFTER_LOGIN = [
    frontend.query("SELECT 1"),
    frontend.query("BEGIN; SET work_mem = '6MB'") + frontend.query("SHOW pool_nodes"),
    frontend.parse("s", "SELECT $1::int", [23]) + frontend.describe("S", "s") + frontend.FLUSH,
    frontend.parse("", "SELECT $1")
    + frontend.bind("p", "", ["x"], [0], [0])
    + frontend.execute("p", 1)
    + frontend.SYNC,
    frontend.parse("s", "SHOW pool_version") + frontend.bind("", "s") + frontend.execute() + frontend.SYNC,
    frontend.parse("s", "SELECT 1") + frontend.SYNC + frontend.close("S", "s") + frontend.SYNC,
    frontend.copy_data(b"1\n") + frontend.COPY_DONE + frontend.copy_fail("no") + frontend.SYNC,
]


def usage(instance):
    """Private kilobytes and open sockets, over all processes."""
    memory = sockets = 0
    for folder in (Path(f"/proc/{pid}") for pid in instance.processes()):
        memory += int(re.search(r"RssAnon:\s*(\d+)", (folder / "status").read_text())[1])
        with suppress(PermissionError):
            sockets += len(list((folder / "fd").iterdir()))
    return memory, sockets


def abuse(client, data, rng):
    """Sends it, then either resets the connection or waits until the proxy has finished with it."""
    with suppress(ConnectionError):
        client.send(data)
        if rng.random() < 0.3:
            client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        else:
            with suppress(OSError):
                client.sock.shutdown(socket.SHUT_WR)
            while client.sock.recv(1 << 16):
                pass
    client.vanish()


@session_mode_when_long
def test_broken_packets_leave_a_neighbour_working_and_memory_level(guarded, proxy, pool_mode):
    files = {**TLS_FILES, "pool_passwd": "sam:sam-pw\npat:pat-pw\n"}
    parameters = {"pool_mode": pool_mode, "default_pool_size": 3, "worker_processes": 1, "backend_ssl_mode": "disable"}
    instance = proxy(guarded, files, **TLS, **parameters)
    rng, processes = seeded(), instance.processes()

    def barrage(rounds):
        for _ in range(rounds):
            for _ in range(2):
                whole, broken = rng.choice(BEFORE_LOGIN)
                abuse(Client(instance, login=False), whole + mutate(rng, broken), rng)
            abuse(Client(instance), mutate(rng, rng.choice(AFTER_LOGIN)), rng)
            assert neighbour.value("SELECT current_setting('work_mem')") == "7MB"

    with Client(instance) as neighbour:
        neighbour.query("SET work_mem = '7MB'")
        barrage(30)
        memory, descriptors = usage(instance)
        barrage(90 * FUZZ_SCALE)
        wait_until(lambda: usage(instance)[1] <= descriptors + 20)
        if "ASAN_OPTIONS" not in os.environ:  # the sanitizer keeps freed memory
            assert usage(instance)[0] - memory < 5000 * FUZZ_SCALE**0.5
    assert instance.processes() == processes


@long
def test_half_open_connections_take_no_place_and_are_ended(guarded, proxy):
    files = {**TLS_FILES, "pool_passwd": "sam:sam-pw\n"}
    instance = proxy(guarded, files, **TLS, num_init_children=4, worker_processes=1, authentication_timeout=600)
    beginnings = [b"", HELLO[:3], HELLO[:20], frontend.SSL_REQUEST, CLIENT_HELLO[:9], SAM, SAM + FIRST]

    def open_halfway(count):
        clients = [Client(instance, login=False) for _ in range(count)]
        for number, client in enumerate(clients):
            client.send(beginnings[number % len(beginnings)])
        return clients

    lingering = open_halfway(300)
    with Client(instance, user="sam", password="sam-pw") as neighbour:
        assert neighbour.value("SELECT 1") == "1"
        for client in lingering:
            client.vanish()
        instance.reload(authentication_timeout=1)
        for client in open_halfway(len(beginnings)):
            with client:
                assert client.until(END)[-1].kind == END
        assert neighbour.value("SELECT 2") == "2"


def test_an_oversized_password_is_refused_before_it_is_read(guarded, proxy):
    instance = proxy(guarded, {"pool_passwd": "sam:sam-pw\n"})
    for user in ("sam", "pat"):
        with Client(instance, login=False) as client:
            client.send(frontend.startup({"user": user, "database": "postgres"}), b"p\x7f\xff\xff\xff")
            assert "invalid message length" in client.until("E")[-1].fields["M"]
