import socket
import threading
from contextlib import contextmanager

import pytest

from greenpool.auth.gate import Credentials, stored_credentials
from greenpool.auth.server import connect
from greenpool.errors import PgError
from greenpool.wire import backend
from greenpool.wire.backend import Auth
from tests.support.logins import make_config


@contextmanager
def impostor(*answers):
    """A server that gives one answer to each thing it hears, and then keeps silent."""

    def serve():
        with listener.accept()[0] as sock:
            for answer in answers:
                sock.recv(1000)
                sock.sendall(answer)
            done.wait()

    done = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            done.set()
            thread.join()


@pytest.mark.parametrize(
    ("mode", "answers", "problem"),
    [
        ("prefer", [b"S" + backend.AUTHENTICATION_OK], "invalid answer to the TLS request"),
        ("disable", [b"HTTP/1.1 400 Bad Request\r\n\r\n"], "invalid message length"),
        ("disable", [backend.authentication(7)], "GSSAPI"),
        ("disable", [backend.authentication(Auth.SASL, b"SCRAM-SHA-256\0\0"), backend.AUTHENTICATION_OK], "broke off"),
    ],
)
def test_a_server_that_breaks_the_rules_is_refused(tmp_path, mode, answers, problem):
    config = make_config(tmp_path, backend_ssl_mode=mode)
    with impostor(*answers) as port, pytest.raises(PgError, match=problem):
        connect(config, "127.0.0.1", port, "sam", "postgres", Credentials(password=b"x"), timeout=30)


def test_a_silent_server_times_out(tmp_path):
    with impostor() as port, pytest.raises(TimeoutError):
        connect(make_config(tmp_path), "127.0.0.1", port, "sam", "postgres", Credentials(), timeout=0.3)


def test_our_own_logins_take_the_parameter_before_the_file(tmp_path):
    config = make_config(tmp_path, {"pool_passwd": "sam:filed\n", "key": "green-key-1\n"})
    assert stored_credentials(config, "sam").password == b"filed"
    assert stored_credentials(config, "sam", "AES23uddIjzbu3+W1TTLqj5DA==").password == b"tulip42"
    assert stored_credentials(config, "other").password is None
    assert "filed" not in repr(stored_credentials(config, "sam")) + repr(config)
