"""Finding a statement's decision by its shape."""

import pytest

from greenpool.relay.parts.decisions import KnownDecisions
from greenpool.relay.parts.pending_reply import PreparedStatement
from greenpool.routing.decision import Decision, DecisionTable
from greenpool.sql.shape import Shaper

SHAPER = Shaper(bytes(16))
READ = Decision("it only reads")


@pytest.fixture
def decisions():
    known = KnownDecisions(SHAPER)
    known.use(DecisionTable(None, 1))
    known.table.put(SHAPER.shape(b"SELECT 'a'"), READ)
    return known


def test_literals_do_not_matter_until_the_catalog_changes(decisions):
    assert (decisions.find(b"SELECT 'b'", 0), decisions.find(b"SELECT b", 0)) == (READ, None)
    assert not decisions.follow_generation(1) and decisions.follow_generation(2)
    assert decisions.find(b"SELECT 'b'", 0) is None


@pytest.mark.parametrize(
    ("reported", "text"),
    [({b"standard_conforming_strings": b"off"}, b"SELECT 'a\\b'"), ({b"client_encoding": b"SJIS"}, b"SELECT '\x95a'")],
)
def test_a_text_that_the_server_may_read_otherwise_has_no_shape(decisions, reported, text):
    assert decisions.find(text, 0) is READ
    decisions.follow_parameters(reported)
    assert decisions.why_unreadable(text) and decisions.find(text, 0) is None
    assert decisions.find(b"SELECT 'b'", 0) is READ


def test_a_one_off_is_not_kept_with_a_statement(decisions):
    once, statement = Decision("this once"), PreparedStatement(b"SELECT 'a'", b"\0\0")
    decisions.add_one_off(statement.text, once)
    decisions.attach(statement, decisions.find(statement.text, 0))
    assert (decisions.find(statement.text, 0), statement.decision) == (once, None)
    decisions.forget_one_offs()
    decisions.attach(statement, decisions.find(statement.text, 0))
    assert (statement.decision, statement.stamp) == (READ, decisions.table.stamp)
