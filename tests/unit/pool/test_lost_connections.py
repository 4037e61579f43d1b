from types import SimpleNamespace

import pytest

from greenpool.errors import PgError
from greenpool.native.buffer import Buffer
from greenpool.pool.pool import Pool
from greenpool.wire.backend import error_response


@pytest.mark.parametrize(
    ("kind", "sqlstate", "shutdown"),
    [
        (b"E", "57P01", True),
        (b"N", "57P01", True),
        (b"N", "57P02", True),
        (b"E", "57P03", True),
        (b"E", "57P05", False),
    ],
)
def test_an_idle_connections_last_words_tell_a_shutdown(kind, sqlstate, shutdown):
    reported, inbox = [], Buffer()
    inbox.append(kind + error_response(PgError(sqlstate, "C57P01"))[1:])
    context = SimpleNamespace(report=lambda node, what, text: reported.append(what))
    pool = SimpleNamespace(node=0, context=context, retire=lambda server: None)
    Pool.lost_while_idle(pool, SimpleNamespace(inbox=inbox))
    assert reported == ["lost"] + ["shutdown"] * shutdown
