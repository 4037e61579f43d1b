"""A server that sends nonsense costs its own client the session at worst."""

import random
from contextlib import suppress
from functools import partial

import pytest

from tests.integration.fuzz.saboteur import Saboteur
from tests.support import messages as m
from tests.support import wait_until
from tests.support.client import Client, ServerError
from tests.support.modes import session_mode_when_long
from tests.support.mutation import FUZZ_SCALE, mutate, seeded

SCHEMA = "CREATE TABLE t (i int); CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT 1'"
# Each ends in one ReadyForQuery. Most also make the proxy ask things of its own, whose replies it has to read.
REQUESTS = [
    m.query("SELECT 1, NULL, repeat('x', 40000) FROM generate_series(1, 2)"),
    m.query("SET DateStyle = German; SET app.tenant = '7'"),
    m.query("BEGIN; SET LOCAL work_mem = '5MB'; INSERT INTO t VALUES (1); COMMIT"),
    m.query("DO $$ BEGIN RAISE NOTICE 'hello'; END $$"),
    m.query("LISTEN c; NOTIFY c, 'x'; UNLISTEN c"),
    m.query("CREATE TEMP TABLE u (); DROP TABLE u"),
    m.query("SELECT f(), pg_advisory_lock(1), pg_advisory_unlock(1) FROM t LIMIT 1"),
    m.query("SELECT 1 / 0"),
    m.query("COPY (SELECT 1) TO STDOUT"),
    m.query("COPY t FROM STDIN") + m.copy_data("1\n") + m.COPY_DONE,
    m.query("PREPARE p AS SELECT 1; EXECUTE p; DEALLOCATE p"),
    m.extended("SELECT $1::int", 1) + m.SYNC,
    m.parse("SELECT i FROM t", "s") + m.describe_statement("s") + m.run("s") + m.close_statement("s") + m.SYNC,
    m.parse("SELECT set_config($1, 'x', false)") + m.bind("", ["a.b"], "p") + m.execute("p", 1) + m.SYNC,
]
KINDS = "123ACcDdEGHIKNnRSsTtVvWZ?"


def damage(rng, message):
    kind, body = chr(message[0]), message[5:]
    return rng.choice(
        [
            lambda: mutate(rng, message),
            lambda: m.message(kind, mutate(rng, body)),
            lambda: m.message(kind, body[: rng.randint(0, len(body))]),
            lambda: m.message(rng.choice(KINDS), body),
            lambda: m.message(rng.choice(KINDS)) + message,
            lambda: message * 2,
            lambda: b"",
        ]
    )()


@session_mode_when_long
def test_damaged_replies_leave_the_worker_and_a_neighbour_working(cluster, make_database, proxy, pool_mode):
    database, rng = make_database(SCHEMA), seeded()
    with Saboteur(cluster.primary, database) as server:
        limits = {"default_pool_size": 2, "server_login_retry": 0, "failover_on_backend_error": False}
        instance = proxy([server], pool_mode=pool_mode, worker_processes=1, **limits)
        processes = instance.processes()
        with Client(instance) as neighbour:
            neighbour.query("SET work_mem = '7MB'")
            for _ in range(80 * FUZZ_SCALE):
                server.arm(rng.randrange(30), partial(damage, random.Random(rng.random())))
                with suppress(ServerError, ConnectionError), Client(instance, database) as victim:
                    for request in rng.sample(REQUESTS, 4):
                        victim.exchange(request)
                assert neighbour.value("SHOW work_mem") == "7MB"
        server.disarm()
        assert server.damaged > 40

        def serves():
            with suppress(ServerError, ConnectionError), Client(instance, database) as client:
                return client.value("SELECT 'well'") == "well"

        wait_until(serves)
        assert instance.processes() == processes


@pytest.mark.parametrize("copies", [0, 2])
def test_a_result_too_few_or_too_many_costs_only_the_connection(cluster, database, proxy, copies):
    with Saboteur(cluster.primary, database) as server:
        instance = proxy([server], pool_mode="transaction", worker_processes=1, failover_on_backend_error=False)
        for skip in range(30):
            with suppress(ServerError, ConnectionError), Client(instance, database) as victim:
                victim.query("LISTEN c; UNLISTEN c")
                server.arm(skip, lambda message: message * copies if message[:1] == b"C" else message)
                victim.exchange(m.query("LISTEN c; UNLISTEN c"))
                victim.exchange(m.query("SELECT 1"))
                server.disarm()
        assert "a reply was malformed" in instance.log()
