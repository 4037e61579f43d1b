"""A read node whose pool is full passes reads to one that has room."""

import pytest

from tests.support import wait_until
from tests.support.observe import port_of, waiting_clients

ONE_EACH = {"pool_mode": "transaction", "default_pool_size": 1, "read_your_writes": "off", "worker_processes": 1}
WHERE = "SELECT inet_server_port()"


def test_reads_go_to_the_node_that_has_room(proxy, cluster, database, connect):
    instance = proxy(**ONE_EACH, backend_weight0=0.000001, backend_weight1=1000)
    holder, reader = connect(instance, database), connect(instance, database)
    assert port_of(reader, WHERE) == cluster.standby.port
    holder.query("BEGIN")
    assert port_of(reader, WHERE) == cluster.primary.port


@pytest.mark.parametrize(
    "parameters",
    [{"backend_weight0": 0}, {"user_redirect_preference_list": "postgres:standby"}],
    ids=["weight", "list"],
)
def test_but_not_to_one_that_the_settings_keep_them_from(proxy, cluster, database, connect, parameters):
    instance = proxy(**ONE_EACH, **parameters)
    holder, reader, admin = connect(instance, database), connect(instance, database), connect(instance)
    assert port_of(reader, WHERE) == cluster.standby.port
    holder.query("BEGIN")
    reader.begin(WHERE)
    wait_until(lambda: waiting_clients(admin))
    holder.query("COMMIT")
    assert reader.finish() == [(str(cluster.standby.port),)]
