"""A hit is just what PostgreSQL would have said to this session, at this point of its transaction."""

import psycopg
import pytest

from tests.integration.querycache.helpers import READ, TABLE, Watch
from tests.support import messages
from tests.support.client import Client, kinds, rows_of, sqlstates
from tests.support.messages import FLUSH, SYNC, bind, describe_portal, execute, parse
from tests.support.modes import ROLES, both_pool_modes

SCHEMAS = f"""{ROLES}
CREATE SCHEMA ann AUTHORIZATION ann; CREATE SCHEMA other; GRANT USAGE ON SCHEMA other TO PUBLIC;
CREATE TABLE public.t AS SELECT 'public' AS v, timestamptz '2020-03-04 05:06Z' AS at, 0.1::float8 / 3 AS f, 'é'::bytea;
CREATE TABLE other.t AS SELECT 'other' AS v; CREATE TABLE ann.t AS SELECT 'ann é' AS v;
GRANT SELECT ON public.t, other.t, ann.t TO PUBLIC;
"""
SETTINGS = [
    *("RESET ALL", "SET search_path = other", "SET search_path = ann", "SET client_encoding = LATIN1", "RESET ALL"),
    *(
        "SET TIME ZONE 'Asia/Tokyo'",
        "SET DateStyle = German",
        "SET extra_float_digits = -9",
        "SET bytea_output = escape",
    ),
    *("SET ROLE ann", "SET ROLE ben", "RESET ROLE", "SET SESSION AUTHORIZATION ann", "DISCARD ALL"),
    "SELECT set_config('search_path', 'other', false)",
]
TEXT = "SELECT * FROM t"
REQUESTS = [
    messages.query(TEXT),
    messages.extended(TEXT) + SYNC,
    parse(TEXT) + bind(result_formats=[1]) + describe_portal() + execute() + SYNC,
    parse(TEXT) + bind(portal="c") + execute("c", 5) + FLUSH + SYNC,
]


def test_each_setting_role_and_format_gets_its_own_answer(instance, watch, cluster, make_database, connect):
    database = make_database(SCHEMAS)
    client, oracle = connect(instance, database), connect(cluster.primary, database)
    for setting in SETTINGS:
        assert client.query(setting) == oracle.query(setting)
        for request in REQUESTS:
            assert client.exchange(request) == watch.cached(client, request) == oracle.exchange(request), setting
    for login in ({"user": "ann"}, {"user": "ben"}, {"options": "-c search_path=other"}, {"TimeZone": "Cuba"}):
        client, oracle = connect(instance, database, **login), connect(cluster.primary, database, **login)
        assert client.exchange(REQUESTS[0]) == watch.cached(client, TEXT) == oracle.exchange(REQUESTS[0]), login


def test_parameters_their_types_and_their_formats_are_in_the_key(instance, watch, cluster, database, connect):
    client, oracle = connect(instance, database), connect(cluster.primary, database)
    for both in (client, oracle):
        both.exchange(parse("SELECT $1::text", "s") + SYNC)
    requests = [messages.run("s", value) + SYNC for value in ("1234", "1235", "", None)]
    for types, formats in (([23], [0]), ([23], [1]), ([700], [1]), ([25], [1])):
        requests.append(parse("SELECT $1::text", types=types) + bind("", ["1234"], formats=formats) + execute() + SYNC)
    for request in requests:
        assert client.exchange(request) == watch.cached(client, request) == oracle.exchange(request)


def test_a_hit_leaves_the_unnamed_statement_as_postgresql_would(instance, watch, database, connect):
    client = connect(instance, database)
    watch.cached(client, messages.extended("SELECT $1::int + 1", "1") + SYNC)
    client.query("SELECT $1::int + 100", "1")
    assert watch.hits(client, messages.extended("SELECT $1::int + 1", "1") + SYNC)
    assert rows_of(client.exchange(messages.run("", "5") + SYNC)) == [("6",)]
    watch.cached(client, "SELECT 1")
    client.query("SELECT $1::int + 200", "1")
    assert watch.hits(client, "SELECT 1")
    assert sqlstates(client.exchange(messages.run("", "5") + SYNC)) == ["26000"]


