"""The fleet's drill, from the command line. It takes minutes, so only scripts/test --long runs it."""

import json
import subprocess
import sys

import pytest

from greenpool.lab.fleet.services import missing
from tests.support.fleet import require_etcd
from tests.support.marks import long, require_lab


@long
@pytest.mark.timeout(900)
def test_a_primary_cut_off_loses_no_write_and_cancels_and_caches_work():
    require_etcd()
    require_lab()
    if reason := missing():
        pytest.skip(reason)
    words = ["lab", "drill", "--layout=fleet", "--name=none-is-up", "--json", "cut-primary", "cancels", "caches"]
    done = subprocess.run([sys.executable, "-m", "greenpool", *words], capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    cut, cancels, caches = map(json.loads, done.stdout.splitlines())
    assert (cut["primaries"], cut["lost"], cut["late_writes"], cut["idle_lost"]) == (2, 0, 0, 0)
    assert cancels["worked"] == 100 and caches["cut apart"]["most"] > 0, "the reads did come from the cache"
