"""Marks for the tests that do not always run, and the seed of all random tests. selection.py acts on the marks."""

import functools
import os
import re
from pathlib import Path

import pytest

from greenpool.lab.network import unavailable
from greenpool.lab.servers.postgres import program, run

LONG = bool(os.environ.get("GREENPOOL_LONG"))
# scripts/test --long draws a new one and prints it. It comes from outside so that all of pytest's processes agree.
SEED = int(os.environ.get("GREENPOOL_SEED") or 1)

long = pytest.mark.long
needs_postgres = pytest.mark.needs_postgres

# What no set-up can give a machine. A skip for any other reason fails, once scripts/test has installed everything.
LACKS = {
    "root": "the tests do not run as root",
    "namespaces": "this machine does not let the tests make namespaces",
    "IPv6": "this machine has no IPv6",
    "io_uring": "this machine does not allow io_uring",
    "descriptors": "the hard limit on open files is too low",
    "public python": "other accounts cannot read this Python or this checkout",
    "new gevent": "this gevent does not name its epoll set, and the process has several",
    "Debian's server": "Pgpool-II's server extensions are installed only for Debian's PostgreSQL",
    "translations": "this PostgreSQL was built without translations",
}

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason=LACKS["root"])


def require_lab():
    if reason := unavailable():
        pytest.skip(f"{LACKS['namespaces']}: {reason}")


def seeds(count):
    """`count` seeds that no other value of SEED gives. By default they are 0, 1, 2 and so on."""
    first = (SEED - 1) * 10_000_000
    return range(first, first + count)


@functools.cache
def postgres_version():
    """The major version of the servers that the tests start."""
    return int(re.search(r"\) (\d+)", run([program("postgres"), "--version"]))[1])


@functools.cache
def _extensions():
    return {path.stem for path in Path(run([program("pg_config"), "--sharedir"]).strip()).glob("extension/*.control")}


def needs_extension(name):
    return pytest.mark.skipif(name not in _extensions(), reason=f"it needs the extension {name}")
