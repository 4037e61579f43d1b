"""Running from a pgbouncer.ini: reloads, restarts, signals and the log."""

import os
import pwd
import re
import signal

import pytest

from greenpool.lab.servers import host as machine
from tests.integration.pgbouncer.sites import GENERAL, USERS
from tests.support import wait_until
from tests.support.client import Client, ServerError
from tests.support.ini import IniInstance
from tests.support.logins import psql
from tests.support.marks import LACKS, needs_root
from tests.support.pki import AUTHORITY, TLS_FILES

PORT = "SELECT current_setting('port')"
TLS_KEYS = """client_tls_sslmode = verify-full
client_tls_ca_file = $dir/ca.crt
client_tls_cert_file = $dir/server.crt
client_tls_key_file = $dir/server.key
"""


def files(server="a", more=""):
    return {
        "pgbouncer.ini": f"[databases]\nshop = host=127.0.0.1 port=${server} user=app password='app''s pw'\n"
        f"{GENERAL}pool_mode = transaction\npidfile = $dir/pid\nworker_processes = 1\n{more}",
        "userlist.txt": USERS,
    }


def ann(instance, **options):
    return Client(instance, "shop", "ann", password="ann-pw", **options)


def test_a_reload_applies_a_good_file_and_nothing_of_a_bad_one(from_ini, values):
    instance = from_ini(files(more="logfile = $dir/log\nstats_period = 1\nverbose = 1\n"))
    with ann(instance) as client:
        instance.rewrite(files("b", "max_client_con = 5\n"))
        refused = instance.command("reload")
        assert refused.returncode == 1
        assert re.search(r"pgbouncer.ini:\d+: max_client_con: .* did you mean max_client_conn\?", refused.stderr)
        assert client.value(PORT) == str(values["a"])
        log = instance.directory / "log"
        wait_until(lambda: re.search(r"stats: \d+ xacts/s, \d+ queries/s, .* wait \d+ us", log.read_text()))

        instance.rewrite(files("b"))
        instance.process.send_signal(signal.SIGHUP)
        wait_until(lambda: client.value(PORT) == str(values["b"]), "the entry to lead to the other server")
    instance.rewrite({"userlist.txt": '"new" "new-pw"\n'})
    Client(instance, "shop", "new", password="new-pw").close()
    with pytest.raises(ServerError, match="password authentication failed"):
        ann(instance)
    assert "s pw" not in log.read_text() + instance.log() + instance.command("check").stdout


def test_disable_pqexec_ends_a_client_at_a_simple_query_except_on_the_console(from_ini):
    instance = from_ini(files(more="disable_pqexec = 1\nstats_users = ann\n"))
    with ann(instance) as client:
        assert client.value("SELECT $1::int", 7) == "7"
        with pytest.raises(ServerError, match=r"FATAL 08P01 .* disable_pqexec"):
            client.query("SELECT 1")
    with Client(instance, "pgbouncer", "ann", password="ann-pw") as console:
        assert console.value("SHOW VERSION").startswith("PgBouncer")


def test_an_online_restart_keeps_clients_and_relative_names(from_ini, values):
    instance = from_ini(files(more="auth_file = userlist.txt\n"), in_folder=True)
    assert (instance.directory / "pid").read_text() == f"{instance.pid}\n"
    with ann(instance) as client:
        client.query("SET work_mem = '5MB'")
        before = set(instance.processes()[1:])
        done = instance.command("restart", "--online")
        assert done.returncode == 0, done.stderr
        wait_until(lambda: client.value("SHOW work_mem") == "5MB" and not before & set(instance.processes()))
        assert client.value(PORT) == str(values["a"])
    ann(instance).close()
    assert instance.command("stop").returncode == 0


def test_usr1_pauses_usr2_resumes_and_term_waits_for_clients(from_ini):
    instance = from_ini(files())
    with ann(instance) as client, Client(instance, "pgbouncer", "admin", password="admin-pw") as console:
        client.query("SELECT 1")
        instance.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: "all databases are paused" in instance.log() and not console.query("SHOW SERVERS"))
        client.begin("SELECT 2")
        wait_until(lambda: any(row["cl_waiting"] == "1" for row in console.table("SHOW POOLS")))
        instance.process.send_signal(signal.SIGUSR2)
        assert client.finish() == [("2",)]
        console.close()

        instance.process.send_signal(signal.SIGTERM)
        wait_until(lambda: is_refused(instance), "new clients to be refused")
        assert client.value("SELECT 3") == "3"
    assert instance.process.wait(30) == 0


