"""The one reader of stored and sent state takes what its writer made, and names what is wrong with anything else."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import pytest

from greenpool.config.json_codec import Signed, from_object, parse, to_object


class Colour(StrEnum):
    RED = "red"


@dataclass(frozen=True)
class Inner:
    colour: Colour = Colour.RED
    later: bool = False


@dataclass(frozen=True)
class Outer:
    count: int = 2**64 - 1
    offset: Signed = -1
    seconds: float = 1.5
    maybe: int | None = None
    pair: tuple[int, str] = (1, "caf\udce9")
    many: tuple[int, ...] = (3, 1)
    names: frozenset[str | None] = frozenset({"b", None, "a"})
    by_number: Mapping[int, Inner] = field(default_factory=lambda: {7: Inner()})
    anything: Any = None


STORED = to_object(Outer(), 1)


def test_a_value_comes_back_whole_and_unknown_keys_are_ignored():
    assert STORED["names"] == [None, "a", "b"] and STORED["by_number"] == {"7": {"colour": "red", "later": False}}
    assert from_object(Outer, STORED | {"new": 1}, 1) == Outer()
    assert from_object(Outer, STORED | {"seconds": 2, "anything": [{}]}, 1) == Outer(seconds=2.0, anything=[{}])


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("count", [-1, 2**64, 1.0, True, "1", None]),
        ("offset", [0.5, False]),
        ("seconds", [-0.1, float("nan"), float("inf"), 10**400, True]),
        ("maybe", ["1"]),
        ("pair", [[1], [1, 1], "ab"]),
        ("many", [[None], {}]),
        ("names", [[1], [[]], "a"]),
        ("by_number", [[], {"7": None}]),
    ],
)
def test_a_value_of_the_wrong_kind_is_named(key, values):
    for value in values:
        with pytest.raises(ValueError, match=f"'{key}' has a value of the wrong kind"):
            from_object(Outer, STORED | {key: value}, 1)


def test_only_a_key_that_is_named_as_optional_may_be_missing():
    older = STORED | {"by_number": {"7": {"colour": "red"}}}
    assert from_object(Outer, older, 1, optional=["later"]) == Outer()
    with pytest.raises(ValueError, match="lacks the key 'later'"):
        from_object(Outer, older, 1)
    with pytest.raises(ValueError, match="lacks the key 'maybe'"):
        from_object(Outer, {key: value for key, value in STORED.items() if key != "maybe"}, 1)


def test_another_format_and_other_json_are_refused():
    with pytest.raises(ValueError, match="has format 1, and this release reads format 2"):
        from_object(Outer, STORED, 2)
    with pytest.raises(ValueError, match="not an object"):
        from_object(Outer, [], 1)
    with pytest.raises(ValueError, match="nested too deeply"):
        parse(b"[" * 100_000)
