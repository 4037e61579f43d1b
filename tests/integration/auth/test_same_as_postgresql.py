"""The same rules, given to PostgreSQL and to greenpool, let in the same clients."""

import itertools
import os
import pwd

import pytest

from greenpool.auth.rules import Applicant, HbaMatcher
from greenpool.config.hba import read_hba
from greenpool.config.name_pattern import compile_name_pattern
from greenpool.lab.servers.postgres import PostgresCluster
from greenpool.net import Peer
from greenpool.wire.startup import Startup
from tests.support.client import Client
from tests.support.forked import ForkedInstance
from tests.support.logins import refusal
from tests.support.marks import needs_postgres
from tests.support.pki import AUTHORITY, TLS, TLS_FILES

ROLES = """
CREATE ROLE staff; CREATE ROLE team IN ROLE staff;
CREATE ROLE sam LOGIN REPLICATION PASSWORD 'right' IN ROLE team;
CREATE ROLE old LOGIN PASSWORD 'right' VALID UNTIL '2001-01-01';
CREATE ROLE barred NOLOGIN PASSWORD 'right';
SET password_encryption = md5;
CREATE ROLE mel LOGIN SUPERUSER PASSWORD 'right';
"""
# Lets the test reconfigure the server, and marks the file as one that tells replication apart.
FIRST = ["local all,replication postgres trust"]
RULES = {
    "methods": ["local all all password", "hostssl all all all scram-sha-256", "hostnossl all all all md5"],
    "names": [
        "host all mel all reject",
        "host sameuser all all trust",
        'host "all" all all trust',
        'local postgres,staff "all",mel,old,barred trust',
        "hostssl replication sam all md5",
    ],
    "roles": ["local samerole all trust", "hostssl all +staff all reject", "host all,replication +team,mel all md5"],
    "networks": [
        "host all all 10.0.0.0/8 trust",
        "host all all ::/0 trust",
        "host all all 127.0.0.2/31 trust",
        "host all sam 127.9.9.9/8 md5",
        "host all mel 127.0.0.0 255.0.255.0 password",
        "hostgssenc all all all trust",
        "hostnogssenc all old 0.0.0.0/0 trust",
    ],
    "hosts": [
        "host all all .example.com trust",
        "host all sam LocalHost md5",
        "hostssl all mel samehost trust",
        "hostnossl all old samenet trust",
    ],
    "certificates": [
        "hostssl postgres all all cert",
        "hostssl sam all all md5 clientcert=verify-ca",
        "hostssl staff all all trust clientcert=verify-full",
    ],
    "peers": ["local postgres all peer map=own", "local sam all peer", "local staff all ident map=strangers"],
    "certificates with maps": [
        "hostssl postgres all all cert map=people",
        "hostssl sam all all cert clientname=DN map=subjects",
        "hostssl staff all all cert map=strangers",
    ],
    "expressions": [
        'host "/^s.{2,2}$" /^[[:lower:]]el all reject',
        "host /^s /m$,/^M all md5",
        r"local /gres\M /(?i)^(MEL|OLD)$ trust",
    ],
    "peers with expressions": ["local postgres all peer map=wide", "local sam all peer map=all"],
}
ME = pwd.getpwuid(os.geteuid()).pw_name
MAPS = rf"""
own {ME} sam
own "/^{ME[0]}" mel
own /^(){ME}$ o\1ld
own nobody-at-all barred
strangers somebody-else mel
people /^(s.*)$ \1
people /^sa(m)$ \1el
subjects "CN=sam" old
subjects sam mel
"""
NEWER_MAPS = f"wide {ME} +staff\nwide /. /^.el$\nall {ME} all\n"
SINCE_16 = ("expressions", "peers with expressions")
TARGETS = [
    ("right", {"dbname": "postgres"}),
    ("wrong", {"dbname": "postgres"}),
    ("right", {"dbname": "sam"}),
    ("right", {"dbname": "staff"}),
    ("right", {"replication": "true"}),
]


