"""TLS between clients and the proxy, and through it."""

import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from cryptography.hazmat.primitives import hashes

from greenpool.lab.servers import host as machine
from greenpool.lab.servers.postgres import CommandFailed
from greenpool.wire import frontend
from tests.support import wait_until
from tests.support.client import Client
from tests.support.logins import connect, psql, refusal
from tests.support.pki import AUTHORITY, HOST, TLS, TLS_FILES, Authority

FILES = {**TLS_FILES, "pool_passwd": "sam:sam-pw\n"}
BOUND = {"sslmode": "require", "channel_binding": "require"}


def client_context(alpn=None, ciphers=None):
    context = ssl.create_default_context(cadata=AUTHORITY.cert)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if alpn:
        context.set_alpn_protocols([alpn])
    if ciphers:
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers(ciphers)
    return context


def secure(instance, context=None, direct=False):
    """A client that has shaken hands but not logged in."""
    client = Client(instance, login=False)
    if not direct:
        client.send(frontend.SSL_REQUEST)
        assert client.sock.recv(1) == b"S"
    client.sock = (context or client_context()).wrap_socket(client.sock, server_hostname="localhost")
    return client


def shown(instance):
    with secure(instance) as client:
        return client.sock.getpeercert(binary_form=True)


def workers(instance):
    def name(pid):
        with suppress(OSError), open(f"/proc/{pid}/comm") as file:
            return file.read().strip()

    return [pid for pid in instance.processes() if name(pid) == "greenpool-work"]


@pytest.fixture(scope="module")
def pair_on_disk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    for name, text in TLS_FILES.items():
        (folder / name).write_text(text)
    return {"ssl_cert": str(folder / "server.crt"), "ssl_key": str(folder / "server.key")}


@pytest.fixture
def instance(shared_proxy, pair_on_disk):
    return shared_proxy(ssl=True, worker_processes=1, **pair_on_disk)


def test_certificates_change_without_dropping_anyone(guarded, proxy):
    instance = proxy(guarded, FILES, **TLS, worker_processes=2)
    with connect(instance, "sam", "sam-pw", **BOUND) as old:
        assert psql(instance, "sam", "sam-pw", **BOUND) == "sam"
        assert shown(instance) == HOST.der
        new = AUTHORITY.issue(digest=hashes.SHA384(), use_rsa=True)
        instance.write("server.crt", new.cert)
        instance.write("server.key", new.key)
        instance.reload()
        assert {shown(instance) for _ in range(6)} == {new.der}
        assert psql(instance, "sam", "sam-pw", **BOUND) == "sam"

        instance.write("server.key", HOST.key)
        with pytest.raises(CommandFailed, match=r"server\.key"):
            instance.reload()
        assert "server.key" in instance.log()
        assert {shown(instance) for _ in range(6)} == {new.der}
        assert old.execute("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").fetchone() == (True,)

    # The broken pair is still on disk when these workers' successors start.
    killed = workers(instance)
    machine.send_signal(killed, 9)
    wait_until(lambda: not any(map(machine.is_alive, killed)))
    assert psql(instance, "sam", "sam-pw", **BOUND) == "sam"
    assert shown(instance) == new.der


def test_direct_tls_needs_alpn(instance):
    with secure(instance, client_context("postgresql"), direct=True) as client:
        client.login()
        assert client.value("SELECT repeat('x', 100000)") == "x" * 100_000
    for alpn in (None, "http/1.1"):
        with secure(instance, client_context(alpn), direct=True) as client:
            assert "ALPN" in client.receive().fields["M"]


def test_direct_tls_is_not_taken_on_a_unix_socket(instance):
    with socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(30)
        sock.connect(f"{instance.directory}/.s.PGSQL.{instance.port}")
        with pytest.raises((ssl.SSLError, ConnectionError)):
            client_context("postgresql").wrap_socket(sock, server_hostname="localhost")


