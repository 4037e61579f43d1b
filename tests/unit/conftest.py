"""Keeps servers out of the unit tests."""

import subprocess
from pathlib import PurePath

import pytest

from tests.support.forked import Fork

SERVERS = {"postgres", "initdb", "pg_ctl", "greenpool", "greenpool_watchdog", "etcd", "patroni", "memcached"}
ADVICE = "a unit test may not use {}: move the test to tests/integration or tests/system"


@pytest.fixture(scope="package", autouse=True)
def _start_no_server():
    start = subprocess.Popen.__init__

    def guarded(self, args, *more, **options):
        words = args.split() if isinstance(args, str) else args
        servers = SERVERS & {PurePath(str(word)).name for word in words}
        # git is given the checkout, whose folder may well be named greenpool.
        if servers and "--version" not in words and words[0] != "git":
            pytest.fail(ADVICE.format(", ".join(sorted(servers))))
        start(self, args, *more, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess.Popen, "__init__", guarded)
        patch.setattr(Fork, "__init__", lambda *_: pytest.fail(ADVICE.format("greenpool")))
        yield


@pytest.fixture(scope="session")
def cluster():
    """The shared servers may be running already, in which case nothing would be started."""
    pytest.fail(ADVICE.format("the shared cluster"))
