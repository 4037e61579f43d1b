import pytest

from greenpool.lab.servers.postgres import PostgresCluster
from tests.conftest import WATCHED
from tests.support.ini import IniInstance

ROLES = """
CREATE ROLE ann LOGIN PASSWORD 'ann-pw';
CREATE ROLE bob LOGIN PASSWORD 'it''s "bob"; #1';
CREATE ROLE app LOGIN PASSWORD 'app''s pw';
CREATE ROLE finder LOGIN SUPERUSER PASSWORD 'finder-pw';
SET password_encryption = md5;
CREATE ROLE mel LOGIN PASSWORD 'mel-pw';
"""


@pytest.fixture(scope="package")
def servers():
    """Two unrelated servers with the databases shop and books. Over TCP they trust only postgres."""
    hba = ["host all postgres all trust", "host all all all md5"]
    with PostgresCluster(0, {}, hba) as one, PostgresCluster(0, {}, hba) as other:
        for server in (one.primary, other.primary):
            for sql in (ROLES, "CREATE DATABASE shop", "CREATE DATABASE books"):
                server.psql(sql)
        yield one.primary, other.primary


@pytest.fixture(scope="package")
def values(servers):
    """What the files' templates may use."""
    verifier = servers[0].psql("SELECT rolpassword FROM pg_authid WHERE rolname = 'ann'")
    return {"a": servers[0].port, "b": servers[1].port, "a_socket": servers[0].directory, "ann_verifier": verifier}


@pytest.fixture
def from_ini(request, values):
    """from_ini(files): a running greenpool. The test fails if it logs a crash."""
    instances = []

    def make(files, *, start=True, in_folder=False):
        instances.append(instance := IniInstance(files, in_folder=in_folder, **values))
        request.node.stash.setdefault(WATCHED, []).append(instance)
        return instance.start() if start else instance

    yield make
    for instance in instances:
        instance.destroy()