@pytest.fixture(scope="module")
def doors():
    """The standby applies the rules itself. The primary has the same roles, and trusts the proxy before it."""
    with PostgresCluster(1, {}, []) as cluster:
        for sql in (ROLES, "CREATE DATABASE sam", "CREATE DATABASE staff"):
            cluster.primary.psql(sql)
        cluster.primary.psql("REVOKE CONNECT ON DATABASE staff FROM PUBLIC; GRANT CONNECT ON DATABASE staff TO staff")
        cluster.catch_up()
        for name, text in TLS_FILES.items():
            cluster.standby.write(name, text)
        cluster.standby.configure(ssl=True, ssl_ca_file="ca.crt")
        sam = AUTHORITY.issue("sam")
        files = {**TLS_FILES, "pool_hba.conf": FIRST[0], "sam.crt": sam.cert, "sam.key": sam.key}
        parameters = {**TLS, "ssl_ca_cert": "ca.crt", "enable_pool_hba": True, "auth_user": "postgres"}
        with ForkedInstance([cluster.primary], {**parameters, "worker_processes": 1}, files) as instance:
            yield cluster.standby, instance.start()


def admitted(door, transports):
    return {
        (user, password, *target.values(), transport)
        for user, (password, target), transport in itertools.product(
            ["sam", "mel", "old", "barred", "ghost"], TARGETS, transports
        )
        if refusal(door, user, password, **target, **transports[transport]) is None
    }


@pytest.mark.parametrize("name", [pytest.param(it, marks=needs_postgres(16)) if it in SINCE_16 else it for it in RULES])
def test_the_same_clients_get_in(doors, name):
    server, instance = doors
    server.hba = [*FIRST, *RULES[name], "local all,replication all reject", "host all,replication all all reject"]
    maps = MAPS + NEWER_MAPS * (name in SINCE_16)
    server.write("pg_ident.conf", maps)
    server.configure()
    instance.write("pool_ident.conf", maps)
    instance.write("pool_hba.conf", "\n".join(FIRST + RULES[name]))
    instance.reload()
    certificate = {"sslcert": str(instance.directory / "sam.crt"), "sslkey": str(instance.directory / "sam.key")}

    def transports(door):
        tls = {"tls": {"sslmode": "require"}}
        if name.startswith("certificates"):
            return {**tls, "certificate": {"sslmode": "require", **certificate}}
        return {**tls, "plain": {"sslmode": "disable"}, "local": {"host": str(door.directory)}}

    expected = admitted(server, transports(server))
    assert len(expected) >= 3
    assert admitted(instance, transports(instance)) == expected
    assert "Traceback" not in instance.log()


def test_regular_expressions_match_the_names_that_postgresqls_do(doors):
    patterns = r"""^a$ a$ \Aa\Z a.b ^\w+$ ^\d{2}$ a{,2} a{b [[:upper:]] [^[:alpha:]_] [\d.]$ []a]b [a\]]b \ya \ma a\M
        a\Y [[:<:]]b a[[:>:]] a\bb a\Bb (?i)^A ***=a.b ***:^a ^(a|b)\1$ ^(?!a) (?<=a)b ^a*?b$ [a&&b] [[a]
        ^[[:word:]]+$"""
    names = ["a", "a\n", "A", "ab", "a.b", "a\nb", "aa", "12", "é", "a b", "a\bb", "a\\b"]
    names += ["a{,2}", "a{b", "]b", "&", "["]
    with Client(doors[0], host=str(doors[0].directory)) as server:
        for pattern, name in itertools.product(patterns.split(), names):
            expected = server.value('SELECT $1::text COLLATE "C" ~ $2::text', name, pattern) == "t"
            assert bool(compile_name_pattern(pattern).search(name)) == expected, (pattern, name)


@pytest.mark.parametrize(
    ("address", "host", "matches"),
    [
        ("2001:db8::/32", "2001:db8:1::5", True),
        ("2001:db8::/32", "2001:db9::5", False),
        ("2001:db8:: ffff:ffff::", "2001:db8::5", True),
        ("0.0.0.0/0", "::1", False),
        ("samehost", "127.0.0.9", False),
        ("samenet", "127.0.0.9", True),
    ],
)
def test_addresses_that_a_test_cannot_call_from(tmp_path, address, host, matches):
    (tmp_path / "hba").write_text(f"host all all {address} trust")
    applicant = Applicant(Startup("ann", "db"), Peer(host), False, set)
    assert (HbaMatcher(read_hba(tmp_path / "hba")).match(applicant) is not None) == matches
