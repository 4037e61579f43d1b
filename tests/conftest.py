"""Real PostgreSQL servers and real greenpool processes for the tests."""

import itertools
import os
import re
import shutil
import sys
from contextlib import ExitStack

import pytest

from greenpool.config import Paths, load
from greenpool.lab.servers.instance import render
from greenpool.lab.servers.postgres import PostgresCluster
from tests.support import differential, ordering, wait_until
from tests.support.client import Client
from tests.support.forked import ForkedInstance
from tests.support.marks import postgres_version
from tests.support.modes import MODES
from tests.support.pki import TLS_FILES

# Over TCP, members of these roles are asked for a password: CREATE ROLE x LOGIN PASSWORD 'y' IN ROLE scram_users.
# For md5, SET password_encryption = md5 first. Everybody else is trusted.
PASSWORD_GROUPS = {"md5_users": "md5", "scram_users": "scram-sha-256", "password_users": "password"}
HBA = [f"host all +{group} all {method}" for group, method in PASSWORD_GROUPS.items()]
TWO_WORKERS = {"worker_processes": 2}  # what a machine with two CPUs gets by default
CRASH = re.compile("Traceback|internal error")
MEMORY = "/dev/shm"

WATCHED = pytest.StashKey[list]()
FAILED = pytest.StashKey[bool]()

pytest_plugins = ["tests.support.selection"]

# Or each of the hundreds of greenpool processes would compile every module that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

_numbers = itertools.count()


def start_cluster(standbys, settings, hba=(), parent="/tmp"):
    cluster = PostgresCluster(standbys, settings, [*hba, *HBA], parent)
    cluster.primary.psql("; ".join(f"CREATE ROLE {group}" for group in PASSWORD_GROUPS))
    cluster.catch_up()
    return cluster


@pytest.fixture(scope="session")
def cluster():
    """A primary and a standby that offer TLS, shared by the tests of a pytest process. Leave them as you found them."""
    settings = {"max_connections": 200, "log_connections": True, "log_disconnections": True}
    # Its databases come and go by the hundred, which would be gigabytes of writes to a disk.
    roomy = os.access(MEMORY, os.W_OK) and shutil.disk_usage(MEMORY).free > 8 * 2**30
    with start_cluster(1, settings, parent=MEMORY if roomy else "/tmp") as shared:
        for server in shared.servers:  # only now, so that replication goes on without TLS
            for name, text in TLS_FILES.items():
                server.write(name, text)
            server.configure(ssl=True)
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
        with Client(cluster.primary) as admin:  # copying the files is cheaper than writing them to the WAL
            admin.query(f"CREATE DATABASE {name}" + " STRATEGY file_copy" * (postgres_version() >= 15))
            if setup:
                with Client(cluster.primary, name) as owner:
                    owner.query(setup)
            position = admin.value("SELECT pg_current_wal_flush_lsn()")
        with Client(cluster.standby) as reader:
            replayed = f"SELECT pg_last_wal_replay_lsn() >= '{position}'"
            wait_until(lambda: reader.value(replayed) == "t", "the standby to have the database")
        return name

    yield make
    with Client(cluster.primary) as admin:
        for name in names:
            admin.query(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


@pytest.fixture
def database(make_database):
    return make_database()


@pytest.fixture
def instance_class():
    return ForkedInstance


@pytest.fixture
def proxy(request, instance_class):
    """proxy(cluster=the shared one, files={name: text}, start=True, **parameters): a running Instance.

    `cluster` may also be a list of servers. `arguments`, `environment` and `prefix` pass to Instance.
    The test fails if the instance logs a crash.
    """
    instances = []

    def make(cluster=None, files=None, *, start=True, arguments=(), environment=None, prefix=(), **parameters):
        cluster = request.getfixturevalue("cluster") if cluster is None else cluster
        servers = getattr(cluster, "servers", cluster)
        parameters = {**TWO_WORKERS, **parameters}
        instance = instance_class(
            servers, parameters, files, arguments=arguments, environment=environment, prefix=prefix
        )
        instances.append(instance)
        request.node.stash.setdefault(WATCHED, []).append(instance)
        return instance.start() if start else instance

    yield make
    for instance in instances:
        instance.destroy()


@pytest.fixture(scope="module")
def _running_instances():
    instances = {}
    yield instances
    for instance in instances.values():
        instance.destroy()


@pytest.fixture
def shared_proxy(request, cluster, _running_instances):
    """Like `proxy`, but the tests of a module that ask for the same parameters get the same instance.

    Give each test a database of its own. An instance on which a test has failed is not used again.
    The files of pki.py lie beside its pgpool.conf.
    """
    used = set()

    def get(**parameters):
        used.add(key := repr(sorted(parameters.items())))
        if key in _running_instances:
            _running_instances[key].log_file.write_text("")
        else:
            _running_instances[key] = ForkedInstance(cluster.servers, {**TWO_WORKERS, **parameters}, TLS_FILES)
        instance = _running_instances[key]
        request.node.stash.setdefault(WATCHED, []).append(instance)
        return instance if instance.process else instance.start()

    yield get
    if request.node.stash.get(FAILED, False):
        for key in used:
            _running_instances.pop(key).destroy()


@pytest.fixture
def connect():
    """connect(server or instance, database, ...): a raw Client that is closed when the test ends."""
    clients = []

    def make(*arguments, **startup):
        clients.append(Client(*arguments, **startup))
        return clients[-1]

    yield make
    for client in clients:
        client.close()


@pytest.fixture
def stack():
    with ExitStack() as things:
        yield things


@pytest.fixture
def read_config(tmp_path):
    """read_config(**parameters): the Config of such a pgpool.conf."""

    def read(previous=None, **parameters):
        (tmp_path / "pgpool.conf").write_text(render({"backend_port0": 5432, "work_dir": tmp_path, **parameters}))
        return load(Paths(tmp_path / "pgpool.conf", key=tmp_path / "no-key"), previous)

    return read


@pytest.fixture(scope="module")
def _transcripts():
    return {}


@pytest.fixture
def same_as_postgres(cluster, make_database, shared_proxy, _transcripts):
    """same_as_postgres(conversation, mode, **parameters): fail unless greenpool replies just as PostgreSQL does.

    The pool has one connection for each client of the conversation, and one more client competes for them.
    """

    def check(conversation, mode, **parameters):
        __tracebackhide__ = True
        key = repr(conversation)
        if key not in _transcripts:
            _transcripts[key] = differential.record(conversation, cluster.primary, make_database(conversation.setup))
        size = len(conversation.clients) if mode.startswith("transaction") else None
        instance = shared_proxy(**{**MODES[mode], "default_pool_size": size, **parameters})
        differential.compare(conversation, _transcripts[key], instance, make_database(conversation.setup))

    return check


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):  # in one of several processes
        places = ordering.places(item.nodeid.partition("::")[0] for item in items)
        items.sort(key=lambda item: places[item.nodeid.partition("::")[0]])


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    """Fail a test whose proxy logged a crash, and show the log of any that fails.

    This looks before the fixtures are torn down, so that pulling the servers from under a proxy fails nothing.
    """
    report = (yield).get_result()
    if call.when == "teardown":
        return
    for instance in item.stash.get(WATCHED, ()):
        log = instance.log()
        crash = CRASH.search(log)
        if crash and report.passed:
            report.outcome = "failed"
            report.longrepr = f"greenpool logged a crash:\n{log[max(0, crash.start() - 200) :][:6000]}"
        elif report.failed:
            report.sections.append((f"log of greenpool on port {instance.port}", log[-6000:]))
    if report.failed:
        item.stash[FAILED] = True
