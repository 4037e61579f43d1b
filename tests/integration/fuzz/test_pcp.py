"""Damaged PCP frames, before and after the login, sent to a running instance."""

import socket
from contextlib import suppress

from greenpool.admin.pcp import frames
from greenpool.admin.pcp.frames import frame, reply
from tests.support.mutation import FUZZ_SCALE, mutate, seeded

STORED = frames.stored_form("secret")
LOGIN = frame(b"M") + reply(b"R", "admin", "0" * 32)
# Those that only read, so that the instance can be asked afterwards whether anything has changed.
REQUESTS = [
    *(reply(kind, number) for kind in (b"I", b"H", b"P", b"W") for number in (-1, 0, 1)),
    *(frame(kind) for kind in (b"L", b"N", b"F", b"G")),
    reply(b"A", "client_min_messages", "notice"),
    reply(frames.CALL, '["status"]'),
    reply(frames.CALL, '["attach", 7, false]'),
]
PIECES = [b"-", b"9" * 12, b"[" * 200, b'"', b"\xc2\xb2", b"null", b"{}"]


def call(instance):
    return socket.create_connection((instance.host, instance.pcp_port), 30)


def log_in(sock):
    sock.sendall(frame(b"M"))
    salt = sock.recv(9, socket.MSG_WAITALL)[5:]
    sock.sendall(reply(b"R", "admin", frames.response(STORED, "admin", salt)))
    assert frames.ACCEPTED.encode() in sock.recv(100)


def answers(sock, data):
    """The kinds of all that comes back until the server hangs up."""
    received, kinds = b"", b""
    with suppress(ConnectionError):
        sock.sendall(data)
        with suppress(OSError):
            sock.shutdown(socket.SHUT_WR)
        while chunk := sock.recv(1 << 16):
            received += chunk
    while received:
        kinds, received = kinds + received[:1], received[1 + int.from_bytes(received[1:5]) :]
    return kinds


def test_damaged_frames_let_nobody_in_and_change_nothing(proxy):
    instance = proxy(files={"pcp.conf": f"admin:{STORED}\n"}, worker_processes=1)
    rng, processes = seeded(), instance.processes()
    for _ in range(150 * FUZZ_SCALE):
        with call(instance) as sock:
            assert set(answers(sock, mutate(rng, LOGIN + frame(b"L")))) <= set(b"mE")
        with call(instance) as sock:
            log_in(sock)
            well_framed = [frame(each[:1], mutate(rng, each[5:], PIECES)[:255]) for each in rng.sample(REQUESTS, 4)]
            last = b"L" + mutate(rng, bytes([0, 0, 0, 4]))[:4]
            assert b"l" in answers(sock, b"".join(well_framed) + frame(b"L") + last)
    assert instance.processes() == processes
    assert instance.psql("SHOW pool_nodes").count("|down|") == 0
