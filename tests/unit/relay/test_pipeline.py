"""The replies that a server owes, and the protocol's states."""

from greenpool.relay.parts.pending_reply import PendingReply
from greenpool.relay.parts.pipeline import DROP, PASS, Pipeline


def sent(requests):
    pipeline = Pipeline()
    for request in requests:
        pipeline.sent(PendingReply(request))
    return pipeline


def kinds(replies):
    return "".join(chr(reply.request) for reply in replies)


def test_a_pipeline_is_open_until_its_sync():
    states = [(it.is_open(), it.has_bound()) for it in map(sent, ["", "P", "PB", "PBE", "PBES", "PBQ"])]
    assert states == [(False, False), (True, False), (True, True), (True, True), (False, False), (False, False)]


def test_a_hidden_bind_is_not_the_clients():
    pipeline = Pipeline()
    pipeline.sent_hidden(PendingReply("B", hidden=True))
    assert pipeline.is_open() and not pipeline.has_bound()


def test_replies_come_in_order_however_many_are_owed():
    requests = "PBES" * 2000
    pipeline, answered = sent(requests), []
    assert pipeline.pending_batches() == 2000
    while pipeline.owed:
        answered.append(pipeline.head())
        pipeline.pop()
    assert kinds(answered) == requests
    assert pipeline.head() is None and not pipeline.is_busy()


def test_one_flush_is_needed_for_an_open_pipeline():
    pipeline = sent("PB")
    assert pipeline.needs_flush() and not sent("PBS").needs_flush()
    pipeline.sent_flush()
    assert not pipeline.needs_flush()
    pipeline.sent(PendingReply("E"))
    assert pipeline.needs_flush()


def test_an_error_skips_to_a_sync_that_has_been_sent():
    pipeline = sent("PBQSBES")
    assert kinds(pipeline.skip_to_sync()) == "PBQ"
    assert kinds(pipeline.pending()) == "SBES" and not pipeline.is_skipping()


def test_an_error_skips_the_clients_messages_until_it_sends_a_sync():
    pipeline = sent("PQ")
    assert kinds(pipeline.skip_to_sync()) == "PQ"
    assert pipeline.is_skipping() and pipeline.is_open()
    pipeline.end_copy()
    assert pipeline.is_skipping()
    pipeline.end_skipping()
    assert not pipeline.is_skipping()


def test_a_large_message_passes_in_pieces_and_is_dropped_if_the_server_is_lost():
    pipeline = sent("Q")
    pipeline.begin_request(100, PASS)
    assert pipeline.take_request(60) == 60 and pipeline.is_mid_request()
    assert kinds(pipeline.abandon()) == "Q"
    assert (pipeline.owed, pipeline.request_rest, pipeline.take_request(60)) == (0, DROP, 40)
    assert not pipeline.is_mid_request()
