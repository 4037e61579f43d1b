import re

import pytest

from greenpool.sql.scanner import survey


@pytest.mark.parametrize(
    "literal",
    [
        *("'now'::timestamptz", "' NoW '::timestamp", "'today 10:00'::timestamp", "'10:00 tomorrow'::timestamp"),
        *(
            "$x$yesterday$x$::date",
            "'to'\n'day'::date",
            "'to' -- c\n 'day'::date",
            "E'\\x6eow'::date",
            "E'\\tnow'::date",
        ),
        *("E'\\156ow'::date", "E'n\\ow'::date", "U&'\\006eow'::date", "'{epoch,now}'::date[]", "'{n\\ow}'::date[]"),
        *("'[n\"o\"w,)'::daterange", "'on\"today\"'::date", "'(now)'::date"),
    ],
)
def test_every_spelling_of_a_moving_time_is_noticed(cluster, connect, literal):
    assert re.search(r"20\d\d", connect(cluster.primary).value(f"SELECT {literal}"))
    assert survey(f"SELECT {literal}".encode()).names_a_time
