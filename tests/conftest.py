"""Real PostgreSQL servers and real greenpool processes for the tests."""

import itertools
import re

import pytest

from greenpool.lab.instance import Instance
from greenpool.lab.postgres import Cluster

pytest.register_assert_rewrite("tests.support")

# Over TCP, members of these roles are asked for a password: CREATE ROLE x LOGIN PASSWORD 'y' IN ROLE scram_users.
# For md5, SET password_encryption = md5 first. Everybody else is trusted.
PASSWORD_GROUPS = {"md5_users": "md5", "scram_users": "scram-sha-256", "password_users": "password"}
HBA = [f"host all +{group} all {method}" for group, method in PASSWORD_GROUPS.items()]
CRASH = re.compile("Traceback|internal error")

_numbers = itertools.count()


def start_cluster(standbys, settings, hba=()):
    cluster = Cluster(standbys, settings, [*hba, *HBA])
    cluster.primary.psql("; ".join(f"CREATE ROLE {group}" for group in PASSWORD_GROUPS))
    cluster.catch_up()
    return cluster


@pytest.fixture(scope="session")
def cluster():
    """A primary and a standby that the tests of one pytest process share. Leave them as you found them."""
    with start_cluster(1, {"max_connections": 200}) as shared:
        yield shared


@pytest.fixture
def make_cluster():
    """make_cluster(standbys=1, hba=(), **postgresql_settings): servers for this test alone, to treat as it likes."""
    clusters = []

    def make(standbys=1, hba=(), **settings):
        clusters.append(start_cluster(standbys, settings, hba))
        return clusters[-1]

    yield make
    for private in clusters:
        private.destroy()


@pytest.fixture
def make_database(cluster):
    """make_database(setup_sql=""): the name of a new database in `cluster`, present on the standby too."""
    names = []

    def make(setup=""):
        names.append(name := f"db{next(_numbers)}")
        cluster.primary.psql(f"CREATE DATABASE {name}")
        if setup:
            cluster.primary.psql(setup, name)
        cluster.catch_up()
        return name

    yield make
    for name in names:
        cluster.primary.psql(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


@pytest.fixture
def database(make_database):
    return make_database()


@pytest.fixture
def proxy(request):
    """proxy(cluster=the shared one, files={name: text}, start=True, **parameters): a running Instance.

    `cluster` may also be a list of servers. `arguments`, `environment` and `prefix` pass to Instance.
    The test fails if the instance logs a crash.
    """
    instances = request.node.greenpool_instances = []

    def make(cluster=None, files=None, *, start=True, arguments=(), environment=None, prefix=(), **parameters):
        cluster = request.getfixturevalue("cluster") if cluster is None else cluster
        servers = getattr(cluster, "servers", cluster)
        parameters = {"worker_processes": 2, **parameters}
        instance = Instance(servers, parameters, files, arguments=arguments, environment=environment, prefix=prefix)
        instances.append(instance)
        return instance.start() if start else instance

    yield make
    for instance in instances:
        instance.destroy()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    """Fail a test whose proxy logged a crash, and show the log of any that fails.

    This looks before the fixtures are torn down, so that pulling the servers from under a proxy fails nothing.
    """
    report = (yield).get_result()
    if call.when == "teardown":
        return
    for instance in getattr(item, "greenpool_instances", ()):
        log = instance.log()
        crash = CRASH.search(log)
        if crash and report.passed:
            report.outcome = "failed"
            report.longrepr = f"greenpool logged a crash:\n{log[max(0, crash.start() - 200) :][:6000]}"
        elif report.failed:
            report.sections.append((f"log of greenpool on port {instance.port}", log[-6000:]))
