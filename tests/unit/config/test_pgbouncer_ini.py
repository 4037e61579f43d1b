"""Reading pgbouncer.ini and userlist.txt."""

from contextlib import suppress
from pathlib import Path

import pytest

from greenpool.cli.main import main
from greenpool.config import ConfigError, Paths, Settings, load
from greenpool.config.databases import Host
from greenpool.config.kinds import BadValue
from greenpool.config.pgbouncer.keys import INI_KEYS, changes_for, shown_keys
from tests.support import REPOSITORY
from tests.support.mutation import FUZZ_SCALE, mutate, seeded

CLEAN = """\
[databases]
app = host=one,two port=5433 dbname=shop user=web password='hunter2 ''x'' ;#' pool_size=5
* = port=5434
[users]
ann = pool_mode=statement max_user_connections=3
[pgbouncer]
listen_addr = 127.0.0.1,::1
auth_file = userlist.txt
admin_users = ann,bob
pool_mode = transaction
server_reset_query = RESET ALL ; UNLISTEN *
http_port = 9930
"""


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("userlist.txt").touch()


def read(content, previous=None):
    Path("pgbouncer.ini").write_bytes(content.encode() if isinstance(content, str) else content)
    return load(Paths(Path("pgbouncer.ini"), key=Path("no-key")), previous)


def meaning(config):
    return config.settings, config.databases, config.pools


def test_a_file_means_what_it_says(tmp_path):
    config = read(CLEAN)
    app, settings = config.databases["app"], config.settings
    assert (app.hosts, app.dbname, app.user) == ((Host("one", 5433), Host("two", 5433)), "shop", "web")
    assert app.password == "hunter2 'x' ;#"
    assert config.entry("other").hosts == (Host("/tmp", 5434),)
    assert (config.pool_options("app", "web").size, config.pool_options("other", "web").size) == (5, 20)
    assert (config.pool_options("app", "ann").mode, config.pool_options("app", "bob").mode) == (
        "statement",
        "transaction",
    )
    assert (settings.listen_addresses, settings.admin_users) == (("127.0.0.1", "::1"), ("ann", "bob"))
    assert (settings.auth_file, settings.http_port) == (tmp_path / "userlist.txt", 9930)
    assert settings.reset_query_list == ("RESET ALL ; UNLISTEN *",)
    assert config.warnings == ()


def test_the_defaults_are_pgbouncers():
    settings = read("[pgbouncer]").settings
    assert (settings.port, settings.listen_addresses, settings.max_client_conn) == (6432, (), 100)
    assert (settings.auth_type, settings.backend_ssl_mode, settings.connect_timeout) == ("md5", "prefer", 15000)
    assert (settings.pcp_listen_addresses, settings.pcp_socket_dir, settings.pause_timeout) == ((), (), 0)
    assert settings.pid_file_name == Path("/tmp/greenpool.6432.pid")
    assert read("[pgbouncer]\npcp_port = 9000").settings.pcp_listen_addresses == ("localhost",)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(" = ", "="),
        CLEAN.replace(" = ", "\t=\t").replace("\n", " \n  "),
        CLEAN.replace("host=one,two port=", "host = one, two\tport = "),
        CLEAN.replace("=shop", '="shop"').replace("app =", '"app" ='),
        CLEAN.replace("* = port=5434", "'*' = 'port=5434' ; the rest"),
        CLEAN.replace("= userlist.txt", '= "userlist.txt"').replace("= transaction", "= 'transaction' # shared"),
        CLEAN.replace("=5\n", "=5 ; was 9\n").replace("9930", "9930 # page").replace("bob", "bob ; and, eve"),
        CLEAN.replace("[pgbouncer]", "; caf\xe9\n[ PgBouncer ] ; x\n#").replace("admin_", "Admin_").encode("latin-1"),
        CLEAN.replace("http_port", "[greenpool]\nhttp_port"),
        CLEAN.replace("pool_size=5", "pool_size=5 min_pool_size=-1"),
    ],
)
def test_files_as_people_type_them_read_the_same(saved):
    assert meaning(read(saved)) == meaning(read(CLEAN))


