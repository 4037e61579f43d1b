import copy
import json

import pytest

from tests.integration.admin.http.conftest import serve  # noqa: F401
from tests.integration.admin.http.web import Web
from tests.support import free_port, wait_until
from tests.support.client import Client
from tests.support.forked import ForkedInstance
from tests.system.browser.browser import open_browser
from tests.system.browser.stand_in import StandIn


@pytest.fixture(scope="package")
def browser():
    with open_browser() as chromium:
        yield chromium


@pytest.fixture(scope="package")
def healthy_status(cluster):
    """What a real instance says of a sound primary and standby, so that the tests' data has the present form."""
    parameters = {"http_listen_addresses": "127.0.0.1", "http_port": free_port(), "worker_processes": 1}
    with ForkedInstance(cluster.servers, parameters | {"pool_mode": "transaction"}).start() as instance:
        web = Web(instance)
        with Client(instance) as client:
            client.query("SELECT 1")

            def sound():
                status = json.loads(web.ask("/api/status").text)
                ready = status["cluster"]["nodes"][1]["takes_reads"] and status["pools"] and status["statements"]["top"]
                return ready and not status["activity"]["clients"] and status

            return wait_until(sound, "the standby to take reads")


@pytest.fixture
def stand_in(healthy_status):
    with StandIn(copy.deepcopy(healthy_status)) as server:
        yield server
