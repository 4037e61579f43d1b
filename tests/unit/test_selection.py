"""The suite's own rules: what is left out, what may be skipped, and that a unit test starts no server."""

import os
import subprocess
import sys

import pytest

from greenpool.lab.servers.instance import Instance
from tests.support import REPOSITORY
from tests.support.forked import ForkedInstance

SAMPLE = """
import pytest
from tests.support.marks import LACKS, long

def test_needless(): pytest.skip("needs a package")
def test_lacking(): pytest.skip(LACKS["root"])
@long
def test_slow(): pass
"""


def test_after_the_set_up_only_what_the_machine_lacks_is_a_reason_to_skip(tmp_path):
    (tmp_path / "test_sample.py").write_text(SAMPLE)
    (tmp_path / "test_module.py").write_text("import pytest; pytest.importorskip('a_missing_library')")
    settings = {"GREENPOOL_SET_UP": "1", "GREENPOOL_LONG": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    options = ["-q", "-p", "tests.support.selection", "--continue-on-collection-errors", tmp_path]
    command = [sys.executable, "-m", "pytest", *options]
    done = subprocess.run(command, cwd=REPOSITORY, env=os.environ | settings, capture_output=True, text=True)
    assert "1 failed, 1 skipped, 1 deselected, 1 error" in done.stdout
    assert "should have set up all that it needs: needs a package" in done.stdout


@pytest.mark.parametrize("kind", [Instance, ForkedInstance])
def test_a_unit_test_cannot_start_greenpool(kind):
    with kind() as instance, pytest.raises(pytest.fail.Exception, match="a unit test may not use greenpool"):
        instance.start()
