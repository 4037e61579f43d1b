"""The text of synchronous_standby_names."""

import pytest

from greenpool.cluster.model import standby_names


@pytest.mark.parametrize("names", [[], ["db1"], ["15/main", "any"], ['a "b", (c)', "it's\\"]])
def test_our_setting_is_known_again_and_lists_what_it_was_given(names):
    setting = standby_names.render(names, 7, "")
    assert standby_names.is_ours(setting) and not standby_names.is_operators(setting)
    assert standby_names.listed(setting) == set(names)
    assert standby_names.render(names, 7, setting) != setting


@pytest.mark.parametrize("setting", ["*", "db1", "ANY 1 (db1)", "ANY 2 (greenpool_managed_1, a, b)", "greenpool"])
def test_any_other_setting_is_an_operators(setting):
    assert standby_names.is_operators(setting)


@pytest.mark.parametrize("name", ["", "*", "é", "x" * 64, "Greenpool_Managed_3"])
def test_a_name_that_would_not_pick_one_standby_is_not_listed(name):
    assert not standby_names.can_list(name)