def test_bytes_ahead_of_the_handshake_are_refused(instance):
    with Client(instance, login=False) as client:
        client.send(frontend.SSL_REQUEST, frontend.startup({"user": "postgres"}))
        assert "unencrypted data" in client.receive().fields["M"]
    with secure(instance) as client:
        client.send(frontend.SSL_REQUEST)
        assert client.receive().fields["C"] == "0A000"


def test_a_query_sent_with_the_startup_packet_is_not_lost(instance):
    with secure(instance) as client:
        text = "x" * 12_000  # most of one TLS record
        client.send(frontend.startup(client.startup), frontend.query(f"SELECT '{text}'"))
        client.finish_login()
        assert client.finish() == [(text,)]


@pytest.mark.parametrize("version", ["TLSv1.2", "TLSv1.3"])
def test_bulk_data_passes_both_ways_with_tls_on_both_sides(guarded, proxy, version):
    instance = proxy(guarded, FILES, **TLS, backend_ssl_mode="require")
    text = "".join(f"{number:x}," for number in range(500_000))
    with connect(instance, "sam", "sam-pw", **BOUND, ssl_max_protocol_version=version) as connection:
        query = "SELECT %s::text, ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
        assert connection.execute(query, [text]).fetchone() == (text, True)


def test_close_notify_behind_the_start_up_packet_ends_the_session(instance):
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    session = client_context("postgresql").wrap_bio(incoming, outgoing, server_hostname="localhost")
    with Client(instance, login=False) as client:
        while session.version() is None:
            with suppress(ssl.SSLWantReadError):
                session.do_handshake()
                break
            client.send(outgoing.read())
            incoming.write(client.sock.recv(65536))
        session.write(frontend.startup({"user": "postgres", "database": "postgres"}))
        with suppress(ssl.SSLWantReadError):
            session.unwrap()
        client.send(outgoing.read())
        client.sock.settimeout(10)
        wait_until(lambda: not client.sock.recv(65536))


def test_queries_that_follow_the_start_up_packet_at_once_are_answered(proxy):
    with secure(proxy(files=FILES, **TLS)) as client:
        client.send(frontend.startup({"user": "postgres", "database": "postgres"}) + frontend.query("SELECT 0"))
        for number in range(1, 4):  # more than one read, in records of their own
            client.begin(f"SELECT {number} -- {'x' * 20_000}")
        client.until()
        assert [client.finish() for _ in range(4)] == [[(str(number),)] for number in range(4)]


def test_ciphers_and_versions(proxy, tmp_path):
    weak, strong = "ECDHE-RSA-AES128-GCM-SHA256", "ECDHE-RSA-AES256-GCM-SHA384"
    finite_field = "DHE-RSA-AES256-GCM-SHA384"
    pair = AUTHORITY.issue(use_rsa=True)
    command = ["openssl", "genpkey", "-genparam", "-algorithm", "DH", "-pkeyopt", "group:ffdhe2048"]
    files = {"server.crt": pair.cert, "server.key": pair.key, "dh": subprocess.check_output(command, text=True)}
    instance = proxy(files=files, **TLS, ssl_ciphers=f"{strong}:{weak}:{finite_field}", ssl_dh_params_file="dh")

    def agreed(ciphers, curve=None):
        context = client_context(ciphers=ciphers)
        if curve:
            context.set_ecdh_curve(curve)
        with suppress(ssl.SSLError, ConnectionError), secure(instance, context) as client:
            return client.sock.cipher()[0]

    assert agreed(f"{weak}:{strong}") == weak
    if finite_field in subprocess.check_output(["openssl", "ciphers", "ALL"], text=True).split(
        ":"
    ):  # some builds lack it
        assert agreed(finite_field) == finite_field
    assert agreed("ECDHE-RSA-CHACHA20-POLY1305") is agreed(weak, "secp384r1") is None
    instance.reload(ssl_prefer_server_ciphers=True, ssl_ecdh_curve="secp384r1")
    assert agreed(f"{weak}:{strong}", "secp384r1") == strong
    instance.reload(ssl_min_protocol_version="TLSv1.3")
    assert agreed(strong) is None
    assert shown(instance) == pair.der


