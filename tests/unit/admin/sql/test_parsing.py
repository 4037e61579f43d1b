"""Telling greenpool's own commands from PostgreSQL's."""

import random

import pytest

from greenpool.sql.admin import AdminCommand, Verb, parse_admin, parse_console
from tests.support.marks import SEED


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("SHOW POOL_NODES", (Verb.SHOW, "pool_nodes")),
        ('/* a /* b */ */ show -- c\n "pool_nodes" ; ; -- d', (Verb.SHOW, "pool_nodes")),
        ("show stats;", (Verb.SHOW, "stats")),
        ("PGPOOL SHOW Backend_Weight1", (Verb.SHOW_PARAMETER, "backend_weight1")),
        ("pgpool set client_idle_limit to '5 min'", (Verb.SET, "client_idle_limit", "5 min")),
        ("pgpool set x=-1--c", (Verb.SET, "x", "-1")),
        ("pgpool set x = default", (Verb.SET, "x", None)),
        ("pgpool set x = 'default'", (Verb.SET, "x", "default")),
        ("PGPOOL RESET ALL", (Verb.RESET, "all")),
        ("PGPOOL SET CACHE DELETE 'SELECT ''a'';'", (Verb.DELETE_CACHED, "", "SELECT 'a';")),
        ("PGPOOL EXPLAIN /*NO LOAD BALANCE*/ SELECT ';'", (Verb.EXPLAIN, "", "/*NO LOAD BALANCE*/ SELECT ';'")),
        ("PAUSE", (Verb.PAUSE,)),
        ("pause My-Shop;", (Verb.PAUSE, "My-Shop")),
        ('RESUME "a ""b"""', (Verb.RESUME, 'a "b"')),
        ("RECONNECT x", (Verb.RECONNECT, "x")),
        ("reload;", (Verb.RELOAD,)),
    ],
)
def test_commands(text, command):
    assert parse_admin(text) == AdminCommand(*command)


@pytest.mark.parametrize(
    "text", ["", "SHOW port", "SHOW pool_nodes.x", "SHOW 'stats'", "SELECT 'PAUSE'", "-- PAUSE", "/* PAUSE", "paused"]
)
def test_other_statements_are_left_to_postgresql(text):
    assert parse_admin(text) is None


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("SHOW pool_nodes; DELETE FROM t", "only statement"),
        ("PAUSE; SELECT 1", "only statement"),
        ("SHOW pool_nodes now", "expected SHOW POOL_NODES"),
        ("PAUSE a b", "expected PAUSE [database]"),
        ("PAUSE ''", "expected PAUSE [database]"),
        ("RELOAD x", "expected RELOAD"),
        ("PGPOOL", "expected PGPOOL {SHOW"),
        ("PGPOOL SET x 1", "expected PGPOOL SET name"),
        ("PGPOOL SET x = 'open", "expected PGPOOL SET name"),
        ("PGPOOL EXPLAIN ;", "expected PGPOOL EXPLAIN statement"),
    ],
)
def test_a_malformed_command_says_what_was_expected(text, said):
    command = parse_admin(text)
    assert command.verb is Verb.INVALID and said in command.value


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("show Databases;", (Verb.SHOW, "databases")),
        ("KILL", (Verb.KILL,)),
        ('disable "my shop"', (Verb.DISABLE, "my shop")),
        ("kill_client 1073741825;", (Verb.KILL_CLIENT, "", "1073741825")),
        ("Shutdown Wait_For_Clients", (Verb.SHUTDOWN, "", "wait_for_clients")),
        ("SET Default_Pool_Size=5", (Verb.SET_FOR_ALL, "default_pool_size", "5")),
        ("set admin_users to 'a, o''b'", (Verb.SET_FOR_ALL, "admin_users", "a, o'b")),
        ("set server_reset_query = ''", (Verb.SET_FOR_ALL, "server_reset_query", "")),
        ("SET NAMES 'UTF8'", (Verb.SET_DRIVER_SETTING, "client_encoding")),
        (" ; -- ping", (Verb.EMPTY,)),
    ],
)
def test_commands_of_the_admin_database_alone(text, command):
    assert (parse_console(text), parse_admin(text)) == (AdminCommand(*command), None)


@pytest.mark.parametrize(
    "text",
    [
        *("DISABLE", "ENABLE a b", "KILL a; KILL b", "KILL_CLIENT", "KILL_CLIENT -1", "KILL_CLIENT " + "9" * 5000),
        *("SHUTDOWN now", "SHUTDOWN; SELECT 1", "SET", "SET a", "SET a = 'open", "SET a = 1, 2", "SHOW mem x"),
    ],
    ids=lambda text: text[:30],
)
def test_a_malformed_console_command_is_not_carried_out(text):
    assert parse_console(text).verb is Verb.INVALID


def test_only_a_leading_keyword_makes_a_command():
    rng = random.Random(SEED)
    words = ["show", "pgpool", "set", "pause", "stats", "explain", "to", *"'\";=x\n", "/*", "*/", "--", "\udcff"]
    for _ in range(5000):
        text = " ".join(rng.choices(words, k=rng.randint(0, 7)))
        assert parse_admin(f"select {text}") is None
        assert isinstance(parse_admin(f"pgpool {text}"), AdminCommand)
        assert parse_admin(text) == parse_admin(f"/**/{text}")
