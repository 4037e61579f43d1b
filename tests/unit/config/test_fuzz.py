"""Seeded random files: each loads, or is refused with a message. GREENPOOL_FUZZ multiplies the number of rounds."""

import os
import random
import re
from pathlib import Path

import pytest

from greenpool.config import ConfigError
from greenpool.config.errors import Findings, Level, Place
from greenpool.config.kinds import BadValue, Context
from greenpool.config.legacy import MODE_NAMES, OTHER_MEMBER_NAMES, OWN_MEMBER_NAMES, RENAMED
from greenpool.config.syntax import scan_line
from greenpool.config.table import PARAMS
from tests.support.marks import SEED

SCALE = int(os.environ.get("GREENPOOL_FUZZ", "1"))
NAMES = [*PARAMS, *RENAMED, *MODE_NAMES, *OWN_MEMBER_NAMES, *OTHER_MEMBER_NAMES, "include"]
BITS = [
    *"'\"\\#=,;:|()[]{}^$*+?.-/% \t\r\n\0\u00a0\u2018\u0663\u00b2é",
    *(
        "on",
        "0",
        "1",
        "9000",
        "0x",
        "1e99",
        "9" * 50,
        "min",
        "kB",
        "primary",
        "[:alpha:]",
        "[:x:]",
        "(?",
        "{9999999999}",
    ),
]


def noise(rng, bits=BITS, most=6):
    return "".join(rng.choices(bits, k=rng.randint(0, most)))


def scan(line):
    findings = Findings()
    entries = scan_line(line, Place(Path("f"), 1), lambda name: name == "x", findings)
    return [entry.value for entry in entries], findings.of(Level.ERROR)


def test_quoted_values_end_where_pgpool_ends_them():
    longest = re.compile(r"'((?:\\'|[^'])*)'")
    rng, compared = random.Random(SEED), 0
    for _ in range(4000 * SCALE):
        text = f"'{noise(rng, 'a #' + chr(92) * 2 + chr(39), 8)}'"
        ends = [end for end in range(2, len(text) + 1) if longest.fullmatch(text[:end])]
        if text[ends[-1] :].strip()[:1] in ("", "#"):  # a line that Pgpool-II accepts
            compared += 1
            assert scan(f"x = {text}") == ([text[1 : ends[-1] - 1]], []), text
    assert compared > 1000


def test_a_line_gives_settings_or_an_error_and_never_both():
    rng = random.Random(SEED + 1)
    for _ in range(4000 * SCALE):
        line = "x" + rng.choice(" =") + noise(rng).replace("\n", "")
        values, errors = scan(line)
        assert bool(values) != bool(errors), line


def test_every_kind_takes_or_refuses_any_text():
    rng = random.Random(SEED + 2)
    for param in PARAMS.values():
        for _ in range(60 * SCALE):
            try:
                value = param.kind.parse(noise(rng).replace("\0", ""), Context())
            except BadValue as problem:
                assert str(problem).isprintable()
            else:
                assert isinstance(param.kind.show(value), str) and isinstance(param.kind.plain(value), str)


@pytest.mark.parametrize("name", ["pgpool.conf", "pools.conf"])
def test_a_random_file_loads_or_is_refused_with_a_files_name(read, tmp_path, name):
    rng = random.Random(f"{name} {SEED}")
    for _ in range(250 * SCALE):
        if name == "pools.conf":
            parts = [*BITS, *["\n[a]\n", "\n[[u]]\n", "\npool_size = ", "\npool_mode = ", "'''"] * 8]
            (tmp_path / name).write_text(noise(rng, parts, 12))
            text = ""
        else:
            names = [rng.choice(NAMES) + rng.choice(["", "", "0", "1"]) for _ in range(4)]
            text = "\n".join(f"{each} = '{noise(rng, most=3)}'" for each in names)
        try:
            read(text)
        except ConfigError as error:
            assert "/" in str(error), text


@pytest.mark.parametrize("unit", ["\\'", "''", " ", "a", "1", "x=1 "])
def test_a_huge_line_is_read_in_linear_time(unit):
    """Quadratic work on lines of this size would run into the test's time limit."""
    for line in (f"x = '{unit * 100_000}", f"x = {unit * 100_000}!"):
        values, errors = scan(line)
        assert values or errors