def test_the_passphrase_is_asked_for_once(proxy, tmp_path):
    files = {"server.crt": HOST.cert, "server.key": HOST.locked_key(b"sesame")}
    instance = proxy(
        files=files,
        **TLS,
        ssl_passphrase_command=f'echo "%p 100%%" >> {tmp_path}/asked; echo sesame',
        worker_processes=2,
    )
    assert refusal(instance, sslmode="require") is None
    assert (tmp_path / "asked").read_text() == "Enter PEM pass phrase: 100%\n"
    assert "sesame" not in instance.log() + instance.psql("SHOW pool_status")


def test_client_certificates_and_their_revocation(guarded, proxy):
    pairs = {"good": AUTHORITY.issue("sam"), "other": AUTHORITY.issue("mel"), "forged": Authority().issue("sam")}
    files = {**FILES, "pool_hba.conf": "hostssl all all all cert\n", "crl": AUTHORITY.revoking()}
    files |= {f"{name}.pem": pair.cert + pair.key for name, pair in pairs.items()}
    instance = proxy(guarded, files, **TLS, ssl_ca_cert="ca.crt", ssl_crl_file="crl", enable_pool_hba=True)

    def showing(name):
        path = str(instance.directory / f"{name}.pem")
        return psql(instance, "sam", "", sslmode="require", sslcert=path, sslkey=path)

    assert showing("good") == "sam"
    assert "certificate authentication failed" in showing("other")
    assert "requires a valid client certificate" in showing("none")
    assert "error" in showing("forged")
    assert "no pool_hba.conf entry" in psql(instance, "sam", "sam-pw", sslmode="disable")
    instance.write("crl", AUTHORITY.revoking(pairs["good"]))
    instance.reload()
    assert "error" in showing("good")
    wait_until(lambda: "certificate revoked" in instance.log())


def test_a_hashed_folder_of_authorities(guarded, proxy, tmp_path):
    (tmp_path / "ca.pem").write_text(AUTHORITY.cert)
    subprocess.run(["openssl", "rehash", tmp_path], check=True)
    instance = proxy(guarded, ssl_ca_cert_dir=tmp_path, backend_ssl_mode="verify-full")
    assert instance.psql("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()") == "t"


def test_tls_server_connections_keep_to_the_budget_across_workers(guarded, proxy):
    guarded.primary.psql("CREATE ROLE busy LOGIN PASSWORD 'busy-pw'")
    parameters = {"pool_mode": "transaction", "default_pool_size": 2, "worker_processes": 3}
    instance = proxy([guarded.primary], {**TLS_FILES, "pool_passwd": "busy:busy-pw\n"}, **TLS, **parameters)
    # Only those that ran a statement count: one that was closed may linger for a moment.
    census = """SELECT count(*), bool_and(ssl) FROM pg_stat_activity JOIN pg_stat_ssl USING (pid), pg_sleep(0.002)
                WHERE usename = 'busy' AND state = 'active'"""

    def work(_):
        with connect(instance, "busy", "busy-pw", **BOUND) as connection:
            return {connection.execute(census).fetchone() for _ in range(15)}

    with ThreadPoolExecutor(9) as threads:
        assert set().union(*threads.map(work, range(9))) <= {(1, True), (2, True)}
    count = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'busy'"
    wait_until(lambda: int(guarded.primary.psql(count)) <= 2)


def test_a_broken_pair_stops_the_start(proxy):
    with pytest.raises(CommandFailed, match="not a PEM certificate"):
        proxy(files={**TLS_FILES, "server.crt": "junk"}, **TLS)
