"""Writers and readers on two workers, over a standby that keeps falling behind."""

import os
import random
import threading
import time
from contextlib import nullcontext

from tests.integration.querycache.helpers import Watch, one_on_each_worker
from tests.support import messages
from tests.support.client import Client, checked, rows_of
from tests.support.marks import SEED
from tests.support.messages import SYNC
from tests.support.observe import in_parallel, replay_paused

WRITES = int(os.environ.get("GREENPOOL_CACHE_WRITES", 120))  # by each writer
TABLES = 4
SCHEMA = """
CREATE TABLE t{n} AS SELECT 0 AS v; CREATE VIEW safe_{n} AS TABLE t{n}; CREATE TABLE cause{n} (v int);
CREATE FUNCTION fire{n}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE t{n} SET v = v + 1; RETURN NEW; END';
CREATE TRIGGER g AFTER INSERT ON cause{n} FOR EACH ROW EXECUTE FUNCTION fire{n}();
"""
BUMP = "UPDATE t{n} SET v = v + 1"
# Each adds one, but for the last.
WAYS = [
    *([BUMP], [BUMP], ["BEGIN", BUMP, "COMMIT"], [f"SELECT 1; {BUMP}"], ["UPDATE safe_{n} SET v = v + 1"]),
    *(["INSERT INTO cause{n} VALUES (1)"], ["BEGIN", "UPDATE t{n} SET v = 1000000", "TABLE t{n}", "ROLLBACK"]),
]
READS = [
    "TABLE t{n}",
    "SELECT v FROM safe_{n}",
    "SELECT v FROM t{n} WHERE (SELECT count(*) FROM generate_series(0, 9000)) > 0",
]


def send(client, chance, sql):
    simple = ";" in sql or chance.random() < 0.5
    return checked(client.exchange(messages.query(sql) if simple else messages.extended(sql) + SYNC))


def test_no_read_is_older_than_the_last_acknowledged_write(cached_proxy, make_cluster, stack):
    cluster = make_cluster()
    cluster.primary.psql("".join(SCHEMA.format(n=n) for n in range(TABLES)))
    cluster.catch_up()
    instance = cached_proxy(cluster, load_balance_mode=True, backend_weight0=0, read_your_writes="all")
    clients = [client for _ in range(3) for client in one_on_each_worker(instance, stack)]
    begun, acknowledged, lock = [0] * TABLES, [0] * TABLES, threading.Lock()
    writing, failed = {0, 1}, threading.Event()

    def write(client, chance):
        for _ in range(WRITES):
            n, way = chance.randrange(TABLES), chance.choice(WAYS)
            with lock:
                begun[n] += way is not WAYS[-1]
            for sql in way:
                send(client, chance, sql.format(n=n))
            with lock:
                acknowledged[n] += way is not WAYS[-1]
            failed.wait(chance.choice([0, 0, 0, 0.005, 0.02, 0.12]))

    def read(client, chance):
        while writing and not failed.is_set():
            if in_transaction := chance.random() < 0.1:
                client.query("BEGIN")
            for _ in range(3):
                n = chance.randrange(TABLES)
                least, sql = acknowledged[n], chance.choice(READS).format(n=n)
                ((value,),) = rows_of(send(client, chance, sql))
                assert least <= int(value) <= begun[n], f"seed {SEED}: {sql}"
            if in_transaction:
                client.query("COMMIT")

    def lag(_, chance):
        while writing and not failed.is_set():
            with replay_paused(cluster.standby) if chance.random() < 0.5 else nullcontext():
                time.sleep(chance.uniform(0.1, 0.4))

    def play(number):
        try:
            (write, write, read, read, read, read, lag)[number](
                [*clients, None][number], random.Random(SEED * 10 + number)
            )
        except BaseException:
            failed.set()
            raise
        finally:
            writing.discard(number)

    in_parallel(play, range(7))
    with Watch(instance) as watch, Client(instance) as admin:
        assert watch.usage()["num_cache_hits"] > WRITES
        assert int(admin.table("SHOW POOL_BACKEND_STATS")[1]["select_cnt"]) > 0
    assert [int(clients[2].value(f"TABLE t{n}")) for n in range(TABLES)] == acknowledged
