"""The same files, given to PgBouncer and to greenpool, lead each client to the same place under the same limits."""

from contextlib import ExitStack

import pytest

from tests.integration.pgbouncer.sites import PASSWORDS, SITES
from tests.support import wait_until
from tests.support.client import Client, ServerError
from tests.support.ini import Bouncer
from tests.support.marks import long

WHERE = "SELECT current_setting('port'), current_database(), session_user"
SETTINGS = ("timezone", "datestyle", "client_encoding", "work_mem", "search_path")
SHOWN = (
    *("CLIENTS", "CONFIG", "DATABASES", "DNS_HOSTS", "DNS_ZONES", "LISTS", "MEM", "POOLS", "SERVERS", "STATS"),
    *("STATS_AVERAGES", "STATS_TOTALS", "TOTALS", "USERS", "VERSION"),
)
RENAMED = {"reserve_pool": "reserve_pool_size"}  # by PgBouncer 1.24
ENTRY = ("host", "port", "database", "force_user", "pool_size", "min_pool_size", "pool_mode", "max_connections")
# The defaults that PgBouncer has changed since 1.18, and what has to differ.
NOT_COMPARED = {
    *("auth_query", "client_tls_ciphers", "server_tls_ciphers", "server_tls_sslmode", "server_check_query"),
    *("tcp_defer_accept", "max_prepared_statements", "pidfile", "server_tls_ca_file"),
    *("auth_file", "auth_hba_file", "conffile", "listen_port", "logfile", "unix_socket_dir"),
    *("client_tls_cert_file", "client_tls_key_file"),
}
QUICK = ("aliases on two servers", "forced users", "typed on Windows", "hba", "limits of users and databases")


def connect(door, database, user, local=False, **options):
    options.setdefault("password", PASSWORDS.get(user, ""))
    return Client(door, database, user, host=str(door.directory) if local else None, **options)


def visit(door, login, names):
    """Where the client lands, its settings there, and whether it may begin a transaction. None if it is refused."""
    try:
        with connect(door, login.database, login.user, **login.options) as client:
            ((port, database, user),) = client.query(WHERE)
            settings = [client.value(f"SHOW {name}") for name in SETTINGS]
            return f"{names[int(port)]} {database} {user}", settings, client.error("BEGIN") is None
    except (ServerError, ConnectionError):
        return None


def check_limit(door, console, limit):
    with ExitStack() as stack:
        *served, last = (stack.enter_context(connect(door, *names)) for names in limit.clients)
        for client in served:
            client.query("BEGIN; SELECT 1")

        def has_waited():
            waits = (float(row["maxwait"]) + float(row["maxwait_us"]) / 1e6 for row in console.table("SHOW POOLS"))
            return max(waits) > 0.5

        last.begin("BEGIN; SELECT 1")
        wait_until(lambda: last.has_input() or has_waited(), "the last client to wait")
        assert not last.has_input(), f"{limit} is exceeded"
        for client in served:
            client.query("COMMIT")
            client.close()
        assert last.finish() == [("1",)]
        last.query("COMMIT")


def clients_admitted(door, login):
    with ExitStack() as stack:
        for count in range(200):
            try:
                stack.enter_context(connect(door, login.database, login.user))
            except ServerError:
                return count
    raise AssertionError("no client was refused")


def columns(console, name):
    console.begin(f"SHOW {name}")
    description = next(reply for reply in console.until() if reply.kind == "T")
    return [RENAMED.get(column[0], column[0]) for column in description.columns]


def observe(door, site, names):
    seen = {"clients": clients_admitted(door, site.logins[0]) if site.max_clients else 0}
    with wait_until(lambda: try_console(door, site), "the clients to have left") as console:
        seen["logins"] = [visit(door, login, names) for login in site.logins]
        for limit in site.limits:
            check_limit(door, console, limit)
        seen["columns"] = {name: columns(console, name) for name in SHOWN}
        # PgBouncer also lists a name under * that only a refused client has asked for.
        reached = {login.database for login in site.logins if login.lands}
        rows = (row for row in console.table("SHOW DATABASES") if row["name"] in reached)
        seen["databases"] = {row["name"]: [row[column] for column in ENTRY] for row in rows}
        seen["config"] = {row["key"]: row["value"] for row in console.table("SHOW CONFIG")}
    return seen


def try_console(door, site):
    try:
        return connect(door, "pgbouncer", "admin", **site.console)
    except ServerError as error:
        if "max_client_conn" not in str(error):
            raise


@pytest.mark.parametrize("name", [name if name in QUICK else pytest.param(name, marks=long) for name in SITES])
def test_each_client_gets_the_same_server_database_user_and_limits(from_ini, values, name):
    site, names = SITES[name], {values["a"]: "a", values["b"]: "b"}
    with Bouncer(site.all_files, **values) as bouncer:
        expected = observe(bouncer, site, names)
    assert [seen and seen[0] for seen in expected["logins"]] == [login.lands for login in site.logins]
    assert expected["clients"] == site.max_clients

    found = observe(from_ini(site.all_files, in_folder=site.in_folder), site, names)
    for part in ("logins", "clients"):
        assert found[part] == expected[part]
    # PgBouncer stops listing a name under * a moment after its last connection has closed.
    assert {name: found["databases"].get(name) for name in expected["databases"]} == expected["databases"]
    compared = expected["config"].keys() - NOT_COMPARED
    assert {key: found["config"].get(key, "missing") for key in compared} == {
        k: expected["config"][k] for k in compared
    }
    for show, theirs in expected["columns"].items():  # a later PgBouncer has more, and so has greenpool
        assert [column for column in found["columns"][show] if column in theirs] == theirs, show
