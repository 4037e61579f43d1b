import pickle
import pickletools
from dataclasses import dataclass
from pathlib import Path

import pytest

from greenpool.auth.credentials import Credentials
from greenpool.auth.keys import ScramKeys
from greenpool.config.errors import ConfigError
from greenpool.config.passwords import Verifier
from greenpool.errors import PgError, UserError
from greenpool.ipc import plain
from greenpool.ipc.view import ClusterView, NodeView
from greenpool.pool.baseline import Superseded, baseline_of
from greenpool.pool.session_settings import intern_settings

VIEW = ClusterView(3, 0, (NodeView(0, "db", 5432, role="primary"),))


@pytest.mark.parametrize(
    "value",
    [
        {"a": [1, 2.5, None], b"b": ({True}, frozenset({"\udce9"}))},
        VIEW,
        Credentials(scram=ScramKeys(b"key", Verifier(4096, b"salt", b"stored", b"server")), checked=True),
    ],
)
def test_a_value_comes_back_equal(value):
    assert plain.loads(plain.dumps(value)) == value


def test_interned_values_come_back_as_the_same_object():
    for value in (intern_settings({"work_mem": b"8MB"}), baseline_of(10, 5, -1, (("role", b"r"),), b"")):
        assert plain.loads(plain.dumps(value)) is value


def test_the_data_names_no_class_of_the_senders():
    texts = {argument for _, argument, _ in pickletools.genops(plain.dumps(VIEW)) if isinstance(argument, str)}
    assert {"cluster_view", "node_view"} <= texts
    assert not texts & {"ClusterView", "NodeView", ClusterView.__module__}


def test_an_error_arrives_as_its_base():
    user, server = plain.loads(plain.dumps([ConfigError("bad line"), Superseded("the role is gone")]))
    assert (type(user), str(user)) == (UserError, "bad line")
    assert (type(server), server.sqlstate, server.severity, server.hint) == (
        PgError,
        "57P01",
        "FATAL",
        "Connect again.",
    )


@dataclass
class Unmarked:
    number: int


@pytest.mark.parametrize("value", [Unmarked(1), Path("/"), ValueError(), len, ClusterView])
def test_what_is_not_a_record_is_refused_by_the_sender(value):
    with pytest.raises(TypeError, match="not marked @record"):
        plain.dumps([value])


@pytest.mark.parametrize(
    "data",
    [
        b"",
        plain.dumps(VIEW)[:-9],
        pickle.dumps(VIEW),
        plain.dumps(VIEW).replace(b"node_view", b"next_view"),
        plain.dumps(VIEW).replace(b"lagging", b"unknown"),
    ],
    ids=["empty", "cut short", "a pickled class", "another record", "another field"],
)
def test_what_cannot_be_understood_is_refused_by_the_receiver(data):
    with pytest.raises(ValueError, match="not of format"):
        plain.loads(data)