def is_refused(instance):
    try:
        ann(instance).close()
    except (ServerError, ConnectionError):
        return True


@pytest.mark.parametrize("twice", [False, True])
def test_int_lets_a_transaction_finish_unless_it_comes_twice(from_ini, twice):
    instance = from_ini(files())
    with ann(instance) as client:
        client.query("BEGIN; SELECT 1")
        instance.process.send_signal(signal.SIGINT)
        wait_until(lambda: is_refused(instance), "new clients to be refused")
        if twice:
            instance.process.send_signal(signal.SIGINT)
        else:
            client.query("COMMIT")
        assert instance.process.wait(30) == 0


def test_ignored_parameters_are_dropped_and_others_applied(from_ini):
    more = "ignore_startup_parameters = options,lock_timeout,timezone\ntrack_extra_parameters = search_path\n"
    options = "-c work_mem=9MB -c search_path=kept"
    with ann(
        from_ini(files(more=more)), options=options, lock_timeout="7s", timezone="Asia/Tokyo", jit="off"
    ) as client:
        shown = [
            client.value(f"SHOW {name}") for name in ("work_mem", "lock_timeout", "search_path", "timezone", "jit")
        ]
    assert shown == ["4MB", "0", "kept", "Asia/Tokyo", "off"]


def test_the_servers_own_account_needs_no_password_on_the_console(from_ini):
    instance = from_ini(files())
    with Client(instance, "pgbouncer", "pgbouncer", host=str(instance.directory)) as console:
        console.query("RELOAD")
    for database, host in (("pgbouncer", None), ("shop", str(instance.directory))):
        with pytest.raises(ServerError, match="password authentication failed"):
            Client(instance, database, "pgbouncer", password="x", host=host)


def test_a_reload_can_demand_certificates(from_ini):
    instance, own = from_ini(files()), AUTHORITY.issue("ann")
    instance.rewrite({**TLS_FILES, **files(more=f"auth_type = cert\n{TLS_KEYS}client_tls_key_file = $dir/none\n")})
    assert "client_tls_key_file: cannot read" in instance.command("reload").stderr
    ann(instance).close()

    instance.rewrite(files(more=f"auth_type = cert\n{TLS_KEYS}"))
    assert instance.command("reload").returncode == 0
    shown = {"sslcert": instance.write("ann.crt", own.cert), "sslkey": instance.write("ann.key", own.key)}
    assert psql(instance, "ann", "", dbname="shop", **shown) == "app"
    assert "certificate authentication failed" in psql(instance, "bob", "", dbname="shop", **shown)
    assert "valid client certificate" in psql(instance, "ann", "ann-pw", dbname="shop", sslmode="require")
    assert "SSL required" in psql(instance, "ann", "ann-pw", dbname="shop", sslmode="disable")


@needs_root
def test_root_changes_to_the_account_that_the_file_names(stack, values):
    account = machine.unprivileged_user()
    instance = stack.enter_context(IniInstance(files(more=f"user = {account.pw_name}\nwork_dir = $dir\n"), **values))
    os.chown(instance.directory, account.pw_uid, account.pw_gid)
    instance.prefix = machine.launcher(account)
    if instance.command("--version").returncode:
        pytest.skip(LACKS["public python"])
    instance.prefix = []
    instance.start()
    owners = {pwd.getpwuid(os.stat(instance.directory / "pid").st_uid).pw_name}
    for pid in instance.processes():
        with open(f"/proc/{pid}/status") as status:
            owners |= {pwd.getpwuid(int(uid)).pw_name for uid in re.search(r"Uid:(.*)", status.read())[1].split()}
    assert owners == {account.pw_name}
    ann(instance).close()
    assert instance.command("reload").returncode == 0
    assert instance.command("stop").returncode == 0
