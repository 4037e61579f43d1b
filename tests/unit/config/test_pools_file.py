"""pools.conf."""

import pytest

from greenpool.config import PoolOptions

POOLS = """
[*]
pool_size = 7
    [[backup]]
    pool_mode = session
    pool_size = 1
[shop]  # the busy one
pool_size = 40
max_db_connections = 50
    [[reports]]
    Pool_Size = '4'
["odd name"]
max_db_connections = 5000
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_most_specific_section_wins(read, tmp_path, encoding):
    (tmp_path / "pools.conf").write_text(POOLS, encoding, newline="\r\n")
    options = read("pool_mode = transaction\nmax_db_connections = 90").pool_options
    assert options("other", "x") == PoolOptions("transaction", 7, 90, own_size=True)
    assert options("shop", "x") == PoolOptions("transaction", 40, 50, own_size=True)
    assert options("shop", "reports") == PoolOptions("transaction", 4, 50, own_size=True)
    assert options("shop", "backup") == PoolOptions("session", 1, 50, own_size=True)
    assert options("odd name", "x").max_db_connections == 90


def test_the_file_is_optional_unless_it_is_named(read, refusal):
    assert read("").pool_options("a", "b") == PoolOptions("session", 20, 0)
    assert "mine.conf: cannot be read" in refusal("pools_file = 'mine.conf'")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[a]\npool_size = 1\n[b]\n# why\npool_size = 0", '5: pool_size: "0" is out of range'),
        ("[a]\n[[u]]\npool_mode = query", '3: pool_mode: "query" is not valid; allowed: session, transaction'),
        ("[a]\npool_size = 1,000", '2: pool_size: "1,000" is not a number'),
        ("pool_size = 1", "1: pool_size: must be in a section"),
        ("[a]\n[a]", "2: repeats a name"),
        ("[[u]]", "1: a [[user]] section belongs under a [database]"),
        ("[a]\n[[u]]\n[[[x]]]", "3: sections go two deep"),
        ("[a]\npool_size 5", "2: expected [database], [[user]] or name = value"),
    ],
)
def test_errors_name_the_line(refusal, tmp_path, text, said):
    (tmp_path / "pools.conf").write_text(text)
    assert refusal("").startswith(f"pools.conf:{said}")


def test_an_unknown_option_warns(read, tmp_path):
    (tmp_path / "pools.conf").write_text("[a]\npoolsize = 3")
    (warning,) = read("").warnings
    assert warning.endswith('pools.conf:2: unknown option "poolsize", ignored; did you mean pool_size?')
