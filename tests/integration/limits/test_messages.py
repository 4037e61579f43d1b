"""The limits on what a connection sends. bench/suites/limits.py measures the growth below them."""

import resource
import struct

import pytest

from greenpool.relay.requests import MAX_PARSE
from greenpool.session.login.logins import MAX_PENDING
from greenpool.sql.parser import MAX_DEPTH, MAX_SYMBOL_RUN, MAX_TOKENS
from greenpool.sql.shape import MAX_BRACKETS, MAX_TEXT_BYTES
from greenpool.wire.startup import MAX_STARTUP_BYTES
from tests.support import messages as m
from tests.support.client import END, ServerError, kinds, rows_of, sqlstates
from tests.support.marks import LACKS
from tests.support.observe import port_of


def test_the_start_up_packet(scene, cluster, connect):
    room = MAX_STARTUP_BYTES + 4 - len(m.startup({"user": "postgres", "database": "postgres", "app.x": ""}))
    for target in (cluster.primary, scene.instance):
        assert len(connect(target, **{"app.x": "x" * room}).value("SHOW app.x")) == room
    client = connect(scene.instance, login=False)
    client.send(struct.pack("!i", MAX_STARTUP_BYTES + 5))
    assert f"at most {MAX_STARTUP_BYTES}" in client.receive().fields["D"]


def test_a_length_that_postgresql_would_refuse_is_refused_before_the_body_comes(scene, connect):
    for kind, length in [*((kind, 2**30) for kind in "QPBFd"), *((kind, 10_001) for kind in "ESDCH"), ("Q", -1)]:
        client = connect(scene.instance)
        client.send(kind.encode() + struct.pack("!i", length))
        refusal, end = client.until(END)
        assert (refusal.fields["M"], end.kind) == ("invalid message length", END)
    scene.check(5)


def test_a_claimed_length_costs_no_memory(scene, connect):
    for _ in range(50):
        connect(scene.instance).send(b"P" + struct.pack("!i", MAX_PARSE - 1) + b"\0SELECT")
    scene.check(5)


def test_a_statement_too_large_to_prepare_is_refused_and_the_session_goes_on(scene):
    scene.client.send(b"P" + struct.pack("!i", MAX_PARSE + 4))
    refusal = scene.client.receive().fields
    assert refusal["C"] == "54000" and "64 MB" in refusal["M"]
    assert kinds(scene.client.exchange(bytes(MAX_PARSE), m.run(), m.SYNC)) == "Z"
    assert scene.client.value("SELECT $1::int", 2) == "2"
    scene.check(5)


def test_a_statement_too_large_or_deep_to_parse_goes_to_the_primary(scene, cluster):
    def read(tail):
        return f"SELECT current_setting('port'), {tail}"

    assert port_of(scene.client, read(f"length('{'x' * (MAX_TEXT_BYTES - 100)}')")) == cluster.standby.port
    assert port_of(scene.client, read(f"{'(' * 2 * MAX_BRACKETS}1{')' * 2 * MAX_BRACKETS}")) == cluster.standby.port
    assert port_of(scene.client, read(f"1 /{'*' * (MAX_SYMBOL_RUN - 2)}/")) == cluster.standby.port
    symbols = f"1 AS new {'/**/' * MAX_SYMBOL_RUN}"
    for tail in (symbols, f"length('{'x' * MAX_TEXT_BYTES}')", f"length('{'x' * 30_000_000}')"):
        assert port_of(scene.client, read(tail)) == cluster.primary.port
    many = read("1") + ";SELECT" * (MAX_TOKENS // 2)
    assert port_of(scene.client, many) == cluster.primary.port
    scene.check(25)


@pytest.mark.parametrize("depth", [MAX_DEPTH // 4, 2 * MAX_DEPTH])
def test_no_nesting_harms_the_worker(scene, cluster, connect, depth):
    direct = connect(cluster.primary)
    for text in (
        f"SELECT {'(' * depth}1{')' * depth}",
        f"SELECT 1{'::int' * depth}",
        f"SELECT {'1 + ' * depth}1",
        f"SELECT {'NOT ' * depth}true",
        f"SELECT {'/* ' * depth}{'*/ ' * depth} 1",
        f"SELECT 1{' UNION SELECT 1' * depth} FROM absent ORDER BY ,",
        f"SELECT FROM absent{' JOIN b ON c' * depth}",
        f"SELECT {'CASE WHEN absent THEN ' * depth}1{' END' * depth}",
    ):
        assert scene.client.error(text) == direct.error(text), text[:40]
    scene.check(100)


def test_the_oldest_pending_login_makes_way(scene, connect):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < 2 * MAX_PENDING:
        pytest.skip(LACKS["descriptors"])
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    strangers = []
    for _ in range(MAX_PENDING + 1):
        strangers.append(stranger := connect(scene.instance, login=False))
        stranger.send(m.GSS_REQUEST)
        assert stranger.sock.recv(1) == b"N"
    with pytest.raises(ServerError, match=f"53300.*{MAX_PENDING}"):
        strangers[0].finish_login()
    strangers[1].login()
    assert connect(scene.instance).value("SELECT 1") == "1"
    scene.check(30)


def test_a_pipeline_that_nobody_reads_is_held_back(scene):
    request = (m.extended("SELECT repeat($1, 50)", "x" * 200) + m.SYNC) * 1000
    scene.client.sock.settimeout(1)
    with pytest.raises(TimeoutError):
        for _ in range(2000):
            scene.client.send(request)
    scene.check(10)


def test_a_bind_with_the_most_values(scene):
    sql = f"SELECT cardinality(ARRAY[{','.join(f'${n}::int' for n in range(1, 65536))}])"
    replies = scene.client.exchange(m.extended(sql, *["1"] * 65535), m.SYNC)
    assert (sqlstates(replies), rows_of(replies)) == ([], [("65535",)])
    scene.check(100)
