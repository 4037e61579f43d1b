"""What is cached, the parameters and commands that steer it, and its bounds."""

import time

from greenpool.admin.pcp import frames
from greenpool.admin.pcp.client import Endpoint, PcpClient
from tests.integration.querycache.helpers import CACHE, READ, TABLE, Watch
from tests.support import messages
from tests.support.marks import long
from tests.support.modes import ROLES

SCHEMA = f"""{ROLES} {TABLE}
CREATE VIEW a_view AS TABLE t; CREATE VIEW safe_view AS TABLE a_view; CREATE VIEW safe_clock AS SELECT now();
CREATE UNLOGGED TABLE unlogged AS TABLE t; CREATE UNLOGGED TABLE safe_unlogged AS TABLE t;
CREATE TABLE unsafe_table AS TABLE t; CREATE VIEW safe_over_unsafe AS TABLE unsafe_table;
CREATE TABLE secured AS TABLE t; ALTER TABLE secured ENABLE ROW LEVEL SECURITY; CREATE SEQUENCE s;
CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2 * $1';
CREATE FUNCTION stable() RETURNS int STABLE LANGUAGE sql AS 'SELECT v FROM t';
CREATE FUNCTION liar() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT v FROM t';
CREATE FUNCTION bump() RETURNS int LANGUAGE sql AS 'UPDATE t SET v = v + 1 RETURNING v';
"""
CACHED = [
    *("TABLE t", "VALUES (1)", "WITH w AS (TABLE t) SELECT twice(v), lower('A') FROM w", "TABLE safe_view"),
    *("TABLE safe_unlogged", "/*FORCE QUERY CACHE*/ SELECT now()", "/*FORCE QUERY CACHE*/ TABLE unsafe_table"),
]
NOT_CACHED = {
    "SELECT now()": "time",
    "SELECT random()": "random() is not immutable",
    "SELECT current_user": "CURRENT_USER",
    "SELECT 'today'::date": "such as 'now'",
    "SELECT current_setting('port')": "current_setting() is not immutable",
    "SELECT nextval('s')": "sequence",
    "SELECT stable()": "public.stable() is not immutable",
    "SELECT liar()": "public.liar() depends on more than its arguments",
    "SELECT 1; SELECT 2": "several statements",
    "SELECT * FROM t FOR SHARE": "lock",
    "SELECT * FROM t TABLESAMPLE BERNOULLI (50)": "sample",
    "SELECT count(*) FROM pg_class": "system catalog",
    "TABLE a_view": "cache_safe_memqcache_table_list",
    "TABLE unlogged": "cache_safe_memqcache_table_list",
    "TABLE safe_clock": "now() is not immutable",
    "TABLE unsafe_table": "cache_unsafe_memqcache_table_list",
    "TABLE safe_over_unsafe": "cache_unsafe_memqcache_table_list",
    "TABLE secured": "row security",
    "/*NO QUERY CACHE*/ TABLE t": "a comment forbids it",
    "/* a comment */ TABLE t": "allow_sql_comments",
    "/*FORCE QUERY CACHE*/ SELECT bump()": "bump()",
    "/*FORCE QUERY CACHE*/ UPDATE t SET v = 0": "writes",
}


def explained(client, sql):
    return next(row[1:] for row in client.query(f"PGPOOL EXPLAIN {sql}") if "cache" in row[0])


def test_what_is_cached_and_what_explain_says_of_it(instance, watch, make_database, connect):
    client = connect(instance, make_database(SCHEMA))
    for sql in CACHED:
        assert watch.cached(client, sql) and explained(client, sql)[0] == "yes", sql
    for sql, reason in NOT_CACHED.items():
        answer, why = explained(client, sql)
        assert watch.never_hits(client, sql) and answer == "no" and reason in why, (sql, why)
    client.query("PGPOOL SET allow_sql_comments = on")
    assert watch.cached(client, "/* a comment */ TABLE t")


def test_a_forced_result_still_follows_writes(instance, watch, make_database, connect):
    client, sql = connect(instance, make_database(SCHEMA)), "/*FORCE QUERY CACHE*/ SELECT stable()"
    for value in "012":
        assert client.query(sql) == watch.rows(client, sql) == [(value,)]
        client.query("UPDATE t SET v = v + 1")


