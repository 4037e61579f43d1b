"""Certificates as `openssl` makes them with no options, which Python 3.13's default contexts refuse."""

import shutil
import ssl
import subprocess

import pytest

from greenpool.cluster.dcs.etcd.client import EtcdClient
from greenpool.cluster.patroni.api import fetch, tls_context
from greenpool.errors import UserError
from greenpool.lab.servers.host import wait_until
from tests.support.fleet import Canned, etcd_parameters

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")

CLUSTER = {"members": [{"name": "a", "role": "leader", "host": "a"}]}
KEY = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
SUBJECTS = {"host": ("/CN=pool", "127.0.0.1"), "nameless": ("/O=pool", "127.0.0.1"), "far": ("/CN=far", "127.0.0.2")}


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pki")
    commands = [f"req -x509 {KEY} -subj /CN={name} -keyout {name}.key -out {name}.crt" for name in ("ca", "other")]
    for name, (subject, address) in SUBJECTS.items():
        (folder / f"{name}.ext").write_text(f"subjectAltName = IP:{address}\n")
        commands.append(f"req {KEY} -subj {subject} -keyout {name}.key -out {name}.csr")
        commands.append(f"x509 -req -in {name}.csr -CA ca.crt -CAkey ca.key -extfile {name}.ext -out {name}.crt")
    for command in commands:
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    return folder


def serve(pki, name, body):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pki / f"{name}.crt", pki / f"{name}.key")
    return Canned(body, tls=context)


def read_etcd(read_config, server, **parameters):
    client = EtcdClient(read_config(**etcd_parameters([server]), **parameters), timeout=30)
    try:
        return client.read()
    finally:
        client.close()


@pytest.mark.parametrize("service", ["patroni", "etcd"])
def test_a_plain_authority_is_accepted_and_chain_and_name_are_still_verified(read_config, pki, service):
    def reaches(name, authority):
        with serve(pki, name, {**CLUSTER, "header": {"revision": 7}}) as server:
            if service == "etcd":
                return read_etcd(read_config, server, wd_etcd_ca_cert=authority).revision == 7
            settings = read_config(
                patroni_urls=server.url, failover_method="follow", patroni_ca_cert=authority
            ).settings
            return fetch(server.url, tls_context(settings)).leader == "a"

    assert reaches("host", pki / "ca.crt")
    for authority in (pki / "other.crt", None):
        with pytest.raises(UserError, match="certificate verify failed"):
            reaches("host", authority)
    with pytest.raises(UserError, match=r"mismatch|doesn't match"):
        reaches("far", pki / "ca.crt")


def test_a_member_that_patroni_names_by_https_is_verified_by_the_systems_authorities(pki, monkeypatch):
    with serve(pki, "host", CLUSTER) as server:
        with pytest.raises(UserError, match="certificate verify failed"):
            fetch(server.url, None)
        monkeypatch.setenv("SSL_CERT_FILE", str(pki / "ca.crt"))
        assert fetch(server.url, None).leader == "a"


def test_etcd_with_logins_refuses_a_common_name_and_the_error_says_what_to_do(read_config, pki, make_etcd):
    tls = [f"--cert-file={pki}/nameless.crt", f"--key-file={pki}/nameless.key", f"--trusted-ca-file={pki}/ca.crt"]
    (member,) = make_etcd(scheme="https", options=[*tls, "--client-cert-auth", "--bcrypt-cost=4"], wait=False)
    wait_until(lambda: "serving client traffic" in member.log())
    for command in ("user add root:root", "auth enable"):
        member.ctl(f"--cacert={pki}/ca.crt", f"--cert={pki}/host.crt", f"--key={pki}/host.key", *command.split())

    def log_in(name):
        files = {"wd_etcd_ca_cert": pki / "ca.crt", "wd_etcd_cert": pki / f"{name}.crt"}
        login = {"wd_etcd_key": pki / f"{name}.key", "wd_etcd_user": "root", "wd_etcd_password": "root"}
        return read_etcd(read_config, member, **files, **login)

    with pytest.raises(UserError, match="Give wd_etcd_cert a certificate whose subject has no CN"):
        log_in("host")
    assert log_in("nameless").entries == {}