@pytest.mark.parametrize(
    ("section", "line", "cause"),
    [
        ("pgbouncer", "auth_typ = trust", "did you mean auth_type"),
        ("pgbouncer", "auth_type = server", "allowed: any, trust"),
        ("pgbouncer", "auth_type = hba", "needs auth_hba_file"),
        ("pgbouncer", "auth_type = cert", "client_tls_ca_file"),
        ("pgbouncer", "listen_port = many", "not a number"),
        ("pgbouncer", "listen_port: 6432", "expected name = value"),
        ("pgbouncer", "pkt_buf = large", "not a number"),
        ("pgbouncer", "client_tls_protocols = tlsv1.1", "no longer safe"),
        ("pgbouncer", "server_tls_sslmode = verify-ca", "needs server_tls_ca_file"),
        ("pgbouncer", "auth_file = \u201cusers\u201d", "typographic"),
        ("pgbouncer", "app = host=a password=hunter2", r"belongs in the section \[databases\]"),
        ("pgbouncer", "[database]", "there is no section"),
        ("pgbouncer", "[databases", "is missing"),
        ("pgbouncer", "%include missing.ini", "current folder"),
        ("pgbouncer", "%include pgbouncer.ini", "includes itself"),
        ("greenpool", "listen_port = 6432", r"belongs in the section \[pgbouncer\]"),
        ("databases", "auth_type = md5", r"belongs in the section \[pgbouncer\]"),
        ("databases", "pgbouncer = host=a", "the console's"),
        ("databases", "app = hots=a password=hunter2", "did you mean host"),
        ("databases", "app = user=a password=my hunter2", "single quotes"),
        ("databases", "app = user=a password=my hunter2=x", "unknown key"),
        ("databases", "app = user=a password='hunter2", "closing quote"),
        ("databases", "app = user=a password='it's hunter2'", "single quotes"),
        ("databases", "app = dbname= password=hunter2", "has no value"),
        ("databases", "app = host=a;password=hunter2", "blanks between"),
        ("databases", "app = port=5432,password=hunter2", "blanks between"),
        ("databases", "app = postgres://ann:hunter2@host/db", "URI"),
        ("databases", "app = host=postgres://ann:hunter2@host/db", "key=value"),
        ("databases", "   password=hunter2", "on one line"),
        ("databases", "app host=a password=hunter2", "expected name = value"),
        ("databases", "app = port=0 user=a password=hunter2", "out of range"),
        ("users", "ann = password=hunter2", "passwords belong in auth_file"),
        ("users", "ann = pool_mode=never", "allowed: session"),
    ],
)
def test_a_bad_line_is_named_with_its_remedy_and_without_its_password(capsys, section, line, cause):
    general = "" if section == "pgbouncer" else "[pgbouncer]"
    with pytest.raises(ConfigError, match=f"pgbouncer.ini:3: .*{cause}"):
        read(f"{general}\n[{section}]\n{line}\n")
    assert main(["check", "pgbouncer.ini"]) == 1
    assert "hunter2" not in "".join(capsys.readouterr())


def test_check_speaks_in_the_files_own_terms(capsys):
    read(CLEAN + "pkt_buf = 8192\nquery_wait_timeout = 5\npool_mode = session\nunix_socket_dir = nowhere\n")
    assert main(["check", "."]) == 1
    out, errors = capsys.readouterr()
    assert "ok         app = host=one,two port=5433 dbname=shop user=web password=***** pool_size=5\n" in out
    assert "ok         listen_addr = 127.0.0.1,::1\n" in out
    assert "no effect  pkt_buf = 8192\n" in out
    assert "differs    query_wait_timeout = 5\n" in out
    assert "10  replaced   pool_mode\n" in out
    assert "unix_socket_dir: the folder" in errors


@pytest.mark.parametrize("key", INI_KEYS.values(), ids=INI_KEYS)
def test_every_key_sets_a_parameter_or_is_reported(key):
    config = read(f"[pgbouncer]\n{key.name} = {key.default or ''}\n")
    assert bool(key.params) != any(f"{key.name} has no effect: " in warning for warning in config.warnings)
    assert f"`{key.name}`" in (REPOSITORY / "docs/from-pgbouncer.md").read_text() or not (key.unused or key.differs)


def test_units_and_names_are_translated():
    settings = read(
        "[pgbouncer]\ntcp_user_timeout = 1500\nserver_connect_timeout = 0.25\nclient_login_timeout = 0.5\n"
        "max_db_connections = 7\nsyslog = 1\nverbose = 2\nserver_tls_protocols = tlsv1.3\n"
        "[greenpool]\nmax_db_connections = 90\n"
    ).settings
    assert (settings.tcp_user_timeout, settings.connect_timeout, settings.authentication_timeout) == (1.5, 250, 1)
    assert (settings.max_database_connections, settings.max_db_connections) == (7, 90)
    assert (settings.log_destination, settings.log_min_messages) == (("stderr", "syslog"), "debug2")
    assert (settings.ssl_min_protocol_version, settings.backend_ssl_min_protocol_version) == ("tlsv1.2", "tlsv1.3")