def test_a_statement_keeps_the_meaning_that_it_was_prepared_with(instance, watch, cluster, make_database, connect):
    database, sql = make_database(TABLE), "SELECT extract(epoch FROM timestamptz '2020-01-01'), * FROM t"
    old, new, oracle = connect(instance, database), connect(instance, database), connect(cluster.primary, database)
    for client in (old, oracle):
        client.exchange(parse(sql, "s") + SYNC)
    for client in (old, oracle, new):
        client.query("SET TIME ZONE 'Asia/Tokyo'")
    new.exchange(parse(sql, "s") + SYNC)
    run = messages.run("s") + SYNC
    assert watch.cached(new, run) != oracle.exchange(run) == old.exchange(run)


def test_requests_that_come_together_are_answered_in_order(instance, watch, make_database, connect):
    client = connect(instance, make_database(TABLE))
    watch.cached(client, READ)
    texts = [READ, READ, "SELECT 5", "UPDATE t SET v = 1", READ, "SELECT 6", READ]
    client.send(*map(messages.query, texts))
    assert [client.finish() for _ in texts] == [[("0",)], [("0",)], [("5",)], [], [("1",)], [("6",)], [("1",)]]
    assert [watch.rows(client, text) for text in ("SELECT 5", "SELECT 6", READ)] == [[("5",)], [("6",)], [("1",)]]


def test_a_revoke_takes_effect_at_once_in_every_database(instance, watch, cluster, make_database, connect, store):
    group = f"readers_{store}"
    database = make_database(f"{ROLES} {TABLE} CREATE ROLE {group} ROLE ben; GRANT SELECT ON t TO ann, {group}")
    ann, ben = connect(instance, database, "ann"), connect(instance, database, "ben")
    watch.cached(ann, READ)
    connect(instance, database).query("REVOKE SELECT ON t FROM ann")
    assert ann.error(READ) == "42501"
    elsewhere = connect(instance)
    for revoke in (f"REVOKE {group} FROM ben", f"DO 'BEGIN REVOKE {group} FROM ben; END'"):
        elsewhere.query(f"GRANT {group} TO ben")
        watch.cached(ben, READ)
        elsewhere.query(revoke)
        assert ben.error(READ) == "42501"


@both_pool_modes
def test_sessions_from_before_and_after_a_roles_new_defaults_stay_apart(cached_proxy, make_database, stack, pool_mode):
    database, instance = make_database(SCHEMAS), cached_proxy(pool_mode=pool_mode)
    old, admin = stack.enter_context(Client(instance, database)), stack.enter_context(Client(instance, database))
    watch = stack.enter_context(Watch(instance))
    assert watch.rows(old, "SELECT v FROM t") == [("public",)]
    admin.query(f"ALTER DATABASE {database} SET search_path = other")
    old.query("SELECT v FROM t")
    new = stack.enter_context(Client(instance, database))
    assert new.query("SELECT v FROM t") == watch.rows(new, "SELECT v FROM t") == [("other",)]
    for turn, writer in enumerate((old, new)):
        for reader in (old, new):
            watch.cached(reader, "SELECT v FROM t")
        writer.query(f"UPDATE t SET v = v || '{turn}'")
        for reader in (old, new):
            assert reader.value("SELECT v FROM t") == reader.value("SELECT v FROM t /*NO QUERY CACHE*/")


