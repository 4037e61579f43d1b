"""What the log says of a session."""

import re

from tests.support import wait_until
from tests.support.client import Client


def test_each_logging_parameter_has_its_lines_and_no_password_is_among_them(proxy):
    switches = ("connections", "disconnections", "hostname", "statement", "per_node_statement", "client_messages")
    instance = proxy(worker_processes=1, log_backend_messages="terse", **{f"log_{name}": True for name in switches})
    with Client(instance) as client:
        client.query("SELECT generate_series(1, $1::int)", 5)
        for literal in ("'s3same'", "E's3same'", "$x$s3same$x$", "/* new */ 'first '' s3same'"):
            assert client.error(f"ALTER ROLE nobody_at_all PASSWORD {literal}") == "42704"
        client.query("SELECT 'host=a password=s3same', $1::text", "s3same")
    wait_until(lambda: "frontend disconnection" in instance.log(), "the last line")
    expected = [
        "connecting host=localhost",
        r"statement: SELECT generate_series",
        r"DB node id: \d backend pid: \d+ statement: ALTER ROLE nobody_at_all PASSWORD",
        "Bind message from frontend",
        r"last DataRow message from backend \d repeated 4 times",
    ]
    assert [line for line in expected if not re.search(line, instance.log())] == []
    assert "s3same" not in instance.log()