def test_cache_delete_drops_one_text_of_one_user(instance, watch, cluster, make_database, connect):
    database = make_database(f"{ROLES} {TABLE} GRANT SELECT ON t TO ann")
    client, ann = connect(instance, database), connect(instance, database, "ann")
    abroad = connect(instance, database, TimeZone="Cuba")
    asked = [(client, READ), (client, messages.extended(READ) + messages.SYNC), (abroad, READ)]
    for request in (*asked, (ann, READ), (client, "TABLE t")):
        watch.cached(*request)

    def delete():
        notice, done, _ = client.exchange(messages.query(f"PGPOOL SET CACHE DELETE '{READ}'"))
        return notice.fields["M"], done.body

    assert delete() == (f'query cache deleted. query: "{READ}"', b"SET\0")
    assert delete() == (f'query cache does not exist for query: "{READ}"', b"SET\0")
    assert not any(watch.hits(*request) for request in asked)
    assert watch.hits(ann, READ) and watch.hits(client, "TABLE t")


def test_expiry_covers_writes_that_bypass_the_proxy(cached_proxy, cluster, make_database, connect, stack):
    database, instance = make_database(TABLE), cached_proxy(memqcache_expire=2)
    client, watch = connect(instance, database), stack.enter_context(Watch(instance))
    watch.cached(client, READ)
    connect(cluster.primary, database).query("UPDATE t SET v = 1")
    time.sleep(2.1)  # the span being tested
    assert client.value(READ) == "1"


def test_reloads_and_the_pcp_request(cached_proxy, cluster, make_database, connect, stack):
    database = make_database(TABLE)
    instance = cached_proxy(memqcache_auto_cache_invalidation=False)
    client, watch = connect(instance, database), stack.enter_context(Watch(instance))
    client.query("UPDATE t SET v = 0")
    watch.cached(client, READ)
    client.query("UPDATE t SET v = 1")
    assert client.value(READ) == "0"
    instance.reload(memqcache_auto_cache_invalidation=True)
    assert client.query(READ) == watch.rows(client, READ) == [("1",)]
    connect(cluster.primary, database).query("UPDATE t SET v = 2")
    assert client.value(READ) == "1"
    with PcpClient(Endpoint(str(instance.directory), instance.pcp_port)) as pcp:
        pcp._exchange(frames.frame(b"G"), b"g")  # Debian 12's Pgpool-II has no pcp_invalidate_query_cache
    assert client.query(READ) == watch.rows(client, READ) == [("2",)]
    instance.reload(cache_unsafe_memqcache_table_list="public.t")
    assert watch.never_hits(client, READ)


def test_a_hit_takes_no_server_connection(cached_proxy, make_database, connect, stack):
    database, instance = make_database(TABLE), cached_proxy(default_pool_size=1, query_wait_timeout=1)
    reader, hog = connect(instance, database), connect(instance, database)
    watch = stack.enter_context(Watch(instance))
    watch.cached(reader, READ)
    hog.query("BEGIN; SELECT 1")
    assert watch.hits(reader, READ) and reader.error("TABLE t") == "53300"


def test_shared_memory_keeps_its_bounds_and_accounts_for_them(proxy, make_database, connect, stack):
    instance = proxy(**{**CACHE, "memqcache_total_size": "64kB"}, memqcache_max_num_cache=40)
    client, watch = connect(instance, make_database(TABLE)), stack.enter_context(Watch(instance))
    assert [watch.hits(client, READ) for _ in range(4)] == [False, True, True, True]
    usage = watch.usage()
    assert [usage[name] for name in ("num_cache_hits", "num_selects", "cache_hit_ratio")] == [3, 1, 0.75]
    assert (usage["num_hash_entries"], usage["used_hash_entries"], usage["num_cache_entries"]) == (40, 1, 1)
    assert usage["used_cache_entries_size"] + usage["free_cache_entries_size"] == 65536
    client.query("UPDATE t SET v = 1")
    after = watch.usage()
    assert (after["num_cache_entries"], after["fragment_cache_entries_size"]) == (0, usage["used_cache_entries_size"])
    for size, most in ((10, 40), (6000, 10)):
        for number in range(200):
            assert client.value(sql := f"SELECT repeat('x', {size + number})") == "x" * (size + number)
        assert watch.hits(client, sql) and most / 2 < watch.usage()["num_cache_entries"] <= most


@long
def test_an_online_restart_may_turn_the_cache_on_and_resize_it(proxy, make_database, connect):
    database, instance = make_database(TABLE), proxy(**{**CACHE, "memory_cache_enabled": False})
    writer = connect(instance, database)
    writer.query("UPDATE t SET v = 0")
    writer.query("BEGIN")
    writer.query("UPDATE t SET v = 1")
    for size in ("1MB", "8MB", "512kB"):
        instance.configure(memory_cache_enabled=True, memqcache_total_size=size)
        assert (done := instance.command("restart", "--online")).returncode == 0, done.stderr
        with Watch(instance) as watch:
            assert watch.rows(connect(instance, database), READ) == [("0",)]
    writer.query("COMMIT")
    assert connect(instance, database).value(READ) == "1"
