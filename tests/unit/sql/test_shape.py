"""The scanner agrees with PostgreSQL's, and a shape keeps all that facts depend on and nothing else."""

import random
import re

import pytest
from pglast.parser import ParseError, scan

from greenpool.sql.analyze import analyze
from greenpool.sql.scanner import names_a_time, tokens
from greenpool.sql.shape import MAX_TEXT_BYTES, Shaper, condense
from greenpool.sql.siphash import SipHash
from tests.support.marks import seeds
from tests.unit.sql import texts

shape = Shaper(b"key").shape


# From `openssl mac -macopt hexkey:000102...0f -macopt c-rounds:1 -macopt d-rounds:3 SIPHASH`.
@pytest.mark.parametrize(
    ("size", "digest"),
    [
        (0, "e77ebcb22788a5befd62db6add303001"),
        (7, "1084b923f2aae0c3a62f2ec80848ab77"),
        (8, "aa12fee1d5e3dab4724f16ab35f9c799"),
        (63, "4c5800e34efe426f079f6b0aa75260ad"),
    ],
)
def test_siphash_matches_openssl(size, digest):
    assert SipHash(bytes(range(16)))(bytes(range(size))).hex() == digest


def test_digests_depend_on_the_key():
    one, same, other = Shaper(b"a" * 16), Shaper(b"a" * 16), Shaper(b"b" * 16)
    assert one.shape(b"SELECT 1") == same.shape(b"SELECT 1") != other.shape(b"SELECT 1")
    assert one.exact(b"SELECT 1") == same.exact(b"SELECT 1") != other.exact(b"SELECT 1")
    assert one.exact(b"SELECT 1") != one.exact(b"SELECT 2")
    assert len(one.shape(b"")) == len(one.exact(b"")) == 16


@pytest.mark.parametrize(
    "alike",
    [
        (
            "SELECT a FROM t WHERE b = 1",
            "select  A\nfrom T where b=2.5e3 -- why",
            "SELECT a/* /* x */ */FROM t WHERE b=.5",
        ),
        ('SAVEPOINT "s1_x1"', 'savepoint "s22_x7"'),
        ('RELEASE SAVEPOINT "s1_x1"', 'RELEASE SAVEPOINT "s1_x2"'),
        ('ROLLBACK TO SAVEPOINT "s1_x1"', 'ROLLBACK TO SAVEPOINT "s1_x2"'),
        ("SELECT 'a'", "SELECT E'it\\'s'", "SELECT $q$ $$ $q$", "SELECT 'a'\n'b'", "SELECT 'unknown snow'"),
        ("SELECT a IN (1)", "SELECT a IN (1, -2, NULL, 'x', true)", "SELECT a IN ($1, $2, $3)"),
        ("SELECT a IN ($1::int)", "SELECT a IN ($1::int, $2::int, $3::int)"),
        ("SELECT a IN (CAST($1 AS uuid))", "SELECT a IN (cast($1 as uuid), cast($2 as uuid), cast($3 as uuid))"),
        ("SELECT a IN (DATE '2020-01-01')", "SELECT a IN (date '2020-01-02', date '2020-01-03')"),
        ("VALUES (CAST(1 AS numeric(4, 2)))", "VALUES (CAST(1 AS numeric(4, 2))), (CAST(2 AS numeric(4, 2)))"),
        ("SELECT 1 /*controller='a',traceparent='00-5b'*/", "SELECT 1 /*controller='b',traceparent='00-77'*/ -- now"),
        ("SELECT ARRAY[1]", "SELECT ARRAY[1, 2, 3]"),
        ("SELECT (a, b) IN ((1, 2))", "SELECT (a, b) IN ((1, 2), (3, 4), (5, 6))"),
        ("VALUES (DEFAULT, 1, now()) LIMIT 1", "VALUES (DEFAULT, 1, now()), (DEFAULT, 'b', now()) LIMIT 2"),
        ("SELECT set_config('a.b', '1', true)", "SELECT set_config('a.b', '2', true)"),
        ("/* trace=1 */ SELECT 1", "/* trace=2 */SELECT 1 /* more */"),
    ],
)
def test_texts_of_one_shape(alike):
    assert len({shape(text.encode()) for text in alike} - {None}) == 1
    assert all(shape(text.encode()) for text in alike)


def test_texts_of_different_shapes():
    different = [
        *(
            "TABLE t_2024",
            "TABLE t_2025",
            'TABLE "T_2024"',
            "BEGIN READ ONLY",
            "BEGIN READ WRITE",
            "TABLE a b",
            "TABLE ab",
        ),
        *("SELECT 'a'", "SELECT 'now'", " SELECT 'a'", "/**/SELECT 'a'", " /**/SELECT 'a'", "SELECT $1", "SELECT 1"),
        *(f"/*{hint}*/SELECT 'a'" for hint in ("NO LOAD BALANCE", "NO QUERY CACHE", "FORCE QUERY CACHE")),
        *(f"SELECT set_config({name}, '', {local})" for name in ("'a'", "'b'", "$1", "$2") for local in ("'t'", "'f'")),
        *(
            "SELECT current_setting('port')",
            "SELECT current_setting('in_hot_standby')",
            "SELECT a < -b",
            "SELECT a <@ b",
        ),
        *("(SELECT 1, x UNION SELECT 1 FROM b, x UNION SELECT 1 FROM b)", "(SELECT 1, x UNION SELECT 1 FROM b)"),
        *("SELECT f(CAST(1 AS a))", "SELECT f(CAST(1 AS a), CAST(1 AS b))", "SELECT f(CAST(1 AS a), CAST(x AS a))"),
        "(SELECT 1, CAST(1 AS a) UNION SELECT 1 FROM b, CAST(1 AS a) UNION SELECT 1 FROM b)",
        "(SELECT 1, CAST(1 AS a) UNION SELECT 1 FROM b)",
        *("TABLE U&\"!0061\" UESCAPE '!'", "TABLE U&\"!0061\" UESCAPE '?'"),
    ]
    assert len({shape(text.encode()) for text in different} - {None}) == len(different)


