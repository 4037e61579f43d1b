import shlex
import subprocess

import pytest

from greenpool.config.escapes import expand

AWKWARD = [
    "a b",
    "$(echo x)",
    "`echo x`",
    "it's",
    'say "x"',
    "a;b",
    "*",
    "back\\slash",
    "two\nlines",
    "$HOME",
    "%d",
    "",
]


@pytest.mark.parametrize("value", AWKWARD)
@pytest.mark.parametrize("place", ["%D", '"%D"', "'%D'", '"it\'s"%D', '\\"%D'])
def test_a_value_stays_one_word_of_text(value, place):
    command, variables = expand(f"printf '<%%s>' {place}", {"D": value})
    printed = subprocess.run(["/bin/sh", "-c", command], env=variables, capture_output=True, text=True).stdout
    assert printed == f"<{shlex.split(place.replace('%D', '') or chr(34) * 2)[0]}{value}>"


def test_unknown_escapes_vanish():
    assert expand("a %x 100%% %", {}) == ("a  100% ", {})
