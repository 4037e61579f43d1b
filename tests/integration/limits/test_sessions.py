"""The limits on what a session keeps."""

from greenpool.pool.replay import MAX_SETTINGS, MAX_SETTINGS_BYTES
from greenpool.session.state.statements import MAX_STATEMENT_BYTES, MAX_STATEMENTS
from tests.support import messages as m
from tests.support.client import checked, rows_of, sqlstates
from tests.support.marks import long


def prepare(client, name, sql="SELECT 1"):
    return client.exchange(m.parse(sql, name), m.SYNC)


def pins(scene):
    return [row["pin"] for row in scene.neighbour.table("SHOW CLIENTS") if row["pin"]]


@long
def test_the_number_of_prepared_statements(scene):
    client = scene.client
    for first in range(0, MAX_STATEMENTS, 1000):
        checked(client.exchange(*(m.parse("SELECT 1", f"s{n}") for n in range(first, first + 1000)), m.SYNC))
    refusal = prepare(client, "more")[0].fields
    assert refusal["C"] == "54000" and str(MAX_STATEMENTS) in refusal["M"]
    client.query("PREPARE by_sql AS SELECT 2")
    assert (client.value("EXECUTE by_sql"), len(pins(scene))) == ("2", 1)
    assert rows_of(client.exchange(m.run("s0"), m.close_statement("s0"), m.SYNC)) == [("1",)]
    checked(prepare(client, "more"))
    scene.check(100)


@long  # it moves hundreds of megabytes
def test_the_text_of_prepared_statements(scene):
    text = f"SELECT 1 /* {'x' * (MAX_STATEMENT_BYTES // 16 - 20)} */"
    for number in range(16):
        checked(prepare(scene.client, f"s{number}", text))
    assert sqlstates(prepare(scene.client, "more", text)) == ["54000"]
    scene.client.query("DEALLOCATE s0")
    checked(prepare(scene.client, "more", text))
    scene.check(400)


def test_a_session_with_too_many_settings_keeps_them_and_its_connection(scene):
    scene.client.query(";".join(f"SET app.s{n} = {n}" for n in range(MAX_SETTINGS)))
    assert pins(scene) == []
    scene.client.query("SET app.more = 1")
    assert pins(scene) == ["more settings than can follow it"]
    assert scene.client.query("SHOW app.s7; SHOW app.more") == [("7",), ("1",)]
    assert scene.neighbour.value("SELECT current_setting('app.s7', true)") is None
    scene.check(60)


def test_a_session_with_too_large_a_setting_keeps_it_and_its_connection(scene):
    scene.client.query(f"SELECT length(set_config('app.large', repeat('x', {MAX_SETTINGS_BYTES + 1}), false))")
    assert pins(scene) == ["more settings than can follow it"]
    assert scene.client.value("SELECT length(current_setting('app.large'))") == str(MAX_SETTINGS_BYTES + 1)
    scene.check(100)


def test_portals_for_our_own_commands(scene):
    binds = (m.bind("s", portal=f"p{n}") for n in range(1001))
    assert sqlstates(scene.client.exchange(m.parse("SHOW pool_version", "s"), *binds, m.SYNC)) == ["54000"]
    assert rows_of(scene.client.exchange(m.run("s"), m.SYNC))
    scene.check(5)