def test_a_transaction_sees_its_own_writes_settings_and_snapshot(instance, watch, make_database, connect):
    database = make_database(TABLE + "CREATE SCHEMA other; CREATE TABLE other.t AS SELECT 1 AS id, -1 AS v")
    client, other = connect(instance, database), connect(instance, database)
    for step, value in (("UPDATE t SET v = 9", "9"), ("SET LOCAL search_path = other", "-1")):
        watch.cached(other, READ)
        client.query("BEGIN")
        client.query(step)
        assert [client.value(READ), client.value(READ), other.value(READ)] == [value, value, "0"]
        client.query("ROLLBACK")
        assert watch.rows(client, READ) == [("0",)]
    beginnings = [
        ["BEGIN ISOLATION LEVEL REPEATABLE READ"],
        ["BEGIN", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"],
        ["BEGIN ISOLATION LEVEL REPEATABLE READ", "COMMIT AND CHAIN"],
        ["SET default_transaction_isolation = 'repeatable read'", "BEGIN"],
    ]
    for turn, steps in enumerate(beginnings):
        watch.cached(other, READ)
        for step in steps:
            client.query(step)
        assert client.value(READ) == str(turn)
        other.query("UPDATE t SET v = v + 1")
        assert client.value(READ) == str(turn)
        assert watch.rows(other, READ) == [(str(turn + 1),)] and client.value(READ) == str(turn)
        client.query("COMMIT")


def test_a_read_committed_transaction_uses_the_cache_until_it_fails(instance, watch, make_database, connect):
    client = connect(instance, make_database(TABLE))
    watch.cached(client, READ)
    client.query("BEGIN")
    assert watch.cached(client, READ)[-1].body == b"T"
    assert client.error("SELECT 1 / 0") == "22012" and client.error(READ) == "25P02"


def test_a_temporary_table_hides_a_cached_one_from_its_session_alone(instance, watch, make_database, connect):
    database = make_database(TABLE)
    client, other = connect(instance, database), connect(instance, database)
    watch.cached(client, READ)
    client.query("CREATE TEMP TABLE t AS SELECT 1 AS id, 7 AS v")
    assert watch.rows(other, READ) == [("0",)]
    assert [client.value(READ), client.value(READ), other.value(READ)] == ["7", "7", "0"]


def test_only_a_whole_result_is_kept(instance, watch, make_database, connect):
    noisy = (
        "CREATE FUNCTION noisy() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$BEGIN RAISE NOTICE 'x'; RETURN 1; END$$"
    )
    client = connect(instance, make_database(noisy))
    partly = parse("SELECT generate_series(1, 3)") + bind() + execute(rows=2) + SYNC
    fails = "SELECT 1 / (2 - n) FROM generate_series(1, 3) n"
    for request, replies in ((partly, "12DDsZ"), (fails, "TDEZ"), ("SELECT noisy()", "NTDCZ")):
        assert watch.never_hits(client, request) and kinds(watch.ask(client, request)[1]) == replies
    assert watch.never_hits(client, "SELECT repeat('x', 410000)")
    assert watch.rows(client, "SELECT repeat('x', 400000)") == [("x" * 400_000,)]
    assert len(watch.rows(client, "SELECT generate_series(1, 20000)")) == 20_000


@pytest.mark.parametrize("value", ["now", "tomorrow", "NOW".ljust(ord("a")), "{today}"])
def test_a_parameter_that_may_be_a_moving_time_is_not_cached(instance, watch, connect, value):
    client, sql = connect(instance), f"SELECT $1::int, $2::timestamp{'[]' * value.startswith('{')}"
    assert watch.never_hits(client, messages.extended(sql, None, value) + SYNC)


@pytest.mark.parametrize("binary", [False, True])
def test_a_driver_gets_hits_inside_its_transactions(instance, watch, make_database, binary):
    with psycopg.connect(
        host=instance.host, port=instance.port, user="postgres", dbname=make_database(TABLE)
    ) as driver:
        for value in range(3):
            before = watch.usage()["num_cache_hits"]
            while watch.usage()["num_cache_hits"] < before + 10:
                assert driver.execute("SELECT v FROM t WHERE id = %s", [1], binary=binary).fetchall() == [(value,)]
                driver.commit()
            driver.execute("UPDATE t SET v = v + 1")
            driver.commit()
