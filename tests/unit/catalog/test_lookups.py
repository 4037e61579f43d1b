from types import SimpleNamespace

import pytest

from greenpool.catalog.dependencies import Dependencies, Scope
from greenpool.catalog.relation_cache import Catalog
from greenpool.sql.analyze import analyze

DATABASE = "catalog_facts"
SCOPE = Scope(DATABASE, "postgres", "", "")


def settings(shared=True, size=256, expire=0):
    return SimpleNamespace(
        enable_shared_relcache=shared, relcache_size=size, relcache_expire=expire, stateless_extensions=()
    )


@pytest.mark.parametrize("sql", ["SELECT 1", "BEGIN", "SELECT -1, 'a'", "SET a.b = 1", "SHOW port", ""])
def test_some_statements_need_no_lookup(sql):
    facts = analyze(sql.encode())
    assert not facts.all_uses()
    assert Catalog(None, settings()).known(SCOPE, facts, 1) == Dependencies()
