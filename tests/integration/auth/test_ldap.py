"""The ldap method, against a real slapd."""

import socket

import pytest

from tests.integration.auth import slapd
from tests.support import free_port, messages
from tests.support.client import END, Client, ServerError
from tests.support.logins import connect, psql, refusal
from tests.support.pki import AUTHORITY, Authority

pytest.importorskip("ldap3")
pytestmark = pytest.mark.skipif(not slapd.SLAPD, reason="slapd is not installed")

FAILED = "LDAP authentication failed"
SIMPLE = 'ldapprefix="uid=" ldapsuffix=",ou=people,dc=example"'
READER = 'ldapbinddn="uid=reader,dc=example" ldapbindpasswd=reader-pw'


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    with slapd.directory(tmp_path_factory.mktemp("slapd")) as ports:
        yield ports


@pytest.fixture
def start(guarded, proxy, tmp_path):
    def start(options, authority=AUTHORITY, **parameters):
        (tmp_path / "ca.crt").write_text(authority.cert)
        files = {"pool_hba.conf": rules(options), "pool_passwd": "sam:sam-pw\nmel:mel-pw\n"}
        environment = {"LDAPTLS_CACERT": str(tmp_path / "ca.crt"), "LDAPTLS_REQCERT": "demand"}
        return proxy(guarded, files, environment=environment, enable_pool_hba=True, **parameters)

    return start


def rules(options):
    return f"host all postgres all trust\nhost all all all ldap {options}\n"


def switch(instance, options):
    instance.write("pool_hba.conf", rules(options))
    instance.reload()


def test_every_way_to_bind(start, ports):
    server = f"ldapserver=127.0.0.1 ldapport={ports.plain}"
    ways = [
        f"{server} {SIMPLE}",
        f"{server} {SIMPLE} ldaptls=1",
        f"ldapserver=localhost ldapport={ports.tls} ldapscheme=ldaps {SIMPLE}",
        f'ldapserver="127.0.0.1:{free_port()} 127.0.0.1:{ports.plain}" {SIMPLE}',
        f"{server} ldapbasedn=dc=example",
        f'{server} ldapbasedn=dc=example ldaptls=1 {READER} ldapsearchfilter="(mail=$username@example.com)"',
        f'ldapurl="ldaps://127.0.0.1:{ports.tls}/ou=people,dc=example?cn?one"',
    ]
    instance = start(ways[0])
    for way in ways:
        switch(instance, way)
        assert psql(instance, "sam", "directory-pw") == "sam", way
        for user, password in [("sam", "sam-pw"), ("ghost", "directory-pw"), ("s*", "directory-pw")]:
            assert FAILED in refusal(instance, user, password), way
    assert "-pw" not in instance.log()


def test_auth_type_takes_its_directory_from_auth_ldap_options(guarded, proxy, ports):
    options = f"ldapserver=127.0.0.1 ldapport={ports.plain} {SIMPLE}"
    files = {"userlist.txt": '"sam" "sam-pw"\n'}
    instance = proxy(guarded, files, auth_type="ldap", auth_ldap_options=options, auth_file="userlist.txt")
    assert psql(instance, "sam", "directory-pw") == "sam"
    assert FAILED in refusal(instance, "sam", "sam-pw")


def test_an_empty_password_is_not_an_anonymous_bind(start, ports):
    instance = start(f"ldapserver=127.0.0.1 ldapport={ports.plain} {SIMPLE}")
    with pytest.raises(ServerError, match=FAILED):
        Client(instance, user="sam", password="")


def test_a_search_must_find_exactly_one_entry(start, ports):
    instance = start(f"ldapserver=127.0.0.1 ldapport={ports.plain} ldapbasedn=dc=example")
    assert FAILED in refusal(instance, "mel", "directory-pw")
    assert "more than one entry" in instance.log()


def test_the_directorys_certificate_is_checked(start, ports):
    instance = start(f"ldapserver=127.0.0.1 ldapport={ports.plain} ldaptls=1 {SIMPLE}", Authority("another"))
    assert FAILED in refusal(instance, "sam", "directory-pw")
    switch(instance, f"ldapserver=127.0.0.1 ldapport={ports.tls} ldapscheme=ldaps {SIMPLE}")
    assert FAILED in refusal(instance, "sam", "directory-pw")
    assert sum("certificate verify failed" in line for line in instance.log().splitlines()) == 2


def test_the_password_reaches_the_server_only_if_the_rule_says_so(start, ports):
    options = f"ldapserver=127.0.0.1 ldapport={ports.plain} {SIMPLE}"
    instance = start(options)
    assert "has none that fits" in psql(instance, "pat", "pat-pw")
    switch(instance, f"{options} backend_use_passwd=1")
    assert psql(instance, "pat", "pat-pw") == "pat"


def test_a_silent_directory_stalls_only_its_own_logins(start):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(30)
        instance = start(f"ldapserver=127.0.0.1 ldapport={silent.getsockname()[1]} {SIMPLE}", pool_mode="transaction")
        waiting = []
        for _ in range(20):
            client = Client(instance, login=False)
            client.send(messages.startup({"user": "sam"}))
            assert client.receive().kind == "R"
            client.send(messages.message("p", b"directory-pw\0"))
            waiting.append((client, silent.accept()[0]))
        with connect(instance) as neighbour:
            assert neighbour.execute("SELECT 1").fetchone() == (1,)
        for client, call in waiting:
            assert not client.has_input()
            call.close()
            refused, end = client.until(END)
            assert FAILED in refused.fields["M"] and end.kind == END
            client.close()
