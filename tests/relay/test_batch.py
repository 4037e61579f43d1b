"""Sends and reads by io_uring, and doing without."""

import socket

import pytest

from greenpool.native.batch import LONGEST_READ, Batch
from greenpool.native.buffer import Buffer
from tests.support import messages
from tests.support.observe import in_parallel, stopped, worker_of


def test_each_buffer_keeps_just_what_its_socket_did_not_take():
    try:
        batch = Batch()
    except OSError as error:
        pytest.skip(f"no io_uring: {error}")
    pairs = [socket.socketpair() for _ in range(300)]  # more than the ring holds
    pairs[1][1].close()
    pairs[2][0].setblocking(False)
    with pytest.raises(BlockingIOError):
        while True:
            pairs[2][0].send(b"x" * 65536)
    buffers = [Buffer() for _ in pairs]
    for n, buffer in enumerate(buffers):
        buffer.append(b"%d" % n)
        batch.add(pairs[n][0].fileno(), buffer)
    batch.send()
    assert [n for n, buffer in enumerate(buffers) if buffer.size] == [1, 2]
    assert [other.recv(9) for _, other in pairs[3:]] == [b"%d" % n for n in range(3, 300)]
    for pair in pairs:
        for end in pair:
            end.close()


def test_clients_get_their_own_answers_with_it_and_without(proxy, connect):
    instance = proxy(pool_mode="transaction", worker_processes=1, default_pool_size=4)
    clients = {connect(instance): n for n in range(12)}
    for wanted in (True, False):
        instance.reload(io_uring=wanted)
        answers = in_parallel(lambda client: {client.value(f"SELECT {clients[client]}") for _ in range(30)}, clients)
        assert list(answers) == [{str(n)} for n in range(12)]


def test_requests_that_arrive_together_are_read_whole_whatever_their_size(proxy, connect):
    instance = proxy(pool_mode="transaction", worker_processes=1)
    sizes = {connect(instance): LONGEST_READ + more for more in (-900, -1, 0, 0, 1, LONGEST_READ, 200_000)}
    leaver = connect(instance)
    for client in (*sizes, leaver):
        client.query("SELECT 1")
    frame = len(messages.query("SELECT length('')"))
    with stopped([worker_of(instance, leaver)]):
        for client, size in sizes.items():
            client.begin(f"SELECT length('{'x' * (size - frame)}')")
        leaver.vanish()
    assert [client.finish() for client in sizes] == [[(str(size - frame),)] for size in sizes.values()]
