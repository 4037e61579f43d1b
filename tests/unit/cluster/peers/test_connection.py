"""The connection between instances: only those with the key get a word in, and nobody else can read it."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import gevent
import pytest

from greenpool.cluster.peers import connection as protocol
from greenpool.cluster.peers.connection import Rejected, authenticated, pack

GREETING = b"GPFL\x02"


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(protocol, "TIMEOUT", 60)


@pytest.fixture
def tcp_pair():
    with ExitStack() as stack, socket.create_server(("127.0.0.1", 0)) as listener:

        def make():
            return stack.enter_context(socket.create_connection(listener.getsockname())), stack.enter_context(
                listener.accept()[0]
            )

        yield make


@pytest.fixture
def threads():
    with ThreadPoolExecutor(4) as pool:
        yield pool


def talk(sock, key, outgoing, *messages, expect=0):
    """Send the messages, and give those that come back."""
    with sock, authenticated(sock, key, outgoing) as connection:
        for message in messages:
            connection.send(message)
        gevent.idle()  # the sockets block here, so the writer has finished by then
        return [connection.receive() for _ in range(expect)]


def forward(source, target, damage=None):
    """Gives all that passed. `damage` is the offset of a byte to change."""
    passed = b""
    with suppress(OSError):
        while chunk := bytearray(source.recv(65536)):
            if damage is not None and 0 <= damage - len(passed) < len(chunk):
                chunk[damage - len(passed)] ^= 1
            passed += chunk
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
    return passed


def test_messages_pass_both_ways_and_can_be_neither_read_nor_replayed(tcp_pair, threads):
    (caller, near), (far, listener) = tcp_pair(), tcp_pair()
    recorded, _ = threads.submit(forward, near, far), threads.submit(forward, far, near)
    answer = threads.submit(talk, caller, b"key", True, pack("cancel", "c0ffee42"), pack("é", None), expect=1)
    assert talk(listener, b"key", False, pack(1), expect=2) == [["cancel", "c0ffee42"], ["é", None]]
    assert answer.result() == [[1]] and b"c0ffee42" not in recorded.result()

    replayer, listener = tcp_pair()
    replayer.sendall(recorded.result())
    with pytest.raises(Rejected, match="handshake failed"):
        talk(listener, b"key", False, expect=1)


def test_a_damaged_message_never_passes(tcp_pair, threads):
    (caller, near), (far, listener) = tcp_pair(), tcp_pair()
    threads.submit(forward, near, far, damage=5000), threads.submit(forward, far, near)
    threads.submit(talk, caller, b"key", True, pack("x" * 10_000), expect=1)
    with pytest.raises(ssl.SSLError, match=r"BAD_RECORD_MAC|RECORD_LAYER_FAILURE"):  # OpenSSL 3.0, and 3.5
        talk(listener, b"key", False, expect=1)


def test_with_another_key_both_sides_name_the_cause(tcp_pair, threads):
    caller, listener = tcp_pair()
    for side in (threads.submit(talk, caller, b"another", True), threads.submit(talk, listener, b"key", False)):
        with pytest.raises(Rejected, match="another wd_authkey"):
            side.result()


def test_a_listener_that_shows_no_certificate_is_refused(tcp_pair, threads):
    caller, listener = tcp_pair()
    calling = threads.submit(talk, caller, b"key", True, expect=1)
    listener.sendall(GREETING)
    assert listener.recv(len(GREETING), socket.MSG_WAITALL) == GREETING
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with context.wrap_socket(listener), pytest.raises(Rejected, match="DID_NOT_RETURN_A_CERTIFICATE"):
        calling.result()


def test_the_listener_speaks_as_the_tls_client_so_a_stranger_sees_no_certificate(tcp_pair, threads):
    stranger, listener = tcp_pair()
    listening = threads.submit(talk, listener, b"key", False)
    stranger.sendall(GREETING)
    stranger.shutdown(socket.SHUT_WR)
    with stranger.makefile("rb") as file:
        assert file.read(len(GREETING)) == GREETING
        record = file.read(6)
    assert (record[0], record[5]) == (22, 1), "a handshake record with a ClientHello"
    assert isinstance(listening.exception(), OSError)


@pytest.mark.parametrize("outgoing", [True, False])
@pytest.mark.parametrize(
    ("greeting", "complaint"),
    [(b"GET / HTTP/1.1\r\n", "not greenpool's"), (b"GPFL\x01" + bytes(32), "version 1 .* the same release")],
)
def test_another_protocol_is_named(tcp_pair, outgoing, greeting, complaint):
    ours, theirs = tcp_pair()
    theirs.sendall(greeting)
    with pytest.raises(Rejected, match=complaint):
        talk(ours, b"key", outgoing)
    assert theirs.recv(5) == GREETING, "from which the other release names the cause too"


@pytest.mark.parametrize("message", [b"{", b"[]", b"7", b"[" * 5000], ids=["broken", "empty", "number", "deep"])
def test_a_message_that_is_no_array_is_refused(tcp_pair, threads, message):
    caller, listener = tcp_pair()
    threads.submit(talk, caller, b"key", True, message, expect=1)
    with pytest.raises(Rejected, match="cannot read"):
        talk(listener, b"key", False, expect=1)


def test_a_large_message_is_refused_before_it_is_read(tcp_pair, threads, monkeypatch):
    monkeypatch.setattr(protocol, "MAX_MESSAGE", 100)
    caller, listener = tcp_pair()
    threads.submit(talk, caller, b"key", True, bytes(101), expect=1)
    with pytest.raises(Rejected, match="announces a message of 101 bytes"):
        talk(listener, b"key", False, expect=1)


def test_a_peer_that_falls_behind_is_disconnected(tcp_pair, threads):
    caller, listener = tcp_pair()
    calling = threads.submit(talk, caller, b"key", True, expect=1)
    with authenticated(listener, b"key", False) as connection:
        for _ in range(protocol.BACKLOG + 1):
            connection.send(pack("notify"))
        assert isinstance(calling.exception(), OSError)
