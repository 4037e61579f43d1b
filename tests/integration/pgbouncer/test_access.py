"""Under a pgbouncer.ini: which server vouches for a client, and what an ordinary client may see."""

import pytest

from tests.integration.pgbouncer.sites import GENERAL, SHOP, USERS
from tests.support import wait_until
from tests.support.client import Client, ServerError

FINDER = '"finder" "finder-pw"\n'
# Every name has the port of the server that is asked as its password.
BY_PORT = "auth_user = finder\nauth_query = SELECT $1::text, current_setting('port')\n"
AS_APP = "user=app password='app''s pw'"


def serve(from_ini, databases, more="", users=FINDER):
    return from_ini({"pgbouncer.ini": f"{databases}{GENERAL}worker_processes = 1\n{more}", "userlist.txt": users})


def gets_in(instance, database, user, password, **options):
    try:
        Client(instance, database, user, password=str(password), **options).close()
    except ServerError as error:
        assert error.sqlstate == "28P01"
        return False
    return True


def test_only_the_server_of_auth_dbname_vouches_for_the_consoles_users(from_ini, values):
    databases = f"[databases]\nshop = host=127.0.0.1 port=$a {AS_APP}\n* = host=127.0.0.1 port=$b\n"
    instance = serve(from_ini, databases, BY_PORT)
    assert gets_in(instance, "shop", "admin", values["a"])
    assert not any(gets_in(instance, "pgbouncer", "admin", values[server]) for server in "ab")

    instance.rewrite({"pgbouncer.ini": f"{databases}{GENERAL}worker_processes = 1\n{BY_PORT}auth_dbname = books\n"})
    assert instance.command("reload").returncode == 0
    for database in ("pgbouncer", "shop"):
        assert gets_in(instance, database, "admin", values["b"])
        assert not gets_in(instance, database, "admin", values["a"])


def test_a_replication_client_is_looked_up_on_its_own_server(from_ini, values):
    here = "host=127.0.0.1 port=$a user=finder"
    instance = serve(from_ini, f"[databases]\nshop = {here}\n* = {here}\npostgres = host=127.0.0.1 port=$b\n", BY_PORT)
    for database in ("shop", "replication"):
        assert not gets_in(instance, database, "ann", values["b"], replication="true")


def test_the_row_of_another_name_lets_nobody_in(from_ini):
    databases = f"{SHOP}forced = host=127.0.0.1 port=$a dbname=shop {AS_APP}\n"
    instance = serve(from_ini, databases, "auth_user = finder\nauth_query = SELECT 'ann', 'ann-pw' WHERE $1 <> ''\n")
    assert gets_in(instance, "shop", "ann", "ann-pw")
    assert gets_in(instance, "forced", "visitor", "ann-pw")
    assert not gets_in(instance, "shop", "postgres", "ann-pw")


@pytest.mark.parametrize("database", ["shop", "pgbouncer"])
def test_the_configuration_and_all_databases_figures_are_only_for_the_console(from_ini, database):
    instance = serve(from_ini, SHOP, "stats_users = ann\n", USERS)
    with Client(instance, database, "ann", password="ann-pw") as client:
        assert client.query("PGPOOL SHOW client_min_messages")
        for command in ("SHOW STATS", "SHOW POOL_STATUS", "PGPOOL SHOW ALL", "PGPOOL SHOW admin_users"):
            assert client.query(command) if database == "pgbouncer" else client.error(command) == "42501"


def test_the_log_tells_of_an_entrys_wrong_password_without_showing_it(from_ini):
    instance = serve(from_ini, "[databases]\nshop = host=127.0.0.1 port=$a user=app password=outdated\n", users=USERS)
    assert not gets_in(instance, "shop", "ann", "ann-pw")
    wait_until(lambda: 'the server of "shop" did not take the password for "app"' in instance.log())
    assert "outdated" not in instance.log()