@pytest.mark.parametrize(
    "text",
    [
        *(b"SELECT 'a", b'SELECT "a', b"SELECT $a$ $b$", b"SELECT /* /* */", b"SELECT E'\\", b"SELECT 1from t", b"$"),
        *(b"SELECT 1\0; DELETE FROM t", b"SELECT '\0'", b"SELECT (", b"SELECT )", b"SELECT {", b"-- \0"),
        pytest.param(b"(" * 500 + b")" * 500, id="deep"),
        pytest.param(b"1" + b"+-" * 1000 + b"1", id="operators"),
        pytest.param(b" " * (MAX_TEXT_BYTES + 1), id="large"),
    ],
)
def test_the_lexer_says_when_it_is_unsure(text):
    assert shape(text) is None


@pytest.mark.parametrize("unit", [b"+ ", b"a,", b"''=", b"1,", b".", b"$1="])
def test_the_densest_texts_fit(unit):
    for size in (10_900, 10_930, MAX_TEXT_BYTES - 20):
        assert shape(b"set_config((" + unit * (size // len(unit)) + b"))")


def test_bound_values_can_be_checked_for_a_moving_time():
    assert [names_a_time(value) for value in (b"now", b"{Today}", b"known", b"nowhere", b"")] == [1, 1, 0, 0, 0]


def postgres_tokens(text):
    try:
        return [(token.start, token.end + 1) for token in scan(text) if "COMMENT" not in token.name]
    except (ParseError, UnicodeError):
        return None


@pytest.mark.parametrize("seed", seeds(4 * texts.ROUNDS))
def test_tokens_are_postgresqls(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(10_000):
        text = texts.noise(rng)
        ours = tokens(text.encode())
        shape(text.encode())
        # libpg_query reports comments as tokens, so unlike the server it ends a continued string at one.
        if re.search(r"'\s*--", text) or (theirs := postgres_tokens(text)) is None:
            continue
        if ours is None:  # only where no version, or not every version, would go on to parse it
            assert re.search(r"[\\$]|[\d.][a-zA-Z_é]", text), text
            continue
        starts = [len(text.encode()[:start].decode()) for _, start, _ in ours]
        assert starts == [start for start, _ in theirs] or re.search(r"[nN]'", text), text
        compared += 1
    assert compared > 1000


@pytest.mark.parametrize("seed", seeds(2 * texts.ROUNDS))
def test_any_bytes_are_safe(seed):
    rng = random.Random(seed)
    for _ in range(2000):
        text = bytearray(texts.statement(rng))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            text[at : at + rng.randint(0, 3)] = rng.choice([rng.randbytes(1), texts.noise(rng).encode()[:3], b""])
        facts = analyze(bytes(text))
        assert facts.statements
        assert facts.unsure != "it could not be analysed", text
        assert shape(bytes(text)) or facts.unsure or facts.by_literal, text


@pytest.mark.parametrize("seed", seeds(2 * texts.ROUNDS))
def test_one_shape_means_one_set_of_facts(seed):
    rng, first, compared = random.Random(seed), {}, 0
    for text in sorted({texts.statement(rng) for _ in range(12_000)}):
        facts = analyze(text)
        if facts.unsure:
            continue
        earlier, expected = first.setdefault(shape(text), (text, facts))
        assert facts == expected or (facts.by_literal and expected.by_literal), (text, earlier)
        compared += text != earlier
    assert compared > 500


@pytest.mark.parametrize("seed", seeds(texts.ROUNDS))
def test_a_long_list_has_the_facts_of_a_short_one(seed):
    rng = random.Random(seed)
    for _ in range(100):
        item = rng.choice(
            [
                *texts.VALUES,
                "(1, f(2), set_config('a.b', '', true))",
                "(1, (TABLE t), 2 -- c\n)",
                "CAST(1 AS d)",
                "date '1'",
            ]
        )
        template = rng.choice(["SELECT a IN ({}) FROM u", "SELECT g({}), h()", "INSERT INTO u VALUES ({}), (f())"])
        short, long = (template.format(" , ".join([item] * count)).encode() for count in (2, rng.choice([700, 3000])))
        assert analyze(short) == analyze(long), short


def test_long_runs_are_cut_before_parsing():
    rows = b", ".join(b"(%d, 'x', f(1, 2))" % number for number in range(1000))
    assert condense(b"INSERT INTO t VALUES " + rows + b" RETURNING NULLIF(1, 2)").split() == (
        b"INSERT INTO t VALUES (0, 'x', f(1, 2)) RETURNING NULLIF(1, 2)".split()
    )
