import socket

import pytest

from greenpool.native.buffer import Buffer
from greenpool.native.io_uring import Batch
from tests.support.marks import LACKS


def test_each_buffer_keeps_just_what_its_socket_did_not_take():
    try:
        batch = Batch()
    except OSError as error:
        pytest.skip(f"{LACKS['io_uring']}: {error}")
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