def test_a_second_heading_restores_the_defaults_and_says_so():
    config = read("[pgbouncer]\nmax_client_conn = 5\nauth_user = finder\n[pgbouncer]\n")
    assert (config.settings.max_client_conn, config.settings.auth_user) == (100, "finder")
    assert "ini:2: max_client_conn has no effect: as in PgBouncer, the second [pgbouncer]" in config.warnings[0]


def test_entries_without_a_host_lead_to_declared_nodes_and_other_names_nowhere():
    config = read("[databases]\napp =\n[pgbouncer]\nbackend_hostname0 = db1\nbackend_port0 = 5432\n")
    assert (config.entry("app").hosts, config.entry("other")) == ((), None)


@pytest.mark.parametrize("text", ["", "[databases]\n", "port = 6432\nbackend_port0 = 5432\n"])
def test_a_file_that_was_cut_short_or_replaced_is_refused(text):
    running = read(CLEAN)
    with pytest.raises(ConfigError, match=r"has no \[pgbouncer\] section"):
        read(text)
    Path("other.conf").write_text(text)
    with pytest.raises(ConfigError, match=r"\[pgbouncer\] section"):
        load(Paths(Path("other.conf")), running)


def test_a_reload_names_the_keys_that_need_a_restart():
    config = read(CLEAN + "listen_addr = *\nlisten_port = 7000\nmax_client_conn = 5\n", read(CLEAN))
    assert (config.settings.port, config.settings.max_client_conn) == (6432, 5)
    assert {"listen_addr", "listen_port"} <= set(config.needs_restart)


def test_userlist():
    Path("userlist.txt").write_text(
        f'; a\r\n# b\r\n "a ""b"""\t"TEXTx" "more"\r\n"c" "old"\n"c" "md5{"0" * 32}"\n'
        '"none" ""\nd hunter2\n"e" "hunter2\n'
    )
    config = read(CLEAN)
    entries = config.passwords.entries
    assert list(entries) == ['a "b"', "c", "none"]
    assert (entries['a "b"'].password, entries["c"].md5, entries["none"].password) == (b"TEXTx", b"0" * 32, None)
    (warning,) = config.warnings
    assert 'userlist.txt:7 (and 1 more): the line is not "user" "password"' in warning
    assert "hunter2" not in warning


def test_the_console_sees_and_sets_keys_in_pgbouncers_notation():
    settings = read("[pgbouncer]\nserver_connect_timeout = 2.5\nauth_ldap_options = ldapbindpasswd=hunter2\n").settings
    rows = {key: rest for key, *rest in shown_keys(settings, Path("/a.ini"))}
    assert rows["server_connect_timeout"] == ["2.5", "15", True]
    assert (rows["listen_port"], rows["auth_user"]) == (["6432", "6432", False], [None, None, True])
    assert "hunter2" not in repr(rows)
    assert ("listen_port", "9999", "6432", False) in shown_keys(Settings(), Path("/pgpool.conf"))
    assert changes_for(settings, "Server_Connect_Timeout", "3") == {"connect_timeout": 3000}
    assert changes_for(settings, "log_statement", "on") == {"log_statement": True}
    for name, cause in (
        ("listen_port", "restart"),
        ("pkt_buf", "no effect"),
        ("x", "no such"),
        ("pool_mode", "allowed"),
    ):
        with pytest.raises(BadValue, match=cause):
            changes_for(settings, name, "5000")


def test_the_sample_passes_the_check(monkeypatch, capsys):
    monkeypatch.chdir(REPOSITORY / "etc")
    assert (main(["check", "-q", "pgbouncer.ini"]), *capsys.readouterr()) == (0, "", "")


def test_fuzzed_files_are_read_or_refused():
    rng, accepted = seeded(), 0
    pieces = [b"'", b'"', b"=", b" ", b";", b"#", b",", b"[", b"]", b"%include ", b"\xff", b"-1", b"9" * 5000]
    for _ in range(500 * FUZZ_SCALE):
        with suppress(ConfigError):
            read(mutate(rng, CLEAN.encode(), pieces))
            accepted += 1
    assert accepted > 20
