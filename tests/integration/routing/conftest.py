import pytest


@pytest.fixture
def where(cluster):
    """where(client, sql): "primary" or "standby", for a query whose first value is the port of its server."""

    def ask(client, sql="SELECT inet_server_port()"):
        return {cluster.primary.port: "primary", cluster.standby.port: "standby"}[int(client.query(sql)[0][0])]

    return ask
