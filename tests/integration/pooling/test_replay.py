"""When a session's state is hard to read back, or can no longer be set."""

import time

import pytest

from greenpool.pool.login_cache import GOOD_FOR
from tests.support.client import ServerError

SETUP = """
CREATE TABLE t (who name);
CREATE FUNCTION computed(part text) RETURNS text LANGUAGE sql AS $$ SELECT set_config('app.' || part, '7', false) $$;
"""


@pytest.fixture
def pair(shared_proxy, make_database, connect):
    """Two clients of one connection."""
    pool = shared_proxy(
        pool_mode="transaction",
        default_pool_size=1,
        load_balance_mode=False,
        custom_settings="app.listed",
        pin_for_computed_settings=False,
    )
    database = make_database(SETUP)
    return connect(pool, database), connect(pool, database)


def test_a_statement_does_not_run_as_another_when_its_role_is_gone(pair):
    client, other = pair
    client.query("CREATE ROLE passing; SET ROLE passing")
    other.query("DROP ROLE passing")
    assert client.error("INSERT INTO t VALUES (current_user)") == "22023"
    client.query("RESET ROLE")
    assert client.query("SELECT current_user, count(*) FROM t") == [("postgres", "0")]


def test_a_computed_name_follows_the_session_if_it_is_listed_and_never_reaches_another(pair):
    client, other = pair
    both = "SELECT coalesce(current_setting('app.listed', true), ''), coalesce(current_setting('app.other', true), '')"
    client.query("SELECT computed('listed'), computed('other')")
    assert other.query(both) == [("", "")]
    assert client.query(both) == [("7", "")]


def test_the_shortest_statement_timeout_follows_its_session_and_harms_no_other(pair):
    client, other = pair
    client.error("SET work_mem = '5MB'; SET statement_timeout = 1")
    for _ in range(3):
        assert other.value("SELECT current_setting('work_mem') FROM pg_sleep(0.01)") == "4MB"
        assert client.error("SELECT pg_sleep(10)") == "57014"


def test_a_login_that_finds_no_room_is_checked_at_its_first_statement(proxy, cluster, database, connect):
    cluster.primary.psql("CREATE ROLE latecomer LOGIN")
    pool = proxy(pool_mode="transaction", max_db_connections=1, load_balance_mode=False)
    holder = connect(pool, database, "latecomer")
    holder.query("BEGIN; SELECT txid_current()")
    cluster.primary.psql("ALTER ROLE latecomer NOLOGIN")
    time.sleep(GOOD_FOR / 1e9)  # for so long the holder's login may answer for another
    late = connect(pool, database, "latecomer")
    holder.query("COMMIT")
    with pytest.raises(ServerError, match="28000"):
        late.query("SELECT 1")
