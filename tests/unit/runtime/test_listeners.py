import os
import socket
import stat
from pathlib import Path

import pytest

from greenpool.config import Settings
from greenpool.errors import UserError
from greenpool.lab.servers.host import scratch_directory
from greenpool.runtime.supervisor import listeners
from tests.support import free_port
from tests.support.marks import LACKS


@pytest.fixture
def settings():
    folder = scratch_directory("sockets")
    yield Settings().replace(
        listen_addresses=("127.0.0.1",),
        port=free_port(),
        unix_socket_directories=(str(folder),),
        pcp_listen_addresses=(),
        pcp_socket_dir=(),
    )
    for path in folder.iterdir():
        path.unlink()
    folder.rmdir()


@pytest.fixture
def bound():
    yield (made := listeners.Listeners())
    for group in made.groups():
        listeners.shut(group)


def socket_file(settings):
    return Path(settings.unix_socket_directories[0], f".s.PGSQL.{settings.port}")


def test_an_address_named_twice_is_bound_once_and_the_socket_gets_its_mode(settings, bound):
    changes = {"unix_socket_permissions": 0o770, "unix_socket_group": str(os.getgid())}
    bound.bind(settings.replace(listen_addresses=("localhost", "127.0.0.1"), **changes))
    assert [*map(listeners.describe, bound.clients)].count(f"127.0.0.1:{settings.port}") == 1
    assert stat.S_IMODE(socket_file(settings).stat().st_mode) == 0o770


def test_ipv6(settings, bound):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip(LACKS["IPv6"])
    bound.bind(settings.replace(listen_addresses=("::1", "127.0.0.1")))
    socket.create_connection(("::1", settings.port)).close()
    assert listeners.describe(bound.clients[0]) == f"[::1]:{settings.port}"


def test_a_live_socket_is_kept_and_a_dead_one_replaced(settings, bound):
    path, unix_only = socket_file(settings), settings.replace(listen_addresses=())
    with listeners.bind_socket_file(str(path), 1):
        with pytest.raises(UserError, match="another server is listening"):
            bound.bind(unix_only)
        assert path.is_socket()
    bound.bind(unix_only)
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(path))


def test_a_file_in_the_sockets_place_is_kept(settings, bound):
    socket_file(settings).write_text("precious")
    with pytest.raises(UserError, match="not a socket"):
        bound.bind(settings)
    assert socket_file(settings).read_text() == "precious"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"listen_addresses": ("192.0.2.1",)}, 'does not have the address "192.0.2.1"'),
        ({"listen_addresses": ("a..b",)}, 'could not find the listen address "a..b"'),
        ({"listen_addresses": (), "unix_socket_directories": ()}, "no client could connect"),
        ({"unix_socket_directories": ("/no/such/folder",)}, "No such file"),
        ({"unix_socket_directories": ("/" + "x" * 120,)}, "too long"),
        ({"unix_socket_group": "no-such-group"}, 'no group "no-such-group"'),
    ],
)
def test_what_cannot_be_bound_is_named(settings, bound, changes, cause):
    with pytest.raises(UserError, match=cause):
        bound.bind(settings.replace(**changes))
