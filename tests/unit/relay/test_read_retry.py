"""Keeping a read so that it can be sent again."""

from greenpool.native.buffer import Buffer
from greenpool.relay.parts.read_retry import ReadRetry


def contents(buffer):
    return buffer.peek(0, buffer.size)


def test_a_rewind_puts_back_what_was_taken_and_undoes_in_reverse():
    retry, inbox, undone = ReadRetry(), Buffer(), []
    retry.keep(b"parse bind sync")
    retry.consume(11)
    inbox.append(b"sync next")
    retry.on_rewind(lambda: undone.append(1))
    retry.on_rewind(lambda: undone.append(2))
    retry.withheld.append(b"half a reply")
    retry.rewind(inbox, lost_primary=False)
    assert (contents(inbox), undone, retry.withheld.size) == (b"parse bind sync next", [2, 1], 0)
    assert retry.second_try and retry.messages is None


def test_a_reply_that_the_client_has_seen_ends_the_chance():
    retry, outbox = ReadRetry(), Buffer()
    retry.keep(b"query")
    retry.withheld.append(b"rows")
    assert retry.survives_loss(of_standby=True)
    assert retry.release(outbox) and contents(outbox) == b"rows"
    assert not retry.survives_loss(of_standby=True)


def test_what_an_earlier_batch_did_is_not_undone():
    retry, undone = ReadRetry(), []
    retry.keep(b"first")
    retry.on_rewind(lambda: undone.append(1))
    retry.keep(b"second")
    retry.rewind(Buffer(), lost_primary=False)
    assert undone == []


def test_a_read_outlives_one_loss_of_the_primary_but_not_two():
    retry, survived = ReadRetry(), []
    for of_standby in (True, False, False):
        retry.keep(b"query")
        survived.append(retry.survives_loss(of_standby))
        retry.rewind(Buffer(), lost_primary=not of_standby)
    assert survived == [True, True, False]
