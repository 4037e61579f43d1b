"""A pytest plugin: which tests run, and which may be skipped. marks.py has the marks."""

import os

import pytest

from tests.support.marks import LACKS, LONG, postgres_version

# scripts/test sets it once it has installed all that the tests need.
SET_UP = bool(os.environ.get("GREENPOOL_SET_UP"))


def pytest_configure(config):
    config.addinivalue_line("markers", "long: runs only in scripts/test --long, or when it is named as FILE::TEST")
    config.addinivalue_line("markers", "needs_postgres(version): is left out on an older PostgreSQL")


def pytest_collection_modifyitems(config, items):
    named = {argument.rpartition("::")[2] for argument in config.args if "::" in argument}

    def runs(item):
        if any(postgres_version() < mark.args[0] for mark in item.iter_markers("needs_postgres")):
            return False
        return LONG or not item.get_closest_marker("long") or item.name in named

    config.hook.pytest_deselected(items=[item for item in items if not runs(item)])
    items[:] = filter(runs, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_needless_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_needless_skip((yield))


def _refuse_needless_skip(report):
    if SET_UP and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not reason.startswith(tuple(LACKS.values())):
            report.outcome = "failed"
            report.longrepr = f"skipped, though scripts/test should have set up all that it needs: {reason}"
    return report
