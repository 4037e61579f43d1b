"""A pytest plugin for other projects' suites: writes down each test's outcome as soon as it is known."""

import json
import os
from pathlib import Path

import pytest


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_collection_modifyitems(items):
    """Chooses last, since SQLAlchemy renames its tests while it collects them."""
    yield
    if chosen := os.environ.get("CLIENTS_ONLY"):
        wanted = set(json.loads(Path(chosen).read_text()))
        items[:] = [item for item in items if item.nodeid in wanted]


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        with open(os.environ["CLIENTS_OUTCOMES"], "a") as file:
            print(json.dumps([report.nodeid, report.outcome, report.longreprtext[-4000:]]), file=file)
