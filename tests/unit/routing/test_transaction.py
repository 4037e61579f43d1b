"""What a transaction makes of the statements that are sent in it."""

import pytest

from greenpool.ipc.write_times import BYTES, STANDBYS_BYTES, WriteTimes
from greenpool.routing.transaction import IDLE, IN_TRANSACTION, Transaction
from tests.unit.routing.test_choose import decide


def after(*statements, status=IDLE, by_table=True):
    transaction = Transaction()
    transaction.take_status(status)
    for sql in statements:
        transaction.add(decide(sql), sql.encode(), False, by_table)
    return transaction


@pytest.mark.parametrize(
    ("status", "statements", "may_commit"),
    [
        (IDLE, ["SELECT * FROM a"], False),
        (IDLE, ["DELETE FROM a"], True),
        (IDLE, ["BEGIN", "DELETE FROM a"], False),
        (IDLE, ["DELETE FROM a", "BEGIN"], True),
        (IN_TRANSACTION, ["DELETE FROM a"], False),
        (IN_TRANSACTION, ["DELETE FROM a", "COMMIT"], True),
        (IN_TRANSACTION, ["DELETE FROM a", "ROLLBACK"], False),
        (IN_TRANSACTION, ["ROLLBACK", "DELETE FROM a"], True),
    ],
)
def test_whether_what_was_sent_can_commit(status, statements, may_commit):
    assert after(*statements, status=status).may_commit() == may_commit


@pytest.mark.parametrize(
    ("sql", "by_table", "stamped"),
    [("DELETE FROM a", True, "a"), ("DELETE FROM a", False, "ab"), ("CREATE SCHEMA s", True, "ab")],
)
def test_a_stamp_reaches_the_tables_that_may_have_been_written(sql, by_table, stamped):
    times = WriteTimes(memoryview(bytearray(BYTES)), memoryview(bytearray(STANDBYS_BYTES)))
    after(sql, by_table=by_table).stamp(times, 0, 0)
    assert "".join(name for name in "ab" if times.written(0, decide(f"TABLE {name}").reads)) == stamped
    assert bool(times.catalog_generation(0)) == sql.startswith("CREATE")


def test_begin_is_kept_only_until_something_else_runs():
    assert after("BEGIN").opener == b"BEGIN"
    assert after("BEGIN", "SELECT 1").opener is None


def test_the_end_forgets_the_writes_but_not_that_there_were_any():
    transaction = after("DELETE FROM a")
    transaction.note_changes()
    assert transaction.end() and not transaction.end()
    assert not (transaction.changed or transaction.wrote or transaction.tables_written)
    moved = Transaction()
    moved.restore_history(transaction.history())
    assert moved.has_written


def test_sessions_do_not_share_their_written_tables():
    assert after("DELETE FROM a").tables_written
    assert not Transaction().tables_written
