from greenpool.wire import backend, frontend
from greenpool.wire.codec import split_messages
from tests.support.client import Client, kinds


def test_postgresql_takes_our_messages_and_we_build_its_replies(cluster):
    with Client(cluster.primary) as client:
        replies = client.exchange(
            frontend.parse("s", "SELECT $1 AS a, $2::int4 AS b", [25]),
            frontend.describe("S", "s"),
            frontend.bind("p", "s", [None, b"\0\0\0\7"], [0, 1], [0, 1]),
            frontend.describe("P", "p"),
            frontend.execute("p"),
            frontend.close("S", "s"),
            frontend.SYNC,
        )
    ours = [
        backend.PARSE_COMPLETE,
        backend.parameter_description([25, 23]),
        backend.row_description(["a", ("b", 23)]),
        backend.BIND_COMPLETE,
        backend.row_description(["a", ("b", 23)], [0, 1]),
        backend.data_row([None, b"\0\0\0\7"]),
        backend.command_complete("SELECT 1"),
        backend.CLOSE_COMPLETE,
        backend.ready_for_query(),
    ]
    assert kinds(replies) == "1tT2TDC3Z"
    assert [reply.body for reply in replies] == [body for _, body in split_messages(b"".join(ours))]
    assert backend.read_data_row(replies[5].body) == [None, b"\0\0\0\7"]
    assert backend.read_row_description(replies[2].body) == [("a", 25), ("b", 23)]


def test_a_servers_error_keeps_every_field_on_its_way_through(cluster):
    with Client(cluster.primary) as client:
        original = client.exchange(frontend.query("SELECT lower(1)"))[0].body
    assert backend.error_response(backend.read_error(original))[5:] == original
