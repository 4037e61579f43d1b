"""For tests in which one client blocks another."""

from tests.support import wait_until

ACCOUNTS = """
CREATE TABLE accounts (id int PRIMARY KEY, note text); INSERT INTO accounts VALUES (1); GRANT ALL ON accounts TO PUBLIC;
"""
LOCK_ROW = "UPDATE accounts SET note = 'top secret' WHERE id = 1"


def id_of(client):
    return client if isinstance(client, str) else str(int.from_bytes(client.key[:4], "big"))


def row_of(viewer, client):
    return next((row for row in viewer.table("SHOW ACTIVITY") if row["id"] == id_of(client)), None)


def await_row(viewer, client, **values):
    def found():
        row = row_of(viewer, client)
        return row and values.items() <= row.items() and row

    return wait_until(found, f"SHOW ACTIVITY to have {values}")
