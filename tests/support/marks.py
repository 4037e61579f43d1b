"""What `scripts/test --long` changes: marks for the tests that only it runs, and the seed of all random tests."""

import functools
import os
import re
from pathlib import Path

import pytest

from greenpool.lab.servers.postgres import program, run

LONG = bool(os.environ.get("GREENPOOL_LONG"))
# scripts/test --long draws a new one and prints it. It comes from outside so that all of pytest's processes agree.
SEED = int(os.environ.get("GREENPOOL_SEED") or 1)

long = pytest.mark.skipif(not LONG, reason="it runs in scripts/test --long")


def seeds(count):
    """`count` seeds that no other value of SEED gives. By default they are 0, 1, 2 and so on."""
    first = (SEED - 1) * 10_000_000
    return range(first, first + count)


@functools.cache
def postgres_version():
    """The major version of the servers that the tests start."""
    return int(re.search(r"\) (\d+)", run([program("postgres"), "--version"]))[1])


def needs_postgres(version):
    reason = f"it needs PostgreSQL {version}, and runs in scripts/test --long"
    return pytest.mark.skipif(postgres_version() < version, reason=reason)


def needs_extension(name):
    folder = Path(run([program("pg_config"), "--sharedir"]).strip(), "extension")
    return pytest.mark.skipif(not (folder / f"{name}.control").exists(), reason=f"it needs the extension {name}")
