"""Four clients share two connections, say random things, and hear just what PostgreSQL would say.

GREENPOOL_SEEDS=200 runs the first 200 seeds; GREENPOOL_SEEDS=57-57 runs one of them.
"""

import os
from contextlib import nullcontext

import pytest

from tests.support import differential, random_talk
from tests.support.marks import LONG, seeds
from tests.support.modes import MODES, modes
from tests.support.observe import connection_counter, replay_paused

FIRST, _, LAST = os.environ.get("GREENPOOL_SEEDS", "4" if LONG else "1").partition("-")
SEEDS = range(int(FIRST), int(LAST) + 1) if LAST else seeds(int(FIRST))
STEPS = 300


@pytest.fixture
def converse(cluster, make_database, shared_proxy):
    def check(seed, mode, circumstances, capped):
        __tracebackhide__ = True
        # Pinned clients and login checks may exceed the pool's size, but not max_db_connections.
        limit = 2 if mode.startswith("transaction") and capped else 0
        pins = bool(limit) or mode.startswith("session")  # two connections leave no room for a shared one
        oracle = cluster.primary, make_database(random_talk.SETUP)
        talk, transcript = random_talk.improvise(seed, *oracle, STEPS, listen_pins=pins)
        instance = shared_proxy(**MODES[mode], default_pool_size=2, max_db_connections=limit, max_prepared_statements=4)
        database = make_database(talk.setup)
        counters = [connection_counter(server, database) for server in cluster.servers]
        with circumstances:
            differential.compare(talk, transcript, instance, database, with_neighbour=False)
        if limit:
            assert max(count()[0] for count in counters) <= limit

    return check


@modes("transaction", "session-standby", "transaction-standby", "transaction-tls")
@pytest.mark.parametrize("seed", SEEDS)
def test_random_conversation(converse, seed, mode):
    converse(seed, mode, nullcontext(), capped=seed % 2 == 0)


@pytest.mark.parametrize("mode", ["session-standby", "transaction-standby"])
@pytest.mark.parametrize("seed", SEEDS)
def test_random_conversation_with_a_lagging_standby(converse, cluster, seed, mode):
    converse(seed + 1_000_000, mode, replay_paused(cluster.standby), capped=seed % 2 == 1)
