import pytest

from tests.integration.admin.http.web import PCP_CONF, Web
from tests.support import free_port


@pytest.fixture
def serve(proxy):
    """serve(cluster=the shared one, **parameters): the HTTP side of a new instance, which is its `.instance`."""

    def make(cluster=None, files=None, **parameters):
        port = {"http_listen_addresses": "127.0.0.1", "http_port": free_port()}
        return Web(proxy(cluster, {"pcp.conf": PCP_CONF, **(files or {})}, **port, **parameters))

    return make
