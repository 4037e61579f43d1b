"""Our side of a login to a real PostgreSQL."""

import gevent
import pytest

from greenpool.auth import keys
from greenpool.auth.client import Connection
from greenpool.auth.gate import Credentials
from greenpool.auth.server import NeedsPassword, connect, send_cancel
from greenpool.config.passwords import read_server_secret
from greenpool.errors import PgError
from tests.support.logins import make_config
from tests.support.pki import AUTHORITY, HOST, Authority

IS_TLS = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
TESS = AUTHORITY.issue("tess")
FILES = {
    "ca.crt": AUTHORITY.cert,
    "other.crt": Authority("another authority").cert,
    "revoked.crl": AUTHORITY.revoking(HOST),
    "empty.crl": AUTHORITY.revoking(),
    "tess.crt": TESS.cert,
    "tess.key": TESS.key,
}


@pytest.fixture
def log_in(guarded, tmp_path):
    def log_in(user="postgres", credentials=None, host="127.0.0.1", server=guarded.primary, **parameters):
        config = make_config(tmp_path, FILES, **parameters)
        place = {"address": None if host.startswith("/") else server.host, "timeout": 30}
        return Connection(connect(config, host, server.port, user, "postgres", credentials or Credentials(), **place))

    return log_in


@pytest.mark.parametrize("mode", ["disable", "require"])
@pytest.mark.parametrize(("user", "method"), [("sam", "scram-sha-256"), ("mel", "md5"), ("pat", "password")])
def test_a_password_answers_every_method(log_in, user, method, mode):
    with log_in(user, Credentials(password=f"{user}-pw".encode()), backend_ssl_mode=mode) as connection:
        assert (connection.login.asked, connection.login.tls) == (method, mode == "require")
        assert connection.query("SELECT session_user, pg_backend_pid()") == [(user, str(connection.login.pid))]
    with pytest.raises(PgError) as wrong:
        log_in(user, Credentials(password=b"wrong"), backend_ssl_mode=mode)
    assert wrong.value.sqlstate == "28P01"
    with pytest.raises(NeedsPassword) as needed:
        log_in(user, backend_ssl_mode=mode)
    assert needed.value.asked == method


def test_an_md5_hash_answers_md5_and_nothing_else(log_in):
    log_in("mel", Credentials(md5=keys.md5_hash(b"mel-pw", "mel"))).close()
    with pytest.raises(NeedsPassword):
        log_in("sam", Credentials(md5=keys.md5_hash(b"sam-pw", "sam")))


def test_scram_keys_log_in_only_where_their_verifier_is(guarded, log_in):
    stored = guarded.primary.psql("SELECT rolpassword FROM pg_authid WHERE rolname = 'sam'")
    verifier = read_server_secret(stored).verifier
    log_in("sam", Credentials(scram=keys.derive(b"sam-pw", verifier.salt, verifier.iterations))).close()
    with pytest.raises(NeedsPassword):
        log_in("sam", Credentials(scram=keys.derive(b"sam-pw", b"another salt", verifier.iterations)))


@pytest.mark.parametrize(
    "password",
    ["I\u00adX", "\u2168", "a\u00a0b", "e\u0301", "\u00e9\u0007", "\u0627\u0031", "\U0001f600\u00aa", "\u00ad"],
)
def test_passwords_are_normalised_as_postgresql_does(guarded, password):
    sql = f"BEGIN; CREATE ROLE odd PASSWORD '{password}'; SELECT rolpassword FROM pg_authid WHERE rolname = 'odd'"
    verifier = read_server_secret(guarded.primary.psql(sql)).verifier
    assert keys.derive(password.encode(), verifier.salt, verifier.iterations).verifier == verifier


@pytest.mark.parametrize(
    ("mode", "host", "more", "problem"),
    [
        ("prefer", "localhost", {}, None),
        ("verify-ca", "elsewhere", {"ssl_ca_cert": "ca.crt"}, None),
        ("verify-ca", "localhost", {"ssl_ca_cert": "other.crt"}, "certificate verify failed"),
        ("require", "localhost", {"backend_ssl_ca_cert": "other.crt"}, "certificate verify failed"),
        ("verify-full", "localhost", {"backend_ssl_ca_cert": "ca.crt", "ssl_ca_cert": "other.crt"}, None),
        ("verify-full", "127.0.0.1", {"ssl_ca_cert": "ca.crt"}, None),
        ("verify-full", "elsewhere", {"ssl_ca_cert": "ca.crt"}, "Hostname mismatch"),
        ("verify-full", "localhost", {}, "certificate verify failed"),
        ("verify-full", "localhost", {"ssl_ca_cert": "ca.crt", "backend_ssl_crl_file": "empty.crl"}, None),
        ("verify-full", "localhost", {"ssl_ca_cert": "ca.crt", "backend_ssl_crl_file": "revoked.crl"}, "revoked"),
    ],
)
def test_the_servers_certificate_is_checked(log_in, mode, host, more, problem):
    if problem:
        with pytest.raises(PgError, match=problem):
            log_in(host=host, backend_ssl_mode=mode, **more)
    else:
        with log_in(host=host, backend_ssl_mode=mode, **more) as connection:
            assert connection.query(IS_TLS) == [("t",)]


def test_a_server_without_tls_is_refused_only_if_tls_is_required(make_cluster, log_in):
    cluster = make_cluster(standbys=0)
    with log_in(server=cluster.primary, backend_ssl_mode="prefer") as connection:
        assert connection.query(IS_TLS) == [("f",)]
    with pytest.raises(PgError, match="does not offer TLS"):
        log_in(server=cluster.primary, backend_ssl_mode="require")


def test_we_can_show_the_server_a_certificate(log_in):
    log_in("tess", backend_ssl_mode="require", backend_ssl_cert="tess.crt", backend_ssl_key="tess.key").close()
    with pytest.raises(PgError, match="requires a valid client certificate"):
        log_in("tess", backend_ssl_mode="require")


def test_queries_over_a_unix_socket(guarded, log_in):
    with log_in(host=str(guarded.primary.directory), backend_ssl_mode="require") as connection:
        assert connection.query("SELECT $1::text AS a, $2::int + 1 AS b, $3::text AS c", "it's", 1, None) == [
            ("it's", "2", None)
        ]
        assert connection.columns == ["a", "b", "c"]
        with pytest.raises(PgError) as failure:
            connection.query("SELECT 1 / 0")
        assert failure.value.sqlstate == "22012"
        assert connection.query("SELECT 1; SELECT 2") == [("2",)]


@pytest.mark.parametrize("mode", ["disable", "require"])
def test_a_cancel_reaches_the_query(guarded, log_in, tmp_path, mode):
    def sleep():
        with pytest.raises(PgError) as cancelled:
            connection.query("SELECT pg_sleep(60)")
        return cancelled.value.sqlstate

    with log_in(backend_ssl_mode=mode) as connection:
        config, login = make_config(tmp_path, backend_ssl_mode=mode), connection.login
        sleeper = gevent.spawn(sleep)
        while not sleeper.ready():
            send_cancel(config, guarded.primary.host, guarded.primary.port, login.pid, login.secret, 30)
            sleeper.join(0.2)
    assert sleeper.get() == "57014"
