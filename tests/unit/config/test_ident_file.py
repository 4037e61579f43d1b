"""Reading user name maps, and the bound on a regular expression's time."""

import pytest

from greenpool.auth.patterns import search
from greenpool.config import ConfigError
from greenpool.config.name_pattern import compile_name_pattern
from greenpool.errors import PgError
from tests.support.logins import make_config

RULES = {"pool_hba.conf": "local all all peer map=staff\n"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("staff root", "three fields"),
        ("staff root ann bob", "three fields"),
        ("staff root ann,bob", "one name"),
        (r"staff /^root$ \1", "no group"),
        ("staff /(root ann", "not a regular expression"),
        ("staff root ALL", "ambiguous"),
    ],
)
def test_a_bad_line_refuses_the_file_and_is_named(tmp_path, line, cause):
    with pytest.raises(ConfigError, match=f"pool_ident.conf:2: .*{cause}"):
        make_config(tmp_path, {**RULES, "pool_ident.conf": f"# maps\r\n{line}\r\n"}, enable_pool_hba=True)


def test_a_missing_file_is_an_error_and_a_missing_map_a_warning(tmp_path):
    with pytest.raises(ConfigError, match=r"pool_ident\.conf: cannot be read"):
        make_config(tmp_path, RULES, enable_pool_hba=True)
    config = make_config(tmp_path, {**RULES, "pool_ident.conf": "other root +admins"}, enable_pool_hba=True)
    assert 'has no map "staff", so this line lets nobody in' in "".join(config.warnings)
    assert "pool_ident.conf:1: +role matches nobody" in "".join(config.warnings)


def test_an_expression_that_backtracks_for_ever_refuses_the_client():
    pattern = compile_name_pattern("^(a+)+$")
    with pytest.raises(PgError, match="could not apply its access rules"):
        search(pattern, "a" * 62 + "!")
    assert search(pattern, "aaa")
