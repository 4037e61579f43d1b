"""Seeded damage. scripts/fuzz runs every test that uses it for longer, and on other inputs."""

import os
import random

from tests.support.marks import SEED

# GREENPOOL_FUZZ=100 makes every fuzz test a hundred times longer; GREENPOOL_FUZZ_SEED gives it other inputs.
FUZZ_SCALE = int(os.environ.get("GREENPOOL_FUZZ", "1"))


def seeded():
    return random.Random(int(os.environ.get("GREENPOOL_FUZZ_SEED", SEED)))


def mutate(rng, data, pieces=()):
    """The data with a few bytes changed, dropped, doubled or added."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at, span = rng.randrange(len(data) + 1), rng.randint(1, 6)
        others = [b"", b"\0", b"\xff" * 4, rng.randbytes(span), data[at : at + span] * 2, *pieces]
        data[at : at + rng.choice([0, 1, span])] = rng.choice(others)
    return bytes(data)
