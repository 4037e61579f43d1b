import pytest

from greenpool.errors import PgError
from greenpool.listen.feed import Cut, Feed, Marker
from greenpool.listen.link import Gap
from greenpool.listen.notifications import Notification, can_convert, convert
from greenpool.listen.seal import Seal
from greenpool.wire.codec import message


def notification(channel, payload, sender=1):
    return Notification(message(b"A", sender.to_bytes(4) + channel + b"\0" + payload + b"\0"), 0)


def test_a_cut_is_at_the_marker_that_the_right_backend_has_sent():
    feed, marker = Feed("shop", b"markers"), Marker.new(sender=7)
    with Cut(feed, marker, [b"a"]) as cut:
        for each in (
            notification(b"markers", marker.payload, sender=8),
            notification(b"a", b"before"),
            notification(b"markers", marker.payload, sender=7),
            notification(b"b", b"unwanted"),
            notification(b"a", b"after"),
        ):
            feed.dispatch(each)
        cut.reach()
        assert [each.payload for each in cut.recorded] == [b"after"]
    assert not (feed.cuts or feed.audiences or feed.subscribers)


def test_a_cut_of_a_failed_feed_vouches_for_nothing():
    feed, marker = Feed("shop", b"markers"), Marker.new(sender=7)
    cut = Cut(feed, marker, [b"a"])
    feed.dispatch(notification(b"markers", marker.payload, sender=7))
    feed.fail(Gap("it broke"))
    for each in (cut, Cut(feed, Marker.new(sender=7))):
        with pytest.raises(Gap):
            each.reach()


def test_a_seal_covers_no_id_that_the_standby_could_use_again():
    assert Seal(100, (80, 95), (0,)).for_standby(1, 90).unheard(93) == [80, 90, 91, 92]
    assert Seal(100, (80, 95), (0,)).for_standby(1, 90).for_standby(1, 120).unheard(101) == [80, 95, 100]
    assert Seal(100, (), (0,)).unheard(99) is None


@pytest.mark.parametrize(
    ("server", "client", "given", "expected"),
    [
        (b"UTF8", b"WIN1252", "€".encode(), b"\x80"),
        (b"LATIN1", b"UTF8", b"\xe9", "é".encode()),
        (b"EUC_JP", b"EUC_JP", b"\xc6\xfc", b"\xc6\xfc"),
        (b"UTF8", b"SQL_ASCII", "é".encode(), "é".encode()),
        (b"SQL_ASCII", b"LATIN1", b"\xe9", b"\xe9"),
        (b"SQL_ASCII", b"UTF8", "é".encode(), "é".encode()),
    ],
)
def test_conversions(server, client, given, expected):
    assert can_convert(server, client)
    assert convert(notification(given, given).message, server, client) == notification(expected, expected).message


@pytest.mark.parametrize(("server", "client"), [(b"SQL_ASCII", b"UTF8"), (b"LATIN2", b"WIN1250"), (b"LATIN1", b"SJIS")])
def test_what_cannot_be_converted_is_an_error(server, client):
    with pytest.raises(PgError, match="cannot be given"):
        convert(notification(b"a", b"\xe9").message, server, client)
