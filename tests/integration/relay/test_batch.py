"""Sends and reads by io_uring, and doing without."""

from greenpool.native.io_uring import LONGEST_READ
from tests.support import messages
from tests.support.observe import in_parallel, stopped, worker_of


def test_clients_get_their_own_answers_with_it_and_without(proxy, connect):
    instance = proxy(pool_mode="transaction", worker_processes=1, default_pool_size=4)
    clients = {connect(instance): n for n in range(12)}
    for wanted in (True, False):
        instance.reload(io_uring=wanted)
        answers = in_parallel(lambda client: {client.value(f"SELECT {clients[client]}") for _ in range(30)}, clients)
        assert list(answers) == [{str(n)} for n in range(12)]


def test_requests_that_arrive_together_are_read_whole_whatever_their_size(proxy, connect):
    instance = proxy(pool_mode="transaction", worker_processes=1)
    sizes = {connect(instance): LONGEST_READ + more for more in (-900, -1, 0, 0, 1, LONGEST_READ, 200_000)}
    leaver = connect(instance)
    for client in (*sizes, leaver):
        client.query("SELECT 1")
    frame = len(messages.query("SELECT length('')"))
    with stopped([worker_of(instance, leaver)]):
        for client, size in sizes.items():
            client.begin(f"SELECT length('{'x' * (size - frame)}')")
        leaver.vanish()
    assert [client.finish() for client in sizes] == [[(str(size - frame),)] for size in sizes.values()]
