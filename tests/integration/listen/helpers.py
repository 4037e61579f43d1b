from tests.support.client import END
from tests.support.observe import backends

POOLED = {"pool_mode": "transaction", "load_balance_mode": False}


def shared_connections(server, database):
    return backends(server, database, "application_name = 'greenpool listener'")


def pins(console, database):
    return [row["pin"] for row in console.table("SHOW CLIENTS") if row["database"] == database and row["pin"]]


def told_of_gap(client):
    """The detail of the error with which the session ends, after whatever notifications come before it."""
    *_, error, end = client.until(END)
    assert (error.kind, error.fields["C"], end.kind) == ("E", "08006", END)
    assert "notifications may have been lost" in error.fields["M"]
    return error.fields["D"]
