"""However well a statement hides what it does, its client and the others see what they would see on PostgreSQL.

GREENPOOL_CHAINS sets how many chains are tried.
"""

import os

import pytest

from tests.support import messages, wait_until
from tests.support.client import Client, sqlstates
from tests.support.marks import LONG, seeds
from tests.support.modes import ON_STANDBY, ROLES
from tests.support.observe import backends
from tests.support.random_chains import SETUP, chain_of

BATCH = 10
SEEDS = seeds(int(os.environ.get("GREENPOOL_CHAINS") or (400 if LONG else 30)))
SHARING = {"pool_mode": "transaction", "default_pool_size": 1, "memory_cache_enabled": True, **ON_STANDBY}
REUSING = {"pool_mode": "session", "memory_cache_enabled": True, **ON_STANDBY}


def outcome(client, *request):
    replies = client.exchange(*request)
    return [reply.row for reply in replies if reply.kind == "D"] + sqlstates(replies)


def run(chain, client, look, again):
    """Send the chain's statement. Returns what it gave, and what could be seen inside its transaction."""
    if chain.wrap == "extended":
        return outcome(client, messages.extended(chain.statement), messages.SYNC)
    if chain.wrap == "prepared":
        parsed = [] if again else outcome(client, messages.parse(chain.statement, "s"), messages.SYNC)
        return parsed + outcome(client, messages.run("s"), messages.SYNC)
    if chain.wrap == "simple":
        return outcome(client, messages.query(chain.statement))
    client.query("BEGIN")
    seen = [*outcome(client, messages.query(chain.statement)), look(client), look(None)]
    return seen + outcome(client, messages.query("COMMIT"))


def story(chain, target, server, database):
    """What the statement's client, a neighbour and a later client see."""
    counts = {}

    def look(client):
        if client is None:
            return chain.lock and observer.query(chain.lock)
        seen = outcome(client, messages.query(chain.probe))
        if not chain.counts:
            return seen
        # How often a STABLE function is called depends on its plan.
        before, counts[client] = counts.get(client, seen), seen
        return seen != before

    with Client(server, database) as observer, Client(target, database, "ann") as neighbour:
        told = {"before": look(neighbour)}
        with Client(target, database, "ann") as client:
            for again in (False, True):
                told[again] = {"statement": run(chain, client, look, again), "lock": look(None)}
                told[again]["neighbour"] = look(neighbour)
                told[again]["client"] = None if chain.links[0] == "sequence" else look(client)
        with Client(target, database, "ann") as later:
            told["later"] = look(later)
    return told


@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_random_chains(first, cluster, make_database, shared_proxy):
    chains = [chain_of(seed) for seed in range(first, first + BATCH)]
    setup = ";\n".join([ROLES + SETUP, *(ddl for chain in chains for ddl in chain.ddl)])
    direct, proxied = make_database(setup), make_database(setup)
    instance = shared_proxy(**(REUSING if first // BATCH % 5 == 2 else SHARING))
    for chain in chains:
        expected = story(chain, cluster.primary, cluster.primary, direct)
        shown = "\n".join([f"{chain.name}, {chain.wrap}: {' < '.join(chain.links)}", *chain.ddl, chain.statement])
        assert not any(isinstance(part, str) and len(part) == 5 for part in expected[False]["statement"]), shown
        if chain.lock:  # pg_locks shows every database's
            wait_until(lambda: not backends(cluster.primary, direct, "usename = 'ann'"), "the direct clients to go")
        assert story(chain, instance, cluster.primary, proxied) == expected, shown
