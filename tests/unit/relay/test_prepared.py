"""A session's prepared statements, as the client knows them."""

from greenpool.relay.parts.pending_reply import PendingReply, PreparedStatement
from greenpool.relay.parts.prepared import PreparedStatements

ONE, TWO = PreparedStatement(b"SELECT 1", b"\0\0"), PreparedStatement(b"SELECT 22", b"\0\0")


def test_the_text_of_named_statements_is_counted():
    prepared = PreparedStatements()
    prepared.add(b"one", ONE)
    prepared.add(b"two", TWO)
    assert (prepared.get(b"one"), prepared.get(b""), prepared.text_bytes) == (ONE, None, 17)
    assert (prepared.remove(b"one"), prepared.remove(b"one"), prepared.text_bytes) == (ONE, None, 9)
    prepared.remove_all()
    assert (prepared.named, prepared.text_bytes) == ({}, 0)


def test_a_parse_that_is_skipped_leaves_the_last_confirmed_statement():
    prepared = PreparedStatements()
    prepared.propose_unnamed(ONE)
    prepared.confirm_unnamed(ONE)
    prepared.propose_unnamed(TWO)
    assert prepared.get(b"") is TWO
    prepared.withdraw_unnamed()
    assert prepared.get(b"") is ONE


def test_rolling_back_undoes_even_what_a_server_confirmed():
    prepared = PreparedStatements()
    prepared.set_unnamed(ONE)
    prepared.checkpoint()
    prepared.set_unnamed(TWO)
    prepared.watch_portal(b"p", PendingReply("E"))
    prepared.roll_back()
    prepared.withdraw_unnamed()
    assert (prepared.unnamed, prepared.portals) == (ONE, {})


def test_leftovers_are_bounded_and_taken_once():
    prepared = PreparedStatements()
    for number in range(1500):
        prepared.add_leftover(b"%d" % number)
    names = prepared.take_leftovers()
    assert (len(names), names[-1], prepared.take_leftovers()) == (1001, b"1499", [])
