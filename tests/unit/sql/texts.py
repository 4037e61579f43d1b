"""Seeded random SQL, and noise that looks like it. GREENPOOL_FUZZ=100 makes every run a hundred times longer."""

import os
import re

ROUNDS = int(os.environ.get("GREENPOOL_FUZZ", "1"))

NOISE = [
    *"'''\"\"$$\\\\  \n\n\r\t\f()[],;.:+-*/<>=~!@#^&|`?%eEbxnu_a019é",
    *("--", "/*", "*/", "$a$", "$b$", "$1", "''", "'\n'", "E'", "1e", "1.", "::", ":=", "..", "select", "\\'", "$é$"),
]

VALUES = [
    *("1", "0", "-2", "3.5e1", "NULL", "true", "false", "DEFAULT", "$1", "$2", "$1::int", "'a'", "'off'", "'t'", "''"),
    *("'now'", "'{Today}'", "E'\\156ow'", "$$x$$", "'a.b'", "'app.x'", "'transaction_read_only'", "'port'", "'seed'"),
    *("(1)", "($1)", "(1, 2)", "(-(1))", "'a'::text", "'b'::date", "1 || 2", "now()", "U&'\\0061'", "B'1'"),
]
EXPRESSIONS = [
    *("<v>", "<v>", "<v>", "a", "f(<l>)", "-(<l>)", "(<l>)::date", "a IN (<l>)", "(a, b) IN (<r>)", "ARRAY[<l>]"),
    *("set_config(<v>, <v>, <v>)", 'pg_catalog."set_config"(<v>, <v>, <v>)', "current_setting(<v>)", "<e> + <e>"),
    *("(SELECT <l> FROM t)", "(SELECT <l>, t UNION SELECT 1 FROM u, t)", "SET_CONFIG /* */ (<l>)", "(<v>)"),
]
STATEMENTS = [
    *("SELECT <e>", "SELECT <e>", "SELECT <e>, <e> FROM t", "SELECT <r>", "VALUES <r>", "INSERT INTO t VALUES <r>"),
    *("UPDATE t SET a = <e>", "UPDATE t SET (a, b) = (<l>)", "EXPLAIN (ANALYZE <v>) DELETE FROM t", "SET a.b = <v>"),
    *("SET TIME ZONE <v>", "SET ROLE <v>", "CREATE DATABASE d TEMPLATE <v>", "COPY t TO <v>", "EXECUTE p(<l>)"),
    *("CALL p(<l>)", "PREPARE p AS SELECT <v>", "DO <v>", 'SELECT 1 FROM U&"t!0061" UESCAPE <u>', "SHOW pool_nodes"),
]
BEFORE = ["", "", "", " ", "/* a */", "/* b */ ", "-- c\n", "/*NO LOAD BALANCE*/", "/*NO QUERY CACHE*/"]


def noise(random):
    return "".join(random.choices(NOISE, k=random.randint(1, 12)))


def statement(random):
    def fill(match):
        if match[1] == "l":
            return ", ".join(expand("<e>" if random.random() < 0.1 else "<v>") for _ in range(random.randint(1, 3)))
        if match[1] == "r":
            return ", ".join(f"({expand('<l>')})" for _ in range(random.randint(1, 3)))
        return expand(random.choice({"v": VALUES, "e": EXPRESSIONS, "u": ["'!'", "'?'"]}[match[1]]))

    def expand(template):
        return re.sub("<([velru])>", fill, template)

    return (random.choice(BEFORE) + expand(random.choice(STATEMENTS))).encode()
