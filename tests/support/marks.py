"""Marks for the tests that only `scripts/test --long` runs."""

import functools
import os
import re

import pytest

from greenpool.lab.postgres import program, run

LONG = bool(os.environ.get("GREENPOOL_LONG"))

long = pytest.mark.skipif(not LONG, reason="it runs in scripts/test --long")


@functools.cache
def postgres_version():
    """The major version of the servers that the tests start."""
    return int(re.search(r"\) (\d+)", run([program("postgres"), "--version"]))[1])


def needs_postgres(version):
    reason = f"it needs PostgreSQL {version}, and runs in scripts/test --long"
    return pytest.mark.skipif(postgres_version() < version, reason=reason)
