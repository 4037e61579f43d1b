"""The compiled byte queue, against a bytearray. Every frame passes through it, so its bounds are the relay's."""

import socket
import struct

import pytest

from greenpool.native.buffer import Buffer
from tests.support.mutation import FUZZ_SCALE, seeded

SIZES = (0, 1, 4, 5, 255, 256, 257, 3000, 100_000)


def change(rng, pairs, sockets):
    (buffer, model), (other, others_model) = rng.sample(pairs, 2)
    data, count = rng.randbytes(rng.choice(SIZES)), rng.choice([len(model), rng.randint(0, len(model))])
    match rng.randrange(7):
        case 0:
            buffer.append(data)
            model += data
        case 1:
            buffer.prepend(data)
            model[:0] = data
        case 2:
            buffer.append_header(200, len(data))
            model += struct.pack("!Bi", 200, len(data) + 4)
        case 3 | 4:
            buffer.drop(count)
            del model[:count]
        case 5:
            buffer.move_to(other, count)
            others_model += model[:count]
            del model[:count]
        case 6:
            assert buffer.send(sockets[0].fileno())
            while other.receive(sockets[1].fileno()) > 0:
                pass
            sent = len(model) - buffer.size
            others_model += model[:sent]
            del model[:sent]


def probe(rng, buffer, model):
    start, stop = (rng.choice([-1, 0, len(model), len(model) + 1, rng.randint(0, len(model))]) for _ in range(2))
    inside = 0 <= start <= stop <= len(model)
    for read, allowed, expected in [
        (lambda: buffer.peek(start, stop), inside, lambda: model[start:stop]),
        (lambda: buffer.byte(start), 0 <= start < len(model), lambda: model[start]),
        (lambda: buffer.int32(start), 0 <= start <= len(model) - 4, lambda: struct.unpack_from("!i", model, start)[0]),
        (lambda: buffer.find_nul(start, stop), inside or start >= stop, lambda: model.find(0, start, stop * inside)),
    ]:
        if allowed:
            assert read() == expected()
        else:
            with pytest.raises(IndexError):
                read()


def test_a_buffer_holds_what_a_bytearray_would():
    rng, pairs = seeded(), [(Buffer(), bytearray()) for _ in range(3)]
    sender, receiver = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    with sender, receiver:
        for _ in range(3000 * FUZZ_SCALE):
            change(rng, pairs, (sender, receiver))
            buffer, model = rng.choice(pairs)
            probe(rng, buffer, model)
            for count in (-1, len(model) + 1):
                with pytest.raises(IndexError):
                    buffer.drop(count)
                with pytest.raises(IndexError):
                    buffer.move_to(Buffer(), count)
            assert buffer.peek(0, buffer.size) == model
