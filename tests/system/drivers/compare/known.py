"""The differences that remain, each with its reason. docs/clients.md explains them to users."""

import re

OWN_PID = "the process id that a client is given at login is greenpool's, not a backend's"
NOT_ITS_BACKEND = "between transactions a client has no backend, so ending one does not end the client"
CANCELLED_CONNECT = "a race in asyncpg, which complains if its pool closes just as it opens a connection"
LEFT_OVER = "it is blamed for a task that test_pool_remote_close leaves behind when it fails"
BOTH = ("session", "transaction")

# The client, the pool modes, a pattern for the test's name, and why.
KNOWN = [
    ("asyncpg", BOTH, r"::test_pool_config_persistence$", CANCELLED_CONNECT),
    (
        "asyncpg",
        BOTH,
        r"::test_(listen_02|listen_notletters|pool_min_size_restored_after_idle_connection_loss)$",
        OWN_PID,
    ),
    ("asyncpg", ("transaction",), r"::test_pool_remote_close$", NOT_ITS_BACKEND),
    ("asyncpg", ("transaction",), r"::test_pool_shutdown_cleans_idle_connections$", LEFT_OVER),
    ("psycopg2", BOTH, r"::test_(backend_pid|notify|many_notifies|notify_attributes|notify_payload)$", OWN_PID),
    ("psycopg2", BOTH, r"::test_notifies_received_on_", OWN_PID),
    ("psycopg2", ("transaction",), r"::test_external_close_async$", NOT_ITS_BACKEND),
]


def reason(client, mode, test):
    for known_client, modes, pattern, why in KNOWN:
        if client == known_client and mode in modes and re.search(pattern, test):
            return why
    return None
