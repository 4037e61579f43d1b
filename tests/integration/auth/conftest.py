from functools import partial

import pytest

from greenpool.lab.servers.postgres import PostgresCluster
from tests.support.pki import AUTHORITY, HOST

ROLES = """
CREATE ROLE scram_users; CREATE ROLE md5_users; CREATE ROLE password_users;
CREATE ROLE sam LOGIN PASSWORD 'sam-pw' IN ROLE scram_users;
CREATE ROLE pat LOGIN PASSWORD 'pat-pw' IN ROLE password_users;
CREATE ROLE finder LOGIN SUPERUSER PASSWORD 'finder-pw' IN ROLE scram_users;
CREATE ROLE tess LOGIN;
SET password_encryption = md5;
CREATE ROLE mel LOGIN PASSWORD 'mel-pw' IN ROLE md5_users;
"""
HBA = [
    "host all +scram_users all scram-sha-256",
    "host all +md5_users all md5",
    "host all +password_users all password",
    "hostssl all tess all cert",
    "host all postgres all trust",
    "host all all all scram-sha-256",
]


@pytest.fixture(scope="package")
def guarded():
    """A primary and a standby that offer TLS and trust only postgres.

    sam logs in by SCRAM, mel by md5, pat by clear password and tess by certificate. finder is for auth_user.
    """
    with PostgresCluster(1, {}, []) as cluster:
        cluster.primary.psql(ROLES)
        cluster.catch_up()
        for server in cluster.servers:
            for name, text in (("server.crt", HOST.cert), ("server.key", HOST.key), ("ca.crt", AUTHORITY.cert)):
                server.write(name, text)
            server.hba = HBA
            server.configure(ssl=True, ssl_ca_file="ca.crt")
        yield cluster


@pytest.fixture
def proxy(proxy):
    """One worker unless a test asks for more: it starts sooner, and a pool that one login has warmed is the next's."""
    return partial(proxy, worker_processes=1)
